"""The study's metric for a set of weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from hpo.engine.backend import backend
from hpo.engine.feed import Batch, batch_length
from hpo.engine.network import Network, Weights
from hpo.errors import InputError, suggest

Metric = str | Callable[[Any, Any], float] | None
"""The name of one of the workload's Keras metrics, a function of labels and predictions, or None for the loss."""

Scored = tuple[Batch, Any]


class Scorer:
    def __init__(self, network: Network, metric: Metric, xla: bool, any_shape: bool) -> None:
        self._network, self._metric = network, metric
        self._evaluate = backend.compiled(self._kept, xla, any_shape)

    def evaluate(self, weights: Weights, batches: Sequence[Batch]) -> list[Scored]:
        return [(batch, self._evaluate(weights, batch)) for batch in batches]

    def value(self, scored: Sequence[Scored]) -> float:
        """The metric over these batches together. NaN where the loss is not finite, whatever the metric."""
        batches, results = zip(*scored, strict=True)
        loss = np.average([float(result[0]) for result in results], weights=[*map(batch_length, batches)])
        if self._metric is None or not math.isfinite(loss):
            return float(loss) if math.isfinite(loss) else math.nan
        if not isinstance(self._metric, str):
            labels, predicted = [batch[1] for batch in batches], [result[1] for result in results]
            return self._metric(np.concatenate(labels), np.concatenate(predicted))
        parts = [
            (*keras.utils.unpack_x_y_sample_weight(batch)[1:], *result[1:])
            for batch, result in zip(batches, results, strict=True)
        ]
        if len({tuple(tuple(leaf.shape[1:]) for leaf in tree.flatten(result[1])) for result in results}) == 1:
            parts = [tree.map_structure(lambda *cut: None if cut[0] is None else ops.concatenate(cut), *parts)]
        values = self._network.metrics(parts)
        if self._metric not in values:
            raise InputError(
                f"metric: the workload has no metric called {self._metric}. "
                f"{suggest(self._metric, ['loss', *values], 'It has')} Add yours to Workload.metrics."
            )
        return values[self._metric]

    def with_groups(self, weights: Weights, groups: Sequence[Sequence[Batch]]) -> tuple[float, list[float]]:
        """The metric, and each group's jackknife pseudo-value. That suits any metric, a mean over rows or not."""
        scored = [self.evaluate(weights, group) for group in groups]
        whole = self.value([part for group in scored for part in group])
        without = [self.value([part for group in scored if group is not left for part in group]) for left in scored]
        return whole, [len(groups) * whole - (len(groups) - 1) * value for value in without]

    def _kept(self, weights: Weights, batch: Batch) -> tuple[Any, ...]:
        result = self._network.evaluate(weights, batch)
        return result[:1] if self._metric is None else result
