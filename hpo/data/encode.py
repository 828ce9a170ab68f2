"""Turns the table that a space file names into the arrays that a built-in model trains on."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from hpo.data import splits, tables
from hpo.data.columns import (
    CATEGORICAL,
    NUMERIC,
    USED_KINDS,
    Array,
    Column,
    settle_decimal_marks,
)
from hpo.data.encoded import Encoded, Rows
from hpo.data.features import Features, copies_label, features_of
from hpo.data.headers import respelled
from hpo.data.labels import Labels, labels_of
from hpo.data.splits import Split
from hpo.errors import InputError, located, suggest
from hpo.space.spec import Latest, Train


def encode(train: Train, folder: Path, say: Callable[[str], None]) -> Encoded:
    """Reads and encodes `train.data`, and says what it took each column for."""
    assert train.data and train.label
    frame = tables.read(train.data, folder, train.label, train.columns)
    frame = respelled(frame, _named_columns(train))
    rows_in_data = len(frame)
    with located(train.data):
        _require_columns(train, frame)
    if isinstance(train.validation, str):
        validation_frame = tables.read(train.validation, folder, train.label, train.columns)
        frame = _with_validation_rows(train, frame, validation_frame)

    with located(train.data):
        columns = _columns_of(train, frame)
        labels = labels_of(columns.pop(train.label), train.task)
        split = _split(train, columns, labels, rows_in_data)
        kinds = {name: _kind_of(column, train) for name, column in columns.items()}
        leaks = [
            name
            for name, kind in kinds.items()
            if kind in USED_KINDS
            and copies_label(columns[name], kind, labels.values, split.training)
        ]
        kinds = _without_leaks(train, kinds, leaks)
        features = features_of(columns, kinds, split.training)

    _say_rows(train.label, labels, split, say)
    _say_columns(kinds, leaks, say)
    return _assembled(features, labels, split)


def _time_column(train: Train) -> str | None:
    """The name of the column by which the latest rows are chosen for validation, if any."""
    return train.validation.by if isinstance(train.validation, Latest) else None


def _named_columns(train: Train) -> list[str]:
    """All names of columns that the user typed under `train`."""
    names = [train.label, _time_column(train), *train.categorical, *train.numeric, *train.ignore]
    return [name for name in names if name is not None]


def _require_columns(train: Train, frame: pd.DataFrame) -> None:
    """Checks that each column that `train` names exists, and has only one role."""
    names_by_key = {
        "label": [str(train.label)],
        "categorical": train.categorical,
        "numeric": train.numeric,
        "ignore": train.ignore,
    }
    key_by_name: dict[str, str] = {}
    for key, names in names_by_key.items():
        for name in names:
            _require_column(key, name, frame)
            first_key = key_by_name.setdefault(name, key)
            if first_key != key:
                raise InputError(
                    f"{name} is in both train.{first_key} and train.{key}. Keep it in one."
                )
    time_column = _time_column(train)
    if time_column is not None:
        _require_column("validation.by", time_column, frame)


def _require_column(key: str, name: str, frame: pd.DataFrame) -> None:
    if name in frame:
        return
    hint = suggest(name, frame.columns, "Columns")
    if key == "label":
        hint += " If the file has no header, name its columns in train.columns."
    raise InputError(f"train.{key}: no column is called {name}. {hint}")


def _with_validation_rows(
    train: Train, frame: pd.DataFrame, validation_frame: pd.DataFrame
) -> pd.DataFrame:
    """One table with the rows of the validation file at its end."""
    validation_frame = respelled(validation_frame, frame.columns)
    needed = [str(name) for name in frame if name not in train.ignore]
    lacking = [name for name in needed if name not in validation_frame]
    if lacking:
        raise InputError(
            f"{train.validation} lacks the columns {', '.join(lacking)} of {train.data}."
        )
    aligned = validation_frame.reindex(columns=frame.columns)
    joined = pd.concat([frame, aligned], ignore_index=True)
    # `concat` drops the dtype of columns whose categories differ.
    categorical = [name for name in frame if isinstance(frame[name].dtype, pd.CategoricalDtype)]
    return joined.astype(dict.fromkeys(categorical, "category"))


def _columns_of(train: Train, frame: pd.DataFrame) -> dict[str, Column]:
    """The columns that are not ignored, and the time column even if it is."""
    time_column = _time_column(train)
    names = [str(name) for name in frame if name not in train.ignore or name == time_column]
    columns = {name: Column(name, frame[name]) for name in names}
    settle_decimal_marks(columns.values())
    return columns


def _split(train: Train, columns: dict[str, Column], labels: Labels, rows_in_data: int) -> Split:
    """Divides the rows that have a label, as `train.validation` says."""
    rows = np.flatnonzero(~np.isnan(labels.values))
    if isinstance(train.validation, str):
        split = splits.at_row(rows, rows_in_data)
    elif isinstance(train.validation, Latest):
        split = splits.by_time(rows, columns[train.validation.by], train.validation.share)
    else:
        split = splits.at_random(rows, train.validation)
    for part, part_rows in (("training", split.training), ("validation", split.validation)):
        if len(np.unique(labels.values[part_rows])) < 2:
            raise InputError(
                f"the label {train.label} has one value in all {len(part_rows)} {part} rows. "
                "Give more rows."
            )
    return split


def _kind_of(column: Column, train: Train) -> str:
    if column.name in train.categorical:
        return CATEGORICAL
    if column.name in train.numeric:
        return NUMERIC
    if column.name == _time_column(train):
        return "splits the rows"
    return column.infer_kind()


def _without_leaks(train: Train, kinds: dict[str, str], leaks: list[str]) -> dict[str, str]:
    """The kinds, with the columns that copy the label left out.

    One that the user listed stays, and all stay if there is no other feature.
    """
    has_other_feature = any(
        kind in USED_KINDS and name not in leaks for name, kind in kinds.items()
    )
    if not has_other_feature:
        return kinds
    listed = train.categorical + train.numeric
    return kinds | {name: "gives the label away" for name in leaks if name not in listed}


def _say_rows(label: str, labels: Labels, split: Split, say: Callable[[str], None]) -> None:
    say(
        f"{len(split.training):,} training and {len(split.validation):,} validation rows; "
        f"label {label}: {labels.description}"
    )
    unlabelled_rows = np.count_nonzero(np.isnan(labels.values))
    if unlabelled_rows:
        say(f"{unlabelled_rows:,} rows have no label, and are left out")


def _say_columns(kinds: dict[str, str], leaks: list[str], say: Callable[[str], None]) -> None:
    names_by_kind: dict[str, list[str]] = {}
    for name, kind in kinds.items():
        names_by_kind.setdefault(kind, []).append(name)
    for kind, names in names_by_kind.items():
        title = kind if kind in USED_KINDS else f"left out ({kind})"
        say(f"{title}: {', '.join(names)}")
    for name in leaks:
        if kinds[name] in USED_KINDS:
            say(f"warning: {name} gives the label away, so any optimizer will do well.")


def _assembled(features: Features, labels: Labels, split: Split) -> Encoded:
    """The two parts, with labels in the form that the task's loss takes."""
    targets = labels.values
    scale = 1.0
    outputs = 1
    if labels.task == "regression":
        training_targets = targets[split.training]
        scale = float(training_targets.std())
        targets = (targets - training_targets.mean()) / scale
    elif labels.task == "multiclass":
        outputs = int(np.nanmax(targets)) + 1

    def part(rows: Array) -> Rows:
        inputs = {name: array[rows] for name, array in features.arrays.items()}
        if labels.task == "multiclass":
            return inputs, targets[rows].astype("int32")
        return inputs, targets[rows, None].astype("float32")

    training = part(split.training)
    validation = part(split.validation)
    return Encoded(training, validation, features.vocabulary, labels.task, outputs, scale)
