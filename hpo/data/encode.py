"""From a table to arrays. Vocabularies, means and spreads come from the training rows alone."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from hpo.data import tables
from hpo.data.columns import FEW, Array, Column, settle_decimal_marks
from hpo.data.encoded import Encoded, Rows
from hpo.errors import InputError, located, suggest
from hpo.space.spec import Latest, Train

MAX_CLASSES = 1000

_USED = ("categorical", "numeric")
"""The kinds of column that the model sees. Any other kind is the reason why it is left out."""


def encode(train: Train, folder: Path, say: Callable[[str], None]) -> Encoded:
    """Reads `train.data`, and says what it found."""
    assert train.data and train.label
    frame = tables.read(train.data, folder, train.label, train.columns)
    own_rows = len(frame)
    with located(train.data):
        _require_columns(train, frame)
    if isinstance(train.validation, str):
        extra = tables.read(train.validation, folder, train.label, train.columns)
        if lacking := [name for name in frame if name not in extra and name not in train.ignore]:
            raise InputError(
                f"{train.validation} lacks the columns {', '.join(map(str, lacking))} of {train.data}."
            )
        labelled = {
            name: "category" for name in frame if isinstance(frame[name].dtype, pd.CategoricalDtype)
        }
        frame = pd.concat([frame, extra.reindex(columns=frame.columns)], ignore_index=True).astype(
            labelled
        )
    with located(train.data):
        by = train.validation.by if isinstance(train.validation, Latest) else None
        wanted = [str(name) for name in frame if name not in train.ignore or name == by]
        columns = {name: Column(name, frame[name]) for name in wanted}
        settle_decimal_marks(columns.values())
        task, labels, classes = _labels(columns.pop(train.label), train.task)
        known = np.flatnonzero(~np.isnan(labels))
        fitted, held = _split(train, columns, known, own_rows)
        for rows, part in ((fitted, "training"), (held, "validation")):
            if len(np.unique(labels[rows])) < 2:
                raise InputError(
                    f"the label {train.label} has one value in all {len(rows)} {part} rows. Give more rows."
                )
        kinds = {name: _kind(column, train, by) for name, column in columns.items()}
        copies = [
            name
            for name, kind in kinds.items()
            if kind in _USED and _copies(columns[name], kind, labels, fitted)
        ]
        # One that the user named stays, and so does the only feature.
        if any(kind in _USED and name not in copies for name, kind in kinds.items()):
            kinds |= {
                name: "gives the label away"
                for name in copies
                if name not in train.categorical + train.numeric
            }
        features, vocabulary = _features(columns, kinds, fitted)
    say(
        f"{len(fitted):,} training and {len(held):,} validation rows; label {train.label}: {task}{classes}"
    )
    if len(known) < len(labels):
        say(f"{len(labels) - len(known):,} rows have no label, and are left out")
    for kind in dict.fromkeys(kinds.values()):
        title = kind if kind in _USED else f"left out ({kind})"
        say(f"{title}: {', '.join(name for name in kinds if kinds[name] == kind)}")
    for name in copies:
        if kinds[name] in _USED:
            say(f"warning: {name} gives the label away, so any optimizer will do well.")
    scale = float(labels[fitted].std()) if task == "regression" else 1.0
    outputs = int(np.nanmax(labels)) + 1 if task == "multiclass" else 1
    labels = (labels - labels[fitted].mean()) / scale if task == "regression" else labels

    def part_of(rows: Array) -> Rows:
        y = (
            labels[rows].astype("int32")
            if task == "multiclass"
            else labels[rows, None].astype("float32")
        )
        return {name: values[rows] for name, values in features.items()}, y

    return Encoded(part_of(fitted), part_of(held), vocabulary, task, outputs, scale)


def _require_columns(train: Train, frame: pd.DataFrame) -> None:
    by = [train.validation.by] if isinstance(train.validation, Latest) else []
    lists = {
        "label": [str(train.label)],
        "categorical": train.categorical,
        "numeric": train.numeric,
    }
    seen: dict[str, str] = {}
    for key, names in (lists | {"ignore": train.ignore, "validation.by": by}).items():
        for name in names:
            if name not in frame:
                hint = (
                    " If the file has no header, name its columns in train.columns."
                    if key == "label"
                    else ""
                )
                raise InputError(
                    f"train.{key}: no column is called {name}. {suggest(name, frame.columns, 'Columns')}{hint}"
                )
            if seen.setdefault(name, key) != key and key != "validation.by":
                raise InputError(
                    f"{name} is in both train.{seen[name]} and train.{key}. Keep it in one."
                )


def _labels(column: Column, task: str | None) -> tuple[str, Array, str]:
    """The task, each row's label (NaN where it has none), and a few words on the classes."""
    column.fold_case()
    if task == "regression" or column.is_numeric:
        values = column.numbers[:-1]
        many = len(np.unique(values[~np.isnan(values)])) > (FEW if column.is_whole else 2)
        if task == "regression" or (task is None and many):
            return "regression", column.numbers[column.codes], ""
    else:
        values = column.values.astype(str).mask(
            lambda text: text.isin(["na", "n/a", "nan", "null"])
        )
    ranks, classes = pd.factorize(values, sort=True)
    if len(classes) < 2:
        raise InputError(
            f"the label {column.name} has only one class. A model needs two or more to tell apart."
        )
    names = ", ".join(f"{name:g}" if isinstance(name, float) else str(name) for name in classes[:6])
    if len(classes) > (2 if task == "binary" else MAX_CLASSES):
        limit = "a binary task has 2" if task == "binary" else f"the limit is {MAX_CLASSES}"
        raise InputError(
            f"the label {column.name} has {len(classes)} classes ({names}), and {limit}. Check train.task."
        )
    labels = np.append(np.where(ranks < 0, np.nan, ranks), np.nan)[column.codes]
    described = f" ({names})" if len(classes) <= 6 else f" ({len(classes)} classes)"
    return task or ("binary" if len(classes) == 2 else "multiclass"), labels, described


