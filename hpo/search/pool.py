"""Starts worker processes, hands them jobs, and replaces those that die or overrun."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import Self

from hpo import machine
from hpo.errors import RunError
from hpo.job import Curve, Job, Outcome, Report
from hpo.runners.base import Facts, Runner
from hpo.search.worker import end_session
from hpo.space.spec import Train

# Unrolled, a loop over rows of 16 or 32 floats is vectorised across the rows, and runs up to eight times slower.
_XLA_FLAGS = "--xla_cpu_prefer_vector_width=512 --xla_backend_extra_options=xla_cpu_disable_loop_unrolling="
_XLA_ON_ONE_CORE = "--xla_cpu_multi_thread_eigen=false --xla_disable_hlo_passes=cpu-parallel-task-assigner"


class _Process:
    def __init__(self, environment: dict[str, str], preload: Sequence[str]) -> None:
        self.environment = environment
        self.connection, theirs = Pipe()
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own: Ctrl-C reaches the coordinator alone, which then ends the session.
        self.popen = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "hpo.search.worker", str(theirs.fileno()), *preload],
            pass_fds=[theirs.fileno()],
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=self.output,
            start_new_session=True,
        )
        theirs.close()
        self.facts: Facts | None = None
        self.jobs: dict[str, Job] = {}
        self.curves: dict[str, Curve] = {}
        self.since = 0.0

    def send(self, kind: str, content: object) -> None:
        """A worker that has died is found when it is next read."""
        with contextlib.suppress(OSError):
            self.connection.send((kind, content))

    def end(self) -> str:
        """Gives the last of what it printed."""
        end_session(self.popen.pid)
        self.popen.wait()
        self.connection.close()
        with self.output:
            self.output.seek(max(self.output.seek(0, os.SEEK_END) - 2000, 0))
            return self.output.read().decode(errors="replace")


class Pool:
    """The engine on a CPU is one process with a thread a core. Anything else is a process a trial, and a GPU."""

    def __init__(self, train: Train, workers: int | None, say: Callable[[str], None], report: Report) -> None:
        self._say, self._report, self._limit = say, report, train.trial_timeout
        self._on_engine = train.on_engine
        self._preload = ["hpo.engine.trainer"] if train.on_engine else []
        self._waiting: list[Job] = []
        self._retried: set[str] = set()
        self._notes: set[str] = set()
        gpus = machine.gpus()
        if train.on_engine and not gpus:
            self._threads, count = workers or machine.cores(), 1
        else:
            self._threads, count = 1, workers or max(len(gpus), 1)
        self.slots = self._threads * count
        shared = _engine_environment(self.slots) if train.on_engine else {}
        # A single worker that the user asked for keeps every GPU: their trainer may use them all.
        own = [{"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus and count > 1 else {} for i in range(count)]
        self._processes = [_Process(shared | environment, self._preload) for environment in own]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._processes:
            self._processes.pop().end()

    def start(self, runner: Runner) -> Facts:
        """Waits until the first worker is ready."""
        self._runner = runner
        for process in self._processes:
            process.send("start", (runner, self._threads))
        while not (ready := [process.facts for process in self._processes if process.facts]):
            self._listen(None)
        self.stack = ready[0].stack
        return ready[0]

    @property
    def window(self) -> int:
        """How many jobs keep every worker busy. The engine's are so short that each thread has one more in hand."""
        return self.slots * self.stack * (2 if self._on_engine else 1)

    def submit(self, jobs: Sequence[Job]) -> None:
        self._waiting += jobs
        self._hand_out()

    def finished(self, deadline: float | None) -> dict[str, Outcome]:
        """Waits for the next outcomes, by job name. Gives none once `time.monotonic()` has passed the deadline."""
        while deadline is None or time.monotonic() < deadline:
            ends = [p.since + self._limit for p in self._processes if p.jobs and self._limit] + [deadline]
            soonest = min((end for end in ends if end is not None), default=None)
            outcomes = self._listen(None if soonest is None else max(soonest - time.monotonic(), 0))
            for process in self._processes:
                if self._limit and process.jobs and time.monotonic() >= process.since + self._limit:
                    self._replace(process)
                    reason = f"over the trial_timeout of {self._limit:g} s"
                    for name in process.jobs:
                        outcomes[name] = Outcome("stopped", None, process.curves[name], reason, seconds=self._limit)
            self._hand_out()
            if outcomes:
                return outcomes
        return {}

    def _hand_out(self) -> None:
        for process in sorted(self._processes, key=lambda process: len(process.jobs)):
            room = self.window // len(self._processes) - len(process.jobs)
            if process.facts and room > 0 and self._waiting:
                jobs, self._waiting = self._waiting[:room], self._waiting[room:]
                process.jobs |= {job.name: job for job in jobs}
                process.curves |= {job.name: [] for job in jobs}
                process.since = time.monotonic()
                process.send("jobs", jobs)

    def _listen(self, seconds: float | None) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        readable = wait([process.connection for process in self._processes], seconds)
        for process in [process for process in self._processes if process.connection in readable]:
            try:
                kind, content = process.connection.recv()
            except (EOFError, OSError):
                outcomes |= self._died(process)
                continue
            match kind:
                case "error":
                    raise content
                case "ready":
                    process.facts = content
                case "note" if content not in self._notes:
                    self._notes.add(content)
                    self._say(content)
                case "point":
                    process.curves[content[0]].append(content[1:])
                    self._report(*content)
                case "done":
                    outcomes |= content
                    for name in content:
                        del process.jobs[name], process.curves[name]
        return outcomes

    def _died(self, process: _Process) -> dict[str, Outcome]:
        """Jobs that were killed from outside, or that may be innocent of a neighbour's crash, get one more try."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.popen.wait(1)
        printed, status = self._replace(process), process.popen.returncode
        cause = f"ended by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        if process.facts is None:
            raise RunError(f"a worker {cause} before it was ready. It printed:\n{printed}")
        outcomes = {}
        for name, job in process.jobs.items():
            if name not in self._retried and (status == -signal.SIGKILL or len(process.jobs) > 1):
                self._retried.add(name)
                self._waiting.insert(0, job)
            else:
                hint = " (out of memory?)" if status == -signal.SIGKILL else ""
                reason = f"its worker {cause}{hint}\n{printed if self._on_engine else ''}".strip()
                outcomes[name] = Outcome("failed", None, process.curves[name], reason)
        return outcomes

    def _replace(self, process: _Process) -> str:
        printed = process.end()
        fresh = self._processes[self._processes.index(process)] = _Process(process.environment, self._preload)
        fresh.send("start", (self._runner, self._threads))
        return printed


def _engine_environment(slots: int) -> dict[str, str]:
    flags = [_XLA_FLAGS, _XLA_ON_ONE_CORE * (slots >= machine.cores() and not machine.gpus())]
    backend = "tensorflow" if importlib.util.find_spec("tensorflow") else "jax"
    return {
        "KERAS_BACKEND": os.environ.get("KERAS_BACKEND", backend),
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "XLA_FLAGS": " ".join(filter(None, [*flags, os.environ.get("XLA_FLAGS")])),
    }
