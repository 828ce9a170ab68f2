"""The update rules, as pure functions over `keras.ops`.

A rule takes a weight, its slots (the optimizer's state for that weight) and a `Step`. It returns
the new weight followed by the new slots. All rules work element by element, so they serve a whole
variable or some rows of one. Each schema's lowering names the rule that it means in `RULES`.

In the formulas, w is the weight, g its gradient, lr the learning rate, and t the number of the
update, counted from 1. Clipping and decoupled weight decay come before the rule, in `update`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from keras import ops

from hpo.engine.tensors import Tensor

type Numbers = Mapping[str, Tensor]
"""Hyperparameters by name, such as `beta1` and `epsilon`."""
type Slots = Sequence[Tensor]
type VariableState = tuple[Tensor, ...]
"""A weight, followed by its slots."""

NADAM_DECAY_BASE = 0.96
NADAM_SMALLEST_DECAY = 1e-12
"""Stands in for a `schedule_decay` of 0, at which the series below would divide 0 by 0."""
NADAM_SERIES_TERMS = 24
"""Each term is under half of the one before, so this many reach the precision of float32."""


class Step(NamedTuple):
    """All that a rule needs for one update, besides the weight and its slots."""

    gradient: Tensor
    squared_gradient: Tensor
    """g**2. For an id that a batch repeats, Keras 3 on TensorFlow sums the repeats' squares."""
    rate: Tensor
    count: Tensor
    """The number of this update, counted from 1."""
    numbers: Numbers


class Rule(NamedTuple):
    """An update rule and the slots that it keeps."""

    apply: Callable[[Tensor, Slots, Step], VariableState]
    initial_slots: tuple[float | str, ...]
    """The first value of each slot: a number, or the name of a hyperparameter."""


def momentum(weight: Tensor, slots: Slots, step: Step) -> VariableState:
    """Gradient descent with momentum, in the convention of TensorFlow 1.

        v <- momentum * v + g
        w <- w - lr * v

    The rate stays outside the velocity, so a new rate takes full effect at once. Compare `sgd`.
    """
    velocity = step.numbers["momentum"] * slots[0] + step.gradient
    return weight - step.rate * velocity, velocity


def sgd(weight: Tensor, slots: Slots, step: Step) -> VariableState:
    """Gradient descent with momentum, in the convention of Keras.

        v <- momentum * v - lr * g
        w <- w + v                          without Nesterov momentum
        w <- w + momentum * v - lr * g      with it

    The rate goes into the velocity, so this differs from `momentum` once the rate changes.
    """
    decay = step.numbers["momentum"]
    velocity = decay * slots[0] - step.rate * step.gradient
    look_ahead = decay * velocity - step.rate * step.gradient
    # `nesterov` is 0 or 1. Blending by it lets one compiled loop serve both settings.
    change = _blend(look_ahead, velocity, step.numbers["nesterov"])
    return weight + change, velocity


def rmsprop(weight: Tensor, slots: Slots, step: Step, epsilon_inside: bool = True) -> VariableState:
    """RMSprop with momentum. With a third slot, m, it is centered; otherwise m is 0.

        s <- rho * s + (1 - rho) * g**2
        m <- rho * m + (1 - rho) * g
        v <- momentum * v + lr * g / sqrt(s - m**2 + epsilon)
        w <- w - v

    Keras's OptimizerV2 adds epsilon outside the root when it has no momentum.
    """
    rho = step.numbers["rho"]
    mean_square = _blend(slots[0], step.squared_gradient, rho)
    variance = mean_square
    centering_slots = []
    if len(slots) > 2:
        mean = _blend(slots[2], step.gradient, rho)
        variance = mean_square - mean * mean
        centering_slots.append(mean)
    root = _safe_root(variance, step.numbers["epsilon"], epsilon_inside)
    velocity = step.numbers["momentum"] * slots[1] + step.rate * step.gradient / root
    return weight - velocity, mean_square, velocity, *centering_slots


def adagrad(
    weight: Tensor, slots: Slots, step: Step, epsilon_inside: bool = False
) -> VariableState:
    """Adagrad.

        a <- a + g**2
        w <- w - lr * g / (sqrt(a) + epsilon)

    Keras 3 adds epsilon inside the root.
    """
    accumulator = slots[0] + step.squared_gradient
    root = _safe_root(accumulator, step.numbers["epsilon"], epsilon_inside)
    return weight - step.rate * step.gradient / root, accumulator


