"""EasyRec's six schedules. Each has its formula, then its checks, then its row with the recipe."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hpo.config.schema import Message
from hpo.dialects.specs import ScheduleSpec, by_name, rescaled_steps
from hpo.optim import shapes
from hpo.optim.checks import Numbers
from hpo.optim.schedules import Array, Schedule, constant, half_cosine, periods, warmed
from hpo.optim.shapes import ScheduleBuilder

INT32_LIMIT = 2**31
COSINE_MARGIN_DIVISOR = 50
"""Under FTRL, a cosine outlasts the run by its length over this: its last rates round to 0."""

_CONSTANT = ScheduleSpec(constant, shapes.flat_curve, {"learning_rate": shapes.peak})


def exponential_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    decay_factor: float,
    staircase: bool,
    burnin_learning_rate: float,
    burnin_steps: int,
    min_learning_rate: float,
) -> Array:
    """A decay by a factor in each period, timed from the end of the burn-in.

    The floor lifts the burn-in too.
    """
    drops = periods(xp, xp.maximum(s - float(burnin_steps), 0.0), decay_steps, staircase)
    rate = initial_learning_rate * xp.power(decay_factor, drops)
    if burnin_learning_rate:
        rate = warmed(xp, s, rate, burnin_learning_rate, initial_learning_rate, burnin_steps)
    return xp.maximum(rate, min_learning_rate)


def _exponential_faults(numbers: Numbers) -> Iterator[str]:
    burnin_steps = numbers["burnin_steps"]
    if numbers["burnin_learning_rate"] and not burnin_steps:
        yield "burnin_learning_rate is set but burnin_steps is 0. Set both or neither."
    if burnin_steps >= INT32_LIMIT:
        yield f"burnin_steps is {burnin_steps}. It must be below {INT32_LIMIT}."


def _burnin_rate(builder: ScheduleBuilder) -> float:
    return shapes.warmup_rate(builder) if builder["burnin_steps"] else 0.0


def _decay_factor(builder: ScheduleBuilder) -> float:
    ratio = builder.setting("final_ratio")
    return shapes.rounded(ratio ** (1 / shapes.periods_passed(builder, builder["burnin_steps"])))


_EXPONENTIAL = ScheduleSpec(
    exponential_decay,
    shapes.exponential_curve,
    {
        "initial_learning_rate": shapes.peak,
        "decay_steps": lambda builder: shapes.period(builder, builder["burnin_steps"]),
        "decay_factor": _decay_factor,
        "staircase": shapes.is_staircase,
        "burnin_learning_rate": _burnin_rate,
        "burnin_steps": shapes.warmup_steps,
        "min_learning_rate": lambda builder: 0.0,
    },
    _exponential_faults,
    drops=lambda numbers, steps: shapes.stairs_in(numbers, steps - numbers["burnin_steps"]),
)


def manual_step(
    xp: Any, s: Array, initial_learning_rate: float, schedule: Sequence[Numbers], warmup: bool
) -> Array:
    """A list of rates. Each applies at its step, which is one step sooner than in Keras."""
    rate = constant(xp, s, initial_learning_rate)
    for entry in schedule:
        rate = xp.where(s >= float(entry["step"]), entry["learning_rate"], rate)
    if not warmup:
        return rate
    first = schedule[0]
    return warmed(xp, s, rate, initial_learning_rate, first["learning_rate"], first["step"])


def _manual_faults(numbers: Numbers) -> Iterator[str]:
    steps = [entry["step"] for entry in numbers["schedule"]]
    if not steps:
        yield "there is no entry. Add schedule { step: ... learning_rate: ... }."
    if any(later <= earlier for earlier, later in itertools.pairwise([0, *steps])):
        yield f"the steps are {steps}. They must start above 0 and rise."


def _manual_first_rate(builder: ScheduleBuilder) -> float:
    return shapes.warmup_rate(builder) if builder["warmup"] else builder.peak


def _manual_entries(builder: ScheduleBuilder) -> list[Numbers]:
    """An entry for the end of the warm-up, if there is one, and then two drops."""
    warmup_steps = shapes.warmup_steps(builder)
    entries = [(warmup_steps, builder.peak), *shapes.two_drops(builder, warmup_steps)]
    return [{"step": step, "learning_rate": rate} for step, rate in entries if step]


def _rescale_manual(schedule: Message, factor: float) -> None:
    steps = rescaled_steps([entry.step for entry in schedule.schedule], factor)
    for entry, step in zip(schedule.schedule, steps, strict=True):
        entry.step = step


_MANUAL = ScheduleSpec(
    manual_step,
    shapes.two_drops_curve,
    {
        "initial_learning_rate": _manual_first_rate,
        "schedule": _manual_entries,
        "warmup": lambda builder: shapes.warmup_steps(builder) > 0,
    },
    _manual_faults,
    derived_only=("schedule", "warmup"),
    rescale=_rescale_manual,
)


def cosine_decay(
    xp: Any,
    s: Array,
    learning_rate_base: float,
    total_steps: int,
    warmup_learning_rate: float,
    warmup_steps: int,
    hold_base_rate_steps: int,
) -> Array:
    """A warm-up, a hold, and half a cosine down to 0. `total_steps` includes all three."""
    start = warmup_steps + hold_base_rate_steps
    done = xp.maximum(s - float(start), 0.0) / float(max(total_steps - start, 1))
    rate = learning_rate_base * half_cosine(xp, done)
    rate = xp.where(done >= 1.0, 0.0, rate)
    rate = warmed(xp, s, rate, warmup_learning_rate, learning_rate_base, warmup_steps)
    return xp.where(s > float(total_steps), 0.0, rate)


def _cosine_faults(numbers: Numbers) -> Iterator[str]:
    base, start = numbers["learning_rate_base"], numbers["warmup_learning_rate"]
    if base < start:
        yield (
            f"learning_rate_base ({base:g}) is below warmup_learning_rate ({start:g}), which "
            "EasyRec rejects even with no warm-up. Lower warmup_learning_rate."
        )
    total, warmup = numbers["total_steps"], numbers["warmup_steps"]
    divides_by_zero = total == warmup and not numbers["hold_base_rate_steps"]
    if total < warmup or divides_by_zero:
        yield f"total_steps ({total}) must be above warmup_steps ({warmup}). Lower warmup_steps."


def _cosine_steps(builder: ScheduleBuilder) -> int:
    if builder.needs_positive_rate:
        return builder.steps + builder.steps // COSINE_MARGIN_DIVISOR + 1
    return builder.steps


def _cosine_hold_steps(builder: ScheduleBuilder) -> int:
    share = builder.setting("hold")
    return int(share * max(builder["total_steps"] - builder["warmup_steps"], 0))


def _cosine_hold(numbers: Numbers) -> float:
    after_warmup = max(numbers["total_steps"] - numbers["warmup_steps"], 1)
    return float(numbers["hold_base_rate_steps"] / after_warmup)


def _rescale_cosine(schedule: Message, factor: float) -> None:
    schedule.warmup_steps = min(schedule.warmup_steps, schedule.total_steps - 1)


_COSINE = ScheduleSpec(
    cosine_decay,
    shapes.cosine_curve,
    {
        "learning_rate_base": shapes.peak,
        "total_steps": _cosine_steps,
        "warmup_learning_rate": shapes.warmup_rate,
        "warmup_steps": lambda builder: shapes.warmup_steps(
            builder, max(builder["total_steps"], 1)
        ),
        "hold_base_rate_steps": _cosine_hold_steps,
    },
    _cosine_faults,
    hold=_cosine_hold,
    rescale=_rescale_cosine,
)


def poly_decay(
    xp: Any,
    s: Array,
    learning_rate_base: float,
    total_steps: int,
    power: float,
    end_learning_rate: float,
) -> Array:
    """A polynomial decay to `end_learning_rate`, where the rate then stays."""
    left = xp.maximum(float(total_steps) - s, 0.0) / float(total_steps)
    return end_learning_rate + (learning_rate_base - end_learning_rate) * xp.power(left, power)


_POLYNOMIAL = ScheduleSpec(
    poly_decay,
    shapes.polynomial_curve,
    {
        "learning_rate_base": shapes.peak,
        "total_steps": shapes.run_steps,
        "power": shapes.power,
        "end_learning_rate": shapes.final_rate,
    },
)


def transformer(
    xp: Any,
    s: Array,
    learning_rate_base: float,
    hidden_size: int,
    warmup_steps: int,
    step_scaling_rate: float,
) -> Array:
    """A straight warm-up, and then a decay as 1 / sqrt(step).

    `learning_rate_base` is a factor. The peak is about base / sqrt(hidden_size * scaling *
    warmup_steps).
    """
    x = step_scaling_rate * s + 1.0
    shape = xp.power(x, -0.5)
    scaled_warmup = step_scaling_rate * warmup_steps
    if scaled_warmup:
        shape = xp.minimum(x * scaled_warmup**-1.5, shape)
    return learning_rate_base * hidden_size**-0.5 * shape


def _transformer_base(builder: ScheduleBuilder) -> float:
    """The factor at which the highest rate within the run is the peak."""
    warmup_steps = max(builder["warmup_steps"], 0)
    scaling = max(builder["step_scaling_rate"], 0)
    numbers = {
        "learning_rate_base": 1.0,
        "hidden_size": max(builder["hidden_size"], 1),
        "warmup_steps": warmup_steps,
        "step_scaling_rate": scaling,
    }
    top = warmup_steps - 1 / (scaling or 1)
    around_top = np.clip([math.floor(top), math.ceil(top)], 0, builder.steps - 1)
    return builder.peak / float(Schedule(transformer, numbers).rates(around_top).max())


def _rescale_transformer(schedule: Message, factor: float) -> None:
    schedule.step_scaling_rate /= factor


_TRANSFORMER = ScheduleSpec(
    transformer,
    shapes.inverse_root_curve,
    {
        "learning_rate_base": _transformer_base,
        "hidden_size": lambda builder: 1,
        "warmup_steps": shapes.warmup_steps,
        "step_scaling_rate": lambda builder: 1.0,
    },
    rescale=_rescale_transformer,
)

SCHEDULES = by_name(_CONSTANT, _EXPONENTIAL, _MANUAL, _COSINE, _POLYNOMIAL, _TRANSFORMER)
