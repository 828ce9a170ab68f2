"""Lowers EasyRec's messages to a `Plan`, and refuses those that EasyRec rejects or turns into NaN."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.errors import InputError, located
from hpo.optim import reading
from hpo.optim.plan import EVERYTHING, Plan, Update
from hpo.optim.schedules import FORMULAS, Schedule

# With one worker, and every table hit by every batch, the async Adams are lazy Adam.
_RULES = {
    "rms_prop": "rmsprop_from_one",
    "momentumw": "momentum",
    **dict.fromkeys(("adamw", "lazy_adam", "adam_async", "adam_asyncw"), "adam"),
}
_FIXED = {"adam": {"epsilon": 1e-8}, "adagrad": {"epsilon": 0.0}, "ftrl": {"beta": 0.0}}
"""The numbers of a rule for which EasyRec has no field."""

_SHARES: dict[bool, dict[int, list[tuple[str, ...]]]] = {
    False: {1: [EVERYTHING], 2: [("wide", "embedding"), ("dense",)]},
    True: {
        1: [EVERYTHING],
        2: [("wide",), ("embedding", "dense")],
        3: [("wide",), ("embedding",), ("dense",)],
    },
}


def lower(block: Message, steps: int = 0) -> Plan:
    return lower_all([block], steps=steps)


def lower_all(
    blocks: Sequence[Message], clip_norm: float = 0, wide_and_deep: bool = False, steps: int = 0
) -> Plan:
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
        raise InputError(
            f"embedding_learning_rate_multiplier is {multiplier:g}. Use a number from 0 up."
        )
    return Plan(tuple(updates), multiplier, {"global_clipnorm": clip_norm} if clip_norm > 0 else {})


def schedule_of(message: Message, steps: int = 0) -> Schedule:
    """The schedule in an `Optimizer` or a `LearningRate`."""
    rate = chosen(message)[1].learning_rate if message.DESCRIPTOR.name == "Optimizer" else message
    return reading.schedule_of(rate, FORMULAS, _faults, steps)


def _update(block: Message, owns: tuple[str, ...], steps: int) -> Update:
    name, numbers = reading.optimizer_of(block, _faults)
    with located(name):
        schedule = schedule_of(block, steps)
    if name == "ftrl":
        # EasyRec works the cosine out in float32, which rounds its last few rates to 0.
        least = (
            1.5e-8 * schedule.numbers["learning_rate_base"]
            if schedule.name == "cosine_decay"
            else 0
        )
        reading.require_positive(schedule, steps, least)
    rule = _RULES.get(name, name)
    numbers |= _FIXED.get(rule, {})
    rule += "_any_power" * (numbers.get("learning_rate_power", -0.5) != -0.5)
    return Update(
        rule, numbers, schedule, "full" if name in ("adam", "adamw") else "lazy", owns=owns
    )


def _faults(name: str, n: SimpleNamespace) -> Iterator[str]:
    for field in ("decay", "weight_decay"):
        if getattr(n, field, 0) > 1:
            yield f"{field} is {getattr(n, field):g}. It must be at most 1."
    match name:
        case "adagrad" if n.initial_accumulator_value == 0:
            yield "initial_accumulator_value is 0. It must be above 0."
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
