"""The schedules of Keras 3 and of OptimizerV2, over an array module. Arguments have the names of the protos' fields."""

import math
from collections.abc import Sequence
from typing import Any

from hpo.optim.schedules import Array, constant, formulas, half_cosine, periods, warmed


def exponential_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    decay_rate: float,
    staircase: bool,
) -> Array:
    return initial_learning_rate * xp.power(decay_rate, periods(xp, s, decay_steps, staircase))


def inverse_time_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    decay_rate: float,
    staircase: bool,
) -> Array:
    return initial_learning_rate / (1.0 + decay_rate * periods(xp, s, decay_steps, staircase))


def natural_exp_decay(
    xp: Any, s: Array, learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool
) -> Array:
    return exponential_decay(xp, s, learning_rate, decay_steps, math.exp(-decay_rate), staircase)


def piecewise_constant_decay(
    xp: Any, s: Array, boundaries: Sequence[int], values: Sequence[float]
) -> Array:
    """A new rate applies one step after its boundary."""
    rate = constant(xp, s, values[0])
    for boundary, value in zip(boundaries, values[1:], strict=True):
        rate = xp.where(s > float(boundary), value, rate)
    return rate


def polynomial_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    end_learning_rate: float,
    power: float,
    cycle: bool,
) -> Array:
    end = float(decay_steps) * (
        xp.maximum(periods(xp, s - 1.0, decay_steps, True), 0.0) + 1.0 if cycle else 1.0
    )
    left = xp.maximum(end - s, 0.0) / end
    return end_learning_rate + (initial_learning_rate - end_learning_rate) * xp.power(left, power)


def cosine_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    alpha: float,
    warmup_target: float | None = None,
    warmup_steps: int = 0,
) -> Array:
    """`decay_steps` follow the warm-up, where EasyRec's `total_steps` include it. `alpha` is a share of the peak."""
    peak, start = (
        (initial_learning_rate, 0) if warmup_target is None else (warmup_target, warmup_steps)
    )
    rate = peak * ((1 - alpha) * half_cosine(xp, _done(xp, s - float(start), decay_steps)) + alpha)
    return warmed(xp, s, rate, initial_learning_rate, peak, start)


def cosine_decay_restarts(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    first_decay_steps: int,
    t_mul: float,
    m_mul: float,
    alpha: float,
) -> Array:
    """Period i lasts `first_decay_steps * t_mul**i` steps, and starts at `m_mul**i` of the first rate."""
    if t_mul == 1:
        period = periods(xp, s, first_decay_steps, True)
        done = s / float(first_decay_steps) - period
    else:
        period = xp.floor(
            xp.log(1.0 + (s + 1e-3) / float(first_decay_steps) * (t_mul - 1)) / math.log(t_mul)
        )
        length = xp.power(t_mul, period)
        done = (s / float(first_decay_steps) - (length - 1.0) / (t_mul - 1)) / length
    return initial_learning_rate * (
        (1 - alpha) * xp.power(m_mul, period) * half_cosine(xp, done) + alpha
    )


def linear_cosine_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    num_periods: float,
    alpha: Array,
    beta: float,
) -> Array:
    done = _done(xp, s, decay_steps)
    return initial_learning_rate * (
        (alpha + 1.0 - done) * half_cosine(xp, 2 * num_periods * done) + beta
    )


def noisy_linear_cosine_decay(
    xp: Any, s: Array, initial_variance: float, variance_decay: float, alpha: float, **rest: Any
) -> Array:
    """Can be negative. The noise is Gaussian, but made from the step by a hash, so that a seed repeats."""
    first, second = (
        xp.mod(xp.abs(xp.sin((s + 1.0) * k)) * 43758.5453, 1.0) for k in (12.9898, 78.233)
    )
    noise = xp.sqrt(-2.0 * xp.log(1.0 - first)) * xp.cos(2 * math.pi * second)
    variance = initial_variance / xp.power(
        1.0 + xp.minimum(s, float(rest["decay_steps"])), variance_decay
    )
    return linear_cosine_decay(xp, s, alpha=alpha + xp.sqrt(variance) * noise, **rest)


def _done(xp: Any, s: Array, steps: int) -> Array:
    return xp.minimum(s, float(steps)) / float(steps)


FORMULAS = formulas(
    constant,
    exponential_decay,
    inverse_time_decay,
    natural_exp_decay,
    piecewise_constant_decay,
    polynomial_decay,
    cosine_decay,
    cosine_decay_restarts,
    linear_cosine_decay,
    noisy_linear_cosine_decay,
)
