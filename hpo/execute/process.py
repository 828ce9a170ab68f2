"""A worker process on this machine, as its pool sees it."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from hpo.execute.worker import end_session
from hpo.job import LOG, Curve, Job
from hpo.trainers.base import TrainerInfo
from hpo.trainers.logs import complete_log
from hpo.trainers.secrets import Masker

# Unrolled, a loop over rows of 16 or 32 floats is vectorised across the rows, and runs up to eight times slower.
_XLA_FLAGS = (
    "--xla_cpu_prefer_vector_width=512 --xla_backend_extra_options=xla_cpu_disable_loop_unrolling="
)
_XLA_ON_ONE_CORE = (
    "--xla_cpu_multi_thread_eigen=false --xla_disable_hlo_passes=cpu-parallel-task-assigner"
)

_SHARING_A_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""JAX would otherwise take most of a GPU's memory at once, and leave none for a second worker."""
PRINTED_BYTES = 1 << 16
PRINTED_CHARACTERS = 2000


class Handle(ABC):
    """
    Attributes:
        connection: Gives the worker's messages, and ends when the worker does.
        facts: Set once it is ready.
        since: When it was last handed jobs.
    """

    connection: Connection

    def __init__(self) -> None:
        self.facts: TrainerInfo | None = None
        self.jobs: dict[str, Job] = {}
        self.curves: dict[str, Curve] = {}
        self.since = 0.0

    @abstractmethod
    def send(self, kind: str, content: object) -> None:
        """A worker that has died is found when it is next read."""

    @abstractmethod
    def end(self, grace: float = 0) -> tuple[int | None, str]:
        """Gives its exit status, or None where its machine is gone; and the last of what it printed."""

    @abstractmethod
    def successor(self) -> Handle:
        """A new worker in its place."""


class Process(Handle):
    def __init__(self, on_engine: bool, fills_machine: bool, gpu: str | None = None) -> None:
        """`fills_machine` says that trials train on the CPU, and that every core has one of its own."""
        super().__init__()
        self._arguments = on_engine, fills_machine, gpu
        self.connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        own = (engine_environment(fills_machine) if on_engine else {}) | (
            {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
        )
        preload = ["hpo.engine.training"] * on_engine
        # In a session of its own: Ctrl-C reaches the coordinator alone, which then ends the session.
        self._popen = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-u",
                "-m",
                "hpo.execute.worker",
                str(theirs.fileno()),
                *preload,
            ],
            pass_fds=[theirs.fileno()],
            env=_SHARING_A_GPU | dict(os.environ) | own,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
        )
        theirs.close()

    def send(self, kind: str, content: object) -> None:
        with contextlib.suppress(OSError):
            self.connection.send((kind, content))

    def end(self, grace: float = 0) -> tuple[int | None, str]:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(grace)
        end_session(self._popen.pid)
        status = self._popen.wait()
        self.connection.close()
        with self._output:
            for job in self.jobs.values():
                with contextlib.suppress(OSError):
                    complete_log(job.dir / LOG, self._output)
            size = self._output.seek(0, os.SEEK_END)
            self._output.seek(max(size - PRINTED_BYTES, 0))
            printed = Masker()(self._output.read()).decode(errors="replace")
        return status, printed[-PRINTED_CHARACTERS:]

    def successor(self) -> Process:
        return Process(*self._arguments)


def engine_environment(fills_machine: bool) -> dict[str, str]:
    flags = [_XLA_FLAGS, _XLA_ON_ONE_CORE if fills_machine else ""]
    backend = "tensorflow" if importlib.util.find_spec("tensorflow") else "jax"
    return {
        "KERAS_BACKEND": os.environ.get("KERAS_BACKEND", backend),
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "XLA_FLAGS": " ".join(filter(None, [*flags, os.environ.get("XLA_FLAGS")])),
    }
