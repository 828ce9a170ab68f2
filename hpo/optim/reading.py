"""What the lowerings of all schemas share: reading a message's numbers, and refusing those that make no sense."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.errors import InputError, located
from hpo.optim.schedules import Formula, Schedule

Faults = Callable[[str, SimpleNamespace], Iterable[str]]
"""Takes the name of an optimizer or a schedule and its numbers, and says what one schema's trainer rejects."""

SPELLINGS = {
    "beta_1": "beta1",
    "beta_2": "beta2",
    "momentum_optimizer_value": "momentum",
    "decay": "rho",
    "l1_regularization_strength": "l1_reg",
    "l2_regularization_strength": "l2_reg",
    "l2_shrinkage_regularization_strength": "l2_shrinkage_reg",
}
"""The one name that rules and roles use for an optimizer's number, where schemas differ."""

_SIGNED = ("learning_rate_power", "warmup_portion", "total")
_DIVISORS = (
    "decay_steps",
    "first_decay_steps",
    "total_steps",
    "hidden_size",
    "max_epochs",
    "steps_per_epoch",
    "total",
)


def short(name: str) -> str:
    """`adam_optimizer` is `adam`, and `cosine_decay_learning_rate` is `cosine_decay`."""
    return name.removesuffix("_optimizer").removesuffix("_learning_rate")


def numbers_of(message: Message) -> dict[str, Any]:
    numbers = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            numbers[field.name] = [
                numbers_of(entry) if field.message_type else entry for entry in value
            ]
        elif field.message_type is None:
            numbers[field.name] = value
    return numbers


def optimizer_of(block: Message, faults: Faults) -> tuple[str, dict[str, float]]:
    """Its name, and its numbers under the names that the rules use."""
    name, settings = chosen(block)
    numbers = numbers_of(settings)
    with located(short(name)):
        refuse(short(name), numbers, faults)
    return short(name), {"weight_decay": 0.0} | {
        SPELLINGS.get(key, key): value for key, value in numbers.items()
    }


def schedule_of(
    rate: Message, formulas: Mapping[str, Formula], faults: Faults, steps: int
) -> Schedule:
    """From the message that an optimizer's `learning_rate` holds."""
    name, settings = chosen(rate)
    schedule = Schedule(formulas[short(name)], numbers_of(settings))
    with located(schedule.name):
        refuse(schedule.name, schedule.numbers, faults)
        at = telling_steps(schedule, steps)
        if len(beyond := at[~np.isfinite(schedule.rates(at))]):
            raise InputError(
                f"the rate is no longer a finite number by step {beyond[0]}. Make it fall, and stay low."
            )
    return schedule


def require_positive(schedule: Schedule, steps: int, least: float = 0) -> None:
    at = telling_steps(schedule, steps)
    if len(zero := at[schedule.rates(at) <= least]):
        raise InputError(
            f"ftrl: the rate is 0 at step {zero[0]}, and FTRL divides by it. Start and end it above 0."
        )


def telling_steps(schedule: Schedule, steps: int) -> Any:
    """The steps between which the rate only rises or only falls."""
    numbers = schedule.numbers
    marks = [entry["step"] for entry in numbers.get("schedule", ())] + [
        s + 1 for s in numbers.get("boundaries", ())
    ]
    marks += [value for name, value in numbers.items() if name.endswith("_steps")]
    last = steps - 1 if steps else numbers.get("total_steps", max([100, *marks]))
    return np.unique(np.clip([0, last, *marks], 0, last))


def refuse(name: str, numbers: Mapping[str, Any], faults: Faults) -> None:
    for fault in _senseless(numbers):
        raise InputError(fault)
    for fault in faults(name, SimpleNamespace(**numbers)):
        raise InputError(fault)


def _senseless(numbers: Mapping[str, Any]) -> Iterator[str]:
    for field, given in numbers.items():
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, dict):
                yield from _senseless(value)
            elif not math.isfinite(value):
                yield f"{field} is {value}. Use a finite number."
            elif value < 0 and field not in _SIGNED:
                yield f"{field} is {value:g}. It cannot be negative."
            elif value >= 1 and SPELLINGS.get(field, field) in ("beta1", "beta2"):
                yield f"{field} is {value:g} as a 32-bit float. It must be below 1."
            elif value > 1 and field in ("momentum_optimizer_value", "momentum", "rho"):
                yield f"{field} is {value:g}. It must be at most 1."
            elif value > 0 and field == "learning_rate_power":
                yield f"learning_rate_power is {value:g}. It must be 0 or below; -0.5 is usual."
            elif value == 0 and field in _DIVISORS:
                yield f"{field} is 0 or missing, and the schedule divides by it. Set it to 1 or more."
