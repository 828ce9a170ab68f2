"""Analytics Zoo's two Adams, with their schedules as its Scala source computes them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.dialects.calls import Call, arguments_of
from hpo.dialects.known import KnownDialect, adam_at_usual_rate
from hpo.dialects.specs import OptimizerSpec, ScheduleSpec, by_name, by_rule
from hpo.errors import InputError
from hpo.optim import roles, shapes
from hpo.optim.checks import Numbers
from hpo.optim.plan import Plan, Update
from hpo.optim.schedules import Array, Schedule, half_cosine, periods
from hpo.optim.shapes import Recipe, ScheduleBuilder

UNSET = -1
"""Zoo's default for `total` and for `warmup_portion`."""

type Decay = Callable[[Array], Array]
"""The rate over the peak, as a function of the share of the run that is done."""


def _lower_adam(numbers: Numbers, schedule: Schedule) -> Update:
    """Adam's `weight_decay` is an L2 penalty, which its rule adds to the gradient."""
    as_penalty = {**numbers, "l2": numbers["weight_decay"], "weight_decay": 0.0}
    return Update("adam_l2", as_penalty, schedule, "full", decays_by_rate=True)


OPTIMIZERS = {
    "adam": OptimizerSpec(roles.ADAM, _lower_adam, weight_decay=roles.WeightDecay.L2),
    "adam_weight_decay": OptimizerSpec(
        roles.ADAM, by_rule("adam_uncorrected", "full", decays_by_rate=True)
    ),
}


def default(xp: Any, s: Array, lr: float, decay: float) -> Array:
    """An inverse-time decay."""
    return lr / (1.0 + decay * s)


def _default_decay(builder: ScheduleBuilder) -> float:
    growth = 1 / builder.setting("final_ratio") - 1
    return shapes.rounded(growth / builder.steps)


def _rescale_default(schedule: Message, factor: float) -> None:
    schedule.decay /= factor


_DEFAULT = ScheduleSpec(
    default,
    shapes.inverse_time_curve,
    {"lr": shapes.peak, "decay": _default_decay},
    rescale=_rescale_default,
)


def poly_epoch_decay(
    xp: Any, s: Array, lr: float, power: float, max_epochs: int, steps_per_epoch: int
) -> Array:
    """A polynomial decay by epochs.

    Epochs count from 1. So the first is already below `lr`, and epoch `max_epochs` has a rate of 0.
    """
    left = float(max_epochs - 1) - periods(xp, s, steps_per_epoch, True)
    rate = lr * xp.power(xp.maximum(left, 1.0) / float(max_epochs), power)
    return xp.where(left > 0.0, rate, 0.0)


def _poly_epoch_rate(builder: ScheduleBuilder) -> float:
    """The `lr` at which the first epoch trains at the peak."""
    peak = builder.peak
    left_in_first_epoch = 1 - 1 / max(builder["max_epochs"], 2)
    return shapes.rounded(peak / left_in_first_epoch ** builder["power"])


def _max_epochs(builder: ScheduleBuilder) -> int:
    """One epoch more than the run has, since the last trains at a rate of 0."""
    epochs: int = math.ceil(builder.steps / max(builder["steps_per_epoch"], 1))
    return epochs + 1


_POLY_EPOCH = ScheduleSpec(
    poly_epoch_decay,
    shapes.polynomial_curve,
    {
        "lr": _poly_epoch_rate,
        "power": shapes.power,
        "max_epochs": _max_epochs,
        "steps_per_epoch": lambda builder: builder.setting("steps_per_epoch"),
    },
    on_request=True,
    needs_setting="steps_per_epoch",
)


def linear(xp: Any, s: Array, **numbers: Any) -> Array:
    """A warm-up and a linear decay, both squared."""
    return _applied_twice(xp, s, lambda done: 1.0 - done, **numbers)


def cosine(xp: Any, s: Array, **numbers: Any) -> Array:
    """A warm-up and half a cosine, both squared."""
    return _applied_twice(xp, s, lambda done: half_cosine(xp, done), **numbers)


