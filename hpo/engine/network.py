"""A Keras model as pure functions of its weights."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR

from hpo.engine.backend import backend
from hpo.engine.batches import Batch, digest
from hpo.engine.feed import Feed
from hpo.engine.loss_scale import LossScaler
from hpo.engine.rules import Tensor
from hpo.engine.update import Rows, kind_of, mapped
from hpo.errors import InputError
from hpo.workload import Workload

Weights = tuple[list[Tensor], list[Tensor]]
"""The values of the trainable variables, and of the rest: frozen weights, moving averages, dropout's seeds."""


class Network:
    """
    Attributes:
        optimizer: The optimizer that the user compiled the model with, or None.
        loss_scaler: How the loss is scaled, for a model that computes in float16; else None.
        gradient: From the weights, a batch and the loss scale, to the loss, the new untrained values, the dense
            gradients and the sparse ones.
            Traced once where it can be, and shared by the loop of every update rule.
        tables: By index, the trainable variables whose gradient is sparse, with the ids that a step looks up in each.
        listing: The operations of a training step.
    """

    def __init__(self, workload: Workload, feed: Feed, seed: int) -> None:
        self._workload, self._sample = workload, feed.sample
        # Keras keeps its seeds, and the state of a trace, in the process and in the layers.
        self._lock = threading.RLock()
        self._seed_generator = keras.random.SeedGenerator(0)
        self._draws_unseeded = False
        self.model = self._build(seed)
        self.optimizer = self.model.optimizer if self.model.compiled else None
        self.loss_scaler = LossScaler.of(self.model, self.optimizer)
        self._starts = functools.lru_cache(maxsize=3)(self._start)
        self._compile(workload)
        self.kinds = [kind_of(variable) for variable in self.model.trainable_variables]
        self.tables: dict[int, int] = {}
        self.listing = ""
        self._trace(seed, feed)
        if self._draws_unseeded:
            # The first trace found that a step changes one more variable, so the second carries it along.
            self._trace(seed, feed)
        if "TensorList" in self.listing:
            # XLA cannot size a recurrent layer's lists from inside a shared function, so each loop traces its own.
            self.gradient = self._gradient
        self.fingerprint = digest([self.listing, self._first[1]])

    def start(self, seed: int) -> Weights:
        """The initial weights, which all trials with this seed share."""
        with self._lock:
            return self._first[1] if seed == self._first[0] else self._starts(seed)

    def evaluate(
        self, weights: Weights, batch: Batch, metric_state: list[Tensor]
    ) -> tuple[Tensor, Any, list[Tensor]]:
        """The loss without penalties, the predictions, and the values of the metrics' variables after this batch.

        With an empty `metric_state`, the metrics are not computed.
        """
        x, y, weight = keras.utils.unpack_x_y_sample_weight(batch)
        with self._lock, self._scope(weights, metric_state) as scope:
            predicted = self._call(self.model, x, False)
            loss = self.model._compute_loss(x, y, predicted, weight, training=False)
            if self.model.loss is not None:
                loss -= sum(ops.sum(ops.cast(penalty, loss.dtype)) for penalty in self.model.losses)
            if metric_state:
                self.model.compute_metrics(x, y, predicted, weight)
                metric_state = [
                    scope.get_current_value(variable) for variable in self.model.metrics_variables
                ]
        return ops.cast(ops.mean(loss), "float32"), predicted, metric_state

    def empty_metric_state(self) -> list[Tensor]:
        """The values of the metrics' variables before any batch."""
        with self._lock:
            self.model.reset_metrics()
            return [
                ops.convert_to_tensor(variable.numpy()) for variable in self.model.metrics_variables
            ]

    def metrics(self, metric_state: Sequence[Tensor]) -> dict[str, float]:
        """The workload's Keras metrics by name, from the values of their variables."""
        values = list(zip(self.model.metrics_variables, metric_state, strict=True))
        with self._lock, keras.StatelessScope(values):
            results = self.model.get_metrics_result()
        return {
            name: float(ops.mean(value))
            for name, value in results.items()
            if not name.endswith("loss")
        }

    def embedding_layers(self) -> list[Any]:
        return [
            layer
            for layer in self.model._flatten_layers()
            if isinstance(layer, keras.layers.Embedding)
        ]

    @contextmanager
    def showing_lookups(self, see: Callable[[Any, Tensor], None]) -> Iterator[None]:
        """While this lasts, `see` is given each `Embedding` that is called, with its ids."""
        with self._lock:
            look_up = keras.layers.Embedding.call

            def call(layer: Any, inputs: Tensor) -> Tensor:
                see(layer, inputs)
                return look_up(layer, inputs)

            keras.layers.Embedding.call = call
            try:
                yield
            finally:
                keras.layers.Embedding.call = look_up

    def _trace(self, seed: int, feed: Feed) -> None:
        """Makes `gradient` and its `listing`."""
        self._untrained = list(self.model.non_trainable_variables)
        if self._draws_unseeded:
            self._untrained.append(self._seed_generator.state)
        self._first = seed, self._values(self.model, seed)
        self.gradient = backend.compiled(self._gradient, any_shape=not feed.fixed_shapes)
        scale = ops.ones(()) if self.loss_scaler else None
        self.listing = backend.listing(self.gradient, self._first[1], feed.sample, scale)

    def _gradient(
        self, weights: Weights, batch: Batch, scale: Tensor | None
    ) -> tuple[Tensor, list[Tensor], Any, Any]:
        x, y, weight = keras.utils.unpack_x_y_sample_weight(batch)

        def loss(trained: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
            with self._scope((list(trained), weights[1])) as scope:
                value = self.model._compute_loss(
                    x, y, self._call(self.model, x, True), weight, training=True
                )
            self._draws_unseeded = scope.get_current_value(self._seed_generator.state) is not None
            if scale is not None:
                value = ops.cast(value, "float32") * scale
            return value, [scope.get_current_value(variable) for variable in self._untrained]

        with self._lock:
            value, untrained, gradients = backend.gradient(loss, weights[0], self.model)
        if scale is not None:
            value = value / scale
            gradients = [mapped(lambda values: values / scale, gradient) for gradient in gradients]
        sparse = {i: (g.ids, g.values) for i, g in enumerate(gradients) if isinstance(g, Rows)}
        self.tables = {i: ids.shape[0] or 0 for i, (ids, _) in sparse.items()} | self.tables
        return (
            value,
            untrained,
            {i: g for i, g in enumerate(gradients) if g is not None and i not in sparse},
            sparse,
        )

    def _scope(self, weights: Weights, metric_state: Sequence[Tensor] = ()) -> Any:
        # `keras.random` draws from this generator when it is given no seed. Keras keeps one for each thread.
        global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, self._seed_generator)
        variables = [*self.model.trainable_variables, *self._untrained]
        values = list(zip(variables, [*weights[0], *weights[1]], strict=True))
        if metric_state:
            values += zip(self.model.metrics_variables, metric_state, strict=True)
        return keras.StatelessScope(values, collect_losses=True)

    @staticmethod
    def _call(model: Any, x: Any, training: bool) -> Any:
        return (
            model(x, training=training)
            if "training" in inspect.signature(model.call).parameters
            else model(x)
        )

    def _start(self, seed: int) -> Weights:
        weights = self._values(self._build(seed), seed)
        if [value.shape for value in weights[0]] != [value.shape for value in self._first[1][0]]:
            raise InputError(
                "Workload.model: two calls gave models of different shapes. Build the same one each time."
            )
        return weights

    def _build(self, seed: int) -> Any:
        keras.utils.set_random_seed(seed)
        given = self._workload.model
        model = given() if callable(given) and not isinstance(given, keras.Model) else given
        if not isinstance(model, keras.Model):
            raise InputError(
                f"Workload.model gave a {type(model).__name__}. Make it return a keras.Model."
            )
        if not model.built:
            with keras.StatelessScope():
                self._call(model, self._sample[0], False)
        return model

    def _values(self, model: Any, seed: int) -> Weights:
        """Copies. Given the variables themselves, TensorFlow would compile once for them and again for tensors."""
        variables = model.trainable_variables, model.non_trainable_variables
        trained, untrained = (
            [ops.convert_to_tensor(v.numpy()) for v in group] for group in variables
        )
        if self._draws_unseeded:
            untrained.append(ops.convert_to_tensor([seed, 0], self._seed_generator.state.dtype))
        return trained, untrained

    def _compile(self, workload: Workload) -> None:
        model = self.model
        if type(model).train_step is not keras.Model.train_step:
            raise InputError(
                f"Workload.model: {type(model).__name__} has its own train_step, which the engine would not run. "
                "Tune it through train.python, with hpo.keras_optimizer."
            )
        if not model.trainable_variables:
            raise InputError(
                "Workload.model has no trainable weights, so no optimizer can change its result."
            )
        if workload.loss is not None or not model.compiled:
            model.compile(
                None,
                workload.loss,
                workload.loss_weights,
                workload.metrics,
                workload.weighted_metrics,
                jit_compile=False,
            )
        # Losses and metrics make their variables on first use, which must not happen inside a trace.
        model._symbolic_build(data_batch=self._sample)
