"""The pool on an existing Ray cluster. Each actor holds the same worker process that a single machine would."""

import contextlib
import dataclasses
import logging
import os
import re
import shutil
import socket
import stat
import tempfile
import threading
import time
from collections.abc import Callable
from fnmatch import fnmatch
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import ray

from hpo.errors import InputError, RunError
from hpo.execute.pool import Pool
from hpo.execute.process import Handle, Process
from hpo.job import Outcome, Report
from hpo.space.spec import Train
from hpo.trainers.base import Trainer

_NOT_SHIPPED = (".?*", "venv", "__pycache__")

SURVEY_SECONDS = 2.0
MOST_BYTES = 1 << 20
"""Of the end of a trial's log, that come back from its node."""


class Host:
    """The actor. There is no shared disk, so it moves each job into a folder of the node, and sends its log back."""

    def __init__(self, on_engine: bool, on_cpu: bool, kept: list[str], programs: list[str]) -> None:
        """`programs` are the project's executable files. Ray unpacks the project without their run bit."""
        for program in filter(Path.is_file, map(Path, programs)):
            program.chmod(program.stat().st_mode | stat.S_IXUSR)
        self._process, self._kept = Process(on_engine, fills_machine=on_cpu), kept
        self._folder = Path(tempfile.mkdtemp(prefix="opt-hpo-"))

    def send(self, kind: str, content: Any) -> None:
        if kind == "start":
            content = dataclasses.replace(content, folder=Path.cwd()), 1
        else:
            content = [dataclasses.replace(job, dir=self._folder / job.name) for job in content]
        self._process.send(kind, content)

    def receive(self) -> tuple[Any, dict[tuple[str, str], bytes]]:
        """The worker's next message, or None once it has ended; and the files of the jobs that it has done."""
        try:
            message = self._process.connection.recv()
        except EOFError, OSError:
            return None, {}
        files: dict[tuple[str, str], bytes] = {}
        for name in message[1] if message[0] == "done" else ():
            paths = filter(Path.is_file, (self._folder / name / file for file in self._kept))
            files |= {(name, path.name): path.read_bytes()[-MOST_BYTES:] for path in paths}
            shutil.rmtree(self._folder / name, ignore_errors=True)
        return message, files

    def end(self, grace: float) -> tuple[int | None, str]:
        ended = self._process.end(grace)
        shutil.rmtree(self._folder, ignore_errors=True)
        return ended


class _Remote(Handle):
    def __init__(self, spawn: Callable[[], Any]) -> None:
        super().__init__()
        self._spawn, self._actor, self._has_begun = spawn, spawn(), False
        self.connection, self._relayed = Pipe(duplex=False)
        threading.Thread(target=self._relay, daemon=True).start()

    def send(self, kind: str, content: object) -> None:
        self._actor.send.remote(kind, content)

    def ending(self, grace: float = 0) -> Any:
        return self._actor.end.remote(grace) if self._has_begun else ray.put((None, ""))

    def end(self, grace: float = 0) -> tuple[int | None, str]:
        try:
            ended: tuple[int | None, str] = ray.get(self.ending(grace), timeout=grace + 10)
        except ray.exceptions.RayError:
            ended = None, ""
        ray.kill(self._actor)
        self.connection.close()
        return ended

    def successor(self) -> _Remote:
        return _Remote(self._spawn)

    def _relay(self) -> None:
        with self._relayed, contextlib.suppress(OSError):
            try:
                ray.get(self._actor.__ray_ready__.remote())
                self._has_begun = True
                while (received := ray.get(self._actor.receive.remote()))[0]:
                    self._write(received[1])
                    self._relayed.send(received[0])
            except ray.exceptions.RayError as error:
                if not self._has_begun and re.search(
                    r"ModuleNotFoundError|ImportError|RuntimeEnvSetupError",
                    repr(error) + str(error),
                ):
                    cause = f"a node cannot start a worker. Install opt-hpo on every node.\n{str(error)[-600:]}"
                    self._relayed.send(("error", RunError(cause)))

    def _write(self, files: dict[tuple[str, str], bytes]) -> None:
        for (name, file), content in files.items():
            self.jobs[name].dir.mkdir(parents=True, exist_ok=True)
            (self.jobs[name].dir / file).write_bytes(content)


