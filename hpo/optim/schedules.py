"""A schedule, and EasyRec's six, as functions of `s`, the number of updates already made.

Each is written once over an array module: NumPy gives the engine its table of rates, and `keras.ops` gives
`hpo.keras_optimizer` its rate inside the graph. Arguments have the names of the proto's fields.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any
Formula = Callable[..., Array]


@dataclass(frozen=True)
class Schedule:
    formula: Formula
    numbers: Mapping[str, Any]
    decay: float = 0.0
    """OptimizerV2's, which comes on top of any schedule."""

    @property
    def name(self) -> str:
        return self.formula.__name__

    def __call__(self, xp: Any, s: Array) -> Array:
        rate = self.formula(xp, s, **self.numbers)
        return rate / (1.0 + self.decay * s) if self.decay else rate

    def rates(self, steps: Array) -> Array:
        """The float32 rates at these steps."""
        with np.errstate(all="ignore"):
            return self(np, np.asarray(steps, "float64")).astype("float32")


def constant(xp: Any, s: Array, learning_rate: float) -> Array:
    return xp.ones_like(s) * learning_rate


def exponential_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    decay_factor: float,
    staircase: bool,
    burnin_learning_rate: float,
    burnin_steps: int,
    min_learning_rate: float,
) -> Array:
    """Decay is timed from the end of the burn-in, and the floor lifts the burn-in too."""
    drops = periods(xp, xp.maximum(s - float(burnin_steps), 0.0), decay_steps, staircase)
    rate = initial_learning_rate * xp.power(decay_factor, drops)
    if burnin_learning_rate:
        rate = warmed(xp, s, rate, burnin_learning_rate, initial_learning_rate, burnin_steps)
    return xp.maximum(rate, min_learning_rate)


def manual_step(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    schedule: Sequence[Mapping[str, Any]],
    warmup: bool,
) -> Array:
    """A new rate applies at its step, one step sooner than in Keras."""
    rate = constant(xp, s, initial_learning_rate)
    for entry in schedule:
        rate = xp.where(s >= float(entry["step"]), entry["learning_rate"], rate)
    first = schedule[0]
    return (
        warmed(xp, s, rate, initial_learning_rate, first["learning_rate"], first["step"])
        if warmup
        else rate
    )


def cosine_decay(
    xp: Any,
    s: Array,
    learning_rate_base: float,
    total_steps: int,
    warmup_learning_rate: float,
    warmup_steps: int,
    hold_base_rate_steps: int,
) -> Array:
    """`total_steps` includes the warm-up and the hold."""
    start = warmup_steps + hold_base_rate_steps
    done = xp.maximum(s - float(start), 0.0) / float(max(total_steps - start, 1))
    rate = learning_rate_base * half_cosine(xp, done)
    rate = xp.where(done >= 1.0, 0.0, rate)
    rate = warmed(xp, s, rate, warmup_learning_rate, learning_rate_base, warmup_steps)
    return xp.where(s > float(total_steps), 0.0, rate)


def poly_decay(
    xp: Any,
    s: Array,
    learning_rate_base: float,
    total_steps: int,
    power: float,
    end_learning_rate: float,
) -> Array:
    left = xp.maximum(float(total_steps) - s, 0.0) / float(total_steps)
    return end_learning_rate + (learning_rate_base - end_learning_rate) * xp.power(left, power)


def transformer(
    xp: Any,
    s: Array,
    learning_rate_base: float,
    hidden_size: int,
    warmup_steps: int,
    step_scaling_rate: float,
) -> Array:
    """`learning_rate_base` is a factor: the peak is about base / sqrt(hidden_size * scaling * warmup_steps)."""
    x = step_scaling_rate * s + 1.0
    shape = xp.power(x, -0.5)
    if step_scaling_rate * warmup_steps:
        shape = xp.minimum(x * (step_scaling_rate * warmup_steps) ** -1.5, shape)
    return learning_rate_base * hidden_size**-0.5 * shape


def warmed(xp: Any, s: Array, rate: Array, start: float, peak: float, steps: int) -> Array:
    return (
        xp.where(s < float(steps), start + (peak - start) * s / float(steps), rate)
        if steps
        else rate
    )


def periods(xp: Any, s: Array, length: int, whole: bool) -> Array:
    # The half step keeps a drop in its place when a compiler turns the division into a multiplication.
    return xp.floor((s + 0.5) / float(length)) if whole else s / float(length)


def half_cosine(xp: Any, done: Array) -> Array:
    """(1 + cos(pi * done)) / 2, in a form that stays exact near its end."""
    return xp.square(xp.cos(math.pi / 2 * done))


def formulas(*functions: Formula) -> dict[str, Formula]:
    return {function.__name__: function for function in functions}


FORMULAS = formulas(constant, exponential_decay, manual_step, cosine_decay, poly_decay, transformer)
