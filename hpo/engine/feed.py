"""A workload's input pipeline: its training batches in segments, and its validation rows."""

import functools
import itertools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from keras import ops

from hpo.config.length import TrainingData
from hpo.engine import seeds
from hpo.engine.batches import (
    BYTES_PER_ELEMENT,
    Batch,
    Segment,
    as_arrays,
    as_tensors,
    batch_length,
    bytes_of,
    digest,
    joined,
    memory_budget,
    row_shapes,
    rows_at,
)
from hpo.engine.class_weights import ClassWeights
from hpo.engine.sources import Source, source_of
from hpo.engine.validation import Validation, validation_of
from hpo.errors import InputError, located
from hpo.workload import Workload

SEGMENT_BYTES = 64 * 2**20
"""The most that one segment of training batches may hold."""
CACHED_RUNS = 2
"""For how many seeds the batches of a whole run are kept."""

_COUNTS = ("validation_batch_size", "epochs", "steps_per_epoch", "validation_steps")
"""The arguments of a workload that are whole numbers, or are left out."""


def feed_of(workload: Workload) -> WorkloadFeed:
    """The feed that suits the form of the workload's training data."""
    _require_count("batch_size", workload.batch_size)
    for name in _COUNTS:
        if getattr(workload, name) is not None:
            _require_count(name, getattr(workload, name))
    source = source_of(workload.train, workload.shuffle)
    return DatasetFeed(workload, source) if source else ArrayFeed(workload)


def _require_count(name: str, count: object) -> None:
    if not isinstance(count, int) or count < 1:
        raise InputError(f"Workload.{name} is {count!r}. Use a whole number from 1 up.")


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
        self, seed: int, stops: tuple[int, ...], row_share: float = 1.0, batch_size: int = 0
    ) -> Iterable[Segment]:
        """The batches of a run of `stops[-1]` steps. A segment ends at each of the `stops`.

        A feed that can pick out rows trains on only `row_share` of them, and in batches of
        `batch_size` unless that is 0.
        """
        with self._lock:
            if not self.streams:
                segments = self._cached_run(seed, stops, row_share, batch_size)
                if segments is not None:
                    return segments
            return self._read(seed, stops, row_share, batch_size)

    def _read_whole_run(
        self, seed: int, stops: tuple[int, ...], row_share: float, batch_size: int
    ) -> list[Segment] | None:
        """All segments of a run, or None if they do not fit in memory."""
        segments = []
        total_bytes = 0
        for segment in self._read(seed, stops, row_share, batch_size):
            segments.append(segment)
            total_bytes += self._bytes_added_by(segment)
            if total_bytes > memory_budget():
                self.streams = True
                return None
        return segments

    @abstractmethod
    def _read(
        self, seed: int, stops: tuple[int, ...], row_share: float, batch_size: int
    ) -> Iterator[Segment]:
        """Makes the segments of a run, one at a time."""

    @abstractmethod
    def _bytes_added_by(self, segment: Segment) -> int:
        """The memory that keeping this segment takes, apart from what it shares with others."""


class WorkloadFeed(Feed):
    """The feed of a `Workload`, which also knows how long an epoch is."""

    @abstractmethod
    def training_data(self) -> TrainingData:
        """How much data there is, and for how many epochs the workload trains."""

    @abstractmethod
    def steps_per_epoch(self, row_share: float = 1.0, batch_size: int = 0) -> int:
        """How many steps make an epoch. Raises `InputError` where that is not known."""


