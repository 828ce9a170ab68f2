"""The update rules, as pure functions over `keras.ops`. These are TensorFlow 1's; Keras 3's compute something else.

Each takes a weight, its gradient, its slots, the rate, the 1-based step `t` and the optimizer's numbers, and gives
the new weight and slots. All work element by element, so they serve a whole variable or some rows of one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from keras import ops

Tensor = Any
Numbers = Mapping[str, Tensor]
Moved = tuple[Tensor, ...]


@dataclass(frozen=True)
class Rule:
    move: Callable[[Tensor, Tensor, Sequence[Tensor], Tensor, Tensor, Numbers], Moved]
    starts: tuple[float | str, ...]
    """The first value of each slot: a number, or the name of one."""
    lazy: bool = True
    """Whether embedding rows that a batch does not name stay frozen. Otherwise they move as with a zero gradient."""


def momentum(w: Tensor, g: Tensor, slots: Sequence[Tensor], rate: Tensor, t: Tensor, n: Numbers) -> Moved:
    """The rate stays outside the accumulator, where Keras keeps it inside."""
    velocity = n["momentum_optimizer_value"] * slots[0] + g
    return w - rate * velocity, velocity


def rms_prop(w: Tensor, g: Tensor, slots: Sequence[Tensor], rate: Tensor, t: Tensor, n: Numbers) -> Moved:
    """The mean square starts at 1, and epsilon is inside the root."""
    square = n["decay"] * slots[0] + (1 - n["decay"]) * (g * g)
    velocity = n["momentum_optimizer_value"] * slots[1] + rate * g / ops.sqrt(square + n["epsilon"])
    return w - velocity, square, velocity


def adagrad(w: Tensor, g: Tensor, slots: Sequence[Tensor], rate: Tensor, t: Tensor, n: Numbers) -> Moved:
    """There is no epsilon."""
    total = slots[0] + g * g
    return w - rate * g / ops.sqrt(total), total


def adam(w: Tensor, g: Tensor, slots: Sequence[Tensor], rate: Tensor, t: Tensor, n: Numbers) -> Moved:
    """Epsilon is 1e-8, added to the root without bias correction."""
    mean = n["beta1"] * slots[0] + (1 - n["beta1"]) * g
    square = n["beta2"] * slots[1] + (1 - n["beta2"]) * (g * g)
    corrected = rate * ops.sqrt(1 - ops.power(n["beta2"], t)) / (1 - ops.power(n["beta1"], t))
    return w - corrected * mean / (ops.sqrt(square) + 1e-8), mean, square


def ftrl(
    w: Tensor, g: Tensor, slots: Sequence[Tensor], rate: Tensor, t: Tensor, n: Numbers, root: bool = True
) -> Moved:
    """The weight is computed afresh from `linear`. The usual power is a square root, which is far cheaper."""
    total = slots[0] + g * g
    old, new = (ops.sqrt(x) if root else ops.power(x, -n["learning_rate_power"]) for x in (slots[0], total))
    linear = slots[1] + g + 2 * n["l2_shrinkage_reg"] * w - (new - old) * w / rate
    shrunk = (ops.sign(linear) * n["l1_reg"] - linear) / (new / rate + 2 * n["l2_reg"])
    return ops.where(ops.abs(linear) <= n["l1_reg"], 0.0, shrunk), total, linear


RULES = {
    "momentum": Rule(momentum, (0.0,)),
    "rms_prop": Rule(rms_prop, (1.0, 0.0)),
    "adagrad": Rule(adagrad, ("initial_accumulator_value",)),
    "adam": Rule(adam, (0.0, 0.0), lazy=False),
    "lazy_adam": Rule(adam, (0.0, 0.0)),
    "ftrl": Rule(ftrl, ("initial_accumulator_value", 0.0)),
    "ftrl_any_power": Rule(partial(ftrl, root=False), ("initial_accumulator_value", 0.0)),
}
