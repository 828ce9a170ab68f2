"""The trainer that calls the user's own function, in any framework."""

import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, SupportsFloat

from hpo import usercode
from hpo.config.document import Config
from hpo.config.schema import Schema
from hpo.errors import InputError, suggest
from hpo.job import Job, Outcome, Report
from hpo.readings.choice import preference
from hpo.readings.counter import StepCounter
from hpo.readings.names import Reading, Series, series_of
from hpo.readings.numbers import Number
from hpo.readings.others import Record, Value
from hpo.readings.tracker import Goal, Tracker
from hpo.trainers import endings, trial_folder
from hpo.trainers.base import Request, Say, Trainer, TrainerInfo


class _Ended(BaseException):
    """Ends a function whose trial has diverged or has no chance.

    It is no `Exception`, so that a training loop's own handlers let it pass.
    """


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
    _tracker: Tracker | None = field(default=None, repr=False)
    _counter: StepCounter = field(default_factory=StepCounter, repr=False)

    def report(self, step: int, value: float) -> None:
        """Records the metric so far.

        This does not return when the trial has diverged, or has no chance of winning.
        """
        if self._tracker is None:
            return
        self._counter.see_step(int(step))
        self._counter.see_value()
        self._tracker.add(Reading(Series(), self._counter.step, Number(_as_float(value)), ""))
        if self._tracker.early_end:
            raise _Ended

    def __reduce__(self) -> tuple[type[Trial], tuple[Config, int, int, Path]]:
        """A trial may be handed to a child process. Only the function's own process can report."""
        return Trial, (self.config, self.steps, self.seed, self.dir)


@dataclass
class FunctionTrainer(Trainer):
    """Calls a function for each job, in the worker's own process.

    Attributes:
        reference: The function, as `file.py:name`.
        config_name: What a trial's copy of the config is called.
        schema: The config's schema.
        goal: The metric that the function gives.
    """

    reference: str
    config_name: str
    schema: Schema
    goal: Goal

    prints_in_worker = True

    @classmethod
    def from_request(cls, request: Request) -> FunctionTrainer:
        file, reference = request.file, str(request.train.python)
        with file.at("train", "python"):
            usercode.split(reference, file.folder)
        return cls(file.folder, reference, file.config_name, file.config.schema, request.goal)

    def start(self, say: Say) -> TrainerInfo:
        self._function = usercode.load(self.reference, self.folder)
        if not callable(self._function):
            raise InputError(
                f"{self.reference} is not a function. "
                "It must take an hpo.Trial, and return the metric."
            )
        _, name = usercode.split(self.reference, self.folder)
        return TrainerInfo({"function": name})

    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        return [self._run(job, Tracker(job, report, self.goal)) for job in jobs]

    def _run(self, job: Job, tracker: Tracker) -> Outcome:
        _, text = trial_folder.prepare(job, self.config_name)
        counter = StepCounter()
        trial = Trial(Config(text, self.schema), job.steps, job.seed, job.dir, tracker, counter)
        try:
            with chdir(self.folder):
                returned = self._function(trial)
        except _Ended:
            assert tracker.early_end
            return tracker.early_end
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            return _after_exception(error, tracker)
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
        if returned is not None or not tracker.has_readings:
            try:
                value, line = self._result(returned)
            except InputError as error:
                return Outcome("failed", reason=str(error))
            tracker.add(Reading(Series(), job.steps, Number(value), line))
        return tracker.finished(counter.extent, _records_in(returned))

    def _result(self, returned: Any) -> tuple[float, str]:
        """The metric in what the function returned. Of several values, also which one that is."""
        line = ""
        if isinstance(returned, Mapping):
            key = self._key_in(returned)
            returned, line = returned[key], f"{key}, of the values that the function returned"
        try:
            return _as_float(returned), line
        except TypeError, ValueError:
            raise InputError(f"the function did not return the metric, but {returned!r}") from None

    def _key_in(self, returned: Mapping[Any, Any]) -> Any:
        """The key that holds the metric. As in a command's output, `val_loss` beats `loss`."""
        metric = self.goal.metric
        ranks = {}
        for key in returned:
            series = series_of(metric, str(key), Series())
            if series is not None:
                ranks[key] = preference(series)
        if not ranks:
            hint = suggest(metric, map(str, returned), "It returned")
            raise InputError(f"the function returned no {metric}. {hint}")
        first, *others = (key for key, rank in ranks.items() if rank == min(ranks.values()))
        if others:
            raise InputError(
                f"both {first} and {others[0]} could be {metric}. Name one of them in metric."
            )
        return first


def _records_in(returned: Any) -> Iterator[Record]:
    """The numbers in a dict that the function returned, as one record."""
    if isinstance(returned, Mapping):
        numbers = {name: value for name, value in returned.items() if _is_one_number(value)}
        yield [Value(str(name), Number(_as_float(value))) for name, value in numbers.items()]


def _as_float(value: Any) -> float:
    """PyTorch warns when `float` is given a tensor that still has its gradient."""
    return float(value.detach() if hasattr(value, "detach") else value)


def _is_one_number(value: Any) -> bool:
    """Whether it is a number, or a scalar tensor of any framework."""
    is_scalar = len(getattr(value, "shape", ())) == 0
    return is_scalar and isinstance(value, SupportsFloat) and not isinstance(value, bool | str)


def _after_exception(error: BaseException, tracker: Tracker) -> Outcome:
    """Prints the exception to the trial's log, and gives the outcome that it stands for."""
    assert error.__traceback__
    users_frames = error.__traceback__.tb_next
    traceback.print_exception(type(error), error, users_frames)
    message = f"{type(error).__name__}: {error}"
    if _is_from_outside(error):
        return Outcome("failed", curve=tracker.curve, reason=message, was_killed=True)
    return endings.after_error(message, message, tracker.curve)


def _is_from_outside(error: BaseException) -> bool:
    """Whether an exception shows that the function, or a child of it, was killed.

    That is so for a signal handler's `sys.exit(143)`, and for such a status in the error of
    `subprocess.run(check=True)`.
    """
    if isinstance(error, KeyboardInterrupt):
        return True
    status = error.code if isinstance(error, SystemExit) else getattr(error, "returncode", None)
    return isinstance(status, int) and endings.is_from_outside(status)
