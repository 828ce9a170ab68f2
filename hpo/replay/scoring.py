"""Scores a replayed model on the pipeline's evaluation rows.

Half of the rows are for the search, and only the verdict sees the others. Where the metric is
computed for each user or session, all rows of one stay in the same half, and in the same group.
"""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from hpo.engine.model import Score, pseudo_values
from hpo.engine.tensors import Weights
from hpo.engine.validation import FEWEST_TO_SPLIT, GROUPS
from hpo.replay.metrics import Columns, metric_of
from hpo.replay.network import ReplayedNetwork
from hpo.replay.recording import Recording

CURVE_ROWS = 8192
"""About how many rows are predicted for a point of a learning curve. Half are the search's."""
SEARCH = -1
"""The part of a row that the search sees. Holdout rows have the number of their group."""


class ReplayScorer:
    """Computes the pipeline's metric for a set of weights. It is a `hpo.engine.model.Scoring`."""

    def __init__(self, recording: Recording, network: ReplayedNetwork, batch_size: int) -> None:
        self._phase = recording.evaluation
        self._call = recording.manifest.metric
        self._metric = metric_of(self._call)
        self._predict = tf.function(network.metric_arguments, autograph=False)
        self._all_batches = range(self._phase.layout.batches)
        first_weights = network.first_weights()
        by_batch = [self._columns_of(first_weights, index) for index in self._all_batches]
        lengths = [len(next(iter(columns.values()))) for columns in by_batch]
        self._starts = np.cumsum([0, *lengths])
        self._keys = recording.keys()
        self._parts = _parts_of(self._keys if len(self._keys) else np.arange(self._starts[-1]))

        # A few rows of a user say little of that user's AUC, so a grouped metric needs them all.
        curve_batches = len(lengths) if len(self._keys) else math.ceil(CURVE_ROWS / batch_size)
        # A metric of whole batches, such as the loss, has only half of them for the search.
        has_search_rows = np.logical_or.reduceat(self._parts == SEARCH, self._starts[:-1])
        candidates = np.flatnonzero(has_search_rows)
        self._curve_batches = candidates[:: max(len(candidates) // curve_batches, 1)].tolist()
        self.rows_per_point = len(self._curve_batches) * batch_size

    def score(self, weights: Weights, is_final: bool, holdout: bool) -> Score:
        batches = self._all_batches if is_final else self._curve_batches
        columns, positions = self.columns(weights, batches)
        parts = self._parts[positions]
        is_on_curve = np.isin(positions, self._positions(self._curve_batches))
        point = self.value(columns, is_on_curve & (parts == SEARCH))
        if not is_final:
            return Score(point)
        if not holdout:
            return Score(point, self.value(columns, parts == SEARCH))
        on_all_rows = self.value(columns)
        is_held_out = parts != SEARCH
        if not is_held_out.any():
            return Score(point, on_all_rows, on_all_rows=on_all_rows)
        value = self.value(columns, is_held_out)
        without_each_group = [
            self.value(columns, is_held_out & (parts != group)) for group in range(parts.max() + 1)
        ]
        return Score(point, value, pseudo_values(value, without_each_group), on_all_rows)

    def arguments(self, weights: Weights, batch: int) -> Columns:
        """What EasyRec would hand to its metric for one batch."""
        tensors = self._predict(weights, self._phase.row(batch))
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def columns(self, weights: Weights, batches: Sequence[int]) -> tuple[Columns, np.ndarray]:
        """The metric's columns for some batches, and the positions of their rows among all."""
        by_batch = [self._columns_of(weights, index) for index in batches]
        columns = {name: np.concatenate([each[name] for each in by_batch]) for name in by_batch[0]}
        positions = self._positions(batches)
        if len(self._keys):
            columns["keys"] = self._keys[positions]
        return columns, positions

    def value(self, columns: Columns, is_chosen: np.ndarray | None = None) -> float:
        """The metric of some rows. It is NaN if any prediction is not finite."""
        if not columns["is_finite"].all():
            return math.nan
        if is_chosen is not None:
            columns = {name: column[is_chosen] for name, column in columns.items()}
        return self._metric.value(columns, self._call.options)

    def _columns_of(self, weights: Weights, batch: int) -> Columns:
        arguments = self.arguments(weights, batch)
        columns = self._metric.columns(arguments, self._call.options)
        is_finite = all(np.isfinite(argument).all() for argument in arguments.values())
        length = len(next(iter(columns.values())))
        return {**columns, "is_finite": np.full(length, is_finite)}

    def _positions(self, batches: Sequence[int]) -> np.ndarray:
        return np.concatenate([np.arange(*self._starts[each : each + 2]) for each in batches])


def _parts_of(keys: np.ndarray) -> np.ndarray:
    """The part of each row. Keys count from 0, and the same ones are drawn in every run."""
    key_count = int(keys.max()) + 1
    part_of_key = np.full(key_count, SEARCH)
    if key_count >= FEWEST_TO_SPLIT:
        held_out = np.random.default_rng(0).permutation(key_count)[: key_count // 2]
        part_of_key[held_out] = np.arange(len(held_out)) % GROUPS
    return np.asarray(part_of_key[keys])
