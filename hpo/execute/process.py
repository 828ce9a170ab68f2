"""A worker as its pool sees it, and one that is a process on this machine."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NamedTuple

from hpo.capabilities import Capabilities
from hpo.execute.messages import ToWorker
from hpo.execute.sessions import end_session
from hpo.job import LOG, Curve, Job
from hpo.trainers.base import TrainerInfo
from hpo.trainers.logs import complete_log
from hpo.trainers.secrets import Masker

_XLA_FLAGS = (
    "--xla_cpu_prefer_vector_width=512",
    # Unrolled, a loop over rows of 16 or 32 floats is vectorised across the rows, and runs up to
    # eight times slower.
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling=",
)
_XLA_FLAGS_FOR_ONE_CORE = (
    "--xla_cpu_multi_thread_eigen=false",
    "--xla_disable_hlo_passes=cpu-parallel-task-assigner",
)
FAST_CONVOLUTIONS = {"TF_ENABLE_ONEDNN_OPTS": "1"}
"""TensorFlow turns oneDNN on by itself only for some processors."""
_DEFAULT_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""JAX would otherwise take most of a GPU's memory at once, and leave none for a second worker."""

MASKED_BYTES = 1 << 16
SHOWN_CHARACTERS = 2000
"""Of a dead worker's output, the last `MASKED_BYTES` are masked, and this many are shown."""


class Exit(NamedTuple):
    """How a worker ended.

    Attributes:
        status: Its exit status, or None where its machine is gone.
        printed: The last of what it printed.
    """

    status: int | None
    printed: str = ""


class WorkerHandle(ABC):
    """A pool's end of one worker.

    Attributes:
        connection: Gives the worker's messages, and ends when the worker does.
        info: What its trainer said on starting, or None until it is ready.
        jobs: The jobs that it holds, by name.
        curves: What each of those has reported so far.
        busy_since: When it was last handed jobs, by `time.monotonic()`.
    """

    connection: Connection

    def __init__(self) -> None:
        self.info: TrainerInfo | None = None
        self.jobs: dict[str, Job] = {}
        self.curves: dict[str, Curve] = {}
        self.busy_since = 0.0

    @abstractmethod
    def send(self, message: ToWorker) -> None:
        """Sends a message. If the worker has died, that shows when its connection is next read."""

    @abstractmethod
    def end(self, grace_seconds: float = 0) -> Exit:
        """Ends the worker, after giving it some time to end by itself."""

    @abstractmethod
    def successor(self) -> WorkerHandle:
        """Starts a new worker to take this one's place."""


class LocalWorker(WorkerHandle):
    """A worker process on this machine."""

    def __init__(self, can: Capabilities, fills_machine: bool, gpu: str | None = None) -> None:
        """Starts the process.

        Args:
            can: What its trainer can do.
            fills_machine: Whether trials train on the CPU, with one on every core.
            gpu: The one GPU that it may see. Without one, it sees them all.
        """
        super().__init__()
        self._can, self._fills_machine, self._gpu = can, fills_machine, gpu
        self.connection, workers_end = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        module = [sys.executable, "-P", "-u", "-m", "hpo.execute.worker"]
        self._process = subprocess.Popen(
            [*module, str(workers_end.fileno()), *can.preloaded_modules],
            pass_fds=[workers_end.fileno()],
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            # Ctrl-C then reaches the coordinator alone, which ends the worker's whole session.
            start_new_session=True,
        )
        workers_end.close()

    def send(self, message: ToWorker) -> None:
        with contextlib.suppress(OSError):
            self.connection.send(message)

    def end(self, grace_seconds: float = 0) -> Exit:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        end_session(self._process.pid)
        status = self._process.wait()
        self.connection.close()
        with self._output:
            for job in self.jobs.values():
                # A full disk must not keep the other workers from being ended.
                with contextlib.suppress(OSError):
                    complete_log(job.dir / LOG, self._output)
            return Exit(status, self._last_output())

    def successor(self) -> LocalWorker:
        return LocalWorker(self._can, self._fills_machine, self._gpu)

    def _environment(self) -> dict[str, str]:
        environment = _DEFAULT_ENVIRONMENT | dict(os.environ)
        if self._can.compiles_with_xla:
            environment |= engine_environment(self._fills_machine)
        # A replay keeps the kernels of the real trainer, which it is checked against.
        if self._can.compiles_with_xla and not self._can.replays_trainer:
            environment = FAST_CONVOLUTIONS | environment
        if self._gpu:
            environment["CUDA_VISIBLE_DEVICES"] = self._gpu
        return environment

    def _last_output(self) -> str:
        size = self._output.seek(0, os.SEEK_END)
        self._output.seek(max(size - MASKED_BYTES, 0))
        masked = Masker()(self._output.read())
        return masked.decode(errors="replace")[-SHOWN_CHARACTERS:]


def engine_environment(fills_machine: bool) -> dict[str, str]:
    """The environment variables that must be set before the engine imports its back end."""
    flags = list(_XLA_FLAGS)
    if fills_machine:
        flags += _XLA_FLAGS_FOR_ONE_CORE
    if os.environ.get("XLA_FLAGS"):
        flags.append(os.environ["XLA_FLAGS"])
    installed_backend = "tensorflow" if importlib.util.find_spec("tensorflow") else "jax"
    return {
        "KERAS_BACKEND": os.environ.get("KERAS_BACKEND", installed_backend),
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "XLA_FLAGS": " ".join(flags),
    }
