"""Checks on an optimizer's or a schedule's numbers that hold in any schema.

A fault is a sentence on a number that the trainer would reject, or turn into NaN. A dead setting is
a sentence on one that is valid, but does not do what it seems to.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from hpo.optim.schedules import Array, Schedule

type Numbers = Mapping[str, Any]
"""The fields of a message by name. A repeated field is a list, of numbers or of `Numbers`."""

CHECKED_STEPS = 100
"""The fewest steps over which a schedule is checked where the run's length is not known."""
END_TOLERANCE = 0.05
"""A schedule that ends within this share of the run's length ends with the run."""

WARMUP_FIELDS = ("warmup_steps", "burnin_steps", "warmup_size")
PERIOD_FIELDS = ("decay_steps", "decay_size", "stepsize")
DROP_FIELDS = ("step", "boundaries", "stepvalue", "schedule_sizes")
END_FIELDS = ("total_steps", "T_max", "total")


def number_faults(
    numbers: Numbers, signed: Collection[str], divisors: Collection[str]
) -> Iterator[str]:
    """The faults that a number's name shows. Only `signed` may be below 0, and no `divisors` 0."""
    for field, given in numbers.items():
        values = given if isinstance(given, list) else [given]
        for value in values:
            if isinstance(value, dict):
                yield from number_faults(value, signed, divisors)
            elif not math.isfinite(value):
                yield f"{field} is {value}. Use a finite number."
            elif value < 0 and field not in signed:
                yield f"{field} is {value:g}. It cannot be negative."
            elif value >= 1 and field in ("beta1", "beta2", "beta_1", "beta_2"):
                yield f"{field} is {value:g} as a 32-bit float. It must be below 1."
            elif value > 1 and field in ("momentum_optimizer_value", "momentum", "rho"):
                yield f"{field} is {value:g}. It must be at most 1."
            elif value > 0 and field == "learning_rate_power":
                yield f"learning_rate_power is {value:g}. It must be 0 or below; -0.5 is usual."
            elif value == 0 and field in divisors:
                yield (
                    f"{field} is 0 or missing, and the schedule divides by it. Set it to 1 or more."
                )


def turning_steps(schedule: Schedule, steps: int) -> Array:
    """The steps between which the rate only rises or only falls. `steps` is 0 if not known."""
    numbers = schedule.numbers
    marks = [entry["step"] for entry in numbers.get("schedule", ())]
    marks += [boundary + 1 for boundary in numbers.get("boundaries", ())]
    marks += [value for name, value in numbers.items() if name.endswith("_steps")]
    last = steps - 1 if steps else numbers.get("total_steps", max([CHECKED_STEPS, *marks]))
    return np.unique(np.clip([0, last, *marks], 0, last))


def dead_in_schedule(numbers: Numbers, steps: int) -> Iterator[str]:
    """The dead settings of a schedule, by its fields' usual names. `steps` is 0 if not known."""
    floor = numbers.get("min_learning_rate", -1)
    if floor >= numbers.get("initial_learning_rate", math.inf):
        yield "the decay never fires: min_learning_rate is not below initial_learning_rate"
    elif steps and not numbers.get("by_epoch"):
        yield from _long_warmups(numbers, steps)
        yield from _late_drops(numbers, steps)
        yield from _wrong_ends(numbers, steps)


def _long_warmups(numbers: Numbers, steps: int) -> Iterator[str]:
    run = f"and the run has {steps} steps"
    for field in WARMUP_FIELDS:
        if numbers.get(field, 0) >= steps:
            yield f"the warm-up outlasts the run: {field} is {numbers[field]}, {run}"
    warmup_steps = numbers.get("warmup_portion", 0) * numbers.get("total", 0)
    if warmup_steps >= steps:
        yield f"the warm-up outlasts the run: it takes {warmup_steps:.0f} steps, {run}"


def _late_drops(numbers: Numbers, steps: int) -> Iterator[str]:
    run = f"the run has {steps} steps"
    for field in PERIOD_FIELDS:
        if field in numbers and numbers.get("staircase", True):
            first_drop = numbers.get("burnin_steps", 0) + numbers[field]
            if first_drop >= steps:
                yield f"the decay never fires: its first drop is at step {first_drop}, and {run}"
    late = [step for field in DROP_FIELDS for step in numbers.get(field, ()) if step >= steps]
    if late:
        yield f"the entries from step {late[0]} on never fire: {run}"


def _wrong_ends(numbers: Numbers, steps: int) -> Iterator[str]:
    earliest, latest = (1 - END_TOLERANCE) * steps, (1 + END_TOLERANCE) * steps + 1
    for field in END_FIELDS:
        end = numbers.get(field, 0)
        if end > 0 and not earliest <= end <= latest:
            when = "early" if end < steps else "late"
            yield f"the schedule ends {when}: at step {end}, and the run has {steps} steps"
