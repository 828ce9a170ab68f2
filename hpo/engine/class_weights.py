"""`class_weight`, as `fit` applies it: a weight for each training row, by the row's class."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import tree

from hpo.engine.batches import Batch
from hpo.errors import InputError


class ClassWeights:
    """The weights of classes, by their index. A class that is not named has the weight 1."""

    def __init__(self, given: Any) -> None:
        try:
            self._weights = {int(label): float(weight) for label, weight in given.items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"Workload.class_weight is {given!r:.60}. "
                "Give a dict from each class's index to its weight, such as {0: 1, 1: 5}."
            ) from error

    def applied_to(self, batch: Batch) -> Batch:
        """An `(x, y)` as `(x, y, sample_weight)`."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        if sample_weight is not None:
            raise InputError(
                "Workload.class_weight: the rows have a sample_weight too. Multiply the two "
                "yourself, and give only that."
            )
        if y is None or tree.is_nested(y):
            raise InputError(
                "Workload.class_weight: it needs one array of labels. "
                "For several outputs, give a sample_weight for each."
            )
        return x, y, _weights_of(_classes_of(np.asarray(y)), self._weights)


def _classes_of(labels: np.ndarray) -> np.ndarray:
    """The index of each row's class, from indices, a column of them, or one-hot rows."""
    if labels.ndim > 1:
        labels = labels[..., 0] if labels.shape[-1] == 1 else labels.argmax(axis=-1)
    return np.round(labels.astype("float64"))


def _weights_of(classes: np.ndarray, weights: Mapping[int, float]) -> np.ndarray:
    present, positions = np.unique(classes, return_inverse=True)
    by_class = np.array([weights.get(each, 1.0) for each in present], keras.config.floatx())
    return np.asarray(by_class[positions].reshape(classes.shape))
