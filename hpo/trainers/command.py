"""The trainer that runs the user's own program, unmodified."""

import os
import re
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hpo.config.schema import bundled
from hpo.errors import suggest
from hpo.files import tail
from hpo.job import LOG, Job, Outcome, Report
from hpo.readings.names import Reading
from hpo.readings.others import Record
from hpo.readings.printed import Printed
from hpo.readings.sources import Events, JsonFile, Source
from hpo.readings.tracker import Goal, Tracker
from hpo.trainers import endings, trial_folder
from hpo.trainers.base import Request, Say, Trainer, TrainerInfo
from hpo.trainers.command_checks import require_runnable
from hpo.trainers.logs import Log, end_line
from hpo.trainers.running_command import POLL_SECONDS, RunningCommand
from hpo.trainers.secrets import Masker

GRACE_SECONDS = 2.0
"""How long a command is given to end after `SIGTERM`."""
LINES_OF_AN_ERROR = 200
"""How far from the end of a log the start of a traceback is looked for."""
BYTES_OF_RESULTS = 2**19
"""How far from the end of a log the other metrics are looked for."""


@dataclass
class CommandTrainer(Trainer):
    """Runs a command, or a chain of them, for each job, and reads the metric while it runs.

    Attributes:
        commands: Each program with its arguments, with placeholders such as `{config}`.
        config_name: What a trial's copy of the config is called.
        goal: The metric to read.
        regex: This and the next two are the keys under `metric` that say where to read it.
        environment: Variables to set for it.
    """

    commands: Sequence[Sequence[str]]
    config_name: str
    goal: Goal
    regex: str | None = None
    file: str | None = None
    events: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_request(cls, request: Request) -> CommandTrainer:
        file, commands = request.file, request.train.command
        assert commands
        require_runnable(commands, file)
        metric = file.spec.metric
        return cls(
            folder=file.folder,
            commands=commands,
            config_name=file.config_name,
            goal=request.goal,
            regex=metric.regex,
            file=metric.file,
            events=metric.events,
        )

    def masker(self) -> Masker:
        return Masker([argument for command in self.commands for argument in command])

    def start(self, say: Say) -> TrainerInfo:
        if self.events:
            # Compiling the schema of event files takes a moment, which no trial should pay for.
            bundled("events")
        self._masker = self.masker()
        # Studies store a hash of this text, so one command must stay a flat list.
        return TrainerInfo({"command": " ".join(str(list(command)) for command in self.commands)})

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
        source = self._source(job.dir, placeholders)
        log = job.dir / LOG
        for number, template in enumerate(self.commands, 1):
            if number > 1:
                end_line(log)
                source.start_next_command()
                tracker.start_next_command()
            arguments = [_filled(argument, placeholders) for argument in template]
            with RunningCommand(arguments, self.folder, self.environment) as command:
                status = _follow(command, Log(log, self._masker), source, tracker)
            if number == len(self.commands):
                break
            if tracker.early_end:
                return tracker.early_end
            if status != 0 or source.is_loss_nan:
                break
        outcome = self._outcome(status, log, source, tracker)
        if status and outcome.state == "failed" and len(self.commands) > 1:
            return replace(outcome, reason=f"command {number} of the chain: {outcome.reason}")
        return outcome

    def _source(self, folder: Path, placeholders: Mapping[str, object]) -> Source:
        """Where the metric of the trial with this folder is read from."""
        if self.file:
            return JsonFile(self.goal.metric, folder / _filled(self.file, placeholders))
        if self.events:
            return Events(self.goal.metric, folder / _filled(self.events, placeholders))
        return Printed(self.goal.metric, self.regex, needs_every_value=self.goal.pick == "best")

    def _outcome(self, status: int | None, log: Path, source: Source, tracker: Tracker) -> Outcome:
        """The outcome of a command that has ended. `status` is None where it was stopped."""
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
            return tracker.finished(source.extent, _records(source, log))
        output = tail(log, LINES_OF_AN_ERROR)
        cause = endings.described(status) if status else self._not_found(source, tracker, output)
        return endings.after_error(cause, endings.last_words(output), tracker.curve)

    def _not_found(self, source: Source, tracker: Tracker, output: str) -> str:
        """The reason of a run that ended well, but without reporting the metric."""
        metric = self.goal.metric
        if tracker.selection:
            return f"it did not report {metric} as the baseline did: {tracker.selection.line}"
        if isinstance(source, Printed):
            source.note_names(output)
        printed = "lines that match metric.regex" if self.regex else "its output"
        where = self.file or self.events or printed
        return f"found no {metric} in {where}. {suggest(metric, source.names, 'Names found')}"


def _records(source: Source, log: Path) -> Iterator[Record]:
    """The values of any name that a run reported. The log is read only if they are asked for."""
    with log.open("rb") as file:
        if log.stat().st_size > BYTES_OF_RESULTS:
            file.seek(-BYTES_OF_RESULTS, os.SEEK_END)
            # The rest of a line could be misread, without the words at its start.
            file.readline()
        output = file.read().decode(errors="replace")
    yield from source.records(output)


def _filled(text: str, placeholders: Mapping[str, object]) -> str:
    """A text with its placeholders filled in. Any other braces stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda found: str(placeholders.get(found[1], found[0])), text)


def _follow(command: RunningCommand, log: Log, source: Source, tracker: Tracker) -> int | None:
    """Logs and reads a command until it ends, or should.

    Gives its exit status, or None where it was stopped.
    """

    def track(readings: Iterable[Reading]) -> None:
        for reading in readings:
            tracker.add(reading)

    polled_at = 0.0
    while command.status is None and not tracker.early_end:
        track(source.take(log.write(command.read())))
        if time.monotonic() >= polled_at + POLL_SECONDS:
            track(source.poll(has_ended=False))
            polled_at = time.monotonic()

    status = command.status

    # Even a command that has ended by itself may have left children behind. One that has left its
    # group may hold the output open for ever, so the wait has a limit.
    command.signal_group(signal.SIGTERM)
    grace_ends = time.monotonic() + GRACE_SECONDS
    while (command.is_output_open or command.status is None) and time.monotonic() < grace_ends:
        track(source.take(log.write(command.read())))
    track(source.take(log.close()))
    track(source.poll(has_ended=True))
    return status
