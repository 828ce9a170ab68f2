"""The update rules, as pure functions over `keras.ops`. Each schema's lowering says which of them it means.

A rule takes a weight, its slots and a `Step`, and gives the new weight and slots. All work element by element, so they
serve a whole variable or some rows of one.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from keras import ops

Tensor = Any
Numbers = Mapping[str, Tensor]
Moved = tuple[Tensor, ...]
Slots = Sequence[Tensor]


class Step(NamedTuple):
    g: Tensor
    square: Tensor
    """Of the gradient. In Keras 3 on TensorFlow it is the sum of the squares of an id's repeats."""
    rate: Tensor
    t: Tensor
    """1 for the first update."""
    n: Numbers


class Rule(NamedTuple):
    move: Callable[[Tensor, Slots, Step], Moved]
    starts: tuple[float | str, ...]
    """The first value of each slot: a number, or the name of one."""


def _averaged(old: Tensor, new: Tensor, kept: Tensor) -> Tensor:
    return kept * old + (1 - kept) * new


def momentum(w: Tensor, slots: Slots, s: Step) -> Moved:
    """TensorFlow 1's: the rate stays outside the accumulator."""
    velocity = s.n["momentum"] * slots[0] + s.g
    return w - s.rate * velocity, velocity


def sgd(w: Tensor, slots: Slots, s: Step) -> Moved:
    """Keras's: the rate goes into the accumulator, so the two differ once the rate changes."""
    velocity = s.n["momentum"] * slots[0] - s.rate * s.g
    return w + _averaged(
        s.n["momentum"] * velocity - s.rate * s.g, velocity, s.n["nesterov"] * 1.0
    ), velocity


def rmsprop(w: Tensor, slots: Slots, s: Step, inside: bool = True) -> Moved:
    """With a third slot it is centred. Epsilon is inside the root, but in OptimizerV2 without momentum."""
    square = _averaged(slots[0], s.square, s.n["rho"])
    means = [_averaged(mean, s.g, s.n["rho"]) for mean in slots[2:]]
    spread = square - means[0] * means[0] if means else square
    root = ops.sqrt(spread + s.n["epsilon"]) if inside else ops.sqrt(spread) + s.n["epsilon"]
    velocity = s.n["momentum"] * slots[1] + s.rate * s.g / root
    return w - velocity, square, velocity, *means


def adagrad(w: Tensor, slots: Slots, s: Step, inside: bool = False) -> Moved:
    total = slots[0] + s.square
    return w - s.rate * s.g / (
        ops.sqrt(total + s.n["epsilon"]) if inside else ops.sqrt(total) + s.n["epsilon"]
    ), total


def adadelta(w: Tensor, slots: Slots, s: Step) -> Moved:
    square = _averaged(slots[0], s.square, s.n["rho"])
    delta = s.g * ops.sqrt(slots[1] + s.n["epsilon"]) / ops.sqrt(square + s.n["epsilon"])
    return w - s.rate * delta, square, _averaged(slots[1], delta * delta, s.n["rho"])


def adam(w: Tensor, slots: Slots, s: Step, corrected: bool = True) -> Moved:
    """Epsilon is added to the root without bias correction. With a third slot it is AMSGrad."""
    mean, square = (
        _averaged(slots[0], s.g, s.n["beta1"]),
        _averaged(slots[1], s.square, s.n["beta2"]),
    )
    squares = [square, *(ops.maximum(highest, square) for highest in slots[2:])]
    rate = s.rate
    if corrected:
        rate = (
            rate * ops.sqrt(1 - ops.power(s.n["beta2"], s.t)) / (1 - ops.power(s.n["beta1"], s.t))
        )
    return w - rate * mean / (ops.sqrt(squares[-1]) + s.n["epsilon"]), mean, *squares


def adam_l2(w: Tensor, slots: Slots, s: Step) -> Moved:
    g = s.g + s.n["l2"] * w
    return adam(w, slots, s._replace(g=g, square=g * g))


