"""A worker process: holds one runner, and trains the jobs that it is sent. It never touches the study."""

import contextlib
import dataclasses
import gc
import importlib
import os
import queue
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import psutil

from hpo.errors import InputError, RunError
from hpo.job import LOG, Job, Outcome
from hpo.readings.choice import shown
from hpo.trainers.base import Trainer
from hpo.trainers.logs import Log, logging_own_output
from hpo.trainers.secrets import Masker

LONGEST_REASON = 600

_OPTIONAL = ("jax", "matplotlib", "scipy.signal", "sklearn")
"""Keras and TensorFlow import these if they can, for plots, audio and conversion. That is a third of their time."""


def end_session(leader: int) -> None:
    """Kills a worker's session, but for the caller: the worker, its commands, and their children."""
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                found |= {psutil.Process(pid), *psutil.Process(pid).children(recursive=True)}
    for process in found - {psutil.Process()}:
        with contextlib.suppress(psutil.Error):
            process.kill()


class Worker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._setup: queue.Queue[tuple[Trainer, int]] = queue.Queue()
        self._jobs: list[Job] = []
        self._arrived = threading.Condition()
        self._masker = Masker()

    def serve(self, preload: list[str]) -> NoReturn:
        threading.Thread(target=self._listen, daemon=True).start()
        with self._reporting_errors():
            # Slow imports go first, while the coordinator still reads the data.
            for module in preload:
                _import_quickly(module)
            runner, threads = self._setup.get()
            self._masker = runner.masker()
            os.chdir(runner.folder)
            facts = runner.start(lambda text: self._send("note", self._masker.text(text)))
            self._send("ready", facts)
            for _ in range(threads - 1):
                threading.Thread(target=self._work, args=(runner, facts.stack), daemon=True).start()
            # The user's function runs on the main thread, where frameworks can set their signal handlers.
            self._work(runner, facts.stack)
        threading.Event().wait()
        raise AssertionError

    def _listen(self) -> None:
        """Ends everything as soon as the coordinator is gone, however it went."""
        try:
            while True:
                kind, content = self._connection.recv()
                if kind == "start":
                    self._setup.put(content)
                    continue
                with self._arrived:
                    self._jobs += content
                    self._arrived.notify_all()
        finally:
            end_session(os.getpid())
            os._exit(0)

    def _work(self, runner: Trainer, stack: int) -> None:
        with self._reporting_errors():
            while True:
                with self._arrived:
                    self._arrived.wait_for(lambda: self._jobs)
                    jobs = [
                        job for job in self._jobs if _stack_key(job) == _stack_key(self._jobs[0])
                    ][:stack]
                    self._jobs = [
                        job for job in self._jobs if not any(job is taken for taken in jobs)
                    ]
                began = time.perf_counter()
                with self._logging(runner, jobs):
                    outcomes = runner.run(jobs, lambda *point: self._send("point", point))
                seconds = (time.perf_counter() - began) / len(jobs)
                timed = [
                    dataclasses.replace(self._masked(outcome), seconds=seconds)
                    for outcome in outcomes
                ]
                self._send(
                    "done", {job.name: outcome for job, outcome in zip(jobs, timed, strict=True)}
                )

    def _logging(self, runner: Trainer, jobs: list[Job]) -> contextlib.AbstractContextManager[None]:
        if runner.prints_in_worker:
            return logging_own_output(Log(jobs[0].dir / LOG, self._masker))
        return contextlib.nullcontext()

    def _masked(self, outcome: Outcome) -> Outcome:
        """Text is cut short only after it is masked, since part of a secret would not be recognised."""
        selection = outcome.selection
        if selection:
            selection = dataclasses.replace(
                selection, line=shown(self._masker.text(selection.line))
            )
        reason = outcome.reason and self._masker.text(outcome.reason)[:LONGEST_REASON]
        return dataclasses.replace(outcome, reason=reason, selection=selection)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Any:
        try:
            yield
        except (InputError, RunError) as error:
            self._send("error", type(error)(self._masker.text(str(error))))
        except OSError as error:
            self._send("error", RunError(self._masker.text(f"a worker failed: {error}")))
        except BaseException:
            self._send(
                "error",
                RunError(f"a worker failed:\n{self._masker.text(traceback.format_exc())[-4000:]}"),
            )

    def _send(self, kind: str, content: object) -> None:
        with self._sending:
            self._connection.send((kind, content))


def _import_quickly(module: str) -> None:
    hidden = [
        name for name in _OPTIONAL if name not in (*sys.modules, os.environ.get("KERAS_BACKEND"))
    ]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    importlib.import_module(module)
    gc.freeze()
    gc.enable()
    for name in hidden:
        del sys.modules[name]


def _stack_key(job: Job) -> tuple[object, ...]:
    return job.seed, job.steps, job.plan and job.plan.structure


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    Worker(Connection(int(sys.argv[1]))).serve(sys.argv[2:])