class ArrayFeed(WorkloadFeed):
    """Feeds arrays, which lie on the device once. A segment adds only the positions of its rows.

    A run that is given in steps has only full batches, since one epoch runs on into the next. One
    that is given in epochs ends each with a short batch, as `fit` does.
    """

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        with located("Workload.train"):
            train = as_arrays(workload.train)
        validation = workload.validation
        if isinstance(validation, float) and 0 < validation < 1:
            train, validation = _split_off(train, validation)
        if workload.class_weight is not None:
            train = ClassWeights(workload.class_weight).applied_to(train)
        self._row_count = batch_length(train)
        self._epochs = workload.epochs or 0
        self._keeps_epochs_apart = bool(workload.epochs) and not workload.steps_per_epoch
        self._rows_per_epoch = self._row_count
        if workload.steps_per_epoch:
            self._rows_per_epoch = workload.steps_per_epoch * workload.batch_size
        self._batch_size = workload.batch_size
        self._shuffle = workload.shuffle
        self._data = as_tensors(train)
        first_positions = np.arange(self._batch_size) % self._row_count
        self.sample = as_tensors(rows_at(train, first_positions))
        validation_batch_size = workload.validation_batch_size or self._batch_size
        self.validation = validation_of(
            validation, validation_batch_size, workload.validation_steps
        )
        identity = [train, self.validation.identity, self._batch_size, self._shuffle]
        if self._keeps_epochs_apart:
            identity.append("short batches")
        self.fingerprint = digest(identity)

    def training_data(self) -> TrainingData:
        return TrainingData(
            self._batch_size,
            self._rows_per_epoch,
            epochs=self._epochs,
            keeps_epochs_apart=self._keeps_epochs_apart,
        )

    def steps_per_epoch(self, row_share: float = 1.0, batch_size: int = 0) -> int:
        return math.ceil(row_share * self._rows_per_epoch / (batch_size or self._batch_size))

    def _read(
        self, seed: int, stops: tuple[int, ...], row_share: float, batch_size: int
    ) -> Iterator[Segment]:
        rng = np.random.default_rng(seed)
        rows = self._some_rows(row_share)
        epochs = (rng.permutation(rows) if self._shuffle else rows for _ in itertools.count())
        batch_size = batch_size or self._batch_size
        # A run on a share of the rows is only a guide, and not worth compiling one more shape for.
        if self._keeps_epochs_apart and row_share == 1 and len(rows) % batch_size:
            return self._with_short_batches(epochs, stops, batch_size)
        return self._in_full_batches(epochs, stops, batch_size)

    def _in_full_batches(
        self, epochs: Iterator[np.ndarray], stops: tuple[int, ...], batch_size: int
    ) -> Iterator[Segment]:
        """The segments of a run. `epochs` gives the positions of each epoch's rows."""
        capacity, step_counts = _segment_sizes(stops, BYTES_PER_ELEMENT * batch_size)
        unused = np.empty(0, "int32")
        for steps in step_counts:
            rows_needed = steps * batch_size
            parts = [unused]
            rows_available = len(unused)
            while rows_available < rows_needed:
                parts.append(next(epochs))
                rows_available += len(parts[-1])
            positions, unused = np.split(np.concatenate(parts, dtype="int32"), [rows_needed])
            yield self._segment(positions.reshape(steps, batch_size), capacity)

    def _with_short_batches(
        self, epochs: Iterator[np.ndarray], stops: tuple[int, ...], batch_size: int
    ) -> Iterator[Segment]:
        """The same, where each epoch's last rows make a short batch, and so a segment by itself."""
        full_steps = self._row_count // batch_size
        capacity = min(full_steps, max(SEGMENT_BYTES // (BYTES_PER_ELEMENT * batch_size), 1))
        step = 0
        for epoch in epochs:
            full, short = np.split(epoch.astype("int32"), [full_steps * batch_size])
            for unused, most_steps in ((full.reshape(-1, batch_size), capacity), (short[None], 1)):
                while len(unused):
                    next_stop = min(stop for stop in stops if stop > step)
                    batches, unused = np.split(unused, [min(most_steps, next_stop - step)])
                    yield self._segment(batches, most_steps)
                    step += len(batches)
                    if step == stops[-1]:
                        return

    def _segment(self, batches: np.ndarray, capacity: int) -> Segment:
        """The segment of these batches of positions, padded to `capacity` batches."""
        padded = np.resize(batches, (capacity, batches.shape[1]))
        return Segment(self._data, ops.convert_to_tensor(padded), len(batches))

    def _some_rows(self, share: float) -> np.ndarray:
        """The positions of a random share of the rows, in order. It is the same in every run."""
        count = max(round(share * self._row_count), 1)
        return np.sort(np.random.default_rng(0).permutation(self._row_count)[:count])

    def _bytes_added_by(self, segment: Segment) -> int:
        return bytes_of(segment.order)


class DatasetFeed(WorkloadFeed):
    """Feeds data that comes in batches: a `tf.data` pipeline, a `PyDataset` or a generator.

    It is read for as many steps as the run has, so each epoch is shuffled and augmented anew.
    """

    def __init__(self, workload: Workload, source: Source) -> None:
        super().__init__()
        self._source = source
        self._epochs = workload.epochs or 0
        self._steps_per_epoch = workload.steps_per_epoch
        self._class_weights = None
        if workload.class_weight is not None:
            self._class_weights = ClassWeights(workload.class_weight)
        if isinstance(workload.validation, float):
            raise InputError(
                "Workload.validation: a share cannot be taken from a dataset or a generator. "
                "Give its own rows."
            )
        with located("Workload.train"):
            first_batch = next(source.one_pass())
            self.fixed_shapes = source.has_fixed_shapes()
        self.sample = self._weighted(first_batch)
        self._batch_size = batch_length(self.sample)
        validation_batch_size = workload.validation_batch_size or self._batch_size
        self.validation = validation_of(
            workload.validation, validation_batch_size, workload.validation_steps
        )
        # Reading all of it could take hours, so its length and its first batch stand in.
        identity = [source.length, self.sample, self.validation.identity]
        if workload.class_weight is not None:
            # The first batch may lack some classes.
            identity.append(repr(workload.class_weight))
        self.fingerprint = digest(identity)

    def training_data(self) -> TrainingData:
        batches = self.steps_per_epoch() if self._epochs else 0
        return TrainingData(self._batch_size, batches=batches, epochs=self._epochs)

    def steps_per_epoch(self, row_share: float = 1.0, batch_size: int = 0) -> int:
        with located("Workload.train"):
            self._steps_per_epoch = self._steps_per_epoch or self._source.count()
            if not self._steps_per_epoch:
                raise InputError(
                    "its batches may never end, so an epoch has no known length. "
                    "Give Workload.steps_per_epoch."
                )
        return self._steps_per_epoch

    def _weighted(self, batch: Batch) -> Batch:
        if self._class_weights is None:
            return batch
        return as_tensors(self._class_weights.applied_to(batch))

    def _read_whole_run(
        self, seed: int, stops: tuple[int, ...], row_share: float, batch_size: int
    ) -> list[Segment] | None:
        with seeds.IN_USE:
            return super()._read_whole_run(seed, stops, row_share, batch_size)

    def _read(
        self, seed: int, stops: tuple[int, ...], row_share: float, batch_size: int
    ) -> Iterator[Segment]:
        batches = map(self._weighted, self._source.repeated(seed))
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
            has_usual_rows = not self.fixed_shapes or row_shapes(batch) == row_shapes(self.sample)
            return has_usual_rows and batch_length(batch) == self._batch_size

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
