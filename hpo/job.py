"""What passes between the coordinator and a runner: a job goes out, and an outcome comes back."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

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
        return not 0 <= index < len(self.values) or self.sign * value <= self.sign * self.values[index]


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
    unseen: bool = False
    """Whether to score it on the rows that the search never saw, where the runner holds such rows."""


@dataclass(frozen=True)
class Outcome:
    state: State
    value: float | None = None
    """Set for a complete run alone."""
    curve: Curve = field(default_factory=list)
    reason: str = ""
    groups: list[float] = field(default_factory=list)
    """On unseen rows: each group's jackknife pseudo-value, whose spread measures the noise of rows."""
    seconds: float = 0.0


Report = Callable[[str, int, float], None]
"""Takes a job's name, a step and the metric there."""
