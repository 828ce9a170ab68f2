"""EasyRec's metrics, in NumPy, so that they can be computed on any choice of rows.

Each takes *columns*, which have one value for each row. A capture checks the result against
EasyRec's own.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hpo.easyrec.manifest import MetricCall, NotReplayableError

type Columns = Mapping[str, np.ndarray]
type Options = Mapping[str, Any]

THRESHOLDS = 200
"""At how many thresholds TensorFlow measures the ROC curve by default, and EasyRec the F1 score."""
THRESHOLD_MARGIN = 1e-7
RATE_EPSILON = 1e-6
"""TensorFlow adds this to the terms of its true and false positive rates."""
F1_EPSILON = 1e-12


class Metric(NamedTuple):
    """A metric in two steps.

    Attributes:
        columns: Makes columns from the arguments that EasyRec gives its function for one batch.
        value: Computes the metric from columns.
    """

    columns: Callable[[Columns, Options], Columns]
    value: Callable[[Columns, Options], float]


def metric_of(call: MetricCall) -> Metric:
    """The metric that EasyRec computes by this call."""
    known_arguments = {"labels", "label", "predictions", "values", "weights"}
    known_arguments |= {"num_thresholds", "reduction", "k", "name"}
    unknown = sorted({*call.tensors, *call.options} - known_arguments)
    if unknown:
        raise NotReplayableError(f"its metric is computed with {unknown[0]}")
    return _METRICS[call.function]


def _scores(arguments: Columns, options: Options) -> Columns:
    labels = arguments["labels"] if "labels" in arguments else arguments["label"]
    columns = {"labels": labels.ravel() != 0, "scores": arguments["predictions"].ravel()}
    return _weighted(columns, arguments)


def _values(arguments: Columns, options: Options) -> Columns:
    return _weighted({"values": arguments["values"].ravel()}, arguments)


def _errors(arguments: Columns, options: Options) -> Columns:
    errors = arguments["predictions"].ravel().astype("float64") - arguments["labels"].ravel()
    return _weighted({"values": errors}, arguments)


def _hits_in_top_k(arguments: Columns, options: Options) -> Columns:
    """The share of each row's labels that are among its `k` best classes.

    Of classes with equal scores, the first is the better. A row weighs as much as it has labels.
    """
    scores = arguments["predictions"]
    classes = np.arange(scores.shape[1])
    labels = np.sort(arguments["labels"].reshape(len(scores), -1), axis=1)
    is_distinct = np.diff(labels, axis=1, prepend=labels[:, :1] - 1) != 0
    # A label that is no class counts as missed.
    may_hit = is_distinct & np.isin(labels, classes)
    hits = np.zeros(len(scores))
    for position in range(labels.shape[1]):
        label = labels[:, [position]].clip(0, classes[-1])
        own_scores = np.take_along_axis(scores, label, axis=1)
        is_better = (scores > own_scores) | ((scores == own_scores) & (classes < label))
        hits += may_hit[:, position] & (is_better.sum(axis=1) < options["k"])
    label_counts = is_distinct.sum(axis=1)
    columns = _weighted({"values": hits / label_counts}, arguments)
    return {**columns, "weights": columns["weights"] * label_counts}


def _weighted(columns: Columns, arguments: Columns) -> Columns:
    """The columns with the weight of each row. One weight for all rows would cancel out."""
    length = len(next(iter(columns.values())))
    weights = np.ravel(arguments.get("weights", 1.0)).astype("float64")
    return {**columns, "weights": np.broadcast_to(weights, length)}


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values, weights=weights)) if weights.any() else 0.0


def _mean_of(term: Callable[[np.ndarray], np.ndarray]) -> Callable[[Columns, Options], float]:
    """The metric that is the mean of a term of each row's value."""
    return lambda columns, _: _mean(term(columns["values"]), columns["weights"])


def _root_mean_square(columns: Columns, options: Options) -> float:
    return math.sqrt(_mean(np.square(columns["values"]), columns["weights"]))


def _precision(columns: Columns, options: Options) -> float:
    return _mean(columns["labels"], columns["weights"] * (columns["scores"] != 0))


