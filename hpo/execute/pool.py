"""The pool, which starts workers, hands them jobs, and replaces those that die or overrun."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Self

from hpo import machine
from hpo.errors import RunError
from hpo.execute.messages import Done, Failure, FromWorker, Note, Point, Ready, Start, Work
from hpo.execute.process import Exit, LocalWorker, WorkerHandle
from hpo.job import Job, Outcome, Report
from hpo.space.spec import Train
from hpo.trainers import endings
from hpo.trainers.base import Trainer, TrainerInfo

MOST_FALSE_STARTS = 3
"""How many workers may be lost, for each place in the pool, before any of them becomes ready."""
DYING_SECONDS = 1.0
"""How long a worker that has closed its connection is given to exit with its own status."""
JOBS_PER_THREAD = 2
"""Trials that share a process are so short that each thread keeps one more in hand."""


class Pool:
    """The workers on this machine.

    A trainer whose trials share a process gets one worker for the CPU, with a thread a core. Any
    other gets a worker for each trial at a time. With GPUs, each GPU has a worker of its own.
    """

    def __init__(
        self, train: Train, workers: int | None, say: Callable[[str], None], report: Report
    ) -> None:
        """`workers` is how many trials the user wants at a time, if they said."""
        self._can, self._wanted = train.can, workers
        self._say, self._report = say, report
        self._workers: list[WorkerHandle] = []
        self._waiting: list[Job] = []
        self._notes_said: set[str] = set()
        self._threads = 1
        self._stack = 1
        self._false_starts = 0

    def __enter__(self) -> Self:
        self._launch_workers(machine.gpus())
        return self

    def __exit__(self, *_: object) -> None:
        self._end_workers()

    def start(self, trainer: Trainer) -> TrainerInfo:
        """Has every worker start the trainer, and waits until the first is ready."""
        self._trainer = trainer
        info = self._first_ready()
        if info.has_unusable_gpu:
            self._move_to_cpu()
            info = self._first_ready()
        self._stack = info.stack
        if info.trains_one_at_a_time:
            self._threads = 1
        return info

    @property
    def slots(self) -> int:
        """How many jobs, or stacks of jobs, can train at the same time."""
        return self._threads * len(self._workers)

    @property
    def capacity(self) -> int:
        """How many jobs keep every worker busy."""
        return self._worker_capacity * len(self._workers)

    def submit(self, jobs: Sequence[Job]) -> None:
        self._waiting += jobs
        # Jobs that may be stacked are held back until the coordinator waits, to go out together.
        if self._stack == 1:
            self._hand_out()

    def finished(self, seconds: float | None) -> dict[str, Outcome]:
        """Waits for the next outcomes, by job name. Gives none once the seconds have passed."""
        deadline = None if seconds is None else time.monotonic() + seconds
        outcomes: dict[str, Outcome] = {}
        while not outcomes and (deadline is None or time.monotonic() < deadline):
            self._hand_out()
            outcomes = self._listen(self._seconds_until_next_limit(deadline))
            outcomes |= self._stop_overruns()
        self._hand_out()
        return outcomes

    def running_seconds(self) -> dict[str, float]:
        """For how long each job that a worker holds has been running."""
        now = time.monotonic()
        return {name: now - worker.busy_since for worker in self._workers for name in worker.jobs}

    def cancel(self) -> None:
        """Drops every job that has not finished, and replaces the workers that held one."""
        self._waiting.clear()
        for worker in list(self._workers):
            if worker.jobs:
                self._replace(worker)

    @property
    def _worker_capacity(self) -> int:
        if self._can.shares_a_process:
            return self._threads * self._stack * JOBS_PER_THREAD
        return 1

    def _launch_workers(self, gpus: Sequence[str]) -> None:
        """Starts the worker processes for these GPUs, or for the CPU where there are none."""
        count = self._wanted or max(len(gpus), 1)
        if self._can.shares_a_process and not gpus:
            count = 1
            self._threads = self._wanted or machine.cores()
        fills_machine = not gpus and self._threads >= machine.cores()
        # A single worker keeps every GPU, since the user's trainer may use them all.
        shares_out_gpus = bool(gpus) and count > 1
        for index in range(count):
            gpu = gpus[index % len(gpus)] if shares_out_gpus else None
            self._workers.append(LocalWorker(self._can, fills_machine, gpu))

    def _end_workers(self) -> None:
        while self._workers:
            self._workers.pop().end()

    def _move_to_cpu(self) -> None:
        """Replaces the workers that cannot use their GPUs with workers for all of the cores."""
        self._end_workers()
        self._launch_workers(gpus=[])

    def _send_start(self, worker: WorkerHandle) -> None:
        worker.send(Start(self._trainer, self._threads))

    def _first_ready(self) -> TrainerInfo:
        for worker in self._workers:
            self._send_start(worker)
        while True:
            for worker in self._workers:
                if worker.info:
                    return worker.info
            self._listen(None)

    def _hand_out(self) -> None:
        """Gives the waiting jobs to the workers that are ready, the least busy first."""
        if not self._waiting:
            return
        for worker in sorted(self._workers, key=lambda worker: len(worker.jobs)):
            room = self._worker_capacity - len(worker.jobs)
            jobs = self._waiting[:room]
            if worker.info is None or not jobs:
                continue
            del self._waiting[:room]
            worker.jobs |= {job.name: job for job in jobs}
            worker.curves |= {job.name: [] for job in jobs}
            worker.busy_since = time.monotonic()
            worker.send(Work(jobs))

    def _listen(self, seconds: float | None) -> dict[str, Outcome]:
        """Takes one message from each worker that has one within the seconds."""
        outcomes: dict[str, Outcome] = {}
        readable = wait([worker.connection for worker in self._workers], seconds)
        for worker in [worker for worker in self._workers if worker.connection in readable]:
            try:
                message = worker.connection.recv()
            except EOFError, OSError:
                outcomes |= self._after_death(worker)
            else:
                outcomes |= self._take(worker, message)
        return outcomes

    def _take(self, worker: WorkerHandle, message: FromWorker) -> dict[str, Outcome]:
        """Acts on a worker's message, and gives any outcomes that it holds."""
        match message:
            case Failure(error):
                raise error
            case Ready(info):
                worker.info = info
                self._false_starts = 0
            case Note(text) if text not in self._notes_said:
                self._notes_said.add(text)
                self._say(text)
            case Point(job_name, step, value):
                worker.curves[job_name].append((step, value))
                self._report(job_name, step, value)
            case Done(outcomes):
                for name in outcomes:
                    del worker.jobs[name], worker.curves[name]
                return outcomes
        return {}

    def _seconds_until_next_limit(self, deadline: float | None) -> float | None:
        ends = [deadline, *(_end_of_time_limit(worker) for worker in self._workers)]
        soonest = min((end for end in ends if end is not None), default=None)
        return None if soonest is None else max(soonest - time.monotonic(), 0)

    def _stop_overruns(self) -> dict[str, Outcome]:
        """Ends the jobs that have passed their time limits, and gives their outcomes."""
        outcomes = {}
        for worker in list(self._workers):
            end = _end_of_time_limit(worker)
            if end is None or time.monotonic() < end:
                continue
            self._replace(worker)
            for name, job in worker.jobs.items():
                assert job.time_limit
                curve = worker.curves[name]
                outcomes[name] = dataclasses.replace(job.time_limit.outcome(), curve=curve)
        return outcomes

    def _after_death(self, worker: WorkerHandle) -> dict[str, Outcome]:
        """Replaces a worker that has died, and gives the outcomes of its jobs."""
        status, printed = self._replace(worker, DYING_SECONDS)
        if status is None:
            cause, was_killed = "its node is gone", True
        else:
            cause = f"its worker is gone: {endings.described(status)}"
            was_killed = endings.is_from_outside(status)
        if worker.info is None:
            self._false_starts += 1
            if was_killed and self._false_starts <= MOST_FALSE_STARTS * len(self._workers):
                return {}
            raise RunError(f"a worker could not start, as {cause}. It printed:\n{printed}")
        # Where it held several jobs, any one of them may be innocent of the crash.
        was_killed = was_killed or len(worker.jobs) > 1
        # A job that has a log has the worker's last words there.
        reason = cause if self._can.leaves_files else f"{cause}\n{printed}".strip()
        return {
            name: Outcome("failed", curve=curve, reason=reason, was_killed=was_killed)
            for name, curve in worker.curves.items()
        }

    def _replace(self, worker: WorkerHandle, grace_seconds: float = 0) -> Exit:
        ending = worker.end(grace_seconds)
        successor = worker.successor()
        self._workers[self._workers.index(worker)] = successor
        self._send_start(successor)
        return ending


def _end_of_time_limit(worker: WorkerHandle) -> float | None:
    """When the job that a worker holds overruns its time limit, by `time.monotonic()`."""
    limits = [job.time_limit for job in worker.jobs.values() if job.time_limit]
    return min((worker.busy_since + limit.seconds for limit in limits), default=None)
