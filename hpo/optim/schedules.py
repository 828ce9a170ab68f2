"""A learning-rate schedule, and the pieces that dialects build their formulas from.

A formula takes an array module `xp`, the number `s` of updates already made, and the fields of the
schedule's message by name. So it is written once: NumPy gives the engine its table of rates, and
`keras.ops` gives `hpo.keras_optimizer` its rate inside the graph.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

type Array = Any
type Formula = Callable[..., Array]


@dataclass(frozen=True)
class Schedule:
    """A formula with its numbers: the rate as a function of the step.

    Attributes:
        decay: An inverse-time decay that comes on top of the formula, as OptimizerV2 has.
    """

    formula: Formula
    numbers: Mapping[str, Any]
    decay: float = 0.0

    @property
    def name(self) -> str:
        """The formula's name, which is also the schedule's name in a space file."""
        return self.formula.__name__

    def __call__(self, xp: Any, s: Array) -> Array:
        rate = self.formula(xp, s, **self.numbers)
        return rate / (1.0 + self.decay * s) if self.decay else rate

    def rates(self, steps: Array) -> Array:
        """The float32 rates at these steps."""
        with np.errstate(all="ignore"):
            return self(np, np.asarray(steps, "float64")).astype("float32")


def constant(xp: Any, s: Array, learning_rate: float) -> Array:
    """The same rate at every step."""
    return xp.ones_like(s) * learning_rate


def warmed(xp: Any, s: Array, rate: Array, start: float, peak: float, steps: int) -> Array:
    """`rate`, with its first `steps` steps replaced by a straight climb from `start` to `peak`."""
    if not steps:
        return rate
    return xp.where(s < float(steps), start + (peak - start) * s / float(steps), rate)


def periods(xp: Any, s: Array, length: int, whole: bool) -> Array:
    """How many periods of this length have passed. With `whole`, only complete ones count."""
    if not whole:
        return s / float(length)
    # The half step keeps a drop in its place when a compiler multiplies instead of dividing.
    return xp.floor((s + 0.5) / float(length))


def half_cosine(xp: Any, done: Array) -> Array:
    """(1 + cos(pi * done)) / 2, in a form that stays exact near its end."""
    return xp.square(xp.cos(math.pi / 2 * done))
