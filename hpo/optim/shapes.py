"""The shape of a schedule, which is what the search varies in place of the schedule's own fields.

A shape has these settings:

- `learning_rate` is the peak.
- `warmup` is the share of the run that climbs to the peak.
- `hold` is the share of the rest that stays there.
- `final_ratio` is the last rate over the peak.
- `drops` is the number of stairs or restarts, or 0 for a smooth decay.
- `power` is the exponent of a polynomial decay.

A dialect gives each of its schedules a recipe, which works the fields out from those settings, and
a curve, which says how the rate falls. Every shape gives fields that the trainer accepts.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hpo.config.messages import float32
from hpo.optim.ranges import Value
from hpo.optim.schedules import Schedule

LIMITS = {"warmup": (0, 0.99), "hold": (0, 0.99), "final_ratio": (1e-12, 1), "drops": (0, 1e6)}
"""The settings of a shape that are no field of a schema, and the values that make sense."""

PEAK_FIELDS = (
    "initial_learning_rate",
    "learning_rate_base",
    "lr",
    "base_lr",
    "lr_max",
    "warmup_target",
)
"""The usual names of the field that holds the peak. A space file calls each `learning_rate`."""

WARMUP_START = 0.01
"""The first rate of a warm-up, over the peak. At 0, FTRL fails and some ramps are skipped."""

FIRST_STAIR, SECOND_STAIR, THIRD_STAIR = 0.5, 0.3, 0.2
"""The shares of the time after the hold that a schedule with two drops spends at each rate."""

MEASURED_STEPS = 20_000
"""The most steps at which a schedule is evaluated to find its shape."""

type Recipe = Mapping[str, Callable[[ScheduleBuilder], Any]]
"""For each field of a schedule's message, a function that gives its value. The order in which a
recipe asks for settings is the order of the knobs, and a stored study holds a hash of that."""


class ScheduleBuilder:
    """Works out a schedule's fields by its recipe, and asks only for the settings that they need.

    `builder[field]` is the value of one field, so a recipe's fields may depend on each other.

    Attributes:
        steps: The length of the run.
        setting: Gives the value of a setting by its name.
        needs_positive_rate: Whether the optimizer fails at a rate of 0.
    """

    def __init__(
        self,
        recipe: Recipe,
        steps: int,
        setting: Callable[[str], Value],
        is_searched: Callable[[str], bool],
        needs_positive_rate: bool,
    ) -> None:
        """`is_searched` tells the fields that the space file names, which bypass the recipe."""
        self._recipe = recipe
        self._is_searched = is_searched
        self.steps = steps
        self.setting = setting
        self.needs_positive_rate = needs_positive_rate

    def __getitem__(self, field: str) -> Any:
        return self.setting(field) if self._is_searched(field) else self._recipe[field](self)

    def fields(self) -> dict[str, Any]:
        """Every field of the schedule."""
        return {name: self[name] for name in self._recipe}

    @property
    def peak(self) -> float:
        """The highest rate."""
        return float(self.setting("learning_rate"))


# The parts that recipes share.


def peak(builder: ScheduleBuilder) -> float:
    """The highest rate."""
    return builder.peak


def run_steps(builder: ScheduleBuilder) -> int:
    """The length of the run."""
    return builder.steps


def power(builder: ScheduleBuilder) -> Value:
    """The exponent of a polynomial decay."""
    return builder.setting("power")


def warmup_steps(builder: ScheduleBuilder, schedule_steps: int | None = None) -> int:
    """The length of the warm-up. It ends before the schedule does, or else before the run does."""
    wanted: int = math.ceil(round(builder.setting("warmup") * builder.steps, 6))
    return min(wanted, (schedule_steps or builder.steps) - 1)


def warmup_rate(builder: ScheduleBuilder) -> float:
    """The rate that a warm-up starts from."""
    return rounded(builder.peak * WARMUP_START)


def final_rate(builder: ScheduleBuilder) -> float:
    """The rate at the last step."""
    return rounded(builder.peak * builder.setting("final_ratio"))


def is_staircase(builder: ScheduleBuilder) -> bool:
    """Whether the rate falls in stairs."""
    return bool(builder.setting("drops") > 0)


def period(builder: ScheduleBuilder, start: int = 0) -> int:
    """The number of steps between two drops, for a decay that begins at step `start`."""
    steps: int = math.ceil((builder.steps - start) / (builder.setting("drops") + 1))
    return max(steps, 1)


def periods_passed(builder: ScheduleBuilder, start: int = 0) -> float:
    """How many periods of `decay_steps` have passed at the last step, and at least 1."""
    passed = max(builder.steps - 1 - start, 1) / max(builder["decay_steps"], 1)
    if builder["staircase"]:
        passed = math.floor(passed)
    return float(max(passed, 1))


def two_drops(builder: ScheduleBuilder, start: int) -> list[tuple[int, float]]:
    """The step and the new rate of two drops by equal factors, after a warm-up of `start` steps."""
    end_of_hold = start + builder.setting("hold") * (builder.steps - start)
    drops = []
    step = start
    for place, share_of_fall in ((FIRST_STAIR, 0.5), (FIRST_STAIR + SECOND_STAIR, 1.0)):
        step = max(step + 1, int(end_of_hold + place * (builder.steps - end_of_hold)))
        rate = builder.peak * builder.setting("final_ratio") ** share_of_fall
        drops.append((step, rounded(rate)))
    return drops


def rounded(value: float) -> float:
    """A number in four significant digits. Just below 1, those of its distance from 1."""
    if 0.9 < value < 1:
        return round(1 - float(f"{1 - value:.4g}"), 14)
    return float(f"{value:.4g}")


# Curves. Each is a closed form, since a sampler asks about hundreds of candidates for each trial.


class RateShares(NamedTuple):
    """About how high a schedule's rate is over the run and at its end, as shares of the peak."""

    mean: float
    last: float


