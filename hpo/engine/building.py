"""Builds a workload's Keras model, and gives it the workload's loss and metrics."""

import inspect
from typing import Any

import keras

from hpo.engine import internals, seeds
from hpo.engine.batches import Batch
from hpo.errors import InputError
from hpo.workload import Workload


def build_model(workload: Workload, sample: Batch, seed: int) -> keras.Model:
    """The workload's model, with the initial weights of this seed unless it was already built."""
    with seeds.IN_USE:
        keras.utils.set_random_seed(seed)
        model = workload.model
        if callable(model) and not isinstance(model, keras.Model):
            model = model()
        if not isinstance(model, keras.Model):
            raise InputError(
                f"Workload.model gave a {type(model).__name__}. Make it return a keras.Model."
            )
        # A model with its own `train_step` may call only its parts, and never itself.
        if not model.built and overrides(model, "call"):
            with keras.StatelessScope():
                call_model(model, sample[0], training=False)
    return model


def compile_model(model: keras.Model, workload: Workload, jit_compile: bool | str) -> None:
    """Compiles a model as the workload says. It is left without an optimizer if that is needed.

    A model that is compiled already keeps its loss if the workload has none, and then gains the
    workload's metrics beside its own.
    """
    arguments = {
        "loss": workload.loss,
        "loss_weights": workload.loss_weights,
        "metrics": workload.metrics,
        "weighted_metrics": workload.weighted_metrics,
    }
    if model.compiled and workload.loss is None:
        if not workload.metrics and not workload.weighted_metrics:
            return
        own = internals.compile_arguments(model)
        for name in ("metrics", "weighted_metrics"):
            own[name] = _both(own[name], arguments[name])
        arguments = own
    model.compile(optimizer=None, jit_compile=jit_compile, **arguments)


def overrides(model: keras.Model, method: str) -> bool:
    """Whether the model's class has its own version of one of `keras.Model`'s methods."""
    return getattr(type(model), method) is not getattr(keras.Model, method)


def call_model(model: keras.Model, x: Any, training: bool) -> Any:
    """Calls the model, with `training` only if its `call` takes that."""
    if "training" in inspect.signature(model.call).parameters:
        return model(x, training=training)
    return model(x)


def _both(own: Any, added: Any) -> Any:
    """Two lists of metrics as one. Metrics by output are not merged: the added ones count."""
    if isinstance(own, list | tuple) and isinstance(added, list | tuple):
        return [*own, *(metric for metric in added if metric not in own)]
    return added or own
