"""Which way is better for well-known metrics, and the metrics of the built-in models."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

type Array = Any
type MetricFunction = Callable[[Array, Array], float]
"""A function from all labels and all predictions to a metric."""

LOWER_IS_BETTER = 1
HIGHER_IS_BETTER = -1
CHANCE_AUC = 0.5

_LOWER_WORDS = re.compile(
    "loss|logloss|crossentropy|error|rmse|mse|mae|mape|perplexity|time|seconds|latency"
)
_HIGHER_WORDS = re.compile(
    "g?auc|auroc|acc|accuracy|f1|precision|recall|map|ndcg|mrr|r2|iou|hitrate|throughput"
)
_NEGATING_WORDS = {"neg", "negative"}


def known_sign(name: str) -> int | None:
    """1 where lower is better, -1 where higher is, and None where the name does not say."""
    words = re.split(r"[^a-z0-9]+", name.lower())
    if _NEGATING_WORDS.intersection(words):
        return None
    says_lower = any(_LOWER_WORDS.fullmatch(word) for word in words)
    says_higher = any(_HIGHER_WORDS.fullmatch(word) for word in words)
    if says_lower == says_higher:
        return None
    return LOWER_IS_BETTER if says_lower else HIGHER_IS_BETTER


def auc(labels: Array, logits: Array) -> float:
    """The exact area under the ROC curve.

    With several classes, it is the mean of the areas of each class against the rest.
    """
    if logits.shape[1] == 1:
        return _binary_auc(labels.ravel().astype(bool), logits[:, 0])
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    areas = [
        _binary_auc(labels.ravel() == label, log_probabilities[:, label])
        for label in np.unique(labels)
    ]
    return float(np.mean(areas))


def _binary_auc(is_positive: Array, scores: Array) -> float:
    """The share of pairs of a positive and a negative row in which the positive scores higher.

    A tie counts as half.
    """
    negatives = np.sort(scores[~is_positive])
    positives = np.sort(scores[is_positive])
    pairs = len(positives) * len(negatives)
    if not pairs:
        return CHANCE_AUC
    wins = np.searchsorted(negatives, positives, "left").sum()
    wins_and_ties = np.searchsorted(negatives, positives, "right").sum()
    return float((wins + wins_and_ties) / 2 / pairs)


def accuracy(labels: Array, logits: Array) -> float:
    """The share of rows whose most likely class is their label."""
    is_binary = logits.shape[1] == 1
    predicted = logits[:, 0] > 0 if is_binary else logits.argmax(axis=1)
    return float(np.mean(predicted == labels.ravel()))


def squared_error(labels: Array, predictions: Array) -> float:
    """The mean squared error."""
    errors = predictions.ravel() - labels.ravel()
    return float(np.mean(np.square(errors, dtype="float64")))


def of_task(task: str, scale: float) -> dict[str, MetricFunction | None]:
    """A built-in model's metrics by name. None stands for the model's own loss.

    A regression trains on a standardized label. `scale` turns its errors into the label's units.
    """
    if task != "regression":
        return {"loss": None, "log_loss": None, "logloss": None, "auc": auc, "accuracy": accuracy}

    def loss(labels: Array, predictions: Array) -> float:
        return squared_error(labels, predictions) * scale**2

    def rmse(labels: Array, predictions: Array) -> float:
        return math.sqrt(squared_error(labels, predictions)) * scale

    return {"loss": loss, "rmse": rmse}