def adadelta(weight: Tensor, slots: Slots, step: Step) -> VariableState:
    """Adadelta.

        s <- rho * s + (1 - rho) * g**2
        d  = g * sqrt(u + epsilon) / sqrt(s + epsilon)
        u <- rho * u + (1 - rho) * d**2
        w <- w - lr * d

    The rate scales the change of the weight, but not the d that u accumulates.
    """
    rho = step.numbers["rho"]
    epsilon = step.numbers["epsilon"]
    mean_square = _blend(slots[0], step.squared_gradient, rho)
    delta = step.gradient * ops.sqrt(slots[1] + epsilon) / ops.sqrt(mean_square + epsilon)
    mean_square_delta = _blend(slots[1], delta * delta, rho)
    return weight - step.rate * delta, mean_square, mean_square_delta


def adam(weight: Tensor, slots: Slots, step: Step, corrects_bias: bool = True) -> VariableState:
    """Adam. With a third slot it is AMSGrad, which divides by the largest v so far.

        m <- beta1 * m + (1 - beta1) * g
        v <- beta2 * v + (1 - beta2) * g**2
        w <- w - lr * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)

    As in TensorFlow and Keras, the bias correction goes into the rate, so epsilon is added to the
    root of the uncorrected v. Without `corrects_bias`, that factor is left out.
    """
    beta1 = step.numbers["beta1"]
    beta2 = step.numbers["beta2"]
    mean = _blend(slots[0], step.gradient, beta1)
    mean_square = _blend(slots[1], step.squared_gradient, beta2)
    new_slots = [mean, mean_square]
    second_moment = mean_square
    if len(slots) > 2:
        second_moment = ops.maximum(slots[2], mean_square)
        new_slots.append(second_moment)
    rate = step.rate
    if corrects_bias:
        rate = rate * ops.sqrt(_bias(beta2, step.count)) / _bias(beta1, step.count)
    change = rate * mean / (ops.sqrt(second_moment) + step.numbers["epsilon"])
    return weight - change, *new_slots


def adam_l2(weight: Tensor, slots: Slots, step: Step) -> VariableState:
    """Adam on the gradient g + l2 * w.

    Unlike decoupled weight decay, the penalty passes through both moments.
    """
    gradient = step.gradient + step.numbers["l2"] * weight
    penalized = step._replace(gradient=gradient, squared_gradient=gradient * gradient)
    return adam(weight, slots, penalized)


def adamax(weight: Tensor, slots: Slots, step: Step) -> VariableState:
    """Adamax, which is Adam with the infinity norm.

        m <- beta1 * m + (1 - beta1) * g
        u <- max(beta2 * u, abs(g))
        w <- w - lr / (1 - beta1**t) * m / (u + epsilon)

    Only m needs a bias correction.
    """
    beta1 = step.numbers["beta1"]
    mean = _blend(slots[0], step.gradient, beta1)
    norm = ops.maximum(step.numbers["beta2"] * slots[1], ops.abs(step.gradient))
    rate = step.rate / _bias(beta1, step.count)
    return weight - rate * mean / (norm + step.numbers["epsilon"]), mean, norm


def nadam(weight: Tensor, slots: Slots, step: Step) -> VariableState:
    """Adam with Nesterov momentum. The moments m and v are Adam's.

        u(t) = beta1 * (1 - q**t / 2), where q = 0.96**schedule_decay
        P(t) = u(1) * u(2) * ... * u(t)
        n    = (1 - u(t)) / (1 - P(t)) * g + u(t + 1) / (1 - P(t + 1)) * m
        w   <- w - lr * n / (sqrt(v / (1 - beta2**t)) + epsilon)

    Unlike in `adam`, epsilon is added to the root of the corrected v.
    """
    beta1 = step.numbers["beta1"]
    beta2 = step.numbers["beta2"]
    mean = _blend(slots[0], step.gradient, beta1)
    mean_square = _blend(slots[1], step.squared_gradient, beta2)

    schedule_decay = ops.maximum(step.numbers["schedule_decay"], NADAM_SMALLEST_DECAY)
    log_q = math.log(NADAM_DECAY_BASE) * schedule_decay
    this_momentum = beta1 * (1 - 0.5 * ops.exp(log_q * step.count))
    next_momentum = beta1 * (1 - 0.5 * ops.exp(log_q * (step.count + 1)))
    product = _momentum_product(beta1, log_q, step.count)

    gradient_term = (1 - this_momentum) / (1 - product) * step.gradient
    mean_term = next_momentum / (1 - product * next_momentum) * mean
    root = ops.sqrt(mean_square / _bias(beta2, step.count)) + step.numbers["epsilon"]
    return weight - step.rate * (gradient_term + mean_term) / root, mean, mean_square


