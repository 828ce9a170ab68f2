"""Dynamic loss scaling, as Keras's `LossScaleOptimizer` does it for a `mixed_float16` model.

Small gradients round to 0 in float16, so the loss is multiplied by a large scale and the gradients
are divided by it. A step whose gradients overflow is skipped, and halves the scale. A long enough
run of finite steps doubles it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from hpo.engine.tensors import Tensor


class LossScale(NamedTuple):
    """The state of loss scaling in one trial."""

    scale: Tensor
    finite_steps: Tensor
    """The steps since the scale last changed."""
    skipped_steps: Tensor
    """The steps so far that overflowed, and so made no update."""


@dataclass(frozen=True)
class LossScaler:
    """The settings of loss scaling. The defaults are Keras's."""

    initial_scale: float = 2.0**15
    growth_steps: int = 2000

    @classmethod
    def of(cls, model: keras.Model, optimizer: keras.Optimizer | None) -> LossScaler | None:
        """The scaling, if any, that `fit` would give a model compiled with this optimizer."""
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            return cls(optimizer.initial_scale, optimizer.dynamic_growth_steps)
        if model.dtype_policy.name == "mixed_float16":
            return cls()
        return None

    def start(self) -> LossScale:
        """The state before the first step."""
        return LossScale(np.float32(self.initial_scale), np.int32(0), np.int32(0))

    def next(self, state: LossScale, is_finite: Tensor) -> LossScale:
        """The state after a step. `is_finite` says whether all of its gradients were."""
        finite_steps = state.finite_steps + 1
        grows = finite_steps >= self.growth_steps
        scale_if_finite = ops.where(grows, state.scale * 2, state.scale)
        return LossScale(
            scale=ops.where(is_finite, scale_if_finite, state.scale / 2),
            finite_steps=ops.where(is_finite & ~grows, finite_steps, 0),
            skipped_steps=ops.where(is_finite, state.skipped_steps, state.skipped_steps + 1),
        )
