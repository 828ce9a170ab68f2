"""A workload's input pipeline: its training batches in segments, and its validation rows."""

import functools
import itertools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from keras import ops, tree

from hpo.engine.batches import (
    BYTES_PER_ELEMENT,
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

SEGMENT_BYTES = 64 * 2**20
"""The most that one segment of training batches may hold."""
CACHED_RUNS = 2
"""For how many seeds the batches of a whole run are kept."""
PREFETCHED_BATCHES = 16


def feed_of(workload: Workload) -> Feed:
    """The feed that suits the form of the workload's training data."""
    _require_batch_size("batch_size", workload.batch_size)
    if workload.validation_batch_size:
        _require_batch_size("validation_batch_size", workload.validation_batch_size)
    if is_dataset(workload.train):
        return DatasetFeed(workload)
    return ArrayFeed(workload)


def _require_batch_size(name: str, size: object) -> None:
    if not isinstance(size, int) or size < 1:
        raise InputError(f"Workload.{name} is {size!r}. Use a whole number from 1 up.")


class Feed(ABC):
    """Gives every trial its batches. Trials with the same seed get the same ones.

    Attributes:
        sample: One training batch.
        validation: The rows that trials are scored on.
        fingerprint: A hash of the data. Studies store it, and start anew when it changes.
        fixed_shapes: Whether all training rows have one shape.
        streams: Whether a run's batches proved too large to keep, so each trial reads them again.
    """

    sample: Batch
    validation: Validation
    fingerprint: str
    fixed_shapes = True

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cached_run = functools.lru_cache(maxsize=CACHED_RUNS)(self._read_whole_run)
        self.streams = False

    def segments(
        self, seed: int, stops: tuple[int, ...], row_share: float = 1.0
    ) -> Iterable[Segment]:
        """The batches of a run of `stops[-1]` steps. A segment ends at each of the `stops`.

        A feed that can pick out rows trains on only `row_share` of them.
        """
        with self._lock:
            if not self.streams:
                segments = self._cached_run(seed, stops, row_share)
                if segments is not None:
                    return segments
            return self._read(seed, stops, row_share)

    def _read_whole_run(
        self, seed: int, stops: tuple[int, ...], row_share: float
    ) -> list[Segment] | None:
        """All segments of a run, or None if they do not fit in memory."""
        segments = []
        total_bytes = 0
        for segment in self._read(seed, stops, row_share):
            segments.append(segment)
            total_bytes += self._bytes_added_by(segment)
            if total_bytes > memory_budget():
                self.streams = True
                return None
        return segments

    @abstractmethod
    def _read(self, seed: int, stops: tuple[int, ...], row_share: float) -> Iterator[Segment]:
        """Makes the segments of a run, one at a time."""

    @abstractmethod
    def _bytes_added_by(self, segment: Segment) -> int:
        """The memory that keeping this segment takes, apart from what it shares with others."""


class ArrayFeed(Feed):
    """Feeds arrays, which lie on the device once. A segment adds only the positions of its rows.

    Every batch is full, since one epoch runs on into the next.
    """

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        with located("Workload.train"):
            train = as_arrays(workload.train)
        validation = workload.validation
        if isinstance(validation, float) and 0 < validation < 1:
            train, validation = _split_off(train, validation)
        self._row_count = batch_length(train)
        self._batch_size = workload.batch_size
        self._shuffle = workload.shuffle
        self._data = as_tensors(train)
        first_positions = np.arange(self._batch_size) % self._row_count
        self.sample = as_tensors(rows_at(train, first_positions))
        validation_batch_size = workload.validation_batch_size or self._batch_size
        self.validation = validation_of(validation, validation_batch_size)
        self.fingerprint = digest(
            [train, self.validation.identity, self._batch_size, self._shuffle]
        )

    def _read(self, seed: int, stops: tuple[int, ...], row_share: float) -> Iterator[Segment]:
        rng = np.random.default_rng(seed)
        capacity, step_counts = _segment_sizes(stops, BYTES_PER_ELEMENT * self._batch_size)
        rows = self._some_rows(row_share)
        unused = np.empty(0, "int32")
        for steps in step_counts:
            rows_needed = steps * self._batch_size
            epochs_needed = math.ceil((rows_needed - len(unused)) / len(rows))
            epochs = [
                rng.permutation(rows) if self._shuffle else rows for _ in range(epochs_needed)
            ]
            available = np.concatenate([unused, *epochs], dtype="int32")
            positions, unused = np.split(available, [rows_needed])
            padded = np.resize(positions, (capacity, self._batch_size))
            yield Segment(self._data, ops.convert_to_tensor(padded), steps)

    def _some_rows(self, share: float) -> np.ndarray:
        """The positions of a random share of the rows, in order. It is the same in every run."""
        count = max(round(share * self._row_count), 1)
        return np.sort(np.random.default_rng(0).permutation(self._row_count)[:count])

    def _bytes_added_by(self, segment: Segment) -> int:
        return bytes_of(segment.order)


class DatasetFeed(Feed):
    """Feeds a `tf.data` pipeline.

    It is read for as many steps as the run has, so each epoch is shuffled and augmented anew.
    """

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self._dataset = workload.train
        if isinstance(workload.validation, float):
            raise InputError(
                "Workload.validation: a share cannot be taken from a tf.data.Dataset. "
                "Give its own rows."
            )
        with located("Workload.train"):
            self.sample = next(batches_of(self._dataset))
        self._batch_size = batch_length(self.sample)
        specs = tree.flatten(self._dataset.element_spec)
        self.fixed_shapes = all(spec.shape[1:].is_fully_defined() for spec in specs)
        validation_batch_size = workload.validation_batch_size or self._batch_size
        self.validation = validation_of(workload.validation, validation_batch_size)
        # Reading all of it could take hours, so its length and its first batch stand in.
        length = int(self._dataset.cardinality())
        self.fingerprint = digest([length, self.sample, self.validation.identity])

    def _read(self, seed: int, stops: tuple[int, ...], row_share: float) -> Iterator[Segment]:
        batches = batches_of(self._dataset.repeat().prefetch(PREFETCHED_BATCHES))
        if self.fixed_shapes:
            capacity, step_counts = _segment_sizes(stops, bytes_of(self.sample))
        else:
            # Batches of differing shapes cannot be joined, so each is a segment.
            capacity = 1
            step_counts = [1] * stops[-1]
        for steps in step_counts:
            window = list(itertools.islice(batches, steps))
            if len(window) < steps:
                raise InputError(
                    "Workload.train: the dataset cannot be read twice. "
                    "Make it start again each time."
                )
            yield from self._as_segments(window, capacity)

    def _as_segments(self, batches: list[Batch], capacity: int) -> Iterator[Segment]:
        """The batches in order. Full ones share one array, and any other is a segment by itself."""

        def is_full(batch: Batch) -> bool:
            return batch_length(batch) == self._batch_size

        full_batches = [batch for batch in batches if is_full(batch)]
        data = None
        if full_batches:
            padding = [full_batches[0]] * (capacity - len(full_batches))
            data = joined(full_batches + padding)
        order = np.arange(capacity * self._batch_size, dtype="int32").reshape(capacity, -1)
        for are_full, consecutive in itertools.groupby(batches, is_full):
            if are_full:
                steps = len(list(consecutive))
                yield Segment(data, ops.convert_to_tensor(order), steps)
                order = np.roll(order, -steps, axis=0)
            else:
                yield from map(Segment.of, consecutive)

    def _bytes_added_by(self, segment: Segment) -> int:
        return bytes_of(segment.data) * segment.steps // len(segment.order)


def _split_off(rows: Batch, share: float) -> tuple[Batch, Batch]:
    """The rows to train on, in their order, and a random share that is the same in every run."""
    shuffled = np.random.default_rng(0).permutation(batch_length(rows))
    chosen, rest = np.split(shuffled, [round(share * len(shuffled))])
    return rows_at(rows, np.sort(rest)), rows_at(rows, chosen)


def _segment_sizes(stops: Sequence[int], bytes_per_step: int) -> tuple[int, list[int]]:
    """The number of steps that every segment is padded to, and the real steps of each."""
    intervals = np.diff([0, *stops]).tolist()
    steps_that_fit = max(1, SEGMENT_BYTES // bytes_per_step)
    capacity = min(max(intervals), steps_that_fit)
    step_counts = []
    for interval in intervals:
        for steps_done in range(0, interval, capacity):
            step_counts.append(min(capacity, interval - steps_done))
    return capacity, step_counts
