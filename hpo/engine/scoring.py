"""Computes the study's metric for a set of weights, on the validation rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from hpo.engine.backend import backend
from hpo.engine.batches import Batch, Segment
from hpo.engine.folding import Fold
from hpo.engine.mode import Mode
from hpo.engine.model import Score, pseudo_values
from hpo.engine.network import Network
from hpo.engine.tensors import Tensor, Weights
from hpo.engine.validation import Validation
from hpo.errors import InputError, suggest
from hpo.metrics import MetricFunction

type Metric = str | MetricFunction | None
"""The name of one of the workload's Keras metrics, a function, or None for the loss."""

FEW_ROWS = 1000
"""Where the search has fewer rows than this, the holdout rows help to choose the finalist."""


class Tally(NamedTuple):
    """What scoring has gathered from some rows."""

    rows: int
    loss_sum: float
    state: list[Any]
    """What the metric is computed from. Each scorer has its own kind."""


def scorer_of(network: Network, validation: Validation, metric: Metric, mode: Mode) -> Scorer:
    """The scorer that suits the form of the metric."""
    if callable(metric):
        return PredictionScorer(network, validation, metric)
    return KerasScorer(network, validation, metric, mode)


def require_metric(name: str, known_names: Sequence[str]) -> None:
    """Raises `InputError` unless the study's metric is one of the workload's."""
    if name not in known_names:
        hint = suggest(name, known_names, "It has")
        raise InputError(
            f"metric: the workload has no metric called {name}. "
            f"{hint} Add yours to Workload.metrics."
        )


class Scorer(ABC):
    """Scores weights on the validation rows. It is a `hpo.engine.model.Scoring`."""

    def __init__(self, network: Network, validation: Validation, empty_state: list[Any]) -> None:
        self._network = network
        self._validation = validation
        self._empty = Tally(rows=0, loss_sum=0.0, state=empty_state)
        self.rows_per_point = validation.search[0].rows

    def score(self, weights: Weights, is_final: bool, holdout: bool) -> Score:
        """A point is scored on the first segment of the search's rows, and a final value on all."""
        first_segment, *other_segments = self._validation.search
        first_tally = self.tally(weights, [first_segment])
        point = self.value(first_tally)
        if not is_final:
            return Score(point)
        if holdout:
            return Score(point, *self.on_holdout_rows(weights))
        search_tally = self.tally(weights, other_segments, first_tally)
        if search_tally.rows >= FEW_ROWS:
            return Score(point, self.value(search_tally))
        whole_tally = self.tally(weights, self._validation.holdout, search_tally)
        return Score(point, self.value(search_tally), on_all_rows=self.value(whole_tally))

    def tally(
        self, weights: Weights, segments: Sequence[Segment], start: Tally | None = None
    ) -> Tally:
        """The tally of these segments, added to `start` if that is given."""
        tally = start or self._empty
        for segment in segments:
            tally = self._add(weights, tally, segment)
        return tally

    def value(self, tally: Tally) -> float:
        """The metric of a tally. It is NaN where the loss is not finite, whatever the metric."""
        if not math.isfinite(tally.loss_sum):
            return math.nan
        return self._metric_of(tally)

    def on_holdout_rows(self, weights: Weights) -> tuple[float, list[float]]:
        """The metric on the holdout rows, and the pseudo-value of each of their groups."""
        value = self.value(self.tally(weights, self._validation.holdout))
        groups = [self.tally(weights, group) for group in self._validation.groups]
        without_each_group = [
            self.value(self._merged(groups[:index] + groups[index + 1 :]))
            for index in range(len(groups))
        ]
        return value, pseudo_values(self.value(self._merged(groups)), without_each_group)

    def _merged(self, tallies: Sequence[Tally]) -> Tally:
        rows = sum(tally.rows for tally in tallies)
        loss_sum = sum(tally.loss_sum for tally in tallies)
        return Tally(rows, loss_sum, self._merged_states([tally.state for tally in tallies]))

    @abstractmethod
    def _add(self, weights: Weights, tally: Tally, segment: Segment) -> Tally:
        """The tally with one more segment in it."""

    @abstractmethod
    def _merged_states(self, states: Sequence[list[Any]]) -> list[Any]:
        """The state that the rows of several tallies would give together."""

    @abstractmethod
    def _metric_of(self, tally: Tally) -> float:
        """The metric of a tally whose loss is finite."""


