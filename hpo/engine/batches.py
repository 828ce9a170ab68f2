"""Batches, and the forms that users give them in: arrays, data frames and `tf.data` datasets."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import psutil
from keras import ops, tree

from hpo.engine.rules import Tensor
from hpo.errors import InputError

type Batch = Any
"""`(x,)`, `(x, y)` or `(x, y, sample_weight)`, each an array or a tree of them."""


class Segment(NamedTuple):
    """The batches that one compiled call goes through. Batch `i` is the rows `order[i]` of `data`."""

    data: Batch
    order: Tensor
    steps: int
    """How many of the batches in `order` are real. The rest keep its shape the same."""

    @classmethod
    def of(cls, batch: Batch) -> Segment:
        """A segment that holds one batch."""
        return cls(batch, ops.arange(batch_length(batch), dtype="int32")[None], 1)

    @property
    def rows(self) -> int:
        return self.steps * int(self.order.shape[1])

    def batches(self) -> Iterator[Batch]:
        """Each batch in turn, for code that is not compiled."""
        data = tree.map_structure(np.asarray, self.data)
        for index in np.asarray(self.order)[: self.steps]:
            yield as_tensors(rows_at(data, index))


def memory_budget() -> int:
    """Bytes of batches that are kept for reuse. Past this, a dataset is streamed."""
    return int(psutil.virtual_memory().total) // 8


def is_dataset(source: Any) -> bool:
    return hasattr(source, "element_spec")


def batches_of(dataset: Any) -> Iterator[Batch]:
    for spec in tree.flatten(dataset.element_spec):
        if type(spec).__name__ != "TensorSpec":
            raise InputError(
                f"the dataset holds a {type(spec).__name__}. Pad it to a dense tensor, or use train.python."
            )
        if spec.shape.rank == 0:
            raise InputError("the dataset gives single rows. Add batch(N).")
    if next(iter(dataset), None) is None:
        raise InputError("the dataset is empty.")
    for batch in dataset:
        yield as_tensors(batch if isinstance(batch, tuple) else (batch,))


def as_arrays(source: Any) -> Batch:
    if not isinstance(source, tuple | list) or not 1 <= len(source) <= 3:
        raise InputError(
            f"expected (x, y), (x, y, sample_weight) or a tf.data.Dataset, not a {type(source).__name__}."
        )
    arrays = tuple(_array(part) for part in source if part is not None)
    lengths = sorted({len(leaf) for leaf in tree.flatten(arrays)})
    if len(lengths) > 1 or lengths == [0]:
        raise InputError(
            f"its arrays have {' and '.join(map(str, lengths))} rows. Give them the same rows, 1 or more."
        )
    return arrays


def _array(part: Any) -> Any:
    if isinstance(part, dict):
        return {name: _array(value) for name, value in part.items()}
    if isinstance(part, list | tuple) and part and hasattr(part[0], "shape") and part[0].shape:
        return type(part)(map(_array, part))
    array = np.asarray(part)
    if array.dtype == object and not isinstance(array.flat[0], str | bytes):
        try:
            array = array.astype("float32")
        except TypeError, ValueError:
            raise InputError(
                "an array mixes text and numbers. Give the columns as a dict: dict(frame)."
            ) from None
    if hasattr(part, "iloc") and array.ndim == 1:
        array = array[:, None]  # As `fit` does with a pandas Series.
    if array.dtype.kind == "f":
        array = array.astype(keras.config.floatx(), copy=False)
    return array


def as_tensors(batch: Batch) -> Batch:
    return tree.map_structure(
        lambda leaf: ops.convert_to_tensor(leaf if ops.is_tensor(leaf) else np.asarray(leaf)), batch
    )


def rows_at(batch: Batch, index: Any) -> Batch:
    return tree.map_structure(lambda leaf: leaf[index], batch)


def joined(batches: Sequence[Batch]) -> Batch:
    return tree.map_structure(lambda *leaves: ops.concatenate(leaves), *batches)


def batch_length(batch: Batch) -> int:
    return int(tree.flatten(batch)[0].shape[0])


def bytes_of(batch: Batch) -> int:
    return sum(4 * int(np.prod(leaf.shape)) for leaf in tree.flatten(batch))


def digest(parts: Any) -> str:
    """A short hash of a tree of arrays and numbers."""
    hashed = hashlib.sha256()
    for leaf in tree.flatten(parts):
        array = np.asarray(leaf)
        hashed.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return hashed.hexdigest()[:16]
