"""The validation rows, split in two: one half for the search, and one that only the verdict sees.

Both are scored in batches of the size that `fit` would use. That bounds the memory, and a loss that compares the rows
of a batch with each other depends on it.
"""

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
    batches_of,
    bytes_of,
    is_dataset,
    joined,
    memory_budget,
    rows_at,
)
from hpo.errors import InputError, located

GROUPS = 20
"""The holdout rows are also scored in this many groups, whose spread gives the noise of rows."""
FEWEST_TO_SPLIT = 4
"""Rows, or batches that must stay whole."""

SEGMENT_BYTES = 1 << 20
SEGMENT_ROWS = (64, 4096)
"""A segment holds about `SEGMENT_BYTES` of rows, within these bounds. Learning curves are scored on the first."""

type Positions = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Validation:
    """The two halves, as segments of batches."""

    search: list[Segment]
    holdout: list[Segment]
    groups: list[list[Segment]]
    """The holdout rows once more, in groups."""
    identity: list[Batch]
    """The rows that the search sees, for the study's fingerprint."""
    fixed_shapes: bool = True
    """Whether all batches but the last have one shape."""


def validation_of(source: Any, batch_size: int) -> Validation:
    """Splits arrays or a dataset, the same way in every run. A dataset keeps its own batch size."""
    with located("Workload.validation"):
        if is_dataset(source):
            return _from_batches(_read_whole(source))
        return _from_rows(as_arrays(source), batch_size)


def _read_whole(dataset: Any) -> list[Batch]:
    if dataset.cardinality() == -1:
        raise InputError("the dataset never ends. Leave out repeat(), or add take(N).")
    batches, size = [], 0
    for batch in batches_of(dataset):
        batches.append(batch)
        size += bytes_of(batch)
        if size > memory_budget():
            raise InputError(
                f"over {size >> 20} MB, an eighth of the memory. Add take({len(batches) - 1})."
            )
    return batches


def _from_rows(rows: Batch, batch_size: int) -> Validation:
    """Gives each half a random draw of the rows."""
    count = batch_length(rows)
    if count < FEWEST_TO_SPLIT:
        raise InputError(
            f"only {count} rows. Give 4 or more, and a few hundred for a verdict that means much."
        )
    # Stored studies hold a fingerprint of exactly these rows, in these parts.
    parts = math.ceil(count // 2 / _segment_rows(rows))
    search, holdout = np.split(
        np.random.default_rng(0).permutation(count), [count // 2 // parts * parts]
    )
    identity = [rows_at(rows, part) for part in np.split(search, parts)]
    return _halves(rows, search, holdout, batch_size, identity)


def _from_batches(batches: list[Batch]) -> Validation:
    """Gives each half every other batch, whole: the user may have chosen which rows go together."""
    row_shapes = {tuple(tuple(leaf.shape[1:]) for leaf in tree.flatten(batch)) for batch in batches}
    sizes = [batch_length(batch) for batch in batches]
    if len(batches) < FEWEST_TO_SPLIT:
        if len(row_shapes) > 1:
            raise InputError(
                f"only {len(batches)} batches, of differing shapes. Use smaller ones, to make 4 or more."
            )
        return _from_rows(_as_one(batches), max(sizes))
    if len(row_shapes) > 1 or len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]:
        segments = [Segment.of(batch) for batch in batches]
        holdout = segments[1::2]
        groups = [holdout[group::GROUPS] for group in range(min(GROUPS, len(holdout)))]
        return Validation(segments[::2], holdout, groups, batches[::2], fixed_shapes=False)
    positions = np.arange(sum(sizes))
    in_search = positions // sizes[0] % 2 == 0
    return _halves(
        _as_one(batches), positions[in_search], positions[~in_search], sizes[0], batches[::2]
    )


def _halves(
    rows: Batch, search: Positions, holdout: Positions, batch_size: int, identity: list[Batch]
) -> Validation:
    """All segments share the rows and, but for a last short batch, one shape, so that little is compiled."""
    data = as_tensors(rows)
    batches_in_segment = max(_segment_rows(rows) // batch_size, 1)

    def segments(positions: Positions) -> list[Segment]:
        whole, rest = np.split(
            positions.astype("int32"), [len(positions) // batch_size * batch_size]
        )
        order = whole.reshape(-1, batch_size)
        found = []
        for start in range(0, len(order), batches_in_segment):
            real = order[start : start + batches_in_segment]
            padded = np.resize(real, (batches_in_segment, batch_size))
            found.append(Segment(data, ops.convert_to_tensor(padded), len(real)))
        if len(rest):
            found.append(Segment(data, ops.convert_to_tensor(rest[None]), 1))
        return found

    groups = [segments(group) for group in _grouped(holdout, batch_size)]
    return Validation(segments(search), segments(holdout), groups, identity)


def _grouped(positions: Positions, batch_size: int) -> list[Positions]:
    """Groups of equal size, of whole batches where there are enough. The few rows left over are in none."""
    count = min(GROUPS, len(positions))
    size = len(positions) // count
    if size > batch_size:
        size -= size % batch_size
        count = len(positions) // size
    return np.split(positions[: count * size], count)


def _segment_rows(rows: Batch) -> int:
    return int(np.clip(SEGMENT_BYTES * batch_length(rows) // bytes_of(rows), *SEGMENT_ROWS))


def _as_one(batches: Sequence[Batch]) -> Batch:
    return tree.map_structure(ops.convert_to_numpy, joined(batches))
