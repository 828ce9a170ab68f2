"""A workload's rows as the engine takes them: runs of training batches, and validation batches."""

import functools
import hashlib
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import psutil
from keras import ops, tree

from hpo.engine.rules import Tensor
from hpo.errors import InputError, located
from hpo.workload import Workload

Batch = Any
"""`(x,)`, `(x, y)` or `(x, y, sample_weight)`, each an array or a tree of them."""

GROUPS = 20
"""The unseen rows are scored in this many groups, whose spread gives the noise of rows."""
SEGMENT_BYTES = 64 << 20


class Segment(NamedTuple):
    """Steps that one compiled call makes. Step `i` trains on the rows `order[i]` of `data`."""

    data: Batch
    order: Tensor
    steps: int
    """How many of the steps in `order` are real. The rest keep its shape the same."""


def memory_budget() -> int:
    """Bytes of batches that are kept for reuse. Past this, a dataset is streamed."""
    return int(psutil.virtual_memory().total) // 8


class Feed(ABC):
    """
    Attributes:
        sample: One training batch.
        search: The validation batches that trials are scored on.
        unseen: The validation batches that only the verdict sees, in groups.
    """

    sample: Batch
    search: list[Batch]
    unseen: list[list[Batch]]
    fingerprint: str
    fixed_shapes = True

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept = functools.lru_cache(maxsize=2)(self._keep)
        self.streams = False

    def segments(self, seed: int, stops: tuple[int, ...]) -> Iterable[Segment]:
        """The batches of a run, cut at each of `stops`. Trials with one seed share them."""
        with self._lock:
            kept = None if self.streams else self._kept(seed, stops)
            return self._read(seed, stops) if kept is None else kept

    def _keep(self, seed: int, stops: tuple[int, ...]) -> list[Segment] | None:
        kept, size = [], 0
        for segment in self._read(seed, stops):
            kept.append(segment)
            size += self._bytes(segment)
            if size > memory_budget():
                self.streams = True
                return None
        return kept

    @abstractmethod
    def _read(self, seed: int, stops: tuple[int, ...]) -> Iterator[Segment]: ...

    @abstractmethod
    def _bytes(self, segment: Segment) -> int: ...


def feed_of(workload: Workload) -> Feed:
    return DatasetFeed(workload) if _is_dataset(workload.train) else ArrayFeed(workload)


class ArrayFeed(Feed):
    """The rows lie on the device once. Every batch is full: one epoch runs on into the next."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        with located("Workload.train"):
            train = _arrays(workload.train)
        validation = workload.validation
        if isinstance(validation, float) and 0 < validation < 1:
            order = np.random.default_rng(0).permutation(batch_length(train))
            chosen, rest = np.split(order, [round(validation * len(order))])
            validation, train = _rows(train, chosen), _rows(train, np.sort(rest))
        self._rows, self._size, self._shuffle = batch_length(train), workload.batch_size, workload.shuffle
        if not isinstance(self._size, int) or self._size < 1:
            raise InputError(f"Workload.batch_size is {self._size!r}. Use a whole number from 1 up.")
        self._data = _tensors(train)
        self.sample = _tensors(_rows(train, np.arange(self._size) % self._rows))
        self.search, self.unseen = _validation(validation)
        self.fingerprint = digest([train, self.search, self._size, self._shuffle])

    def _read(self, seed: int, stops: tuple[int, ...]) -> Iterator[Segment]:
        rng = np.random.default_rng(seed)
        room, counts = _counts(stops, 4 * self._size)
        waiting = np.empty(0, "int32")
        for count in counts:
            needed = count * self._size
            epochs = range(-((len(waiting) - needed) // self._rows))
            orders = (rng.permutation(self._rows) if self._shuffle else np.arange(self._rows) for _ in epochs)
            taken, waiting = np.split(np.concatenate([waiting, *orders], dtype="int32"), [needed])
            yield Segment(self._data, ops.convert_to_tensor(np.resize(taken, (room, self._size))), count)

    def _bytes(self, segment: Segment) -> int:
        return _size(segment.order)


class DatasetFeed(Feed):
    """A `tf.data` pipeline is read for as many steps as the run has, so each epoch is shuffled and augmented anew."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self._dataset = workload.train
        if isinstance(workload.validation, float):
            raise InputError("Workload.validation: a share cannot be taken from a tf.data.Dataset. Give its own rows.")
        with located("Workload.train"):
            self.sample = next(_batches(self._dataset))
        self.fixed_shapes = all(spec.shape[1:].is_fully_defined() for spec in tree.flatten(self._dataset.element_spec))
        self.search, self.unseen = _validation(workload.validation)
        # Reading all of it could take hours, so its length and first batch stand in.
        self.fingerprint = digest([int(self._dataset.cardinality()), self.sample, self.search])

    def _read(self, seed: int, stops: tuple[int, ...]) -> Iterator[Segment]:
        batches = _batches(self._dataset.repeat().prefetch(16))
        usual = batch_length(self.sample)
        room, counts = _counts(stops, _size(self.sample)) if self.fixed_shapes else (1, [1] * stops[-1])
        for count in counts:
            window = list(itertools.islice(batches, count))
            if len(window) < count:
                raise InputError("Workload.train: the dataset cannot be read twice. Make it start again each time.")
            whole = [batch for batch in window if batch_length(batch) == usual]
            data = _joined(whole + whole[:1] * (room - len(whole))) if whole else None
            index = np.arange(room * usual, dtype="int32").reshape(room, usual)
            for is_whole, run in itertools.groupby(window, lambda batch: batch_length(batch) == usual):
                if is_whole:
                    steps = len(list(run))
                    yield Segment(data, ops.convert_to_tensor(index), steps)
                    index = np.roll(index, -steps, axis=0)
                else:
                    yield from (
                        Segment(batch, ops.arange(batch_length(batch), dtype="int32")[None], 1) for batch in run
                    )

    def _bytes(self, segment: Segment) -> int:
        return _size(segment.data) * segment.steps // len(segment.order)


