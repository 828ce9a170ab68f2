"""Starts workers, hands them jobs, and replaces those that die or overrun."""

import signal
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Self

from hpo import machine
from hpo.errors import RunError
from hpo.job import Job, Outcome, Report
from hpo.runners.base import Facts, Runner
from hpo.search.process import Handle, Process
from hpo.space.spec import Train


class Pool:
    """The engine on a CPU is one process with a thread a core. Anything else is a process a trial, and a GPU."""

    def __init__(self, train: Train, workers: int | None, say: Callable[[str], None], report: Report) -> None:
        self._say, self._report, self._limit = say, report, train.trial_timeout
        self._on_engine, self._wanted = train.on_engine, workers
        self._waiting: list[Job] = []
        self._retried: set[str] = set()
        self._notes: set[str] = set()
        self._workers: list[Handle] = []
        self._threads = self._stack = 1
        self._false_starts = 0

    def __enter__(self) -> Self:
        gpus = machine.gpus()
        count = self._wanted or max(len(gpus), 1)
        if self._on_engine and not gpus:
            self._threads, count = self._wanted or machine.cores(), 1
        # A single worker keeps every GPU: the user's trainer may use them all.
        own = [gpus[i % len(gpus)] if gpus and count > 1 else None for i in range(count)]
        self._workers = [Process(self._on_engine, self._threads >= machine.cores(), gpu) for gpu in own]
        return self

    def __exit__(self, *_: object) -> None:
        while self._workers:
            self._workers.pop().end()

    def start(self, runner: Runner) -> Facts:
        """Waits until the first worker is ready."""
        self._start = self._shared(runner)
        for worker in self._workers:
            worker.send("start", self._start)
        while not (ready := [worker.facts for worker in self._workers if worker.facts]):
            self._listen(None)
        self._stack = ready[0].stack
        return ready[0]

    @property
    def slots(self) -> int:
        return self._threads * len(self._workers)

    @property
    def window(self) -> int:
        """How many jobs keep every worker busy. The engine's are so short that each thread has one more in hand."""
        return self.slots * self._stack * (2 if self._on_engine else 1)

    def submit(self, jobs: Sequence[Job]) -> None:
        self._waiting += jobs
        self._hand_out()

    def finished(self, deadline: float | None) -> dict[str, Outcome]:
        """Waits for the next outcomes, by job name. Gives none once `time.monotonic()` has passed the deadline."""
        while deadline is None or time.monotonic() < deadline:
            ends = [worker.since + self._limit for worker in self._workers if worker.jobs and self._limit] + [deadline]
            soonest = min((end for end in ends if end is not None), default=None)
            outcomes = self._listen(None if soonest is None else max(soonest - time.monotonic(), 0))
            for worker in self._workers:
                if self._limit and worker.jobs and time.monotonic() >= worker.since + self._limit:
                    self._replace(worker)
                    reason = f"over the trial_timeout of {self._limit:g} s"
                    for name in worker.jobs:
                        outcomes[name] = Outcome("stopped", None, worker.curves[name], reason, seconds=self._limit)
            self._hand_out()
            if outcomes:
                return outcomes
        return {}

    def _shared(self, runner: Runner) -> object:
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
        """Jobs that were killed from outside, or that may be innocent of a neighbour's crash, get one more try."""
        status, printed = self._replace(worker, grace=1)
        if status is None:
            self._say("A worker's node is gone. Its trials run again on another.")
            self._waiting[:0] = worker.jobs.values()
            return {}
        cause = f"ended by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        if worker.facts is None:
            self._false_starts += 1
            if status == -signal.SIGKILL and self._false_starts <= 2 * len(self._workers):
                return {}
            raise RunError(f"a worker {cause} before it was ready. It printed:\n{printed}")
        outcomes = {}
        for name, job in worker.jobs.items():
            if name not in self._retried and (status == -signal.SIGKILL or len(worker.jobs) > 1):
                self._retried.add(name)
                self._waiting.insert(0, job)
            else:
                hint = " (out of memory?)" if status == -signal.SIGKILL else ""
                reason = f"its worker {cause}{hint}\n{printed if self._on_engine else ''}".strip()
                outcomes[name] = Outcome("failed", None, worker.curves[name], reason)
        return outcomes

    def _replace(self, worker: Handle, grace: float = 0) -> tuple[int | None, str]:
        ended = worker.end(grace)
        fresh = self._workers[self._workers.index(worker)] = worker.successor()
        fresh.send("start", self._start)
        return ended
