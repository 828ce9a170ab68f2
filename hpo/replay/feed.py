"""The captured training batches, as the engine's loop takes them."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from hpo.engine.batches import Segment
from hpo.engine.feed import SEGMENT_BYTES, Feed
from hpo.replay.recording import Phase

SHUFFLED_TOGETHER = 16
"""A fresh seed reorders so many neighbouring batches. EasyRec reads its files nearly in order, so
a drift in the data, such as one over time, must stay as it is."""


class ReplayFeed(Feed):
    """Feeds the batches: in EasyRec's own order for the study's seed, and else reordered."""

    def __init__(self, phase: Phase, study_seed: int) -> None:
        super().__init__()
        self._rows = phase.rows
        self._batches = phase.layout.batches
        self._study_seed = study_seed
        self._bytes_per_batch = sum(matrix[0].nbytes for matrix in phase.rows.values())

    def _read(
        self, seed: int, stops: tuple[int, ...], row_share: float, batch_size: int
    ) -> Iterator[Segment]:
        order = self._order(seed)
        intervals = np.split(order[: stops[-1]], stops[:-1])
        steps_that_fit = max(SEGMENT_BYTES // self._bytes_per_batch, 1)
        capacity = min(max(map(len, intervals)), steps_that_fit)
        positions = tf.range(capacity)
        for interval in intervals:
            for start in range(0, len(interval), capacity):
                batches = interval[start : start + capacity]
                padded = np.resize(batches, capacity)
                data = {name: tf.constant(matrix[padded]) for name, matrix in self._rows.items()}
                yield Segment(data, positions, steps=len(batches))

    def _order(self, seed: int) -> np.ndarray:
        order = np.arange(self._batches)
        if seed != self._study_seed:
            rng = np.random.default_rng(seed)
            # The last batch may be a short one, and stays last.
            for start in range(0, self._batches - 1, SHUFFLED_TOGETHER):
                rng.shuffle(order[start : min(start + SHUFFLED_TOGETHER, self._batches - 1)])
        return order

    def _bytes_added_by(self, segment: Segment) -> int:
        return len(segment.order) * self._bytes_per_batch
