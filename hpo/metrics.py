"""Which way is better for well-known metrics, and the metrics of the built-in models."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any

_LOWER = r"loss|logloss|crossentropy|error|rmse|mse|mae|mape|perplexity|time|seconds|latency"
_HIGHER = r"g?auc|auroc|acc|accuracy|f1|precision|recall|map|ndcg|mrr|r2|iou|hitrate|throughput"


def known_sign(name: str) -> int | None:
    """1 where lower is better, -1 where higher is, and None where the name does not say."""
    words = re.split(r"[^a-z0-9]+", name.lower())
    signs = {
        sign
        for sign, names in ((1, _LOWER), (-1, _HIGHER))
        for word in words
        if re.fullmatch(names, word)
    }
    return signs.pop() if len(signs) == 1 and not {"neg", "negative"} & set(words) else None


def auc(labels: Array, logits: Array) -> float:
    """The exact area under the ROC curve; with several classes, the mean of each against the rest."""
    if logits.shape[1] > 1:
        shares = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return float(
            np.mean([auc(labels == label, shares[:, label, None]) for label in np.unique(labels)])
        )
    positive = labels.ravel().astype(bool)
    others = np.sort(logits[~positive, 0])
    scores = np.sort(logits[positive, 0])
    beaten = (
        np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")
    ).sum() / 2
    return float(beaten / (len(scores) * len(others))) if len(scores) and len(others) else 0.5


def accuracy(labels: Array, logits: Array) -> float:
    guessed = logits[:, 0] > 0 if logits.shape[1] == 1 else logits.argmax(axis=1)
    return float(np.mean(guessed == labels.ravel()))


def squared_error(labels: Array, predicted: Array) -> float:
    return float(np.mean(np.square(predicted.ravel() - labels.ravel(), dtype="float64")))


def of_task(task: str, scale: float) -> dict[str, Callable[[Array, Array], float] | None]:
    """A built-in model's metrics; None is the training loss. Errors are in the label's units, by `scale`."""
    if task != "regression":
        return {"loss": None, "log_loss": None, "logloss": None, "auc": auc, "accuracy": accuracy}
    return {
        "loss": lambda labels, predicted: squared_error(labels, predicted) * scale**2,
        "rmse": lambda labels, predicted: squared_error(labels, predicted) ** 0.5 * scale,
    }