type Curve = Callable[[Mapping[str, Value], int], RateShares]
"""How the rate falls, from a shape's settings and the run's length. Schedules that have the same
curve stand in for each other, in whichever schema they are."""


def flat_curve(settings: Mapping[str, Value], steps: int) -> RateShares:
    """The rate stays at its peak."""
    return RateShares(1.0, 1.0)


def exponential_curve(settings: Mapping[str, Value], steps: int) -> RateShares:
    """The rate falls by a fixed factor in each period."""
    ratio = _final_ratio(settings)
    return RateShares((ratio - 1) / math.log(ratio), ratio)


def inverse_time_curve(settings: Mapping[str, Value], steps: int) -> RateShares:
    """The rate falls as 1 / (1 + k * step)."""
    ratio = _final_ratio(settings)
    return RateShares(math.log(ratio) * ratio / (ratio - 1), ratio)


def two_drops_curve(settings: Mapping[str, Value], steps: int) -> RateShares:
    """The rate falls in the stairs of `two_drops`."""
    ratio, hold = _final_ratio(settings), _hold(settings)
    mean_of_stairs = FIRST_STAIR + SECOND_STAIR * math.sqrt(ratio) + THIRD_STAIR * ratio
    return RateShares(hold + (1 - hold) * mean_of_stairs, ratio)


def cosine_curve(settings: Mapping[str, Value], steps: int) -> RateShares:
    """The rate falls to 0 along half a cosine. Each restart begins lower than the one before."""
    restarts = settings.get("drops", 0)
    return RateShares((1 + _hold(settings)) / (2 + 0.5 * restarts), 0.0)


def polynomial_curve(settings: Mapping[str, Value], steps: int) -> RateShares:
    """The rate falls as a power of the share of the run that is left."""
    ratio = _final_ratio(settings)
    return RateShares(ratio + (1 - ratio) / (1 + settings.get("power", 1.0)), ratio)


def inverse_root_curve(settings: Mapping[str, Value], steps: int) -> RateShares:
    """The rate climbs for the warm-up, and then falls as 1 / sqrt(step)."""
    last = math.sqrt(max(settings.get("warmup", 0.0), 1 / steps))
    return RateShares(last * (2 - 1.5 * last), last)


def _final_ratio(settings: Mapping[str, Value]) -> float:
    """The final ratio, kept clear of 0 and of 1, where the closed forms break down."""
    ratio: float = settings.get("final_ratio", 1e-6)
    return min(max(ratio, 1e-6), 0.999)


def _hold(settings: Mapping[str, Value]) -> float:
    hold: float = settings.get("hold", 0.0)
    return min(hold, 1.0)


# From a schedule back to its shape.


def measured(schedule: Schedule, steps: int, hold: float, drops: int) -> dict[str, Value]:
    """The shape that a schedule has over a run. The caller reads `hold` and `drops` off it."""
    sampled_steps = np.linspace(0, steps - 1, min(steps, MEASURED_STEPS)).round()
    rates = schedule.rates(np.unique(sampled_steps))
    highest = float(rates.max())
    shares = {
        "warmup": int(rates.argmax()) / len(rates),
        "hold": hold,
        "final_ratio": float(rates[-1]) / highest if highest else 1.0,
    }
    settings = {name: float(f"{share:.4g}") for name, share in shares.items()}
    return settings | {"learning_rate": float32(highest), "drops": drops}


def stairs_in(numbers: Mapping[str, Any], steps: int) -> int:
    """How often a schedule with `staircase` and `decay_steps` drops within so many steps."""
    if not numbers.get("staircase"):
        return 0
    stairs: int = (steps - 1) // numbers["decay_steps"]
    return max(stairs, 0)
