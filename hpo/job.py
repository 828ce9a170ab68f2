"""What passes between the coordinator and a runner: a job goes out, and an outcome comes back."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from hpo.optim.plan import Plan

State = Literal["complete", "stopped", "diverged", "failed"]
Curve = list[tuple[int, float]]

LOG = "log.txt"
"""What a function or a command printed, in its job's folder."""


@dataclass(frozen=True)
class Limits:
    """The metric that a trial must have reached by each step, to go on. Fixed when it starts, so a seed repeats."""

    steps: Sequence[int] = ()
    values: Sequence[float] = ()
    sign: int = 1
    """1 where lower is better, -1 where higher is."""

    def passed(self, step: int, value: float) -> bool:
        """Between two limits the earlier, laxer one holds. The last step only marks where they end."""
        index = bisect.bisect_right(self.steps, step) - 1
        return (
            not 0 <= index < len(self.values) or self.sign * value <= self.sign * self.values[index]
        )


class TimeLimit(NamedTuple):
    seconds: float
    reason: str
    """What the outcome of a job that overruns says."""


class Extent(NamedTuple):
    """How far a run of a command or a function came, by what it reported. What it did not report is 0."""

    steps: int = 0
    spacing: int = 0
    """The most steps between two reports, and so how far past `steps` the run may have gone."""
    epochs: float = 0
    reports: int = 0
    """How many values of the metric it gave."""

    def shortfall(self, usual: Extent, least_share: float) -> str:
        """How this run fell below a share of the usual length; or nothing, if it did not."""
        if usual.steps:
            is_short = self.steps < least_share * usual.steps
            return f"it ended at step {self.steps} of {usual.steps}" if is_short else ""
        if usual.epochs:
            is_short = self.epochs < least_share * usual.epochs
            return f"it ended in epoch {self.epochs:g} of {usual.epochs:g}" if is_short else ""
        # A progress bar reports by the clock, so counts of reports vary more than steps do.
        is_short = self.reports < least_share / 2 * usual.reports
        return (
            f"it ended after {self.reports} of the usual {usual.reports} reports"
            if is_short
            else ""
        )


@dataclass(frozen=True)
class Selection:
    """Which of a trainer's values are the metric. The baseline settles that, so that all trials read the same."""

    split: int
    """A `hpo.readings.names.Split`."""
    is_best: bool
    label: str | None
    """None where the baseline reported no namesake to tell it from."""
    decimal_mark: str
    line: str
    """The line from which the baseline's last value was read."""
    starts_undefined: bool = False
    """Whether the baseline reported `nan` or `inf` before its first real value."""


@dataclass(frozen=True)
class Job:
    """One training run."""

    name: str
    text: str
    plan: Plan | None
    """None where the schema's maths are not known. Such a job is never the engine's."""
    steps: int
    seed: int
    dir: Path
    limits: Limits = Limits()
    holdout: bool = False
    """Whether to score it on the rows that the search never saw, where the runner holds such rows."""
    selection: Selection | None = None
    usual_extent: Extent = Extent()
    least_share: float = 0.0
    """A run that ends below this share of `usual_extent` is stopped, and so cannot win."""
    time_limit: TimeLimit | None = None
    is_known_to_work: bool = False
    """Whether its config has completed before, so that a run which crashes or ends early is worth making again."""


@dataclass(frozen=True)
class Outcome:
    state: State
    value: float | None = None
    """Set for a complete run alone."""
    curve: Curve = field(default_factory=list)
    reason: str = ""
    groups: list[float] = field(default_factory=list)
    """On holdout rows: each group's jackknife pseudo-value, whose spread measures the noise of rows."""
    seconds: float = 0.0
    extent: Extent = Extent()
    selection: Selection | None = None
    """Set by a complete run whose job had none."""
    was_killed: bool = False
    """Whether it failed for a reason outside it, such as a pre-emption, which says nothing about its config."""


Report = Callable[[str, int, float], None]
"""Takes a job's name, a step and the metric there."""