def constant(xp: Any, s: Array, **numbers: Any) -> Array:
    """A squared warm-up, and then the peak."""
    return _applied_twice(xp, s, xp.ones_like, **numbers)


def bert(xp: Any, s: Array, lr: float, warmup_portion: float, total: int) -> Array:
    """A warm-up and a linear decay as BERT published them. Zoo itself cannot compute this."""
    done = s / float(total)
    return lr * _factor(xp, done, warmup_portion, lambda done: xp.maximum(1.0 - done, 0.0))


def _applied_twice(
    xp: Any, s: Array, decay: Decay, lr: float, warmup_portion: float, total: int
) -> Array:
    """The rate of AdamWeightDecay, which applies its factor twice unless `total` is unset."""
    factor = _factor(xp, s / float(total), warmup_portion, decay)
    return lr * (factor if total == UNSET else factor * factor)


def _factor(xp: Any, done: Array, warmup_portion: float, decay: Decay) -> Array:
    return xp.where(done < warmup_portion, done / (warmup_portion or 1.0), decay(done))


def _negative_total(numbers: Numbers) -> Iterator[str]:
    if numbers["total"] < 0:
        yield (
            f"total is {numbers['total']}, with which the rate turns negative or grows. "
            "Set it to the run's steps."
        )


def _total_faults(numbers: Numbers) -> Iterator[str]:
    """Zoo's defaults are let through, and reported as a dead setting."""
    has_defaults = numbers["total"] == UNSET and numbers["warmup_portion"] < 0
    if not has_defaults:
        yield from _negative_total(numbers)


_WARMUP_RECIPE: Recipe = {
    "lr": shapes.peak,
    "warmup_portion": lambda builder: builder.setting("warmup") or float(UNSET),
    "total": shapes.run_steps,
}

SCHEDULES = by_name(
    _DEFAULT,
    _POLY_EPOCH,
    ScheduleSpec(linear, shapes.polynomial_curve, _WARMUP_RECIPE, _total_faults),
    ScheduleSpec(cosine, shapes.cosine_curve, _WARMUP_RECIPE, _total_faults),
    ScheduleSpec(constant, shapes.flat_curve, _WARMUP_RECIPE, _total_faults),
    ScheduleSpec(bert, shapes.polynomial_curve, _WARMUP_RECIPE, _negative_total, on_request=True),
)


class ZooDialect(KnownDialect):
    """One of Zoo's `Adam` and `AdamWeightDecay`."""

    name = "zoo"
    package = "hpo.zoo"
    default_config = adam_at_usual_rate("adam", "default", "lr")
    optimizers = OPTIMIZERS
    schedules = SCHEDULES
    can_paste = True
    signed_fields = ("warmup_portion", "total")
    divisor_fields = ("max_epochs", "steps_per_epoch", "total")

    def dead_in_block(self, block: Message, index: int, plan: Plan) -> Iterator[str]:
        if plan.updates[index].schedule.numbers.get("total") == UNSET:
            yield (
                "total is -1, which Zoo documents as a constant rate, "
                "but the rate grows with each step"
            )

    def paste(self, block: Message, form: str) -> str:
        _, optimizer = chosen(block)
        arguments = _rate_arguments(optimizer.learning_rate) | arguments_of(optimizer)
        return Call(optimizer.DESCRIPTOR.name, arguments).written(form)


DIALECT = ZooDialect()


def _rate_arguments(learning_rate: Message) -> dict[str, Any]:
    """The arguments of Zoo's optimizer that shape its rate."""
    name, schedule = chosen(learning_rate)
    arguments = arguments_of(schedule)
    match name:
        case "bert":
            raise InputError(
                "it was tuned under BERT's published schedule, "
                "which Zoo's AdamWeightDecay does not compute."
            )
        case "poly_epoch_decay":
            decay = {key: arguments.get(key, 0) for key in ("power", "max_epochs")}
            return {"lr": arguments["lr"], "schedule": Call("PolyEpochDecay", decay)}
        case "default":
            return arguments
    return arguments | {"schedule": name}
