"""Every private name of Keras that opt-hpo relies on. It uses none of TensorFlow or JAX.

A release of Keras may move any of these. `tests/engine/test_internals.py` then names the one that
moved, and it also checks that no other module uses a private name.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
from keras.src.backend import ops as backend_ops
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR

from hpo.engine.tensors import Tensor

native_convolution = backend_ops.nn.conv
"""The back end's own convolution. It takes the six arguments of `keras.ops.conv`."""


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """The model and every layer inside it, at any depth."""
    return list(model._flatten_layers())


def compute_loss(
    model: keras.Model, x: Any, y: Any, predictions: Any, sample_weight: Any, training: bool
) -> Tensor:
    """The loss as `fit` computes it, which allows for a `compute_loss` without `training`."""
    return model._compute_loss(x, y, predictions, sample_weight, training=training)


def build_loss_and_metrics(model: keras.Model, batch: Any) -> None:
    """Creates the variables of a compiled model's losses and metrics, without running it."""
    model._symbolic_build(data_batch=batch)


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """The loss and the metrics that a compiled model was given, as arguments for `compile`."""
    loss, metrics = model._compile_loss, model._compile_metrics
    return {
        "loss": model.loss,
        "loss_weights": loss._user_loss_weights if loss else None,
        "metrics": metrics._user_metrics if metrics else None,
        "weighted_metrics": metrics._user_weighted_metrics if metrics else None,
    }


def set_default_seed_generator(generator: keras.random.SeedGenerator) -> None:
    """Sets the generator that `keras.random` draws from, in this thread, when it has no seed."""
    global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, generator)


@contextmanager
def replacing_convolution(convolve: Callable[..., Tensor]) -> Iterator[None]:
    """While this lasts, `keras.ops.conv` calls `convolve` in every thread, and so do the layers."""
    backend_ops.nn.conv = convolve
    try:
        yield
    finally:
        backend_ops.nn.conv = native_convolution


def given_learning_rate(optimizer: keras.Optimizer) -> Any:
    """The optimizer's schedule, function or variable. `learning_rate` gives only today's value."""
    return optimizer._learning_rate


def excludes_from_weight_decay(optimizer: keras.Optimizer) -> bool:
    """Whether `exclude_from_weight_decay` named any variable. Only that call sets these names."""
    variables = getattr(optimizer, "_exclude_from_weight_decay", None)
    name_pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    return bool(variables or name_pattern)


class JointOptimizer(keras.optimizers.Optimizer):
    """A Keras optimizer whose subclasses update all variables in one call.

    The public `update_step` sees one variable at a time, so it cannot clip by a global norm.
    """

    def update_all(self, gradients: Sequence[Any], variables: Sequence[Any]) -> None:
        """Makes one update, in place."""
        raise NotImplementedError

    def index_of(self, variable: Any) -> int:
        """The variable's position among those that `build` was given."""
        return int(self._get_variable_index(variable))

    def keras_variable(self, variable: Any) -> keras.Variable:
        """The Keras variable, with its name and path, behind a variable of the back end."""
        return self._trainable_variables[self.index_of(variable)]

    def _backend_update_step(
        self, gradients: Sequence[Any], variables: Sequence[Any], learning_rate: Tensor
    ) -> None:
        self.update_all(gradients, variables)
