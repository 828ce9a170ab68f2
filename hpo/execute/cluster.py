"""The pool on a Ray cluster that is already running."""

import logging
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import ray

from hpo.errors import InputError
from hpo.execute.messages import Start
from hpo.execute.pool import Pool
from hpo.execute.process import WorkerHandle
from hpo.execute.ray_worker import ENDING_SECONDS, Actor, NodeSetup, RayWorker
from hpo.job import Outcome, Report
from hpo.space.spec import Train
from hpo.trainers.base import Trainer, TrainerInfo

SURVEY_SECONDS = 2.0
"""How often the cluster is asked whether nodes have joined."""
CONNECT_SECONDS = 10
CALLS_AT_ONCE = 3
"""An actor must take `send` and `end` while a call of `receive` is waiting."""

_NOT_SHIPPED = (".?*", "venv", "__pycache__")


@dataclass(frozen=True)
class Project:
    """The user's files, as far as the nodes need them.

    Attributes:
        folder: The folder that goes to every node.
        studies: The folder of the studies, which stays here.
        returned_files: The names of the files in a trial's folder that come back.
    """

    folder: Path
    studies: Path
    returned_files: list[str]

    def excluded(self) -> list[str]:
        """What is not shipped, as the patterns of a `.gitignore`."""
        if self.studies.is_relative_to(self.folder):
            return [*_NOT_SHIPPED, f"/{self.studies.relative_to(self.folder)}"]
        return list(_NOT_SHIPPED)

    def programs(self) -> list[str]:
        """The executable files that are shipped, by their paths inside the folder."""
        programs = []
        for parent, subfolders, files in self.folder.walk():
            subfolders[:] = [name for name in subfolders if self._is_shipped(parent / name)]
            programs += [parent / name for name in files if os.access(parent / name, os.X_OK)]
        return [str(program.relative_to(self.folder)) for program in programs]

    def _is_shipped(self, subfolder: Path) -> bool:
        is_left_out = any(fnmatch(subfolder.name, pattern) for pattern in _NOT_SHIPPED)
        return subfolder != self.studies and not is_left_out


class Cluster(Pool):
    """One worker for each GPU of a cluster, or for each core where it has none.

    Nodes that join during the study get workers too.
    """

    def __init__(
        self,
        train: Train,
        workers: int | None,
        say: Callable[[str], None],
        report: Report,
        address: str,
        project: Project,
    ) -> None:
        super().__init__(train, workers, say, report)
        self._address, self._project = address, project
        self._next_survey = 0.0

    def __enter__(self) -> Self:
        _require_listening(self._address)
        # Data is often ignored by git, and the nodes need it all the same.
        os.environ.setdefault("RAY_RUNTIME_ENV_IGNORE_GITIGNORE", "1")
        shipped = {"working_dir": str(self._project.folder), "excludes": self._project.excluded()}
        try:
            ray.init(
                self._address, runtime_env=shipped, log_to_driver=False, logging_level=logging.ERROR
            )
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"--ray {self._address}: {error}") from None
        self._programs = self._project.programs()
        self._uses_gpus = bool(ray.cluster_resources().get("GPU"))
        return self

    def __exit__(self, *_: object) -> None:
        endings = [worker.ending() for worker in self._workers if isinstance(worker, RayWorker)]
        ray.wait(endings, num_returns=len(endings), timeout=ENDING_SECONDS)
        ray.shutdown()

    def start(self, trainer: Trainer) -> TrainerInfo:
        # Through Ray's object store, the trainer's data reaches each node only once.
        self._stored_start = ray.put(Start(trainer, threads=1))
        return super().start(trainer)

    def _send_start(self, worker: WorkerHandle) -> None:
        assert isinstance(worker, RayWorker)
        worker.send(self._stored_start)

    def _move_to_cpu(self) -> None:
        self._end_workers()
        self._uses_gpus = False
        self._next_survey = 0.0

    def _listen(self, seconds: float | None) -> dict[str, Outcome]:
        if time.monotonic() >= self._next_survey:
            self._next_survey = time.monotonic() + SURVEY_SECONDS
            self._add_missing_workers()
        return super()._listen(SURVEY_SECONDS if seconds is None else min(seconds, SURVEY_SECONDS))

    def _add_missing_workers(self) -> None:
        resource = "GPU" if self._uses_gpus else "CPU"
        count = self._wanted or int(ray.cluster_resources().get(resource, 1))
        gpus_each = 1 if self._uses_gpus else 0
        remote = ray.remote(num_cpus=1, num_gpus=gpus_each, max_concurrency=CALLS_AT_ONCE)
        actor_class = remote(Actor)
        returned_files = self._project.returned_files
        setup = NodeSetup(self._can, not self._uses_gpus, returned_files, self._programs)
        while len(self._workers) < count:
            worker = RayWorker(lambda: actor_class.remote(setup))
            self._workers.append(worker)
            self._send_start(worker)


def _require_listening(address: str) -> None:
    """Refuses an address with no cluster behind it.

    Given `local`, Ray would start a cluster. Given a dead address, it would try it for minutes.
    """
    if address == "auto":
        return
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port is None:
            raise ValueError("it has no port")
        socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"--ray {address}: {error}. Give a running cluster's HOST:PORT, or auto."
        ) from None
