"""A worker process, which holds one trainer and trains the jobs that it is sent.

It never touches the study. All text that it sends passes through the trainer's masker.
"""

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
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

from hpo.errors import InputError, RunError
from hpo.execute.messages import Done, Failure, FromWorker, Note, Point, Ready, Start, Work
from hpo.execute.sessions import end_session
from hpo.job import LOG, Job, Outcome
from hpo.readings.choice import shown
from hpo.trainers.base import Trainer
from hpo.trainers.logs import Log, logging_own_output
from hpo.trainers.secrets import Masker

LONGEST_REASON = 600
LONGEST_TRACEBACK = 4000


class Worker:
    """Serves one pool, over one connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._start_message: queue.Queue[Start] = queue.Queue()
        self._jobs: list[Job] = []
        self._jobs_changed = threading.Condition()
        self._masker = Masker()

    def serve(self, preloaded_modules: Sequence[str]) -> None:
        """Trains until the pool goes away, at which the listening thread ends the process."""
        listener = threading.Thread(target=self._listen, daemon=True)
        listener.start()
        with self._reporting_errors():
            # The slow imports go first, while the coordinator still reads the data.
            _preload(preloaded_modules)
            start = self._start_message.get()
            trainer = start.trainer
            self._masker = trainer.masker()
            os.chdir(trainer.folder)
            info = trainer.start(self._say)
            self._send(Ready(info))
            threads = 1 if info.trains_one_at_a_time else start.threads
            for _ in range(threads - 1):
                threading.Thread(target=self._work, args=(trainer, info.stack), daemon=True).start()
            # The user's function gets the main thread, where frameworks can set signal handlers.
            self._work(trainer, info.stack)
        listener.join()

    def _listen(self) -> None:
        """Takes the pool's messages, and ends everything as soon as the pool is gone."""
        try:
            while True:
                match self._connection.recv():
                    case Start() as start:
                        self._start_message.put(start)
                    case Work(jobs):
                        with self._jobs_changed:
                            self._jobs += jobs
                            self._jobs_changed.notify_all()
        except EOFError, ConnectionError:
            exit_status = 0
        except Exception:
            traceback.print_exc()
            exit_status = 1
        end_session(os.getpid())
        os._exit(exit_status)

    def _work(self, trainer: Trainer, stack: int) -> None:
        with self._reporting_errors():
            while True:
                self._train(trainer, self._next_jobs(stack))

    def _next_jobs(self, stack: int) -> list[Job]:
        """Waits for a job, and takes it together with those that can be stacked with it."""
        with self._jobs_changed:
            self._jobs_changed.wait_for(lambda: self._jobs)
            first_key = _stack_key(self._jobs[0])
            taken = [job for job in self._jobs if _stack_key(job) == first_key][:stack]
            names = {job.name for job in taken}
            self._jobs = [job for job in self._jobs if job.name not in names]
        return taken

    def _train(self, trainer: Trainer, jobs: list[Job]) -> None:
        began = time.perf_counter()
        with self._logging(trainer, jobs[0]):
            outcomes = trainer.run(jobs, self._report)
        seconds_each = (time.perf_counter() - began) / len(jobs)
        by_name = {
            job.name: dataclasses.replace(self._masked(outcome), seconds=seconds_each)
            for job, outcome in zip(jobs, outcomes, strict=True)
        }
        self._send(Done(by_name))

    def _logging(self, trainer: Trainer, job: Job) -> contextlib.AbstractContextManager[None]:
        if trainer.prints_in_worker:
            return logging_own_output(Log(job.dir / LOG, self._masker))
        return contextlib.nullcontext()

    def _masked(self, outcome: Outcome) -> Outcome:
        """An outcome with no secrets in its text.

        Text is cut short only after it is masked, since a part of a secret would not be recognised.
        """
        if outcome.selection:
            line = shown(self._masker.text(outcome.selection.line))
            selection = dataclasses.replace(outcome.selection, line=line)
            outcome = dataclasses.replace(outcome, selection=selection)
        if outcome.reason:
            reason = self._masker.text(outcome.reason)[:LONGEST_REASON]
            outcome = dataclasses.replace(outcome, reason=reason)
        others = {self._masker.text(name): value for name, value in outcome.other_metrics.items()}
        return dataclasses.replace(outcome, other_metrics=others)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """Sends any exception to the pool, which raises it in the coordinator."""
        try:
            yield
        except (InputError, RunError) as error:
            self._send(Failure(type(error)(self._masker.text(str(error)))))
        except OSError as error:
            self._send(Failure(RunError(self._masker.text(f"a worker failed: {error}"))))
        except BaseException:
            details = self._masker.text(traceback.format_exc())[-LONGEST_TRACEBACK:]
            self._send(Failure(RunError(f"a worker failed:\n{details}")))

    def _say(self, text: str) -> None:
        self._send(Note(self._masker.text(text)))

    def _report(self, job_name: str, step: int, value: float) -> None:
        self._send(Point(job_name, step, value))

    def _send(self, message: FromWorker) -> None:
        with self._sending:
            self._connection.send(message)


def _preload(modules: Sequence[str]) -> None:
    """Imports modules with the garbage collector off, which would scan their objects many times."""
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _stack_key(job: Job) -> tuple[object, ...]:
    """What jobs must share to be trained as one stack."""
    structure = job.plan.structure if job.plan else None
    return job.seed, job.steps, job.batch_size, job.row_share, structure


def main() -> None:
    """Serves the connection whose descriptor is the first argument. The rest are modules."""
    descriptor, *preloaded_modules = sys.argv[1:]
    os.set_inheritable(int(descriptor), False)
    Worker(Connection(int(descriptor))).serve(preloaded_modules)


if __name__ == "__main__":
    main()
