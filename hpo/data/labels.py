"""The label column: which task it sets, and each row's label as a number."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hpo.data.columns import EMPTY, MAX_CATEGORICAL_INTEGERS, Array, Column
from hpo.errors import InputError

MAX_CLASSES = 1000
MAX_CLASSES_NAMED = 6
"""How many classes a message lists by name."""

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
    if task == "regression" or (task is None and _looks_like_a_quantity(column)):
        return Labels("regression", column.numbers[column.codes], "regression")

    if column.is_numeric:
        distinct_values = column.numbers[:-1]
    else:
        text = column.values.astype(str)
        distinct_values = text.mask(text.isin(_MISSING_CLASS))
    class_indices, classes = pd.factorize(distinct_values, sort=True)
    names = ", ".join(_class_name(each) for each in classes[:MAX_CLASSES_NAMED])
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