def _recall(columns: Columns, options: Options) -> float:
    return _mean(columns["scores"] != 0, columns["weights"] * columns["labels"])


def _counts_above_thresholds(columns: Columns, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The weight of the positive rows, and of the negative ones, above each threshold."""
    thresholds = np.linspace(0, 1, count)
    thresholds[[0, -1]] = -THRESHOLD_MARGIN, 1 + THRESHOLD_MARGIN
    thresholds_passed = np.searchsorted(thresholds.astype("float32"), columns["scores"], "left")

    def above(is_counted: np.ndarray) -> np.ndarray:
        histogram = np.bincount(
            thresholds_passed, columns["weights"] * is_counted, minlength=count + 1
        )
        return np.asarray(histogram.sum() - np.cumsum(histogram)[:-1])

    return above(columns["labels"]), above(~columns["labels"])


def _auc(columns: Columns, options: Options) -> float:
    """The area under the ROC curve as TensorFlow gives it: by trapezoids between thresholds."""
    hits, false_alarms = _counts_above_thresholds(
        columns, options.get("num_thresholds", THRESHOLDS)
    )
    positives = columns["weights"][columns["labels"]].sum()
    negatives = columns["weights"].sum() - positives
    hit_rates = (hits + RATE_EPSILON) / (positives + RATE_EPSILON)
    false_alarm_rates = false_alarms / (negatives + RATE_EPSILON)
    return float(-np.trapezoid(hit_rates, false_alarm_rates))


def _max_f1(columns: Columns, options: Options) -> float:
    hits, false_alarms = _counts_above_thresholds(columns, THRESHOLDS)
    precisions = hits / np.maximum(hits + false_alarms, 1)
    recalls = hits / max(columns["labels"].sum(), 1)
    return float(np.max(2 * precisions * recalls / (precisions + recalls + F1_EPSILON)))


def _grouped_auc(columns: Columns, options: Options) -> float:
    """The mean of the exact AUC of each key that has rows of both classes, from their ranks."""
    order = np.lexsort((columns["scores"], columns["keys"]))
    keys, scores, labels = (columns[name][order] for name in ("keys", "scores", "labels"))
    starts_key = np.diff(keys, prepend=-1) != 0
    starts_tie = starts_key | (np.diff(scores, prepend=np.nan) != 0)
    key_numbers = np.cumsum(starts_key) - 1
    tie_numbers = np.cumsum(starts_tie) - 1
    ranks = np.arange(len(keys)) - np.flatnonzero(starts_key)[key_numbers] + 1
    # Rows with equal scores share the mean of their ranks.
    shared_ranks = (np.bincount(tie_numbers, ranks) / np.bincount(tie_numbers))[tie_numbers]

    rows = np.bincount(key_numbers)
    positives = np.bincount(key_numbers, labels)
    pairs = positives * (rows - positives)
    wins = np.bincount(key_numbers, shared_ranks * labels) - positives * (positives + 1) / 2
    weights_by_reduction = {
        "mean": np.ones(len(rows)),
        "mean_by_sample_num": rows,
        "mean_by_positive_num": positives,
    }
    weights = weights_by_reduction[options.get("reduction", "mean")]
    counts = pairs > 0
    if not counts.any():
        return 0.0
    return float(np.average(wins[counts] / pairs[counts], weights=weights[counts]))


_METRICS = {
    "auc": Metric(_scores, _auc),
    "max_f1": Metric(_scores, _max_f1),
    "gauc": Metric(_scores, _grouped_auc),
    "session_auc": Metric(_scores, _grouped_auc),
    "precision": Metric(_scores, _precision),
    "recall": Metric(_scores, _recall),
    "recall_at_k": Metric(_hits_in_top_k, _mean_of(np.asarray)),
    "mean": Metric(_values, _mean_of(np.asarray)),
    "accuracy": Metric(_errors, _mean_of(np.logical_not)),
    "mean_absolute_error": Metric(_errors, _mean_of(np.abs)),
    "mean_squared_error": Metric(_errors, _mean_of(np.square)),
    "root_mean_squared_error": Metric(_errors, _root_mean_square),
}
"""By the name of the function that EasyRec calls."""
