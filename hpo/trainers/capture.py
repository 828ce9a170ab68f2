"""A pipeline's capture on disk. It is made by the user's own EasyRec, and then kept."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import filelock
from pydantic import BaseModel

from hpo import easyrec
from hpo.easyrec.manifest import Description
from hpo.errors import InputError, RunError
from hpo.files import tail
from hpo.job import LOG
from hpo.trainers import endings, trial_folder
from hpo.trainers.base import Say
from hpo.trainers.logs import Log
from hpo.trainers.running_command import RunningCommand
from hpo.trainers.secrets import Masker

SCRIPT = Path(easyrec.__file__).with_name("capture_script.py")
PROGRESS_SECONDS = 30
"""How often a long capture says how far it has come."""
_PROGRESS = re.compile(rb"Captured (\d+) (train|eval) batches")
_SEAL = "seal.json"


class Seal(BaseModel):
    """Marks a capture as whole and checked.

    Attributes:
        key: A hash of all that it was made from, the user's installation included.
    """

    key: str
    description: Description


@dataclass(frozen=True)
class Capture:
    """What to capture, and where to keep it.

    Attributes:
        folder: Where it is kept. A capture of anything else in that place is replaced.
        python: The user's Python.
        environment: The variables that EasyRec needs as the user has them.
        pipeline: The pipeline's text.
        depends_on: A text that changes whenever the pipeline or its local files do.
        metric: The metric to capture.
        metric_is_a_guess: Whether one of a similar name may be taken in its place.
        obstacle: Why only EasyRec's description is wanted, if the pipeline cannot be replayed.
        expected_steps: The run's length if it is known, to foresee the size of its batches.
        most_batches: A limit for a capture that only shows whether it works, or 0 for none.
    """

    folder: Path
    python: str
    environment: Mapping[str, str]
    pipeline: str
    depends_on: str
    metric: str
    metric_is_a_guess: bool
    obstacle: str
    expected_steps: int
    most_batches: int

    def lock(self) -> filelock.BaseFileLock:
        """Keeps the other workers of a machine waiting, while one of them captures."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        # The batches are the user's data, which a repository of studies must not take in.
        (self.folder.parent / ".gitignore").write_text("*\n")
        return filelock.FileLock(self.folder.with_name(f".{self.folder.name}.lock"))

    def kept(self) -> Description | None:
        """The description of the capture that is kept, if that is whole and still holds."""
        if not (self.folder / _SEAL).exists():
            return None
        stored = json.loads((self.folder / _SEAL).read_bytes())
        if stored["key"] != self._key(stored["description"]["sources"]):
            return None
        return Seal.model_validate(stored).description

    def make(self, working_folder: Path, say: Say) -> Description:
        """Runs the capture script. It is not kept for another run until it is sealed."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700)
        # As for a trial, whatever EasyRec would write or publish is redirected or removed.
        scratch = self.folder / "scratch"
        config, _ = trial_folder.with_config(scratch, self.pipeline, "pipeline.config")
        request = self.folder / "request.json"
        places = {"folder": str(self.folder), "config": str(config)}
        request.write_text(json.dumps(places | self._options()))
        arguments = [self.python, str(SCRIPT), str(request)]
        with RunningCommand(arguments, working_folder, self.environment) as command:
            status = _follow(command, Log(self.folder / LOG, Masker()), say)
        shutil.rmtree(scratch)
        return self._description(status)

    def seal(self, description: Description) -> None:
        """Keeps the capture. Of one that cannot be replayed, only the reason and the log stay."""
        if description.obstacle:
            for path in self.folder.iterdir():
                if path.name != LOG:
                    path.unlink()
        # An error may pass, so the next run tries again.
        if not description.error:
            seal = Seal(key=self._key(description.sources), description=description)
            draft = self.folder / f"{_SEAL}.new"
            draft.write_text(seal.model_dump_json())
            draft.rename(self.folder / _SEAL)

    def _options(self) -> dict[str, object]:
        names = ("metric", "metric_is_a_guess", "obstacle", "expected_steps", "most_batches")
        return {name: getattr(self, name) for name in names}

    def _description(self, status: int) -> Description:
        path = self.folder / "description.json"
        if path.exists():
            return Description.model_validate_json(path.read_bytes())
        printed = tail(self.folder / LOG)
        if endings.is_from_outside(status):
            raise RunError(f"the capture ended early: {endings.described(status)}. Run again.")
        raise InputError(f"EasyRec cannot start on this pipeline. It printed:\n{printed}")

    def _key(self, sources: list[str]) -> str:
        paths = [SCRIPT, *map(Path, sources)]
        times = [path.stat().st_mtime_ns if path.exists() else None for path in paths]
        parts = [self.python, self.depends_on, self._options(), times, metadata.version("opt-hpo")]
        return hashlib.sha256(repr(parts).encode()).hexdigest()


def _follow(command: RunningCommand, log: Log, say: Say) -> int:
    """Logs the capture script until it ends, and gives its exit status."""
    said_at = time.monotonic()
    while command.status is None:
        output = command.read()
        log.write(output)
        counts = _PROGRESS.findall(output)
        if counts and time.monotonic() >= said_at + PROGRESS_SECONDS:
            said_at = time.monotonic()
            count, phase = counts[-1]
            purpose = "training" if phase == b"train" else "evaluation"
            say(f"EasyRec has read {int(count):,} {purpose} batches.")
    log.write(command.read())
    log.close()
    return command.status
