"""Data that comes in batches: a `tf.data` dataset, a `PyDataset`, or a generator.

Each trial needs the batches from their start, so each kind of source has its way to start again.
"""

import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from hpo.engine import seeds
from hpo.engine.batches import (
    Batch,
    as_arrays,
    as_tensors,
    batches_of,
    bytes_of,
    is_dataset,
    memory_budget,
    row_shapes,
)
from hpo.engine.copies import fresh_copy
from hpo.errors import InputError

ENDLESS = -1
UNKNOWN = -2
"""The lengths that `tf.data` gives a dataset which never ends, and one that it cannot count."""
PREFETCHED_BATCHES = 16
BATCHES_THAT_SHOW_SHAPES = 8
MOST_BATCHES_COUNTED = 10_000
"""A source that does not say its length, and has more batches, may well never end."""


def source_of(given: Any, shuffle: bool = False) -> Source | None:
    """The source for what the user gave, or None if that does not come in batches."""
    if is_dataset(given):
        return TensorFlowSource(given)
    if isinstance(given, keras.utils.PyDataset):
        return PyDatasetSource(given, shuffle)
    if isinstance(given, Iterator):
        return RecordedSource(given)
    if callable(given):
        first = given()
        is_always_the_same = isinstance(first, Iterator) and given() is first
        return RecordedSource(first) if is_always_the_same else FunctionSource(given)
    return None


class Source(ABC):
    """Batches that can be read any number of times.

    Attributes:
        length: How many batches one pass has, or `ENDLESS` or `UNKNOWN`.
    """

    length = UNKNOWN

    @abstractmethod
    def one_pass(self) -> Iterator[Batch]:
        """The batches from the start, as tensors. There is at least one."""

    @abstractmethod
    def repeated(self, seed: int) -> Iterator[Batch]:
        """The batches of one pass after another. It ends only if a pass gives none."""

    @abstractmethod
    def has_fixed_shapes(self) -> bool:
        """Whether all rows have one shape, as far as that can be told without reading them all."""

    def count(self) -> int | None:
        """How many batches one pass has, or None if it may never end. This may have to read it."""
        if self.length != UNKNOWN:
            return None if self.length == ENDLESS else self.length
        count = sum(1 for _ in itertools.islice(self.one_pass(), MOST_BATCHES_COUNTED + 1))
        return count if count <= MOST_BATCHES_COUNTED else None


class TensorFlowSource(Source):
    """A batched `tf.data.Dataset`."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.length = int(dataset.cardinality())

    def one_pass(self) -> Iterator[Batch]:
        return batches_of(self._dataset)

    def repeated(self, seed: int) -> Iterator[Batch]:
        return batches_of(self._dataset.repeat().prefetch(PREFETCHED_BATCHES))

    def has_fixed_shapes(self) -> bool:
        specs = tree.flatten(self._dataset.element_spec)
        return all(spec.shape[1:].is_fully_defined() for spec in specs)


class PythonSource(Source):
    """Batches that the user's Python code makes. That code runs in one thread at a time."""

    @abstractmethod
    def _passes(self, seed: int) -> Iterator[Iterable[Any]]:
        """One pass after another, each with the batches as the user's code gives them."""

    def one_pass(self) -> Iterator[Batch]:
        batches = _converted(next(self._passes(seed=0)))
        first = next(batches, None)
        if first is None:
            raise InputError("it gives no batches.")
        yield first
        yield from batches

    def repeated(self, seed: int) -> Iterator[Batch]:
        seeds.seed_shared_generators(seed)
        for each_pass in self._passes(seed):
            is_empty = True
            for batch in _converted(each_pass):
                is_empty = False
                yield batch
            if is_empty:
                return

    def has_fixed_shapes(self) -> bool:
        first_batches = itertools.islice(self.one_pass(), BATCHES_THAT_SHOW_SHAPES)
        return len({row_shapes(batch) for batch in first_batches}) == 1


class PyDatasetSource(PythonSource):
    """A `keras.utils.PyDataset`. As under `fit`, `shuffle` reorders its batches in each epoch."""

    def __init__(self, dataset: keras.utils.PyDataset, shuffle: bool) -> None:
        self._dataset = dataset
        self._shuffle = shuffle
        self.length = ENDLESS if dataset.num_batches is None else int(dataset.num_batches)

    def _passes(self, seed: int) -> Iterator[Iterable[Any]]:
        # Its hooks change it from epoch to epoch, which no other run may see.
        dataset = fresh_copy(self._dataset)
        rng = np.random.default_rng(seed)
        while True:
            yield self._epoch(dataset, rng)

    def _epoch(self, dataset: keras.utils.PyDataset, rng: np.random.Generator) -> Iterator[Any]:
        dataset.on_epoch_begin()
        indices: Iterable[int] = itertools.count()
        if self.length != ENDLESS:
            count = dataset.num_batches
            indices = rng.permutation(count).tolist() if self._shuffle else range(count)
        for index in indices:
            yield dataset[index]
        dataset.on_epoch_end()


class FunctionSource(PythonSource):
    """A function that gives a new generator of batches each time that it is called."""

    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self._function = function

    def _passes(self, seed: int) -> Iterator[Iterable[Any]]:
        while True:
            yield self._function()


class RecordedSource(PythonSource):
    """A generator, which cannot start again. All that it gives is kept, for every run to read."""

    def __init__(self, generator: Iterator[Any]) -> None:
        self._unread = _converted(generator)
        self._recorded: list[Batch] = []
        self._recorded_bytes = 0
        self._lock = threading.Lock()

    def _passes(self, seed: int) -> Iterator[Iterable[Any]]:
        while True:
            yield itertools.takewhile(bool, map(self._batch_at, itertools.count()))

    def _batch_at(self, index: int) -> Batch | None:
        """The batch at an index, or None past the generator's end."""
        with self._lock:
            if index == len(self._recorded):
                self._record_one_more()
            return self._recorded[index] if index < len(self._recorded) else None

    def _record_one_more(self) -> None:
        if self._recorded_bytes > memory_budget():
            raise InputError(
                "a generator cannot start again, and its batches are too large to keep. "
                "Give the function that makes it, without calling that."
            )
        for batch in itertools.islice(self._unread, 1):
            self._recorded.append(batch)
            self._recorded_bytes += bytes_of(batch)


def _converted(batches: Iterable[Any]) -> Iterator[Batch]:
    """The batches of the user's code, as tensors."""
    iterator = iter(batches)
    while True:
        with seeds.IN_USE:
            batch = next(iterator, None)
            if batch is None:
                return
            parts = batch if isinstance(batch, tuple | list) else (batch,)
            # The user's code may fill the same arrays again for its next batch.
            arrays = tree.map_structure(np.array, as_arrays(parts))
        yield as_tensors(arrays)
