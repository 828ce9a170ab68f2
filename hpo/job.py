"""What passes between the coordinator and a trainer: a job goes out, and an outcome comes back."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from hpo.optim.plan import Plan

State = Literal["complete", "stopped", "diverged", "failed"]

type Curve = list[tuple[int, float]]
"""The metric by step. Values that came with no step are numbered -1, -2 and so on."""

type Report = Callable[[str, int, float], None]
"""Takes a job's name, a step, and the metric at that step."""

LOG = "log.txt"
"""The file in a job's folder that holds what a function or a command printed."""


@dataclass(frozen=True)
class Limits:
    """The metric that a trial must have reached by each step, if it is to go on.

    The limits are fixed when the trial starts, so that a study repeats with its seed.

    Attributes:
        steps: Where each limit starts to hold. One more, at the end, marks where the last one ends.
        values: The limits.
        sign: 1 where a lower metric is better, and -1 where a higher one is.
    """

    steps: Sequence[int] = ()
    values: Sequence[float] = ()
    sign: int = 1

    def passed(self, step: int, value: float) -> bool:
        """Whether a trial may go on. Between two limits, the earlier and laxer one holds."""
        index = bisect.bisect_right(self.steps, step) - 1
        if not 0 <= index < len(self.values):
            return True
        return self.sign * value <= self.sign * self.values[index]


class TimeLimit(NamedTuple):
    """How long a job may run, and what its outcome says if it runs longer."""

    seconds: float
    reason: str

    def outcome(self) -> Outcome:
        return Outcome("stopped", reason=self.reason, seconds=self.seconds)


class Extent(NamedTuple):
    """How far a run of a command or a function came. What it did not report is 0.

    Attributes:
        steps: The last step that it reported.
        spacing: The most steps between two reports, and so how far past `steps` it may have gone.
        epochs: The last epoch that it reported.
        reports: How many values of the metric it gave.
    """

    steps: int = 0
    spacing: int = 0
    epochs: float = 0
    reports: int = 0

    def shortfall(self, usual: Extent, least_share: float) -> str:
        """A clause on how this run fell below a share of the usual length, if it did."""
        if usual.steps:
            is_short = self.steps < least_share * usual.steps
            clause = f"it ended at step {self.steps} of {usual.steps}"
        elif usual.epochs:
            is_short = self.epochs < least_share * usual.epochs
            clause = f"it ended in epoch {self.epochs:g} of {usual.epochs:g}"
        else:
            # A progress bar reports by the clock, so counts of reports vary more than steps do.
            is_short = self.reports < least_share / 2 * usual.reports
            clause = f"it ended after {self.reports} of the usual {usual.reports} reports"
        return clause if is_short else ""


@dataclass(frozen=True)
class Selection:
    """Which of a trainer's values are the metric. The baseline settles that for all trials.

    Attributes:
        split: The rows that the value is measured on, as a `hpo.readings.names.Split`.
        is_best: Whether the value is a best so far.
        label: What tells it from its namesakes, or None where the baseline reported none.
        decimal_mark: The trainer's decimal mark, where the baseline showed it.
        line: The line from which the baseline's last value was read.
        starts_undefined: Whether the baseline reported `nan` or `inf` before its first real value.
    """

    split: int
    is_best: bool
    label: str | None
    decimal_mark: str
    line: str
    starts_undefined: bool = False


@dataclass(frozen=True)
class Job:
    """One training run.

    Attributes:
        name: The trial's number, or for a confirmation run the number and the seed.
        text: The whole config.
        plan: The optimizer's maths, or None where the schema's maths are not known.
        steps: The run's length, or 0 where that is not known.
        seed: The seed for the initial weights and the order of the rows.
        dir: The run's own folder, for a trainer that leaves files.
        limits: What the metric must have reached on the way.
        holdout: Whether to score it on the rows that the search never saw, where there are any.
        selection: Which of the trainer's values to read, or None to choose one.
        usual_extent: How far the baseline came.
        least_share: A run that ends below this share of `usual_extent` cannot win.
        time_limit: When the run is ended from outside.
        is_known_to_work: Whether its config has completed before. A run that crashes or ends early
            is then worth making again.
        on_real_trainer: Whether the user's own trainer is to make it, and not a replay of that.
        row_share: The share of the training rows to use, where the trainer holds them. A short run
            takes fewer, so that it passes over its rows as often as a whole run does.
        batch_size: The rows in a batch, where the trainer holds them and the search chooses that.
            It is 0 for the trainer's own size.
    """

    name: str
    text: str
    plan: Plan | None
    steps: int
    seed: int
    dir: Path
    limits: Limits = Limits()
    holdout: bool = False
    selection: Selection | None = None
    usual_extent: Extent = Extent()
    least_share: float = 0.0
    time_limit: TimeLimit | None = None
    is_known_to_work: bool = False
    on_real_trainer: bool = False
    row_share: float = 1.0
    batch_size: int = 0

    @property
    def wants_other_metrics(self) -> bool:
        """Whether to fill `Outcome.other_metrics`. Only a run for the verdict pays for that."""
        return self.holdout or self.on_real_trainer


@dataclass(frozen=True)
class Outcome:
    """How a job ended.

    Attributes:
        state: Only a complete run has a value.
        value: The metric.
        curve: The metric on the way.
        reason: Why it did not complete. A run that early stopping ended has none.
        groups: For a run on holdout rows, the jackknife pseudo-value of each group of rows. Their
            spread measures the noise that comes from the choice of rows.
        seconds: How long it took.
        extent: How far it came, if it ended by itself.
        selection: Which value was read. It is set by a complete run whose job did not say.
        was_killed: Whether it failed for a reason outside it, such as a pre-emption.
        on_all_rows: Its metric on both halves of the validation rows. A search trial has it where
            those are few, and a replay on holdout rows, since the real trainer reports that.
        other_metrics: The last value of each other validation metric that a complete run reported,
            if its job wants them.
    """

    state: State
    value: float | None = None
    curve: Curve = field(default_factory=list)
    reason: str = ""
    groups: list[float] = field(default_factory=list)
    seconds: float = 0.0
    extent: Extent = Extent()
    selection: Selection | None = None
    was_killed: bool = False
    on_all_rows: float | None = None
    other_metrics: dict[str, float] = field(default_factory=dict)
