"""Trains by calling the user's function, in any framework."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpo import usercode
from hpo.config.document import Config
from hpo.config.schema import Schema
from hpo.errors import InputError, suggest
from hpo.job import LOG, Job, Outcome, Report
from hpo.runners import outside
from hpo.runners.base import Facts, Runner


class _Ended(BaseException):
    """Not an `Exception`, so that a training loop's own handlers let it pass."""


@dataclass(frozen=True)
class Trial:
    """What the function of `train.python` is given.

    Attributes:
        config: The config to train with.
        steps: How many steps to train for.
        seed: Seed everything with it, so that trials differ by their config alone.
        dir: A folder of this trial's own.
    """

    config: Config
    steps: int
    seed: int
    dir: Path
    _progress: outside.Progress | None = field(default=None, repr=False)

    def report(self, step: int, value: float) -> None:
        """Records the metric so far. Does not return when the trial has diverged, or has no chance of winning."""
        if self._progress:
            self._progress.add(int(step), float(value))
            if self._progress.verdict:
                raise _Ended


@dataclass
class FunctionRunner(Runner):
    reference: str
    folder: Path
    config_name: str
    schema: Schema
    metric: str
    sign: int
    pick: str

    def start(self, say: Callable[[str], None]) -> Facts:
        self._function = usercode.load(self.reference, self.folder)
        if not callable(self._function):
            raise InputError(f"{self.reference} is not a function. It must take an hpo.Trial, and return the metric.")
        file, name = usercode.split(self.reference, self.folder)
        return Facts({"function": f"{name} {outside.digest([file])}"})

    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        return [self._run(job, outside.Progress(job, report, self.sign, self.pick)) for job in jobs]

    def _run(self, job: Job, progress: outside.Progress) -> Outcome:
        _, text = outside.prepare(job, self.config_name)
        with _printing_to(job.dir / LOG), chdir(self.folder):
            try:
                returned = self._function(Trial(Config(text, self.schema), job.steps, job.seed, job.dir, progress))
            except _Ended:
                assert progress.verdict
                return progress.verdict
            except (Exception, SystemExit) as error:
                traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
                sys.stderr.flush()
                return outside.crashed(job, f"{type(error).__name__}: {error}"[:300], progress.curve)
        return self._outcome(returned, progress)

    def _outcome(self, returned: Any, progress: outside.Progress) -> Outcome:
        if isinstance(returned, Mapping):
            if self.metric not in returned:
                hint = suggest(self.metric, map(str, returned), "It returned")
                return Outcome("failed", reason=f"the function returned no {self.metric}. {hint}")
            returned = returned[self.metric]
        if returned is not None or not progress.curve:
            try:
                value = float(returned)
            except TypeError, ValueError:
                return Outcome("failed", reason=f"the function returned {returned!r:.60}. Make it return the metric.")
            progress.add(progress.job.steps, value)
        return progress.finished()


@contextmanager
def _printing_to(log: Path) -> Iterator[None]:
    """Redirects the descriptors themselves, to catch native code and child processes too."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log.open("ab") as file:
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