class Cluster(Pool):
    """One worker for each GPU of the cluster, or for each core where it has none. It follows nodes that join."""

    def __init__(
        self,
        train: Train,
        workers: int | None,
        say: Callable[[str], None],
        report: Report,
        address: str,
        folder: Path,
        left_out: Path,
        kept: list[str],
    ) -> None:
        """`folder` goes to every node, without `left_out`. The files of a trial that are `kept` come back."""
        super().__init__(train, workers, say, report)
        self._address, self._folder, self._left_out, self._kept = (
            address,
            folder,
            left_out.resolve(),
            kept,
        )
        self._surveyed = 0.0

    def __enter__(self) -> Self:
        _require_listening(self._address)
        inside = (
            [f"/{self._left_out.relative_to(self._folder)}"]
            if self._left_out.is_relative_to(self._folder)
            else []
        )
        # Data is often ignored by git, and the nodes need it all the same.
        os.environ.setdefault("RAY_RUNTIME_ENV_IGNORE_GITIGNORE", "1")
        shipped = {"working_dir": str(self._folder), "excludes": [*_NOT_SHIPPED, *inside]}
        self._programs = _programs_in(self._folder, self._left_out)
        try:
            ray.init(
                self._address, runtime_env=shipped, log_to_driver=False, logging_level=logging.ERROR
            )
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"--ray {self._address}: {error}") from None
        self._unit = "GPU" if ray.cluster_resources().get("GPU") else "CPU"
        return self

    def __exit__(self, *_: object) -> None:
        ending = [worker.ending() for worker in self._workers if isinstance(worker, _Remote)]
        ray.wait(ending, num_returns=len(ending), timeout=10)
        ray.shutdown()

    def _move_to_cpu(self) -> None:
        while self._workers:
            self._workers.pop().end()
        self._unit, self._surveyed = "CPU", 0.0

    def _shared(self, runner: Trainer) -> object:
        """Through Ray's object store, so that the data reaches each node once."""
        return ray.put(runner)

    def _listen(self, seconds: float | None) -> dict[str, Outcome]:
        if time.monotonic() > self._surveyed + SURVEY_SECONDS:
            self._surveyed = time.monotonic()
            actor = ray.remote(num_cpus=1, num_gpus=int(self._unit == "GPU"), max_concurrency=3)(
                Host
            )
            arguments = self._on_engine, self._unit == "CPU", self._kept, self._programs
            for _ in range(
                (self._wanted or int(ray.cluster_resources().get(self._unit, 1)))
                - len(self._workers)
            ):
                self._workers.append(_Remote(lambda: actor.remote(*arguments)))
                self._workers[-1].send("start", self._start)
        return super()._listen(SURVEY_SECONDS if seconds is None else min(seconds, SURVEY_SECONDS))


def _programs_in(folder: Path, left_out: Path) -> list[str]:
    """The executable files that go to the nodes, by their paths inside the folder."""
    programs = []
    for parent, subfolders, files in folder.walk():
        subfolders[:] = [
            name
            for name in subfolders
            if parent / name != left_out
            and not any(fnmatch(name, pattern) for pattern in _NOT_SHIPPED)
        ]
        programs += [parent / name for name in files if os.access(parent / name, os.X_OK)]
    return [str(program.relative_to(folder)) for program in programs]


def _require_listening(address: str) -> None:
    """Given `local`, Ray would start a cluster; given a dead address, it would try it for minutes."""
    if address == "auto":
        return
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port is None:
            raise ValueError("it has no port")
        socket.create_connection((place.hostname, place.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"--ray {address}: {error}. Give a running cluster's HOST:PORT, or auto."
        ) from None
