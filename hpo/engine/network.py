"""A Keras model as pure functions of its weights.

The model's own variables never change. Every call takes the weights as an argument, so all trials,
and all threads, share one model and one trace of it.
"""

import copy
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
from keras import ops

from hpo.engine import internals
from hpo.engine.backend import backend
from hpo.engine.batches import Batch, digest
from hpo.engine.building import build_model, call_model, compile_model, overrides
from hpo.engine.feed import Feed
from hpo.engine.loss_scale import LossScaler
from hpo.engine.model import BackwardPass, VariableSpec
from hpo.engine.tensors import SparseGradient, Tensor, Weights, map_values
from hpo.engine.update import kind_of
from hpo.errors import InputError
from hpo.workload import Workload

CACHED_SEEDS = 3
"""For how many seeds, besides the first, the initial weights are kept."""


class HasOwnTrainStep(InputError):
    """The compiled loop would not run a model's own `train_step`, so only `fit` can train it."""


class Evaluation(NamedTuple):
    """What evaluating on one batch gives."""

    loss: Tensor
    """The mean loss, without the penalties of regularizers."""
    predictions: Any
    metric_state: list[Tensor]
    """The values of the metrics' variables after this batch."""


class Network:
    """A workload's model, built, compiled and traced. It is a `hpo.engine.model.Model`.

    Attributes:
        model: The Keras model.
        optimizer: The optimizer that the user compiled the model with, or None.
        first_weights: The initial weights of the seed that the model was built with.
        convolve: The function with which `gradient` computes each `keras.ops.conv`.
        gradient: It is traced once where it can be, and shared by the loops of all update rules.
        operations: The operations of `gradient`, as text.
        fingerprint: A hash of those operations and of the initial weights. Studies store it, so
            a change to what `_gradient` traces makes every stored study start anew.
    """

    gradient: Callable[[Weights, Batch, Tensor | None], BackwardPass]

    def __init__(self, workload: Workload, feed: Feed, seed: int) -> None:
        self._workload = workload
        self._sample = feed.sample
        self._any_shape = not feed.fixed_shapes
        self.convolve = internals.native_convolution
        self._first_seed = seed
        # Keras keeps its seeds, and the state of a trace, in the process and in the layers.
        self._lock = threading.RLock()
        # This serves the layers that call `keras.random` with no seed of their own.
        self._seed_generator = keras.random.SeedGenerator(0)
        self._uses_seed_generator = False
        self._cached_weights = functools.lru_cache(maxsize=CACHED_SEEDS)(self._build_weights)

        self.model = build_model(self._workload, self._sample, seed)
        self.optimizer = self.model.optimizer if self.model.compiled else None
        self.loss_scaler = LossScaler.of(self.model, self.optimizer)
        self._compile_model()
        trainable = self.model.trainable_variables
        self.variables = [
            VariableSpec(each.shape, each.dtype, each.constraint) for each in trainable
        ]
        self.kinds = [kind_of(variable) for variable in trainable]
        self.multiplied = [kind != "dense" for kind in self.kinds]

        self.sparse_tables: dict[int, int] = {}
        self.operations = ""
        self._trace()
        if self._uses_seed_generator:
            # The first trace found that a step changes the generator. The second carries it along.
            self._trace()
        self.fingerprint = digest([self.operations, self.first_weights])

    def with_convolution(self, convolve: Callable[..., Tensor]) -> Network:
        """A copy whose `gradient` computes convolutions with this function. It shares the model."""
        network = copy.copy(self)
        network.convolve = convolve
        network._trace()
        return network

    def initial_weights(self, seed: int) -> Weights:
        """The weights that all trials with this seed start from."""
        with self._lock:
            if seed == self._first_seed:
                return self.first_weights
            return self._cached_weights(seed)

    def evaluate(self, weights: Weights, batch: Batch, metric_state: list[Tensor]) -> Evaluation:
        """Runs the model for inference. With an empty `metric_state`, it computes no metrics."""
        model = self.model
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        with self._lock, self._scope(weights, metric_state) as scope:
            predictions = call_model(model, x, training=False)
            loss = internals.compute_loss(model, x, y, predictions, sample_weight, training=False)
            if model.loss is not None:
                loss -= sum(ops.sum(ops.cast(penalty, loss.dtype)) for penalty in model.losses)
            if metric_state:
                model.compute_metrics(x, y, predictions, sample_weight)
                metric_state = [scope.get_current_value(each) for each in model.metrics_variables]
        return Evaluation(ops.cast(ops.mean(loss), "float32"), predictions, metric_state)

    def empty_metric_state(self) -> list[Tensor]:
        """The values of the metrics' variables before any batch."""
        with self._lock:
            self.model.reset_metrics()
            return _copy_values(self.model.metrics_variables)

    def metrics(self, metric_state: Sequence[Tensor]) -> dict[str, float]:
        """The workload's Keras metrics by name, from the values of their variables."""
        with self._lock:
            results = metric_results(self.model, metric_state)
        return {name: value for name, value in results.items() if not name.endswith("loss")}

    def embedding_layers(self) -> list[keras.layers.Embedding]:
        """Every `Embedding` in the model, trainable or not."""
        layers = internals.all_layers(self.model)
        return [layer for layer in layers if isinstance(layer, keras.layers.Embedding)]

    @contextmanager
    def watching_lookups(self, watch: Callable[[keras.Layer, Tensor], None]) -> Iterator[None]:
        """While this lasts, `watch` is given each `Embedding` that is called, with its ids."""
        with self._lock:
            original_call = keras.layers.Embedding.call

            def call(layer: keras.Layer, inputs: Tensor) -> Tensor:
                watch(layer, inputs)
                return original_call(layer, inputs)

            keras.layers.Embedding.call = call
            try:
                yield
            finally:
                keras.layers.Embedding.call = original_call

    def _trace(self) -> None:
        """Makes `gradient`, and lists its `operations`."""
        self._non_trainable_variables = list(self.model.non_trainable_variables)
        if self._uses_seed_generator:
            self._non_trainable_variables.append(self._seed_generator.state)
        self.first_weights = self._weights_of(self.model, self._first_seed)
        self.gradient = backend.compiled(self._gradient, any_shape=self._any_shape)
        scale = ops.ones(()) if self.loss_scaler else None
        self.operations = backend.listing(self.gradient, self.first_weights, self._sample, scale)
        if "TensorList" in self.operations:
            # XLA cannot size a recurrent layer's lists from inside a shared function, so each loop
            # traces its own.
            self.gradient = self._gradient

    def _gradient(self, weights: Weights, batch: Batch, scale: Tensor | None) -> BackwardPass:
        """The function behind `gradient`. On JAX its name is part of the fingerprint."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)

        def scaled_loss(trainable: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
            with self._scope(Weights(list(trainable), weights.non_trainable)) as scope:
                predictions = call_model(self.model, x, training=True)
                loss = internals.compute_loss(
                    self.model, x, y, predictions, sample_weight, training=True
                )
            generator_state = scope.get_current_value(self._seed_generator.state)
            self._uses_seed_generator = generator_state is not None
            if scale is not None:
                loss = ops.cast(loss, "float32") * scale
            return loss, [scope.get_current_value(each) for each in self._non_trainable_variables]

        with self._lock, internals.replacing_convolution(self.convolve):
            loss, non_trainable, gradients = backend.gradient(
                scaled_loss, weights.trainable, self.model
            )
        if scale is not None:
            loss = loss / scale
            gradients = [map_values(lambda values: values / scale, each) for each in gradients]

        dense = {}
        sparse = {}
        for index, gradient in enumerate(gradients):
            if isinstance(gradient, SparseGradient):
                sparse[index] = (gradient.ids, gradient.values)
                self.sparse_tables.setdefault(index, gradient.ids.shape[0] or 0)
            elif gradient is not None:
                dense[index] = gradient
        return BackwardPass(loss, non_trainable, dense, sparse)

    def _scope(self, weights: Weights, metric_state: Sequence[Tensor] = ()) -> keras.StatelessScope:
        """A scope in which the model reads these values in place of its variables."""
        internals.set_default_seed_generator(self._seed_generator)
        variables = [*self.model.trainable_variables, *self._non_trainable_variables]
        values = [*weights.trainable, *weights.non_trainable]
        if metric_state:
            variables += self.model.metrics_variables
            values += metric_state
        return keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True)

    def _build_weights(self, seed: int) -> Weights:
        """Builds the model once more, only to take the weights that this seed gives it."""
        weights = self._weights_of(build_model(self._workload, self._sample, seed), seed)
        shapes = [value.shape for value in weights.trainable]
        first_shapes = [value.shape for value in self.first_weights.trainable]
        if shapes != first_shapes:
            raise InputError(
                "Workload.model: two calls gave models of different shapes. "
                "Build the same one each time."
            )
        return weights

    def _weights_of(self, model: keras.Model, seed: int) -> Weights:
        trainable = _copy_values(model.trainable_variables)
        non_trainable = _copy_values(model.non_trainable_variables)
        if self._uses_seed_generator:
            generator_state = ops.convert_to_tensor([seed, 0], self._seed_generator.state.dtype)
            non_trainable.append(generator_state)
        return Weights(trainable, non_trainable)

    def _compile_model(self) -> None:
        """Gives the model its loss and metrics, or refuses a model that the engine cannot train."""
        model = self.model
        if overrides(model, "train_step"):
            raise HasOwnTrainStep(f"{type(model).__name__} has its own train_step")
        if not model.trainable_variables:
            raise InputError(
                "Workload.model has no trainable weights, so no optimizer can change its result."
            )
        compile_model(model, self._workload, jit_compile=False)
        # Losses and metrics make their variables on first use, which must not be inside a trace.
        internals.build_loss_and_metrics(model, self._sample)


def metric_results(model: keras.Model, metric_state: Sequence[Tensor]) -> dict[str, float]:
    """A model's Keras metrics by name, from these values of their variables."""
    values = list(zip(model.metrics_variables, metric_state, strict=True))
    with keras.StatelessScope(values):
        results = model.get_metrics_result()
    return {name: float(ops.mean(value)) for name, value in results.items()}


def _copy_values(variables: Sequence[keras.Variable]) -> list[Tensor]:
    """The variables' values as tensors.

    Given the variables themselves, TensorFlow would compile once for them and again for tensors.
    """
    return [ops.convert_to_tensor(variable.numpy()) for variable in variables]
