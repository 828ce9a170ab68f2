"""Lowers Analytics Zoo's messages to a `Plan`, with its schedules as its source computes them."""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.optim import reading
from hpo.optim.plan import Plan, Update
from hpo.optim.schedules import Array, Schedule, formulas, half_cosine, periods


def default(xp: Any, s: Array, lr: float, decay: float) -> Array:
    return lr / (1.0 + decay * s)


def poly_epoch_decay(
    xp: Any, s: Array, lr: float, power: float, max_epochs: int, steps_per_epoch: int
) -> Array:
    """Epochs count from 1: the first is already below `lr`, and epoch `max_epochs` trains at rate 0."""
    left = float(max_epochs - 1) - periods(xp, s, steps_per_epoch, True)
    return xp.where(
        left > 0.0, lr * xp.power(xp.maximum(left, 1.0) / float(max_epochs), power), 0.0
    )


def linear(xp: Any, s: Array, **numbers: Any) -> Array:
    return _twice(xp, s, lambda x: 1.0 - x, **numbers)


def cosine(xp: Any, s: Array, **numbers: Any) -> Array:
    return _twice(xp, s, lambda x: half_cosine(xp, x), **numbers)


def constant(xp: Any, s: Array, **numbers: Any) -> Array:
    return _twice(xp, s, xp.ones_like, **numbers)


def bert(xp: Any, s: Array, lr: float, warmup_portion: float, total: int) -> Array:
    return lr * _factor(xp, s / float(total), warmup_portion, lambda x: xp.maximum(1.0 - x, 0.0))


def _twice(
    xp: Any, s: Array, shape: Callable[[Array], Array], lr: float, warmup_portion: float, total: int
) -> Array:
    """Zoo applies the factor twice, so its warm-up and its linear decay are quadratic. With a total of -1, once."""
    factor = _factor(xp, s / float(total), warmup_portion, shape)
    return lr * (factor if total == -1 else factor * factor)


def _factor(xp: Any, x: Array, warmup: float, shape: Callable[[Array], Array]) -> Array:
    return xp.where(x < warmup, x / (warmup or 1.0), shape(x))


FORMULAS = formulas(default, poly_epoch_decay, linear, cosine, constant, bert)


def schedule_of(block: Message, steps: int = 0) -> Schedule:
    return reading.schedule_of(chosen(block)[1].learning_rate, FORMULAS, _faults, steps)


def lower(block: Message, steps: int = 0) -> Plan:
    name, numbers = reading.optimizer_of(block, _faults)
    if name == "adam":
        numbers |= {"l2": numbers["weight_decay"], "weight_decay": 0.0}
    rule = "adam_l2" if name == "adam" else "adam_uncorrected"
    return Plan((Update(rule, numbers, schedule_of(block, steps), "full", decays_by_rate=True),))


def _faults(name: str, n: SimpleNamespace) -> Iterator[str]:
    if getattr(n, "total", 1) < 0 and (n.total < -1 or n.warmup_portion >= 0 or name == "bert"):
        yield f"total is {n.total}, with which the rate turns negative or grows. Set it to the run's steps."
