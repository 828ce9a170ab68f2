"""Reads CSV, TSV or Parquet files, or calls a loader. A text file's dialect is left to DuckDB."""

import glob
import re
from pathlib import Path

import duckdb
import pandas as pd

from hpo import usercode
from hpo.errors import InputError

MAX_TITLE_ROWS = 20


def read(source: str, folder: Path, label: str, names: list[str] | None) -> pd.DataFrame:
    """The table, with a text file's cells left as text. `names` are the columns of files that have no header."""
    if re.search(r"\.py(:|$)", source):
        frame = usercode.call(source, folder)
        if not isinstance(frame, pd.DataFrame):
            raise InputError(
                f"{source} gave a {type(frame).__name__}. Make it return a pandas DataFrame."
            )
        return _tidied(frame, source)
    files = [folder / source] if (folder / source).is_file() else sorted(_matches(source, folder))
    if not files:
        raise InputError(f"{folder / source}: no such file. Paths are relative to the space file.")
    frames = [_tidied(_read_file(file, label, names), file) for file in files]
    for file, frame in zip(files, frames, strict=True):
        if odd := set(frame.columns) ^ set(frames[0].columns):
            raise InputError(
                f"{file} and {files[0]} differ in their columns: {', '.join(sorted(odd))}."
            )
    return pd.concat(frames, ignore_index=True)


def _matches(pattern: str, folder: Path) -> list[Path]:
    found = (folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    return [file for file in found if file.is_file()]


def _read_file(file: Path, label: str, names: list[str] | None) -> pd.DataFrame:
    if file.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise InputError(f"{file}: spreadsheets are not read. Save it as CSV (UTF-8).")
    exact = glob.escape(str(file))
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false")
            if file.suffix.lower() in (".parquet", ".pq"):
                return pd.DataFrame(database.read_parquet(exact).df())
            table = database.read_csv(
                exact, header=False, all_varchar=True, hive_partitioning=False
            )
            frame = pd.DataFrame(table.df())
    except duckdb.Error as error:
        cause = " ".join(re.split(r"\n\s*(?:Possible|The search space)", str(error))[0].split())[
            :400
        ]
        raise InputError(
            f"{file}: cannot be read. {cause} "
            "Save it as UTF-8, with one kind of line end and the same columns on each row."
        ) from None
    if frame.empty:
        return frame
    if names is None:
        return _under_header(frame, label)
    if len(names) != frame.shape[1]:
        raise InputError(
            f"{file} has {frame.shape[1]} columns, but train.columns names {len(names)}."
        )
    return frame.set_axis(names, axis=1)


def _under_header(frame: pd.DataFrame, label: str) -> pd.DataFrame:
    """The header is the first row that names the label. Where files were joined, it comes again further down."""
    top = [
        [cell.strip() for cell in row]
        for row in frame.head(MAX_TITLE_ROWS + 1).fillna("").to_numpy()
    ]
    at = max(range(len(top)), key=lambda row: (label in top[row], sum(map(bool, top[row])) > 1))
    named = [index for index, name in enumerate(top[at]) if name]
    again = frame[at + 1 :]
    for index in named:
        again = again[again.iloc[:, index] == frame.iat[at, index]]
    names = [name or f"column{index}" for index, name in enumerate(top[at])]
    return frame[at + 1 :].drop(again.index).set_axis(names, axis=1)


def _tidied(frame: pd.DataFrame, source: object) -> pd.DataFrame:
    frame = (
        frame.rename(columns=lambda name: str(name).strip())
        .dropna(how="all")
        .reset_index(drop=True)
    )
    if frame.columns.has_duplicates:
        raise InputError(
            f"{source}: two columns are called {frame.columns[frame.columns.duplicated()][0]}. Rename one."
        )
    if frame.empty:
        raise InputError(f"{source} has no rows.")
    return frame