def _momentum_product(beta1: Tensor, log_q: Tensor, t: Tensor) -> Tensor:
    """Nadam's P(t) in closed form, so that it needs no state.

    Expand each log(1 - q**i / 2) as a power series. Its term k is geometric in i, so

        log(P(t) / beta1**t) = -sum over k of (q / 2)**k * (q**(k * t) - 1) / (k * (q**k - 1))
    """
    k = ops.arange(1, NADAM_SERIES_TERMS + 1, dtype="float32")
    numerators = ops.exp(k * (log_q - math.log(2))) * ops.expm1(k * log_q * t)
    denominators = k * ops.expm1(k * log_q)
    return ops.power(beta1, t) * ops.exp(-ops.sum(numerators / denominators))


def lion(weight: Tensor, slots: Slots, step: Step) -> VariableState:
    """Lion.

        w <- w - lr * sign(beta1 * m + (1 - beta1) * g)
        m <- beta2 * m + (1 - beta2) * g

    The direction comes from the m of the step before.
    """
    direction = ops.sign(_blend(slots[0], step.gradient, step.numbers["beta1"]))
    mean = _blend(slots[0], step.gradient, step.numbers["beta2"])
    return weight - step.rate * direction, mean


def ftrl(weight: Tensor, slots: Slots, step: Step, any_power: bool = False) -> VariableState:
    """FTRL-Proximal, as TensorFlow computes it. Below, p is -learning_rate_power.

        n' = n + g**2
        z <- z + g + 2 * l2_shrinkage * w - (n'**p - n**p) * w / lr
        w <- (sign(z) * l1 - z) / ((n'**p + beta) / lr + 2 * l2), or 0 where abs(z) <= l1
        n <- n'

    The weight is computed afresh from z. Without `any_power`, p is the usual 1/2, for which a
    square root is far cheaper than a power.
    """
    numbers = step.numbers

    def to_the_power(value: Tensor) -> Tensor:
        if any_power:
            return ops.power(value, -numbers["learning_rate_power"])
        return ops.sqrt(value)

    accumulator = slots[0] + step.squared_gradient
    old_power = to_the_power(slots[0])
    new_power = to_the_power(accumulator)
    shrinkage = 2 * numbers["l2_shrinkage_reg"] * weight
    proximal_term = (new_power - old_power) * weight / step.rate
    linear = slots[1] + step.gradient + shrinkage - proximal_term
    quadratic = (new_power + numbers["beta"]) / step.rate + 2 * numbers["l2_reg"]
    shrunk = (ops.sign(linear) * numbers["l1_reg"] - linear) / quadratic
    new_weight = ops.where(ops.abs(linear) <= numbers["l1_reg"], 0.0, shrunk)
    return new_weight, accumulator, linear


def _blend(old: Tensor, new: Tensor, old_share: Tensor) -> Tensor:
    """One step of an exponential moving average."""
    return old_share * old + (1 - old_share) * new


def _bias(beta: Tensor, count: Tensor) -> Tensor:
    """The share of its true size that a moving average has reached, having started at 0."""
    return 1 - ops.power(beta, count)


def _safe_root(value: Tensor, epsilon: Tensor, epsilon_inside: bool) -> Tensor:
    if epsilon_inside:
        return ops.sqrt(value + epsilon)
    return ops.sqrt(value) + epsilon


_ACCUMULATOR = "initial_accumulator_value"

RULES = {
    "momentum": Rule(momentum, (0,)),
    "sgd": Rule(sgd, (0,)),
    "rmsprop": Rule(rmsprop, (0, 0)),
    "rmsprop_from_one": Rule(rmsprop, (1, 0)),
    "rmsprop_centered": Rule(rmsprop, (0, 0, 0)),
    "rmsprop_epsilon_outside": Rule(partial(rmsprop, epsilon_inside=False), (0, 0)),
    "rmsprop_centered_epsilon_outside": Rule(partial(rmsprop, epsilon_inside=False), (0, 0, 0)),
    "adagrad": Rule(adagrad, (_ACCUMULATOR,)),
    "adagrad_epsilon_inside": Rule(partial(adagrad, epsilon_inside=True), (_ACCUMULATOR,)),
    "adadelta": Rule(adadelta, (0, 0)),
    "adam": Rule(adam, (0, 0)),
    "amsgrad": Rule(adam, (0, 0, 0)),
    "adam_l2": Rule(adam_l2, (0, 0)),
    "adam_uncorrected": Rule(partial(adam, corrects_bias=False), (0, 0)),
    "adamax": Rule(adamax, (0, 0)),
    "nadam": Rule(nadam, (0, 0)),
    "lion": Rule(lion, (0,)),
    "ftrl": Rule(ftrl, (_ACCUMULATOR, 0)),
    "ftrl_any_power": Rule(partial(ftrl, any_power=True), (_ACCUMULATOR, 0)),
}
