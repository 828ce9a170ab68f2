"""The label column: which task it sets, and each row's label as a number."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hpo.data.columns import EMPTY, MAX_CATEGORICAL_INTEGERS, Array, Column
from hpo.errors import InputError

MAX_CLASSES = 1000
MAX_CLASSES_NAMED = 6
"""How many classes a message lists by name."""
MAX_STRAY_SHARE = 0.05
"""Beside two classes, others look like slips if they have this share of the rarer one's rows."""
MIN_ROWS_TO_JUDGE = 20
"""With fewer rows than this, a rare class or a sum may well be chance."""

_MISSING_CLASS = ["na", "n/a", "nan", "null"]


class Labels(NamedTuple):
    """The labels of all rows."""

    task: str
    values: Array
    """A regression's numbers, or each row's index among the sorted classes. NaN is no label."""
    description: str
    """The task and its classes, for the user."""


def labels_of(column: Column, task: str | None) -> Labels:
    """Reads a column as the labels of the given task, or of the one that its values suggest."""
    column.fold_case()
    column.advice = "Correct the label, or empty it to leave the row out."
    if column.is_numeric:
        _require_no_total(column)
    if task == "regression" or (task is None and _looks_like_a_quantity(column)):
        return Labels("regression", column.numbers[column.codes], "regression")

    if column.is_numeric:
        distinct_values = column.numbers[:-1]
    else:
        text = column.values.astype(str)
        distinct_values = text.mask(text.isin(_MISSING_CLASS))
    class_indices, classes = pd.factorize(distinct_values, sort=True)
    names = ", ".join(_class_name(each) for each in classes[:MAX_CLASSES_NAMED])
    if task != "multiclass":
        _require_no_strays(column, class_indices, classes)
    _require_class_count(column.name, len(classes), names, task)

    if task is None:
        task = "binary" if len(classes) == 2 else "multiclass"
    label_by_code = np.where(class_indices == EMPTY, np.nan, class_indices)
    values = np.append(label_by_code, np.nan)[column.codes]
    summary = names if len(classes) <= MAX_CLASSES_NAMED else f"{len(classes)} classes"
    return Labels(task, values, f"{task} ({summary})")


def _looks_like_a_quantity(column: Column) -> bool:
    """Whether the column has more distinct numbers than classes would have."""
    if not column.is_numeric:
        return False
    numbers = column.numbers[~np.isnan(column.numbers)]
    most_classes = MAX_CATEGORICAL_INTEGERS if column.is_whole else 2
    return len(np.unique(numbers)) > most_classes


def _require_no_total(column: Column) -> None:
    """Refuses a last label that is the sum of the others, whatever its row is called."""
    labels = column.numbers[column.codes]
    rows = np.flatnonzero(~np.isnan(labels))
    if len(rows) < MIN_ROWS_TO_JUDGE:
        return
    last = labels[rows[-1]]
    others = labels[rows[:-1]]
    if abs(last) > np.abs(others).max() and np.isclose(last, others.sum(), rtol=1e-4):
        raise InputError(
            f"the label {column.name} in data row {rows[-1] + 1} is the sum of all the others, "
            "so that looks like a row of totals. Remove the row."
        )


def _require_no_strays(column: Column, class_indices: Array, classes: Array) -> None:
    """Refuses a label that would be binary but for a few cells, or for words beside 0 and 1."""
    is_class = class_indices != EMPTY
    row_counts = np.bincount(class_indices[is_class], column.row_counts[is_class])
    if len(classes) <= 2 or row_counts.sum() < MIN_ROWS_TO_JUDGE:
        return
    commonest = np.sort(np.argsort(row_counts)[-2:])
    names = [_class_name(classes[index]) for index in commonest]
    is_stray = is_class & ~np.isin(class_indices, commonest)
    stray_rows = column.row_counts[is_stray].sum()
    are_few = stray_rows <= max(1, MAX_STRAY_SHARE * row_counts[commonest].min())
    are_words = names == ["0", "1"] and not column.is_numeric
    if are_few or are_words:
        raise InputError(
            f"the label {column.name} is mostly {names[0]} or {names[1]}, "
            f"but is {column.example(is_stray)}. "
            f"{column.advice} If it is a class of its own, set train.task to multiclass."
        )


def _class_name(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _require_class_count(label: str, count: int, names: str, task: str | None) -> None:
    if count < 2:
        raise InputError(
            f"the label {label} has only one class. A model needs two or more to tell apart."
        )
    if task == "binary" and count > 2:
        limit = "a binary task has 2"
    elif count > MAX_CLASSES:
        limit = f"the limit is {MAX_CLASSES}"
    else:
        return
    raise InputError(
        f"the label {label} has {count} classes ({names}), and {limit}. Check train.task."
    )
