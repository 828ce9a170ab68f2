"""Reads CSV, TSV or Parquet files, or calls a user's loader.

DuckDB works out a text file's delimiter and quoting.
"""

import glob
import re
from pathlib import Path

import duckdb
import pandas as pd

from hpo import usercode
from hpo.errors import InputError

MAX_TITLE_ROWS = 20
"""The most rows that may lie above the header."""
MAX_CAUSE_LENGTH = 400

_LOADER = re.compile(r"\.py(:|$)")
_SPREADSHEET_SUFFIXES = (".xls", ".xlsx", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
# The end of DuckDB's message suggests options of its own, which a user cannot pass.
_DUCKDB_ADVICE = re.compile(r"\n\s*(?:Possible|The search space)")


def read(source: str, folder: Path, label: str, names: list[str] | None) -> pd.DataFrame:
    """The table that `source` gives. The cells of a text file are left as text.

    Args:
        source: A file, a glob of files, or `loader.py:function`.
        folder: What `source` is relative to.
        label: The name of the label, by which a header is recognised.
        names: The names of the columns, for files that have no header.
    """
    if _LOADER.search(source):
        frame = usercode.call(source, folder)
        if not isinstance(frame, pd.DataFrame):
            raise InputError(
                f"{source} gave a {type(frame).__name__}. Make it return a pandas DataFrame."
            )
        return _tidied(frame, source)

    files = _files_of(source, folder)
    frames = [_tidied(_read_file(file, label, names), file) for file in files]
    for file, frame in zip(files, frames, strict=True):
        unshared = set(frame.columns) ^ set(frames[0].columns)
        if unshared:
            raise InputError(
                f"{file} and {files[0]} differ in their columns: {', '.join(sorted(unshared))}."
            )
    return pd.concat(frames, ignore_index=True)


def _files_of(source: str, folder: Path) -> list[Path]:
    """The file of this name, or else the files that match it as a glob."""
    if (folder / source).is_file():
        return [folder / source]
    # `Path.glob` would refuse an absolute pattern.
    matches = glob.glob(source, root_dir=folder, recursive=True)  # noqa: PTH207
    files = sorted(folder / match for match in matches if (folder / match).is_file())
    if not files:
        raise InputError(f"{folder / source}: no such file. Paths are relative to the space file.")
    return files


def _read_file(file: Path, label: str, names: list[str] | None) -> pd.DataFrame:
    """One file, with the names of its columns."""
    suffix = file.suffix.lower()
    if suffix in _SPREADSHEET_SUFFIXES:
        raise InputError(f"{file}: spreadsheets are not read. Save it as CSV (UTF-8).")
    is_parquet = suffix in _PARQUET_SUFFIXES
    frame = _read_with_duckdb(file, is_parquet)
    if is_parquet or frame.empty:
        return frame
    if names is None:
        return _under_header(frame, label)
    if len(names) != frame.shape[1]:
        raise InputError(
            f"{file} has {frame.shape[1]} columns, but train.columns names {len(names)}."
        )
    return frame.set_axis(names, axis=1)


def _read_with_duckdb(file: Path, is_parquet: bool) -> pd.DataFrame:
    """All rows of a file. Those of a text file include its header."""
    # DuckDB takes every path as a glob.
    path = glob.escape(str(file))
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false")
            if is_parquet:
                table = database.read_parquet(path)
            else:
                table = database.read_csv(
                    path, header=False, all_varchar=True, hive_partitioning=False
                )
            return pd.DataFrame(table.df())
    except duckdb.Error as error:
        message = _DUCKDB_ADVICE.split(str(error))[0]
        cause = " ".join(message.split())[:MAX_CAUSE_LENGTH]
        raise InputError(
            f"{file}: cannot be read. {cause} "
            "Save it as UTF-8, with one kind of line end and the same columns on each row."
        ) from error


def _under_header(frame: pd.DataFrame, label: str) -> pd.DataFrame:
    """The rows below the header, named by it.

    Where several files were joined, the header comes again further down, and is dropped there.
    """
    first_rows = frame.head(MAX_TITLE_ROWS + 1).fillna("").to_numpy()
    candidates = [[cell.strip() for cell in row] for row in first_rows]
    header_row = _header_row(candidates, label)
    header = candidates[header_row]
    body = frame[header_row + 1 :]

    repeated_headers = body
    for position, name in enumerate(header):
        if name:
            is_same = repeated_headers.iloc[:, position] == frame.iat[header_row, position]
            repeated_headers = repeated_headers[is_same]
    names = [name or f"column{position}" for position, name in enumerate(header)]
    return body.drop(repeated_headers.index).set_axis(names, axis=1)


def _header_row(rows: list[list[str]], label: str) -> int:
    """The index of the first row that names the label. A row with several cells beats a title."""

    def likeness(index: int) -> tuple[bool, bool]:
        filled_cells = [cell for cell in rows[index] if cell]
        return label in rows[index], len(filled_cells) > 1

    return max(range(len(rows)), key=likeness)


def _tidied(frame: pd.DataFrame, source: str | Path) -> pd.DataFrame:
    """The table without empty rows, and with the names of its columns stripped of spaces."""
    frame = frame.rename(columns=lambda name: str(name).strip())
    frame = frame.dropna(how="all").reset_index(drop=True)
    if frame.columns.has_duplicates:
        duplicate = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{source}: two columns are called {duplicate}. Rename one.")
    if frame.empty:
        raise InputError(f"{source} has no rows.")
    return frame
