"""A Keras model as pure functions of its weights."""

import functools
import inspect
import threading
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops, tree
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from hpo.engine.backend import backend
from hpo.engine.feed import Batch, Feed, digest
from hpo.engine.rules import Tensor
from hpo.engine.update import Rows, kind_of
from hpo.errors import InputError
from hpo.workload import Workload

Weights = tuple[list[Tensor], list[Tensor]]
"""The values of the trainable variables, and of the rest: frozen weights, moving averages, dropout's seeds."""


class Network:
    """
    Attributes:
        gradient: `(weights, batch)` to the loss, the new untrained values, the dense gradients and the sparse ones.
            Traced once where it can be, and shared by the loop of every update rule.
        tables: By index, the trainable variables whose gradient is sparse, with the ids that a step looks up in each.
        listing: The operations of a training step.
    """

    def __init__(self, workload: Workload, feed: Feed, seed: int) -> None:
        self._workload, self._sample = workload, feed.sample
        # Keras keeps its seeds, and the state of a trace, in the process and in the layers.
        self._lock = threading.RLock()
        self.model = self._build(seed)
        self._first = seed, self._values(self.model)
        self._starts = functools.lru_cache(maxsize=3)(self._start)
        self._compile(workload)
        self.kinds = [kind_of(variable) for variable in self.model.trainable_variables]
        self.tables: dict[int, int] = {}
        self.gradient = backend.compiled(self._gradient, any_shape=not feed.fixed_shapes)
        self.listing = backend.listing(self.gradient, self._first[1], feed.sample)
        if "TensorList" in self.listing:
            # XLA cannot size a recurrent layer's lists from inside a shared function, so each loop traces its own.
            self.gradient = self._gradient
        self.fingerprint = digest([self.listing, self._first[1]])

    def start(self, seed: int) -> Weights:
        """The initial weights, which all trials with this seed share."""
        with self._lock:
            return self._first[1] if seed == self._first[0] else self._starts(seed)

    def evaluate(self, weights: Weights, batch: Batch) -> tuple[Tensor, Any, Any]:
        """The loss without penalties, the predictions, and their masks."""
        x, y, weight = keras.utils.unpack_x_y_sample_weight(batch)
        with self._lock, self._scope(weights):
            predicted = self._call(self.model, x, False)
            masks = [get_keras_mask(output) for output in tree.flatten(predicted)]
            loss = self.model._compute_loss(x, y, predicted, weight, training=False)
            if self.model.loss is not None:
                loss -= sum(ops.sum(ops.cast(penalty, loss.dtype)) for penalty in self.model.losses)
        return loss, predicted, masks

    def metrics(self, parts: Sequence[tuple[Any, ...]]) -> dict[str, float]:
        """The workload's Keras metrics over parts that each hold labels, sample weights, predictions and masks."""
        with self._lock:
            self.model.reset_metrics()
            for y, weight, predicted, masks in parts:
                for output, mask in zip(tree.flatten(predicted), masks, strict=True):
                    set_keras_mask(output, mask)
                results = self.model.compute_metrics(None, y, predicted, weight)
        return {name: float(ops.mean(value)) for name, value in results.items() if not name.endswith("loss")}

    def _gradient(self, weights: Weights, batch: Batch) -> tuple[Tensor, list[Tensor], Any, Any]:
        x, y, weight = keras.utils.unpack_x_y_sample_weight(batch)

        def loss(trained: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
            with self._scope((list(trained), weights[1])) as scope:
                value = self.model._compute_loss(x, y, self._call(self.model, x, True), weight, training=True)
            return value, [scope.get_current_value(variable) for variable in self.model.non_trainable_variables]

        with self._lock:
            value, untrained, gradients = backend.gradient(loss, weights[0], self.model)
        sparse = {i: (g.ids, g.values) for i, g in enumerate(gradients) if isinstance(g, Rows)}
        self.tables = {i: ids.shape[0] or 0 for i, (ids, _) in sparse.items()} | self.tables
        return value, untrained, {i: g for i, g in enumerate(gradients) if g is not None and i not in sparse}, sparse

    def _scope(self, weights: Weights) -> Any:
        variables = [*self.model.trainable_variables, *self.model.non_trainable_variables]
        values = zip(variables, [*weights[0], *weights[1]], strict=True)
        return keras.StatelessScope(list(values), collect_losses=True)

    @staticmethod
    def _call(model: Any, x: Any, training: bool) -> Any:
        return model(x, training=training) if "training" in inspect.signature(model.call).parameters else model(x)

    def _start(self, seed: int) -> Weights:
        weights = self._values(self._build(seed))
        if [value.shape for value in weights[0]] != [value.shape for value in self._first[1][0]]:
            raise InputError("Workload.model: two calls gave models of different shapes. Build the same one each time.")
        return weights

    def _build(self, seed: int) -> Any:
        keras.utils.set_random_seed(seed)
        given = self._workload.model
        model = given() if callable(given) and not isinstance(given, keras.Model) else given
        if not isinstance(model, keras.Model):
            raise InputError(f"Workload.model gave a {type(model).__name__}. Make it return a keras.Model.")
        if not model.built:
            with keras.StatelessScope():
                self._call(model, self._sample[0], False)
        return model

    @staticmethod
    def _values(model: Any) -> Weights:
        """Copies. Given the variables themselves, TensorFlow would compile once for them and again for tensors."""
        variables = model.trainable_variables, model.non_trainable_variables
        trained, untrained = ([ops.convert_to_tensor(v.numpy()) for v in group] for group in variables)
        return trained, untrained

    def _compile(self, workload: Workload) -> None:
        model = self.model
        if type(model).train_step is not keras.Model.train_step:
            raise InputError(
                f"Workload.model: {type(model).__name__} has its own train_step, which the engine would not run. "
                "Tune it through train.python, with hpo.keras_optimizer."
            )
        if not model.trainable_variables:
            raise InputError("Workload.model has no trainable weights, so no optimizer can change its result.")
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
