"""Batches, and the forms that users give them in: arrays, data frames and `tf.data` datasets."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import psutil
from keras import ops, tree

from hpo.engine.tensors import Tensor
from hpo.errors import InputError

BYTES_PER_ELEMENT = 4
"""Sizes are estimated as if every element were a float32 or an int32."""
MEMORY_SHARE = 1 / 8
"""The share of the machine's memory that batches may fill."""
DIGEST_LENGTH = 16

type Batch = Any
"""`(x,)`, `(x, y)` or `(x, y, sample_weight)`, each an array or a tree of them."""


class Segment(NamedTuple):
    """The batches that one compiled call goes through. Batch `i` is the rows `order[i]` of `data`.

    A call costs more than a small batch does, so a loop takes many batches at once.
    """

    data: Batch
    order: Tensor
    steps: int
    """How many batches in `order` are real. The rest pad it to a shape that is already compiled."""

    @classmethod
    def of(cls, batch: Batch) -> Segment:
        """A segment that holds one batch."""
        positions = ops.arange(batch_length(batch), dtype="int32")
        return cls(batch, positions[None], steps=1)

    @property
    def rows(self) -> int:
        """How many rows its real batches hold."""
        batch_size = int(self.order.shape[1])
        return self.steps * batch_size

    def batches(self) -> Iterator[Batch]:
        """Each real batch in turn, for code that is not compiled."""
        return map(as_tensors, self.arrays())

    def arrays(self) -> Iterator[Batch]:
        """Each real batch in turn, as NumPy arrays."""
        data = tree.map_structure(np.asarray, self.data)
        for positions in np.asarray(self.order)[: self.steps]:
            yield rows_at(data, positions)


def memory_budget() -> int:
    """How many bytes of batches are kept for reuse. Past this, a dataset is streamed."""
    return int(psutil.virtual_memory().total * MEMORY_SHARE)


def is_dataset(source: Any) -> bool:
    """Whether it is a `tf.data.Dataset`. TensorFlow may be absent, so its class is not asked."""
    return hasattr(source, "element_spec")


def batches_of(dataset: Any) -> Iterator[Batch]:
    """The batches of a `tf.data.Dataset`, which must be dense, batched and not empty."""
    for spec in tree.flatten(dataset.element_spec):
        if type(spec).__name__ != "TensorSpec":
            raise InputError(
                f"the dataset holds a {type(spec).__name__}. "
                "Pad it to a dense tensor, or use train.python."
            )
        if spec.shape.rank == 0:
            raise InputError("the dataset gives single rows. Add batch(N).")
    if next(iter(dataset), None) is None:
        raise InputError("the dataset is empty.")
    for batch in dataset:
        yield as_tensors(batch if isinstance(batch, tuple) else (batch,))


def as_arrays(source: Any) -> Batch:
    """A user's `(x, y, sample_weight)`, or the start of that, as NumPy arrays of one length."""
    if not isinstance(source, tuple | list) or not 1 <= len(source) <= 3:
        raise InputError(
            "expected (x, y), (x, y, sample_weight), a dataset or a generator, "
            f"not a {type(source).__name__}."
        )
    arrays = tuple(_as_array_tree(part) for part in source if part is not None)
    lengths = sorted({len(leaf) for leaf in tree.flatten(arrays)})
    if len(lengths) > 1 or lengths == [0]:
        counts = " and ".join(map(str, lengths))
        raise InputError(f"its arrays have {counts} rows. Give them the same rows, 1 or more.")
    return arrays


def _as_array_tree(part: Any) -> Any:
    """An input, a label or a weight as an array, or as a dict or list of arrays if it was one."""
    if isinstance(part, dict):
        return {name: _as_array_tree(value) for name, value in part.items()}
    if _is_sequence_of_arrays(part):
        return type(part)(map(_as_array_tree, part))
    array = np.asarray(part)
    if array.dtype == object and not isinstance(array.flat[0], str | bytes):
        try:
            array = array.astype("float32")
        except (TypeError, ValueError) as error:
            raise InputError(
                "an array mixes text and numbers. Give the columns as a dict: dict(frame)."
            ) from error
    is_pandas_series = hasattr(part, "iloc") and array.ndim == 1
    if is_pandas_series:
        # `fit` also makes a Series into a column.
        array = array[:, None]
    if array.dtype.kind == "f":
        array = array.astype(keras.config.floatx(), copy=False)
    return array


def _is_sequence_of_arrays(part: Any) -> bool:
    """Whether it lists the inputs of a model, and is not one array written as a list."""
    if not isinstance(part, list | tuple) or not part:
        return False
    return bool(getattr(part[0], "shape", ()))


def as_tensors(batch: Batch) -> Batch:
    """The batch as tensors of the back end, on its device."""

    def convert(leaf: Any) -> Tensor:
        if not ops.is_tensor(leaf):
            leaf = np.asarray(leaf)
        return ops.convert_to_tensor(leaf)

    return tree.map_structure(convert, batch)


def rows_at(batch: Batch, positions: Any) -> Batch:
    """The rows at these positions of a batch of NumPy arrays."""
    return tree.map_structure(lambda leaf: leaf[positions], batch)


def joined(batches: Sequence[Batch]) -> Batch:
    """One batch with the rows of all these."""
    return tree.map_structure(lambda *leaves: ops.concatenate(leaves), *batches)


def batch_length(batch: Batch) -> int:
    """How many rows the batch has."""
    return int(tree.flatten(batch)[0].shape[0])


def row_shapes(batch: Batch) -> tuple[tuple[int, ...], ...]:
    """The shape of one row, in each of the batch's arrays."""
    return tuple(tuple(leaf.shape[1:]) for leaf in tree.flatten(batch))


def bytes_of(batch: Batch) -> int:
    """An estimate of the batch's size in memory."""
    elements = sum(int(np.prod(leaf.shape)) for leaf in tree.flatten(batch))
    return BYTES_PER_ELEMENT * elements


def digest(parts: Any) -> str:
    """A short hash of a tree of arrays, numbers and text."""
    hasher = hashlib.sha256()
    for leaf in tree.flatten(parts):
        array = np.asarray(leaf)
        if array.dtype == object:
            # The bytes of such an array are addresses, which differ from run to run.
            hasher.update(repr(array.tolist()).encode())
        else:
            hasher.update(array.tobytes())
    return hasher.hexdigest()[:DIGEST_LENGTH]
