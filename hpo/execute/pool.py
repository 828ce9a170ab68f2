"""Starts workers, hands them jobs, and replaces those that die or overrun."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Self

from hpo import machine
from hpo.errors import RunError
from hpo.execute.process import Handle, Process
from hpo.job import Extent, Job, Outcome, Report
from hpo.space.spec import Train
from hpo.trainers import endings
from hpo.trainers.base import Trainer, TrainerInfo

MOST_ATTEMPTS = 3
"""How often a job is started before its failure stands."""
MOST_FALSE_STARTS = 3
"""How often, for each worker, one may be lost before it was ready, with none becoming ready in between."""


class Pool:
    """The engine on a CPU is one process with a thread a core. Anything else is a process a trial, and a GPU."""

    def __init__(
        self, train: Train, workers: int | None, say: Callable[[str], None], report: Report
    ) -> None:
        self._say, self._report = say, report
        self._on_engine, self._wanted = train.on_engine, workers
        self._waiting: list[Job] = []
        self._jobs: dict[str, Job] = {}
        self._attempts: Counter[str] = Counter()
        self._notes: set[str] = set()
        self._workers: list[Handle] = []
        self._threads = self._stack = 1
        self._false_starts = 0

    def __enter__(self) -> Self:
        self._hire(machine.gpus())
        return self

    def __exit__(self, *_: object) -> None:
        while self._workers:
            self._workers.pop().end()

    def start(self, runner: Trainer) -> TrainerInfo:
        """Waits until the first worker is ready."""
        facts = self._first_ready(runner)
        if facts.has_unusable_gpu:
            self._move_to_cpu()
            facts = self._first_ready(runner)
        self._stack = facts.stack
        return facts

    @property
    def slots(self) -> int:
        return self._threads * len(self._workers)

    @property
    def window(self) -> int:
        """How many jobs keep every worker busy. The engine's are so short that each thread has one more in hand."""
        return self.slots * self._stack * (2 if self._on_engine else 1)

    def submit(self, jobs: Sequence[Job]) -> None:
        self._jobs |= {job.name: job for job in jobs}
        self._waiting += jobs
        self._hand_out()

    def finished(self, deadline: float | None) -> dict[str, Outcome]:
        """Waits for the next outcomes, by job name. Gives none once `time.monotonic()` has passed the deadline."""
        while deadline is None or time.monotonic() < deadline:
            ends = [
                end for end in (deadline, *map(_time_limit_ends, self._workers)) if end is not None
            ]
            seconds = max(min(ends) - time.monotonic(), 0) if ends else None
            outcomes = self._listen(seconds) | self._stop_overruns()
            outcomes = {
                name: outcome
                for name, outcome in outcomes.items()
                if not self._is_retried(name, outcome)
            }
            self._hand_out()
            if outcomes:
                return {name: self._final(name, outcome) for name, outcome in outcomes.items()}
        return {}

    def running_seconds(self) -> dict[str, float]:
        """For how long each job that a worker holds has been running."""
        return {
            name: time.monotonic() - worker.since
            for worker in self._workers
            for name in worker.jobs
        }

    def cancel(self) -> None:
        """Drops every job that has not finished, and replaces the workers that held one."""
        self._waiting.clear()
        for worker in [worker for worker in self._workers if worker.jobs]:
            self._replace(worker)

    def _hire(self, gpus: Sequence[str]) -> None:
        """Starts the worker processes, for these GPUs or for the CPU."""
        count = self._wanted or max(len(gpus), 1)
        if self._on_engine and not gpus:
            self._threads, count = self._wanted or machine.cores(), 1
        fills_machine = not gpus and self._threads >= machine.cores()
        # A single worker keeps every GPU: the user's trainer may use them all.
        own = [gpus[i % len(gpus)] if gpus and count > 1 else None for i in range(count)]
        self._workers = [Process(self._on_engine, fills_machine, gpu) for gpu in own]

    def _move_to_cpu(self) -> None:
        """Replaces the workers for the GPUs, which cannot use them, with workers for all of the cores."""
        while self._workers:
            self._workers.pop().end()
        self._hire([])

    def _first_ready(self, runner: Trainer) -> TrainerInfo:
        self._start = self._shared(runner)
        for worker in self._workers:
            worker.send("start", self._start)
        while not (ready := [worker.facts for worker in self._workers if worker.facts]):
            self._listen(None)
        return ready[0]

    def _stop_overruns(self) -> dict[str, Outcome]:
        outcomes = {}
        for worker in self._workers:
            end = _time_limit_ends(worker)
            if end is not None and time.monotonic() >= end:
                self._replace(worker)
                for name, job in worker.jobs.items():
                    assert job.time_limit
                    seconds, reason = job.time_limit
                    outcomes[name] = Outcome(
                        "stopped", None, worker.curves[name], reason, seconds=seconds
                    )
        return outcomes

    def _is_retried(self, name: str, outcome: Outcome) -> bool:
        """Queues a job again if its outcome says nothing about its config, and says whether it did."""
        job = self._jobs[name]
        ended_short = outcome.state == "stopped" and outcome.extent != Extent()
        is_mishap = outcome.was_killed or (
            job.is_known_to_work and (outcome.state == "failed" or ended_short)
        )
        self._attempts[name] += 1
        if not is_mishap or self._attempts[name] >= MOST_ATTEMPTS:
            return False
        cause = outcome.reason.partition("\n")[0]
        self._say(f"Trial {name} did not finish ({cause}), so it runs again.")
        self._waiting.insert(0, job)
        return True

    def _final(self, name: str, outcome: Outcome) -> Outcome:
        del self._jobs[name]
        attempts = self._attempts.pop(name)
        if not outcome.was_killed:
            return outcome
        return dataclasses.replace(
            outcome, reason=f"killed {attempts} times (out of memory?): {outcome.reason}"
        )

    def _shared(self, runner: Trainer) -> object:
        """What starts a worker."""
        return runner, self._threads

    def _hand_out(self) -> None:
        for worker in sorted(self._workers, key=lambda worker: len(worker.jobs)):
            room = self.window // len(self._workers) - len(worker.jobs)
            if worker.facts and room > 0 and self._waiting:
                jobs, self._waiting = self._waiting[:room], self._waiting[room:]
                worker.jobs |= {job.name: job for job in jobs}
                worker.curves |= {job.name: [] for job in jobs}
                worker.since = time.monotonic()
                worker.send("jobs", jobs)

    def _listen(self, seconds: float | None) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        readable = wait([worker.connection for worker in self._workers], seconds)
        for worker in [worker for worker in self._workers if worker.connection in readable]:
            try:
                kind, content = worker.connection.recv()
            except EOFError, OSError:
                outcomes |= self._died(worker)
                continue
            match kind:
                case "error":
                    raise content
                case "ready":
                    worker.facts, self._false_starts = content, 0
                case "note" if content not in self._notes:
                    self._notes.add(content)
                    self._say(content)
                case "point":
                    worker.curves[content[0]].append(content[1:])
                    self._report(*content)
                case "done":
                    outcomes |= content
                    for name in content:
                        del worker.jobs[name], worker.curves[name]
        return outcomes

    def _died(self, worker: Handle) -> dict[str, Outcome]:
        """The outcomes of a dead worker's jobs. Where it held several, any of them may be innocent of the crash."""
        status, printed = self._replace(worker, grace=1)
        is_from_outside = status is None or endings.is_from_outside(status)
        cause = (
            "its node is gone"
            if status is None
            else f"its worker is gone: {endings.described(status)}"
        )
        if worker.facts is None:
            self._false_starts += 1
            if is_from_outside and self._false_starts <= MOST_FALSE_STARTS * len(self._workers):
                return {}
            raise RunError(f"a worker could not start, as {cause}. It printed:\n{printed}")
        was_killed = is_from_outside or len(worker.jobs) > 1
        reason = f"{cause}\n{printed}".strip() if self._on_engine else cause
        return {
            name: Outcome("failed", None, worker.curves[name], reason, was_killed=was_killed)
            for name in worker.jobs
        }

    def _replace(self, worker: Handle, grace: float = 0) -> tuple[int | None, str]:
        ended = worker.end(grace)
        fresh = self._workers[self._workers.index(worker)] = worker.successor()
        fresh.send("start", self._start)
        return ended


def _time_limit_ends(worker: Handle) -> float | None:
    """When the job that a worker holds overruns its time limit, by `time.monotonic()`."""
    ends = [worker.since + job.time_limit.seconds for job in worker.jobs.values() if job.time_limit]
    return min(ends, default=None)
