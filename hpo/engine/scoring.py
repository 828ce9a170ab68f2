"""The study's metric for a set of weights."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from hpo.engine.backend import backend
from hpo.engine.batches import Batch, Segment
from hpo.engine.folding import Fold
from hpo.engine.loop import Mode
from hpo.engine.network import Network, Weights
from hpo.engine.rules import Tensor
from hpo.engine.validation import Validation
from hpo.errors import InputError, suggest

type Metric = str | Callable[[Any, Any], float] | None
"""The name of one of the workload's Keras metrics, a function of labels and predictions, or None for the loss."""


class Tally(NamedTuple):
    """What scoring has gathered from some rows."""

    rows: int
    loss: float
    """Summed over the rows."""
    state: list[Any]
    """What the metric is computed from. Each scorer has its own kind."""


def scorer_of(network: Network, validation: Validation, metric: Metric, mode: Mode) -> Scorer:
    if callable(metric):
        return PredictionScorer(network, validation, metric)
    return KerasScorer(network, validation, metric, mode)


class Scorer(ABC):
    """Scores weights on the validation rows."""

    def __init__(self, network: Network, validation: Validation, empty_state: list[Any]) -> None:
        self._network, self._validation = network, validation
        self._empty = Tally(0, 0.0, empty_state)

    def tally(
        self, weights: Weights, segments: Sequence[Segment], start: Tally | None = None
    ) -> Tally:
        """The tally of these segments, added to `start` if that is given."""
        return functools.reduce(
            functools.partial(self._add, weights), segments, start or self._empty
        )

    def value(self, tally: Tally) -> float:
        """The metric of a tally. It is NaN where the loss is not finite, whatever the metric."""
        return self._metric_of(tally) if math.isfinite(tally.loss) else math.nan

    def on_holdout_rows(self, weights: Weights) -> tuple[float, list[float]]:
        """The metric, and each group's jackknife pseudo-value. That suits any metric, a mean over rows or not."""
        value = self.value(self.tally(weights, self._validation.holdout))
        groups = [self.tally(weights, group) for group in self._validation.groups]
        with_all = self.value(self._merged(groups))
        pseudo_values = []
        for index in range(len(groups)):
            without = self.value(self._merged(groups[:index] + groups[index + 1 :]))
            pseudo_values.append(len(groups) * with_all - (len(groups) - 1) * without)
        return value, pseudo_values

    def _merged(self, tallies: Sequence[Tally]) -> Tally:
        rows = sum(tally.rows for tally in tallies)
        loss = sum(tally.loss for tally in tallies)
        return Tally(rows, loss, self._merged_states([tally.state for tally in tallies]))

    @abstractmethod
    def _add(self, weights: Weights, tally: Tally, segment: Segment) -> Tally:
        """The tally with one more segment in it."""

    @abstractmethod
    def _merged_states(self, states: Sequence[list[Any]]) -> list[Any]:
        """The state that the rows of several tallies would give together."""

    @abstractmethod
    def _metric_of(self, tally: Tally) -> float: ...


class KerasScorer(Scorer):
    """Scores by the loss or a Keras metric. As under `fit`, a metric takes each batch in turn, and none is kept."""

    def __init__(
        self, network: Network, validation: Validation, name: str | None, mode: Mode
    ) -> None:
        super().__init__(network, validation, network.empty_metric_state() if name else [])
        self._name = name
        if not validation.fixed_shapes and backend.HAS_PLAIN_GRAPHS:
            mode = Mode.PLAIN
        self._fold = Fold(self._step, mode, not validation.fixed_shapes)
        if name and name not in (names := network.metrics(self._empty.state)):
            raise InputError(
                f"metric: the workload has no metric called {name}. "
                f"{suggest(name, ['loss', *names], 'It has')} Add yours to Workload.metrics."
            )

    def _add(self, weights: Weights, tally: Tally, segment: Segment) -> Tally:
        start = tally.state, ops.zeros(())
        try:
            state, losses = self._fold(weights, segment, start)
        except Exception as error:
            if not backend.is_beyond_xla(error):
                raise
            # A metric that XLA cannot compile should not take the training out of XLA too.
            self._fold = Fold(self._step, Mode.PLAIN, not self._validation.fixed_shapes)
            state, losses = self._fold(weights, segment, start)
        mean_loss = float(losses) / segment.steps
        return Tally(tally.rows + segment.rows, tally.loss + mean_loss * segment.rows, state)

    def _step(self, weights: Weights, batch: Batch, so_far: tuple[list[Tensor], Tensor]) -> Any:
        state, losses = so_far
        loss, _, state = self._network.evaluate(weights, batch, state)
        return state, losses + loss

    def _merged_states(self, states: Sequence[list[Any]]) -> list[Any]:
        """A metric's variables are sums over rows, which is also how Keras merges them across devices."""
        return [np.sum(values, axis=0) for values in zip(*states, strict=True)]

    def _metric_of(self, tally: Tally) -> float:
        if self._name is None:
            return tally.loss / tally.rows
        return self._network.metrics(tally.state)[self._name]


class PredictionScorer(Scorer):
    """Scores a built-in model by a function of all labels and all predictions, such as the exact AUC."""

    def __init__(
        self, network: Network, validation: Validation, function: Callable[[Any, Any], float]
    ) -> None:
        super().__init__(network, validation, [])
        self._function = function
        self._predict = backend.compiled(self._predictions, True)

    def _add(self, weights: Weights, tally: Tally, segment: Segment) -> Tally:
        loss, state = tally.loss, list(tally.state)
        for step in range(segment.steps):
            batch_loss, labels, predicted = self._predict(
                weights, segment.data, segment.order[step]
            )
            loss += float(batch_loss) * len(labels)
            state.append((np.asarray(labels), np.asarray(predicted)))
        return Tally(tally.rows + segment.rows, loss, state)

    def _predictions(
        self, weights: Weights, data: Batch, positions: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        features, labels = tree.map_structure(lambda rows: backend.take(rows, positions), data)
        loss, predicted, _ = self._network.evaluate(weights, (features, labels), [])
        return loss, labels, predicted

    def _merged_states(self, states: Sequence[list[Any]]) -> list[Any]:
        return [batch for state in states for batch in state]

    def _metric_of(self, tally: Tally) -> float:
        labels, predicted = zip(*tally.state, strict=True)
        return self._function(np.concatenate(labels), np.concatenate(predicted))