class KerasScorer(Scorer):
    """Scores by the loss or by a Keras metric.

    As under `fit`, a metric takes each batch in turn, and no prediction is kept.
    """

    def __init__(
        self,
        network: Network,
        validation: Validation,
        name: str | None,
        mode: Mode,
        computes_all: bool = False,
    ) -> None:
        """Scoring by the loss computes none of the Keras metrics, unless `computes_all` is set."""
        empty_state = network.empty_metric_state() if name or computes_all else []
        super().__init__(network, validation, empty_state)
        self._name = name
        if not validation.fixed_shapes and backend.HAS_PLAIN_GRAPHS:
            mode = Mode.PLAIN
        self._use(mode)
        if name:
            require_metric(name, ["loss", *network.metrics(empty_state)])

    def _use(self, mode: Mode) -> None:
        self._fold = Fold(self._add_batch, mode, any_shape=not self._validation.fixed_shapes)

    def _add(self, weights: Weights, tally: Tally, segment: Segment) -> Tally:
        start = (tally.state, ops.zeros(()))
        try:
            state, batch_loss_sum = self._fold(weights, segment, start)
        except Exception as error:
            if not backend.is_beyond_xla(error):
                raise
            # A metric that XLA cannot compile should not take the training out of XLA too.
            self._use(Mode.PLAIN)
            state, batch_loss_sum = self._fold(weights, segment, start)
        mean_loss = float(batch_loss_sum) / segment.steps
        return Tally(tally.rows + segment.rows, tally.loss_sum + mean_loss * segment.rows, state)

    def _add_batch(
        self, weights: Weights, batch: Batch, so_far: tuple[list[Tensor], Tensor]
    ) -> tuple[list[Tensor], Tensor]:
        metric_state, batch_loss_sum = so_far
        evaluation = self._network.evaluate(weights, batch, metric_state)
        return evaluation.metric_state, batch_loss_sum + evaluation.loss

    def _merged_states(self, states: Sequence[list[Any]]) -> list[Any]:
        """Adds up each of the metrics' variables, as Keras does to merge them across devices."""
        return [np.sum(values, axis=0) for values in zip(*states, strict=True)]

    def _metric_of(self, tally: Tally) -> float:
        if self._name is None:
            return tally.loss_sum / tally.rows
        return self._network.metrics(tally.state)[self._name]


class PredictionScorer(Scorer):
    """Scores a built-in model by a function of all labels and predictions, such as the exact AUC.

    Its state lists the labels and the predictions of each batch.
    """

    def __init__(self, network: Network, validation: Validation, function: MetricFunction) -> None:
        super().__init__(network, validation, empty_state=[])
        self._function = function
        self._predict = backend.compiled(self._predict_batch, xla=True)

    def _add(self, weights: Weights, tally: Tally, segment: Segment) -> Tally:
        loss_sum = tally.loss_sum
        state = list(tally.state)
        for step in range(segment.steps):
            loss, labels, predictions = self._predict(weights, segment.data, segment.order[step])
            loss_sum += float(loss) * len(labels)
            state.append((np.asarray(labels), np.asarray(predictions)))
        return Tally(tally.rows + segment.rows, loss_sum, state)

    def _predict_batch(
        self, weights: Weights, data: Batch, positions: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The mean loss, the labels and the predictions of the rows at these positions."""
        features, labels = tree.map_structure(lambda rows: backend.take(rows, positions), data)
        evaluation = self._network.evaluate(weights, (features, labels), metric_state=[])
        return evaluation.loss, labels, evaluation.predictions

    def _merged_states(self, states: Sequence[list[Any]]) -> list[Any]:
        return [batch for state in states for batch in state]

    def _metric_of(self, tally: Tally) -> float:
        return _of_predictions(self._function, tally)


class OtherMetrics:
    """Computes every metric but the study's own, on the holdout rows.

    Args:
        network: The model.
        validation: Its validation rows.
        scorer: The study's scorer. It serves here too if it can, so that less is compiled.
        metric: The study's metric.
        functions: A built-in model's metrics by name. Any other model has its Keras metrics.
        mode: How much XLA compiles.
    """

    def __init__(
        self,
        network: Network,
        validation: Validation,
        scorer: Scorer,
        metric: Metric,
        functions: Mapping[str, MetricFunction],
        mode: Mode,
    ) -> None:
        self._network = network
        self._holdout = validation.holdout
        self._metric = metric
        self._functions = functions
        if metric is not None:
            self._scorer = scorer
        elif functions:
            self._scorer = PredictionScorer(network, validation, next(iter(functions.values())))
        else:
            self._scorer = KerasScorer(network, validation, None, mode, computes_all=True)

    def of(self, weights: Weights) -> dict[str, float]:
        """The metrics of these weights, by name."""
        tally = self._scorer.tally(weights, self._holdout)
        values = {}
        if self._metric is not None and "loss" not in self._functions:
            values["loss"] = tally.loss_sum / tally.rows
        if not self._functions:
            values |= self._network.metrics(tally.state)
        for name, function in self._functions.items():
            if function is not self._metric:
                values[name] = _of_predictions(function, tally)
        return {name: value for name, value in values.items() if name != self._metric}


def _of_predictions(function: MetricFunction, tally: Tally) -> float:
    """A function of all the labels and predictions in the tally of a `PredictionScorer`."""
    labels, predictions = zip(*tally.state, strict=True)
    return function(np.concatenate(labels), np.concatenate(predictions))
