"""The ways to divide a table's rows into training and validation rows."""

from typing import NamedTuple

import numpy as np

from hpo.data.columns import Array, Column
from hpo.errors import InputError


class Split(NamedTuple):
    """The positions of the rows in each part, in the table's order."""

    training: Array
    validation: Array


def at_random(rows: Array, share: float) -> Split:
    """Validates on a random share of the rows, which is the same in every run."""
    shuffled = np.random.default_rng(0).permutation(rows)
    validation, training = np.split(shuffled, [round(share * len(rows))])
    return Split(np.sort(training), np.sort(validation))


def at_row(rows: Array, first_validation_row: int) -> Split:
    """Validates on the rows from this one on, which came from a file of their own."""
    is_validation = rows >= first_validation_row
    return Split(rows[~is_validation], rows[is_validation])


def by_time(rows: Array, column: Column, share: float) -> Split:
    """Validates on the latest share of the rows. Rows with the same time stay together."""
    times = _times(column)[rows]
    is_late = times >= np.quantile(times, 1 - share, method="higher")
    if is_late.all():
        raise InputError(
            f"train.validation.by: {column.name} has too few values to split the rows by."
        )
    return Split(rows[~is_late], rows[is_late])


def _times(column: Column) -> Array:
    """Each row's number, or its date in seconds since the first."""
    times = column.times[column.codes]
    is_missing = np.isnan(times)
    if is_missing.any():
        row_number = int(np.argmax(is_missing)) + 1
        raise InputError(
            f"train.validation.by: {column.name} is neither a number nor a date such as 2024-01-31 "
            f"in data row {row_number}. Give every row one."
        )
    return times
