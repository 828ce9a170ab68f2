"""The optimizer that a user's model was compiled with, as plain data that the coordinator can read without Keras."""

from typing import Any

import keras

from hpo.engine.optimizer import ConfigOptimizer


def described(optimizer: Any) -> dict[str, Any]:
    """Its class and its arguments. `unsupported` names what a config could not say, if there is such a thing."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        optimizer = optimizer.inner_optimizer
    name = type(optimizer).__name__
    if not isinstance(optimizer, ConfigOptimizer) and type(optimizer) is not getattr(
        keras.optimizers, name, None
    ):
        return {"unsupported": f"{name}, which is not one of Keras's own"}
    rate = optimizer._learning_rate
    is_stock_schedule = type(rate) is getattr(keras.optimizers.schedules, type(rate).__name__, None)
    if callable(rate) and not is_stock_schedule and not isinstance(optimizer, ConfigOptimizer):
        return {"unsupported": f"{name} with a schedule of your own"}
    if getattr(optimizer, "_exclude_from_weight_decay", None) or getattr(
        optimizer, "_exclude_from_weight_decay_pattern", None
    ):
        return {"unsupported": f"{name} with exclude_from_weight_decay"}
    return {"class_name": name, "config": optimizer.get_config()}
