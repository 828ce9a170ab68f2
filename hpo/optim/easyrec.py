"""Lowers EasyRec's messages to a `Plan`, and refuses those that EasyRec rejects or turns into NaN."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.errors import InputError, located
from hpo.optim.plan import Plan, Update
from hpo.optim.schedules import Schedule

# With one worker, and every table hit by every batch, the async Adams are lazy Adam.
RULES = {
    "rms_prop": "rms_prop",
    "momentum": "momentum",
    "momentumw": "momentum",
    "adam": "adam",
    "adamw": "adam",
    "lazy_adam": "lazy_adam",
    "adam_async": "lazy_adam",
    "adam_asyncw": "lazy_adam",
    "adagrad": "adagrad",
    "ftrl": "ftrl",
}

_EVERYTHING = [("wide", "embedding", "dense")]
_SHARES = {
    False: {1: _EVERYTHING, 2: [("wide", "embedding"), ("dense",)]},
    True: {1: _EVERYTHING, 2: [("wide",), ("embedding", "dense")], 3: [("wide",), ("embedding",), ("dense",)]},
}


def short(name: str) -> str:
    """`adam_optimizer` is `adam`, and `cosine_decay_learning_rate` is `cosine_decay`."""
    return name.removesuffix("_optimizer").removesuffix("_learning_rate")


def lower(blocks: Sequence[Message], clip_norm: float = 0, wide_and_deep: bool = False, steps: int = 0) -> Plan:
    """The maths of a list of `optimizer_config` entries. `steps` is the run's length, or 0 where it is unknown."""
    shares = _SHARES[wide_and_deep].get(len(blocks))
    if shares is None:
        raise InputError(
            f"{len(blocks)} optimizer_config entries. EasyRec takes one, or two (embeddings, then the rest), "
            "and three only for WideAndDeep."
        )
    updates = []
    for index, (block, owns) in enumerate(zip(blocks, shares, strict=True)):
        with located(f"optimizer_config[{index}]") if len(blocks) > 1 else nullcontext():
            updates.append(_update(block, owns, steps))
    first = blocks[0]
    is_set = first.HasField("embedding_learning_rate_multiplier")
    multiplier = first.embedding_learning_rate_multiplier if is_set else 1.0
    if not 0 <= multiplier < math.inf:
        raise InputError(f"embedding_learning_rate_multiplier is {multiplier:g}. Use a number from 0 up.")
    return Plan(tuple(updates), multiplier, clip_norm)


def schedule_of(message: Message, steps: int = 0) -> Schedule:
    """The schedule in an `Optimizer` or a `LearningRate`."""
    if message.DESCRIPTOR.name == "Optimizer":
        message = chosen(message)[1].learning_rate
    name, settings = chosen(message)
    schedule = Schedule(short(name), _numbers(settings))
    with located(short(name)):
        _refuse(schedule.name, schedule.numbers)
        at = _telling_steps(schedule, steps)
        if not np.isfinite(schedule.rates(at)).all():
            step = at[~np.isfinite(schedule.rates(at))][0]
            raise InputError(f"the rate is no longer a finite number by step {step}. Make it fall rather than grow.")
    return schedule


def _update(block: Message, owns: tuple[str, ...], steps: int) -> Update:
    name, settings = chosen(block)
    name = short(name)
    with located(name):
        schedule = schedule_of(block, steps)
        numbers = {"weight_decay": 0.0} | _numbers(settings)
        _refuse(name, numbers)
        at = _telling_steps(schedule, steps)
        # EasyRec works the cosine out in float32, which rounds its last few rates to 0.
        least = 1.5e-8 * schedule.numbers["learning_rate_base"] if schedule.name == "cosine_decay" else 0
        if name == "ftrl" and len(zero := at[schedule.rates(at) <= least]):
            raise InputError(f"the rate is 0 at step {zero[0]}, and FTRL divides by it. Start and end it above 0.")
    rule = "ftrl_any_power" if numbers.get("learning_rate_power", -0.5) != -0.5 else RULES[name]
    return Update(rule, numbers, schedule, owns)


def _numbers(message: Message) -> dict[str, Any]:
    numbers = {}
    for field in message.DESCRIPTOR.fields:
        if field.is_repeated:
            numbers[field.name] = [_numbers(entry) for entry in getattr(message, field.name)]
        elif field.message_type is None:
            numbers[field.name] = getattr(message, field.name)
    return numbers


def _telling_steps(schedule: Schedule, steps: int) -> Any:
    """The steps between which the rate only rises or only falls."""
    marks = [entry["step"] for entry in schedule.numbers.get("schedule", ())]
    marks += [value for name, value in schedule.numbers.items() if name.endswith("_steps")]
    last = steps - 1 if steps else schedule.numbers.get("total_steps", max([100, *marks]))
    return np.unique(np.clip([0, last, *marks], 0, last))


def _refuse(name: str, numbers: Any) -> None:
    for entry in (numbers, *numbers.get("schedule", ())):
        for field, value in entry.items():
            if field != "schedule" and not math.isfinite(value):
                raise InputError(f"{field} is {value}. Use a finite number.")
            if field not in ("schedule", "learning_rate_power") and value < 0:
                raise InputError(f"{field} is {value:g}. It cannot be negative.")
    for fault in _faults(name, SimpleNamespace(**numbers)):
        raise InputError(fault)


def _faults(name: str, n: SimpleNamespace) -> Iterator[str]:
    for field in ("beta1", "beta2"):
        if getattr(n, field, 0) >= 1:
            yield f"{field} is {getattr(n, field):g} as a 32-bit float. It must be below 1."
    for field in ("momentum_optimizer_value", "decay", "weight_decay"):
        if getattr(n, field, 0) > 1:
            yield f"{field} is {getattr(n, field):g}. It must be at most 1."
    for field in ("decay_steps", "total_steps", "hidden_size"):
        if getattr(n, field, 1) == 0:
            yield f"{field} is 0 or missing, and the schedule divides by it. Set it to 1 or more."
    match name:
        case "adagrad" if n.initial_accumulator_value == 0:
            yield "initial_accumulator_value is 0. It must be above 0."
        case "ftrl" if n.learning_rate_power > 0:
            yield f"learning_rate_power is {n.learning_rate_power:g}. It must be 0 or below; -0.5 is usual."
        case "rms_prop" if n.decay == n.epsilon == 0:
            yield "decay and epsilon are both 0, which gives NaN on a zero gradient. Raise either."
        case "exponential_decay" if n.burnin_learning_rate and not n.burnin_steps:
            yield "burnin_learning_rate is set but burnin_steps is 0. Set both or neither."
        case "exponential_decay" if n.burnin_steps >= 2**31:
            yield f"burnin_steps is {n.burnin_steps}. It must be below 2147483648."
        case "manual_step" if not n.schedule:
            yield "there is no entry. Add schedule { step: ... learning_rate: ... }."
        case "manual_step" if (np.diff([0, *(entry["step"] for entry in n.schedule)]) <= 0).any():
            yield f"the steps are {[entry['step'] for entry in n.schedule]}. They must start above 0 and rise."
        case "cosine_decay" if n.learning_rate_base < n.warmup_learning_rate:
            yield (
                f"learning_rate_base ({n.learning_rate_base:g}) is below warmup_learning_rate "
                f"({n.warmup_learning_rate:g}), which EasyRec rejects even with no warm-up. Lower warmup_learning_rate."
            )
        case "cosine_decay" if n.total_steps < n.warmup_steps + (not n.hold_base_rate_steps):
            yield f"total_steps ({n.total_steps}) must be above warmup_steps ({n.warmup_steps}). Lower warmup_steps."