def _split(
    train: Train, columns: dict[str, Column], known: Array, own_rows: int
) -> tuple[Array, Array]:
    if isinstance(train.validation, str):
        return known[known < own_rows], known[known >= own_rows]
    if isinstance(train.validation, Latest):
        times = _times(columns[train.validation.by])[known]
        late = times >= np.quantile(times, 1 - train.validation.share, method="higher")
        if late.all():
            raise InputError(
                f"train.validation.by: {train.validation.by} has too few values to split the rows by."
            )
        return known[~late], known[late]
    held, fitted = np.split(
        np.random.default_rng(0).permutation(known), [round(train.validation * len(known))]
    )
    return np.sort(fitted), np.sort(held)


def _times(column: Column) -> Array:
    if column.is_text and not column.decimal_marks:
        dates = pd.to_datetime(column.values, format="ISO8601", errors="coerce", utc=True)
        values = np.append((dates - dates.min()).dt.total_seconds(), np.nan)
    else:
        values = column.numbers
    if np.isnan(times := values[column.codes]).any():
        raise InputError(
            f"train.validation.by: {column.name} is neither a number nor a date such as 2024-01-31 "
            f"in data row {int(np.argmax(np.isnan(times))) + 1}. Give every row one."
        )
    return times


def _kind(column: Column, train: Train, by: str | None) -> str:
    if column.name in train.categorical:
        return "categorical"
    if column.name in train.numeric:
        return "numeric"
    return "splits the rows" if column.name == by else column.kind()


def _features(
    columns: dict[str, Column], kinds: dict[str, str], fitted: Array
) -> tuple[dict[str, Array], int]:
    ids, numbers, vocabulary = [], [], 0
    for name, column in columns.items():
        if kinds[name] == "categorical":
            # An empty cell is a category like any other. Each column's first id stands for those unseen in training.
            seen = pd.unique(column.codes[fitted])
            table = np.full(len(column.values) + 1, vocabulary, "int32")
            table[seen] += 1 + np.arange(len(seen), dtype="int32")
            ids.append(table[column.codes])
            vocabulary += 1 + len(seen)
        elif kinds[name] == "numeric":
            values = column.numbers[column.codes]
            known = values[fitted][~np.isnan(values[fitted])]
            centre, spread = (known.mean(), known.std() or 1.0) if len(known) else (0.0, 1.0)
            numbers.append(
                np.nan_to_num((values - centre) / spread).clip(-10, 10).astype("float32")
            )
            if len(known) < len(fitted):
                numbers.append(np.isnan(values).astype("float32"))
    if not ids and not numbers:
        raise InputError(
            "no column is left to learn from. Name some in train.categorical or train.numeric."
        )
    return {
        name: np.stack(parts, axis=1)
        for name, parts in (("ids", ids), ("numbers", numbers))
        if parts
    }, vocabulary


def _copies(column: Column, kind: str, labels: Array, rows: Array) -> bool:
    rows = rows[:: max(1, len(rows) // 10_000)]
    if kind == "numeric":
        values = np.nan_to_num(column.numbers[column.codes[rows]])
        return bool(
            values.std()
            and labels[rows].std()
            and abs(np.corrcoef(values, labels[rows])[0, 1]) > 0.99999
        )
    pairs = np.unique(np.stack([column.codes[rows], labels[rows]]), axis=1)
    return bool(pairs.shape[1] == len(np.unique(pairs[0])) == len(np.unique(pairs[1])))
