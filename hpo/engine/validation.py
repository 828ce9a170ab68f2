"""The validation rows, split in two: one half for the search, and one that only the verdict sees.

Both are scored in batches of the size that `fit` would use. That bounds the memory, and a loss
that compares the rows of a batch with each other depends on it.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops, tree
from numpy.typing import NDArray

from hpo.engine.batches import (
    Batch,
    Segment,
    as_arrays,
    as_tensors,
    batch_length,
    bytes_of,
    joined,
    memory_budget,
    row_shapes,
    rows_at,
)
from hpo.engine.sources import ENDLESS, UNKNOWN, Source, source_of
from hpo.errors import InputError, located

GROUPS = 20
"""The holdout rows are also scored in this many groups, whose spread gives the noise of rows."""
FEWEST_TO_SPLIT = 4
"""The fewest rows that can be split, or the fewest batches where those must stay whole."""

MEGABYTE = 2**20
SEGMENT_BYTES = MEGABYTE
"""About how much one segment holds. Learning curves are scored on the first segment alone."""
MIN_SEGMENT_ROWS = 64
MAX_SEGMENT_ROWS = 4096

MOST_BATCHES = 100_000
"""A dataset that does not say its length, and has more, is taken never to end."""

_NEVER_ENDS = "the dataset never ends. Leave out repeat(), or give Workload.validation_steps."

type Positions = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Validation:
    """The two halves of the validation rows, as segments of batches."""

    search: list[Segment]
    holdout: list[Segment]
    groups: list[list[Segment]]
    """The holdout rows once more, in groups."""
    identity: list[Batch]
    """The rows that the search sees, for the study's fingerprint."""
    fixed_shapes: bool = True
    """Whether all batches but the last have one shape."""


def validation_of(given: Any, batch_size: int, steps: int | None = None) -> Validation:
    """Splits arrays or a dataset, the same way in every run. A dataset keeps its own batch size.

    With `steps`, only so many batches are used.
    """
    with located("Workload.validation"):
        source = source_of(given)
        if source:
            return _from_batches(_read_whole(source, steps))
        rows = as_arrays(given)
        if steps:
            rows = rows_at(rows, slice(steps * batch_size))
        return _from_rows(rows, batch_size)


def _read_whole(source: Source, steps: int | None) -> list[Batch]:
    """All batches of a dataset, or its first `steps`. They must end, and must fit in memory."""
    if source.length == ENDLESS and not steps:
        raise InputError(_NEVER_ENDS)
    batches: list[Batch] = []
    total_bytes = 0
    for batch in itertools.islice(source.one_pass(), steps):
        if source.length == UNKNOWN and not steps and len(batches) == MOST_BATCHES:
            raise InputError(_NEVER_ENDS)
        total_bytes += bytes_of(batch)
        if total_bytes > memory_budget():
            raise InputError(
                f"over {total_bytes // MEGABYTE} MB, an eighth of the memory. "
                f"Add take({len(batches)}), or give Workload.validation_steps."
            )
        batches.append(batch)
    return batches


def _from_rows(rows: Batch, batch_size: int) -> Validation:
    """Gives each half a random draw of the rows."""
    row_count = batch_length(rows)
    if row_count < FEWEST_TO_SPLIT:
        raise InputError(
            f"only {row_count} rows. Give {FEWEST_TO_SPLIT} or more, "
            "and a few hundred for a verdict that means much."
        )
    # The search's half is cut down to a number of equal parts, since stored studies hold a
    # fingerprint of exactly those rows.
    half = row_count // 2
    part_count = math.ceil(half / _rows_per_segment(rows))
    search_rows = half - half % part_count
    shuffled = np.random.default_rng(0).permutation(row_count)
    search, holdout = np.split(shuffled, [search_rows])
    identity = [rows_at(rows, part) for part in np.split(search, part_count)]
    return _from_positions(rows, search, holdout, batch_size, identity)


def _from_batches(batches: list[Batch]) -> Validation:
    """Gives each half every other batch, whole: the user may have chosen which rows go together."""
    rows_are_alike = len({row_shapes(batch) for batch in batches}) == 1
    sizes = [batch_length(batch) for batch in batches]
    if len(batches) < FEWEST_TO_SPLIT:
        if not rows_are_alike:
            raise InputError(
                f"only {len(batches)} batches, of differing shapes. "
                f"Use smaller ones, to make {FEWEST_TO_SPLIT} or more."
            )
        return _from_rows(_as_one(batches), max(sizes))

    batch_size = sizes[0]
    sizes_are_regular = set(sizes[:-1]) == {batch_size} and sizes[-1] <= batch_size
    if not rows_are_alike or not sizes_are_regular:
        return _from_irregular_batches(batches)
    positions = np.arange(sum(sizes))
    batch_numbers = positions // batch_size
    in_search = batch_numbers % 2 == 0
    return _from_positions(
        _as_one(batches), positions[in_search], positions[~in_search], batch_size, batches[::2]
    )


def _from_irregular_batches(batches: list[Batch]) -> Validation:
    """Makes each batch a segment, since batches of differing shapes cannot be joined."""
    segments = [Segment.of(batch) for batch in batches]
    search = segments[::2]
    holdout = segments[1::2]
    group_count = min(GROUPS, len(holdout))
    groups = [holdout[group::GROUPS] for group in range(group_count)]
    return Validation(search, holdout, groups, identity=batches[::2], fixed_shapes=False)


def _from_positions(
    rows: Batch, search: Positions, holdout: Positions, batch_size: int, identity: list[Batch]
) -> Validation:
    """Makes the halves from the positions of their rows.

    All segments share the rows and, but for a last short batch, one shape. So little is compiled.
    """
    data = as_tensors(rows)
    batches_per_segment = max(_rows_per_segment(rows) // batch_size, 1)

    def segments_of(positions: Positions) -> list[Segment]:
        rows_in_full_batches = len(positions) - len(positions) % batch_size
        full, short_batch = np.split(positions.astype("int32"), [rows_in_full_batches])
        order = full.reshape(-1, batch_size)
        segments = []
        for start in range(0, len(order), batches_per_segment):
            real = order[start : start + batches_per_segment]
            padded = np.resize(real, (batches_per_segment, batch_size))
            segments.append(Segment(data, ops.convert_to_tensor(padded), steps=len(real)))
        if len(short_batch):
            segments.append(Segment(data, ops.convert_to_tensor(short_batch[None]), steps=1))
        return segments

    groups = [segments_of(group) for group in _grouped(holdout, batch_size)]
    return Validation(segments_of(search), segments_of(holdout), groups, identity)


def _grouped(positions: Positions, batch_size: int) -> list[Positions]:
    """Groups of equal size, made of whole batches where there are enough rows.

    The few rows that are left over are in no group.
    """
    group_count = min(GROUPS, len(positions))
    group_size = len(positions) // group_count
    if group_size > batch_size:
        group_size -= group_size % batch_size
        group_count = len(positions) // group_size
    return np.split(positions[: group_count * group_size], group_count)


def _rows_per_segment(rows: Batch) -> int:
    rows_that_fit = SEGMENT_BYTES * batch_length(rows) // bytes_of(rows)
    return int(np.clip(rows_that_fit, MIN_SEGMENT_ROWS, MAX_SEGMENT_ROWS))


def _as_one(batches: Sequence[Batch]) -> Batch:
    """The rows of all batches, as NumPy arrays."""
    return tree.map_structure(ops.convert_to_numpy, joined(batches))
