"""A workload's rows as the engine takes them: runs of training batches, and validation batches."""

import functools
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from keras import ops, tree

from hpo.engine.batches import (
    Batch,
    Segment,
    as_arrays,
    as_tensors,
    batch_length,
    batches_of,
    bytes_of,
    digest,
    is_dataset,
    joined,
    memory_budget,
    rows_at,
)
from hpo.engine.validation import Validation, validation_of
from hpo.errors import InputError, located
from hpo.workload import Workload

SEGMENT_BYTES = 64 << 20


class Feed(ABC):
    """
    Attributes:
        sample: One training batch.
        validation: The rows that trials are scored on.
    """

    sample: Batch
    validation: Validation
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
    sizes = {
        "batch_size": workload.batch_size,
        "validation_batch_size": workload.validation_batch_size or 1,
    }
    for name, size in sizes.items():
        if not isinstance(size, int) or size < 1:
            raise InputError(f"Workload.{name} is {size!r}. Use a whole number from 1 up.")
    return DatasetFeed(workload) if is_dataset(workload.train) else ArrayFeed(workload)


class ArrayFeed(Feed):
    """The rows lie on the device once. Every batch is full: one epoch runs on into the next."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        with located("Workload.train"):
            train = as_arrays(workload.train)
        validation = workload.validation
        if isinstance(validation, float) and 0 < validation < 1:
            order = np.random.default_rng(0).permutation(batch_length(train))
            chosen, rest = np.split(order, [round(validation * len(order))])
            validation, train = rows_at(train, chosen), rows_at(train, np.sort(rest))
        self._rows, self._size, self._shuffle = (
            batch_length(train),
            workload.batch_size,
            workload.shuffle,
        )
        self._data = as_tensors(train)
        self.sample = as_tensors(rows_at(train, np.arange(self._size) % self._rows))
        self.validation = validation_of(validation, workload.validation_batch_size or self._size)
        self.fingerprint = digest([train, self.validation.identity, self._size, self._shuffle])

    def _read(self, seed: int, stops: tuple[int, ...]) -> Iterator[Segment]:
        rng = np.random.default_rng(seed)
        room, counts = _counts(stops, 4 * self._size)
        waiting = np.empty(0, "int32")
        for count in counts:
            needed = count * self._size
            epochs = range(-((len(waiting) - needed) // self._rows))
            orders = (
                rng.permutation(self._rows) if self._shuffle else np.arange(self._rows)
                for _ in epochs
            )
            taken, waiting = np.split(np.concatenate([waiting, *orders], dtype="int32"), [needed])
            yield Segment(
                self._data, ops.convert_to_tensor(np.resize(taken, (room, self._size))), count
            )

    def _bytes(self, segment: Segment) -> int:
        return bytes_of(segment.order)


class DatasetFeed(Feed):
    """A `tf.data` pipeline is read for as many steps as the run has, so each epoch is shuffled and augmented anew."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self._dataset = workload.train
        if isinstance(workload.validation, float):
            raise InputError(
                "Workload.validation: a share cannot be taken from a tf.data.Dataset. Give its own rows."
            )
        with located("Workload.train"):
            self.sample = next(batches_of(self._dataset))
        self.fixed_shapes = all(
            spec.shape[1:].is_fully_defined() for spec in tree.flatten(self._dataset.element_spec)
        )
        batch_size = workload.validation_batch_size or batch_length(self.sample)
        self.validation = validation_of(workload.validation, batch_size)
        # Reading all of it could take hours, so its length and first batch stand in.
        self.fingerprint = digest(
            [int(self._dataset.cardinality()), self.sample, self.validation.identity]
        )

    def _read(self, seed: int, stops: tuple[int, ...]) -> Iterator[Segment]:
        batches = batches_of(self._dataset.repeat().prefetch(16))
        usual = batch_length(self.sample)
        room, counts = (
            _counts(stops, bytes_of(self.sample)) if self.fixed_shapes else (1, [1] * stops[-1])
        )
        for count in counts:
            window = list(itertools.islice(batches, count))
            if len(window) < count:
                raise InputError(
                    "Workload.train: the dataset cannot be read twice. Make it start again each time."
                )
            whole = [batch for batch in window if batch_length(batch) == usual]
            data = joined(whole + whole[:1] * (room - len(whole))) if whole else None
            index = np.arange(room * usual, dtype="int32").reshape(room, usual)
            for is_whole, run in itertools.groupby(
                window, lambda batch: batch_length(batch) == usual
            ):
                if is_whole:
                    steps = len(list(run))
                    yield Segment(data, ops.convert_to_tensor(index), steps)
                    index = np.roll(index, -steps, axis=0)
                else:
                    yield from map(Segment.of, run)

    def _bytes(self, segment: Segment) -> int:
        return bytes_of(segment.data) * segment.steps // len(segment.order)


def _counts(stops: Sequence[int], step_bytes: int) -> tuple[int, list[int]]:
    """The most steps in a segment, and the steps in each."""
    spans = np.diff([0, *stops]).tolist()
    room = min(max(spans), max(1, SEGMENT_BYTES // step_bytes))
    return room, [min(room, span - done) for span in spans for done in range(0, span, room)]
