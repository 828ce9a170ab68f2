"""Columns as the inputs of a model. Vocabularies, means and spreads come from the training rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hpo.data.columns import CATEGORICAL, NUMERIC, Array, Column
from hpo.errors import InputError

MAX_STANDARD_SCORE = 10
"""Standardized numbers are clipped to this many standard deviations."""
LEAK_SAMPLE_ROWS = 10_000
"""About how many rows are compared with the label, to find a column that copies it."""
LEAK_CORRELATION = 0.99999


class Features(NamedTuple):
    """The inputs of all rows."""

    arrays: dict[str, Array]
    """A matrix of `ids`, one of `numbers`, or both."""
    vocabulary: int
    """How many ids there are. Each categorical column has a range of its own."""


def features_of(
    columns: dict[str, Column], kinds: dict[str, str], training_rows: Array
) -> Features:
    """Encodes each column whose kind is categorical or numeric."""
    ids = []
    numbers = []
    vocabulary = 0
    for name, column in columns.items():
        if kinds[name] == CATEGORICAL:
            column_ids, id_count = _as_ids(column, training_rows, first_id=vocabulary)
            ids.append(column_ids)
            vocabulary += id_count
        elif kinds[name] == NUMERIC:
            numbers.extend(_standardized(column, training_rows))

    arrays = {}
    if ids:
        arrays["ids"] = np.stack(ids, axis=1)
    if numbers:
        arrays["numbers"] = np.stack(numbers, axis=1)
    if not arrays:
        raise InputError(
            "no column is left to learn from. Name some in train.categorical or train.numeric."
        )
    return Features(arrays, vocabulary)


def _as_ids(column: Column, training_rows: Array, first_id: int) -> tuple[Array, int]:
    """Each row's id, and how many ids the column takes.

    The first id stands for every value that training never saw. An empty cell is a category like
    any other.
    """
    seen_codes = pd.unique(column.codes[training_rows])
    id_by_code = np.full(len(column.values) + 1, first_id, "int32")
    id_by_code[seen_codes] = first_id + 1 + np.arange(len(seen_codes))
    return id_by_code[column.codes], len(seen_codes) + 1


def _standardized(column: Column, training_rows: Array) -> list[Array]:
    """The column at a mean of 0 and a spread of 1, with the mean in place of a missing number.

    If training rows miss any, a second array flags the rows that do.
    """
    values = column.numbers[column.codes]
    training_values = values[training_rows]
    present = training_values[~np.isnan(training_values)]
    mean = 0.0
    spread = 1.0
    if len(present):
        mean = present.mean()
        spread = present.std() or 1.0
    scores = np.nan_to_num((values - mean) / spread)
    arrays = [scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE).astype("float32")]
    if len(present) < len(training_rows):
        arrays.append(np.isnan(values).astype("float32"))
    return arrays


def copies_label(column: Column, kind: str, labels: Array, training_rows: Array) -> bool:
    """Whether the column is the label in another form: a linear function, or other class names."""
    stride = max(1, len(training_rows) // LEAK_SAMPLE_ROWS)
    rows = training_rows[::stride]
    codes = column.codes[rows]
    labels = labels[rows]
    if kind == NUMERIC:
        values = np.nan_to_num(column.numbers[codes])
        if not values.std() or not labels.std():
            return False
        return bool(abs(np.corrcoef(values, labels)[0, 1]) > LEAK_CORRELATION)
    distinct_pairs = np.unique(np.stack([codes, labels]), axis=1).shape[1]
    return bool(distinct_pairs == len(np.unique(codes)) == len(np.unique(labels)))
