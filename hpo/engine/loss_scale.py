"""Dynamic loss scaling, as Keras's `LossScaleOptimizer` does it for a `mixed_float16` model.

Small gradients round to 0 in float16, so the loss is multiplied by a large scale and the gradients are divided by it.
A step whose gradients overflow is skipped and halves the scale. A long enough run of sound steps doubles it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from hpo.engine.rules import Tensor


class LossScale(NamedTuple):
    """The state of loss scaling in one trial."""

    scale: Tensor
    sound_steps: Tensor
    """The steps since the scale last changed."""
    skipped: Tensor
    """The steps so far that overflowed, and so made no update."""


@dataclass(frozen=True)
class LossScaler:
    """The settings of loss scaling. The defaults are Keras's."""

    initial_scale: float = 2.0**15
    growth_steps: int = 2000

    @classmethod
    def of(cls, model: Any, optimizer: Any) -> LossScaler | None:
        """The scaling that `fit` would give this model and the optimizer that it was compiled with, if any."""
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            return cls(optimizer.initial_scale, optimizer.dynamic_growth_steps)
        if model.dtype_policy.name == "mixed_float16":
            return cls()
        return None

    def start(self) -> LossScale:
        return LossScale(np.float32(self.initial_scale), np.int32(0), np.int32(0))

    def next(self, state: LossScale, is_finite: Tensor) -> LossScale:
        """The state after a step. `is_finite` says whether all of its gradients were."""
        sound_steps = state.sound_steps + 1
        grows = sound_steps >= self.growth_steps
        grown = ops.where(grows, state.scale * 2, state.scale)
        return LossScale(
            scale=ops.where(is_finite, grown, state.scale / 2),
            sound_steps=ops.where(is_finite & ~grows, sound_steps, 0),
            skipped=ops.where(is_finite, state.skipped, state.skipped + 1),
        )
