"""Trains by running the user's own trainer, unmodified."""

import contextlib
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpo.config.schema import bundled
from hpo.errors import InputError, suggest
from hpo.job import LOG, Job, Outcome, Report
from hpo.readings.names import Reading
from hpo.readings.printed import Printed
from hpo.readings.sources import Events, JsonFile, Source
from hpo.readings.tracker import Goal, Tracker
from hpo.trainers import endings, trial_folder
from hpo.trainers.base import Trainer, TrainerInfo
from hpo.trainers.logs import CHUNK_BYTES, Log
from hpo.trainers.secrets import Masker

POLL_SECONDS = 0.1
GRACE_SECONDS = 2.0
GATHER_SECONDS = 0.005
"""Lines are far cheaper to read many at a time, so output is gathered for this long."""
LINES_OF_AN_ERROR = 200
"""How far from the end of a log the start of a traceback is looked for."""


@dataclass
class CommandTrainer(Trainer):
    """`regex`, `file` and `events` are the space file's keys under `metric`."""

    command: Sequence[str]
    folder: Path
    config_name: str
    goal: Goal
    regex: str | None = None
    file: str | None = None
    events: str | None = None

    def masker(self) -> Masker:
        return Masker(self.command)

    def start(self, say: Callable[[str], None]) -> TrainerInfo:
        if self.events:
            bundled("events")
        self._masker = self.masker()
        return TrainerInfo({"command": str(list(self.command))})

    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        return [self._run(job, Tracker(job, report, self.goal)) for job in jobs]

    def _run(self, job: Job, tracker: Tracker) -> Outcome:
        config, _ = trial_folder.prepare(job, self.config_name)
        placeholders = {
            "config": config,
            "trial_dir": job.dir,
            "seed": job.seed,
            "steps": job.steps,
            "python": sys.executable,
        }

        def fill(text: str) -> str:
            return re.sub(r"\{(\w+)\}", lambda name: str(placeholders.get(name[1], name[0])), text)

        source: Source
        if self.file:
            source = JsonFile(self.goal.metric, job.dir / fill(self.file))
        elif self.events:
            source = Events(self.goal.metric, job.dir / fill(self.events))
        else:
            source = Printed(
                self.goal.metric, self.regex, needs_every_value=self.goal.pick == "best"
            )
        log = job.dir / LOG
        with _Command([fill(argument) for argument in self.command], self.folder) as command:
            status = _follow(command, Log(log, self._masker), source, tracker)
        return self._outcome(status, log, source, tracker)

    def _outcome(self, status: int | None, log: Path, source: Source, tracker: Tracker) -> Outcome:
        if tracker.early_end and status != 0:
            return tracker.early_end
        assert status is not None
        if endings.is_from_outside(status):
            return Outcome(
                "failed", curve=tracker.curve, reason=endings.described(status), was_killed=True
            )
        if source.is_loss_nan and not tracker.early_end:
            return Outcome("diverged", curve=tracker.curve, reason="the last loss was nan")
        if status == 0 and tracker.has_readings:
            return tracker.finished(source.extent)
        output = trial_folder.tail(log, LINES_OF_AN_ERROR)
        cause = endings.described(status) if status else self._not_found(source, tracker, output)
        return endings.after_error(cause, endings.last_words(output), tracker.curve)

    def _not_found(self, source: Source, tracker: Tracker, output: str) -> str:
        if tracker.selection:
            return f"it did not report {self.goal.metric} as the baseline did: {tracker.selection.line}"
        if isinstance(source, Printed):
            source.note_names(output)
        where = (
            self.file
            or self.events
            or ("lines that match metric.regex" if self.regex else "its output")
        )
        return f"found no {self.goal.metric} in {where}. {suggest(self.goal.metric, source.names, 'Names found')}"


class _Command:
    """A running command. Leaving the `with` block ends it, and any children that it left behind."""

    def __init__(self, arguments: list[str], folder: Path) -> None:
        try:
            self._process = subprocess.Popen(
                arguments,
                cwd=folder,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except OSError as error:
            raise InputError(
                f"train.command: cannot run {arguments[0]}: {error.strerror}."
            ) from None
        assert self._process.stdout
        self._output = self._process.stdout
        self.is_output_open = True

    def __enter__(self) -> _Command:
        return self

    def __exit__(self, *_: object) -> None:
        self.signal_group(signal.SIGKILL)
        self._process.wait()
        self._output.close()

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def read(self) -> bytes:
        """The output that is waiting, or that comes within `POLL_SECONDS`."""
        if not self.is_output_open:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(POLL_SECONDS)
            return b""
        output = bytearray()
        gathering_ends = None
        while self.is_output_open and len(output) < CHUNK_BYTES:
            seconds = POLL_SECONDS if gathering_ends is None else gathering_ends - time.monotonic()
            if seconds <= 0 or not select.select([self._output], [], [], seconds)[0]:
                break
            chunk = os.read(self._output.fileno(), CHUNK_BYTES)
            self.is_output_open = bool(chunk)
            output += chunk
            gathering_ends = gathering_ends or time.monotonic() + GATHER_SECONDS
        return bytes(output)

    def signal_group(self, ending: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, ending)


def _follow(command: _Command, log: Log, source: Source, tracker: Tracker) -> int | None:
    """Logs and reads a command until it ends, or should. Gives its exit status, or None where it was stopped."""

    def track(readings: Iterable[Reading]) -> None:
        for reading in readings:
            tracker.add(reading)

    polled_at = 0.0
    while (status := command.status) is None and not tracker.early_end:
        track(source.take(log.write(command.read())))
        if time.monotonic() >= polled_at + POLL_SECONDS:
            track(source.poll(has_ended=False))
            polled_at = time.monotonic()

    # Children may be left even after it has ended by itself, and one that left the group may hold the output open.
    command.signal_group(signal.SIGTERM)
    grace_ends = time.monotonic() + GRACE_SECONDS
    while (command.is_output_open or command.status is None) and time.monotonic() < grace_ends:
        track(source.take(log.write(command.read())))
    track(source.take(log.close()))
    track(source.poll(has_ended=True))
    return status