def adamax(w: Tensor, slots: Slots, s: Step) -> Moved:
    mean, largest = (
        _averaged(slots[0], s.g, s.n["beta1"]),
        ops.maximum(s.n["beta2"] * slots[1], ops.abs(s.g)),
    )
    return (
        w - s.rate / (1 - ops.power(s.n["beta1"], s.t)) * mean / (largest + s.n["epsilon"]),
        mean,
        largest,
    )


def nadam(w: Tensor, slots: Slots, s: Step) -> Moved:
    """The momentum of step i is beta1 * (1 - q**i / 2), with q = 0.96**schedule_decay."""
    mean, square = (
        _averaged(slots[0], s.g, s.n["beta1"]),
        _averaged(slots[1], s.square, s.n["beta2"]),
    )
    log_q = math.log(0.96) * ops.maximum(s.n["schedule_decay"], 1e-12)
    now, later = (s.n["beta1"] * (1 - 0.5 * ops.exp(log_q * i)) for i in (s.t, s.t + 1))
    # The product of all momentums so far needs no state: the series of log(1 - x) is geometric in i, term by term.
    k = ops.arange(1, 25, dtype="float32")
    terms = (
        ops.exp(k * (log_q - math.log(2))) * ops.expm1(k * log_q * s.t) / (k * ops.expm1(k * log_q))
    )
    product = ops.power(s.n["beta1"], s.t) * ops.exp(-ops.sum(terms))
    ahead = (1 - now) / (1 - product) * s.g + later / (1 - product * later) * mean
    return (
        w
        - s.rate * ahead / (ops.sqrt(square / (1 - ops.power(s.n["beta2"], s.t))) + s.n["epsilon"]),
        mean,
        square,
    )


def lion(w: Tensor, slots: Slots, s: Step) -> Moved:
    return w - s.rate * ops.sign(_averaged(slots[0], s.g, s.n["beta1"])), _averaged(
        slots[0], s.g, s.n["beta2"]
    )


def ftrl(w: Tensor, slots: Slots, s: Step, root: bool = True) -> Moved:
    """The weight is computed afresh from `linear`. The usual power is a square root, which is far cheaper."""
    total, n = slots[0] + s.square, s.n
    old, new = (
        ops.sqrt(x) if root else ops.power(x, -n["learning_rate_power"]) for x in (slots[0], total)
    )
    linear = slots[1] + s.g + 2 * n["l2_shrinkage_reg"] * w - (new - old) * w / s.rate
    shrunk = (ops.sign(linear) * n["l1_reg"] - linear) / (
        (new + n["beta"]) / s.rate + 2 * n["l2_reg"]
    )
    return ops.where(ops.abs(linear) <= n["l1_reg"], 0.0, shrunk), total, linear


_ACCUMULATOR = "initial_accumulator_value"

RULES = {
    "momentum": Rule(momentum, (0,)),
    "sgd": Rule(sgd, (0,)),
    "rmsprop": Rule(rmsprop, (0, 0)),
    "rmsprop_from_one": Rule(rmsprop, (1, 0)),
    "rmsprop_centered": Rule(rmsprop, (0, 0, 0)),
    "rmsprop_epsilon_outside": Rule(partial(rmsprop, inside=False), (0, 0)),
    "rmsprop_centered_epsilon_outside": Rule(partial(rmsprop, inside=False), (0, 0, 0)),
    "adagrad": Rule(adagrad, (_ACCUMULATOR,)),
    "adagrad_epsilon_inside": Rule(partial(adagrad, inside=True), (_ACCUMULATOR,)),
    "adadelta": Rule(adadelta, (0, 0)),
    "adam": Rule(adam, (0, 0)),
    "amsgrad": Rule(adam, (0, 0, 0)),
    "adam_l2": Rule(adam_l2, (0, 0)),
    "adam_uncorrected": Rule(partial(adam, corrected=False), (0, 0)),
    "adamax": Rule(adamax, (0, 0)),
    "nadam": Rule(nadam, (0, 0)),
    "lion": Rule(lion, (0,)),
    "ftrl": Rule(ftrl, (_ACCUMULATOR, 0)),
    "ftrl_any_power": Rule(partial(ftrl, root=False), (_ACCUMULATOR, 0)),
}
