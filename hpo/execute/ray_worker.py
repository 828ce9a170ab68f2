"""A worker on a node of a Ray cluster. An actor there holds an ordinary worker process."""

import contextlib
import dataclasses
import re
import shutil
import stat
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NamedTuple

import ray

from hpo.capabilities import Capabilities
from hpo.errors import RunError
from hpo.execute.messages import Done, Failure, FromWorker, Start, ToWorker, Work
from hpo.execute.process import Exit, LocalWorker, WorkerHandle

MOST_FILE_BYTES = 1 << 20
"""How much of the end of a trial's log comes back from its node."""
ENDING_SECONDS = 10
"""How long an actor is given to end its worker."""
SHOWN_CHARACTERS = 600

_CANNOT_IMPORT = re.compile(r"ModuleNotFoundError|ImportError|RuntimeEnvSetupError")


@dataclass(frozen=True)
class NodeSetup:
    """What an actor needs to know.

    Attributes:
        can: What the trainer can do.
        on_cpu: Whether trials train on the CPU, with one on every core.
        returned_files: The names of the files in a trial's folder that are sent back.
        programs: The project's executable files. Ray unpacks them without their run bit.
    """

    can: Capabilities
    on_cpu: bool
    returned_files: list[str]
    programs: list[str]


class ReturnedFile(NamedTuple):
    job_name: str
    name: str
    content: bytes


class Actor:
    """Runs on a node. There is no shared disk, so it gives each job a folder of the node's own."""

    def __init__(self, setup: NodeSetup) -> None:
        for program in map(Path, setup.programs):
            # Ray leaves out the files that its own ignore rules name.
            if program.is_file():
                program.chmod(program.stat().st_mode | stat.S_IXUSR)
        self._returned_files = setup.returned_files
        self._worker = LocalWorker(setup.can, fills_machine=setup.on_cpu)
        self._folder = Path(tempfile.mkdtemp(prefix="opt-hpo-"))

    def send(self, message: ToWorker) -> None:
        """Passes a message on to the worker, with its paths moved to this node."""
        match message:
            case Start(trainer, threads):
                self._worker.send(Start(trainer.moved_to(Path.cwd()), threads))
            case Work(jobs):
                moved = [dataclasses.replace(job, dir=self._folder / job.name) for job in jobs]
                self._worker.send(Work(moved))

    def receive(self) -> tuple[FromWorker | None, list[ReturnedFile]]:
        """The worker's next message, or None once it has ended; and the files of finished jobs."""
        try:
            message = self._worker.connection.recv()
        except EOFError, OSError:
            return None, []
        files = []
        if isinstance(message, Done):
            for job_name in message.outcomes:
                files += self._collect(job_name)
        return message, files

    def end(self, grace_seconds: float) -> Exit:
        ending = self._worker.end(grace_seconds)
        shutil.rmtree(self._folder, ignore_errors=True)
        return ending

    def _collect(self, job_name: str) -> list[ReturnedFile]:
        """Takes the files that go back from a job's folder, and removes the folder."""
        folder = self._folder / job_name
        files = [
            ReturnedFile(job_name, name, (folder / name).read_bytes()[-MOST_FILE_BYTES:])
            for name in self._returned_files
            if (folder / name).is_file()
        ]
        shutil.rmtree(folder, ignore_errors=True)
        return files


class RayWorker(WorkerHandle):
    """A pool's end of an actor. A thread relays the actor's messages into a local connection."""

    def __init__(self, new_actor: Callable[[], Any]) -> None:
        super().__init__()
        self._new_actor = new_actor
        self._actor = new_actor()
        self._has_begun = False
        self.connection, self._relay_end = Pipe(duplex=False)
        threading.Thread(target=self._relay, daemon=True).start()

    def send(self, message: ToWorker | ray.ObjectRef) -> None:
        """Sends a message, or one that lies in Ray's object store."""
        self._actor.send.remote(message)

    def ending(self, grace_seconds: float = 0) -> Any:
        """Asks the actor to end its worker, and gives a reference to the `Exit` to come."""
        if self._has_begun:
            return self._actor.end.remote(grace_seconds)
        return ray.put(Exit(status=None))

    def end(self, grace_seconds: float = 0) -> Exit:
        try:
            ending: Exit = ray.get(
                self.ending(grace_seconds), timeout=grace_seconds + ENDING_SECONDS
            )
        except ray.exceptions.RayError:
            ending = Exit(status=None)
        ray.kill(self._actor)
        self.connection.close()
        return ending

    def successor(self) -> RayWorker:
        return RayWorker(self._new_actor)

    def _relay(self) -> None:
        """Closing the relay's end is what tells the pool that the worker or its node is gone."""
        # Sending fails once the pool has closed its own end, and then nobody is left to tell.
        with self._relay_end, contextlib.suppress(OSError):
            try:
                self._relay_messages()
            except ray.exceptions.RayError as error:
                if not self._has_begun and _CANNOT_IMPORT.search(f"{error!r} {error}"):
                    details = str(error)[-SHOWN_CHARACTERS:]
                    cause = (
                        f"a node cannot start a worker. Install opt-hpo on every node.\n{details}"
                    )
                    self._relay_end.send(Failure(RunError(cause)))

    def _relay_messages(self) -> None:
        ray.get(self._actor.__ray_ready__.remote())
        self._has_begun = True
        while True:
            message, files = ray.get(self._actor.receive.remote())
            if message is None:
                return
            for file in files:
                folder = self.jobs[file.job_name].dir
                folder.mkdir(parents=True, exist_ok=True)
                (folder / file.name).write_bytes(file.content)
            self._relay_end.send(message)