def _counts(stops: Sequence[int], step_bytes: int) -> tuple[int, list[int]]:
    """The most steps in a segment, and the steps in each."""
    spans = np.diff([0, *stops]).tolist()
    room = min(max(spans), max(1, SEGMENT_BYTES // step_bytes))
    return room, [min(room, span - done) for span in spans for done in range(0, span, room)]


def _validation(source: Any) -> tuple[list[Batch], list[list[Batch]]]:
    """Splits the validation rows in two, the same way in every run."""
    with located("Workload.validation"):
        if not _is_dataset(source):
            return _split(_arrays(source))
        if source.cardinality() == -1:
            raise InputError("the dataset never ends. Leave out repeat(), or add take(N).")
        batches, size = [], 0
        for batch in _batches(source):
            batches.append(batch)
            size += _size(batch)
            if size > memory_budget():
                raise InputError(f"over {size >> 20} MB, an eighth of the memory. Add take({len(batches) - 1}).")
        if len({tuple(tuple(leaf.shape[1:]) for leaf in tree.flatten(batch)) for batch in batches}) == 1:
            return _split(tree.map_structure(ops.convert_to_numpy, _joined(batches)))
        if len(batches) < 4:
            raise InputError(f"only {len(batches)} batches, of differing shapes. Use smaller ones, to make 4 or more.")
        unseen = batches[1::2]
        return batches[::2], [unseen[group::GROUPS] for group in range(min(GROUPS, len(unseen)))]


def _split(rows: Batch) -> tuple[list[Batch], list[list[Batch]]]:
    count = batch_length(rows)
    if count < 4:
        raise InputError(f"only {count} rows. Give 4 or more, and a few hundred for a verdict that means much.")
    order = np.random.default_rng(0).permutation(count)
    most = int(np.clip((1 << 20) * count // _size(rows), 64, 4096))
    batches = -(-(count // 2) // most)
    search, unseen = np.split(order, [count // 2 // batches * batches])
    groups = [np.array_split(g, -(-len(g) // most)) for g in np.array_split(unseen, min(GROUPS, len(unseen)))]
    return (
        [_tensors(_rows(rows, batch)) for batch in np.split(search, batches)],
        [[_tensors(_rows(rows, batch)) for batch in group] for group in groups],
    )


def _is_dataset(source: Any) -> bool:
    return hasattr(source, "element_spec")


def _batches(dataset: Any) -> Iterator[Batch]:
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
        yield _tensors(batch if isinstance(batch, tuple) else (batch,))


def _arrays(source: Any) -> Batch:
    if not isinstance(source, tuple | list) or not 1 <= len(source) <= 3:
        raise InputError(f"expected (x, y), (x, y, sample_weight) or a tf.data.Dataset, not a {type(source).__name__}.")
    arrays = tuple(_array(part) for part in source if part is not None)
    lengths = sorted({len(leaf) for leaf in tree.flatten(arrays)})
    if len(lengths) > 1 or lengths == [0]:
        raise InputError(f"its arrays have {' and '.join(map(str, lengths))} rows. Give them the same rows, 1 or more.")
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
            raise InputError("an array mixes text and numbers. Give the columns as a dict: dict(frame).") from None
    if hasattr(part, "iloc") and array.ndim == 1:
        array = array[:, None]  # As `fit` does with a pandas Series.
    if array.dtype.kind == "f":
        array = array.astype(keras.config.floatx(), copy=False)
    return array


def _tensors(batch: Batch) -> Batch:
    return tree.map_structure(
        lambda leaf: ops.convert_to_tensor(leaf if ops.is_tensor(leaf) else np.asarray(leaf)), batch
    )


def _rows(batch: Batch, index: Any) -> Batch:
    return tree.map_structure(lambda leaf: leaf[index], batch)


def _joined(batches: Sequence[Batch]) -> Batch:
    return tree.map_structure(lambda *leaves: ops.concatenate(leaves), *batches)


def batch_length(batch: Batch) -> int:
    return int(tree.flatten(batch)[0].shape[0])


def _size(batch: Batch) -> int:
    return sum(4 * int(np.prod(leaf.shape)) for leaf in tree.flatten(batch))


def digest(parts: Any) -> str:
    """A short hash of a tree of arrays and numbers."""
    hashed = hashlib.sha256()
    for leaf in tree.flatten(parts):
        array = np.asarray(leaf)
        hashed.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return hashed.hexdigest()[:16]
