"""Describes the optimizer that a user's model was compiled with.

The description is plain data, so the coordinator can read it without importing Keras.
"""

from types import ModuleType
from typing import Any

import keras

from hpo.engine import internals
from hpo.engine.optimizer import ConfigOptimizer


def described(optimizer: keras.Optimizer) -> dict[str, Any]:
    """The optimizer's `class_name` and `config`, as Keras serializes them.

    Where no config could express the optimizer, the only key is `unsupported`, which says why.
    """
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        optimizer = optimizer.inner_optimizer
    name = type(optimizer).__name__
    if not isinstance(optimizer, ConfigOptimizer):
        if not _is_stock(optimizer, keras.optimizers):
            return {"unsupported": f"{name}, which is not one of Keras's own"}
        rate = internals.given_learning_rate(optimizer)
        if callable(rate) and not _is_stock(rate, keras.optimizers.schedules):
            return {"unsupported": f"{name} with a schedule of your own"}
    if internals.excludes_from_weight_decay(optimizer):
        return {"unsupported": f"{name} with exclude_from_weight_decay"}
    return {"class_name": name, "config": optimizer.get_config()}


def _is_stock(instance: object, module: ModuleType) -> bool:
    """Whether its class is the one that the module exports, and not a subclass or a namesake."""
    return type(instance) is getattr(module, type(instance).__name__, None)
