"""Reads CSV, TSV or Parquet files, or calls a user's loader."""

import glob
import re
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pandas as pd

from hpo import usercode
from hpo.data.delimited import DelimitedFile
from hpo.data.headers import respelled
from hpo.errors import InputError

MAX_CAUSE_LENGTH = 400

_LOADER = re.compile(r"\.py(:|$)")
_SPREADSHEET_SUFFIXES = (".xls", ".xlsx", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# The end of DuckDB's message suggests options of its own, which a user cannot pass.
_DUCKDB_ADVICE = re.compile(r"\n\s*(?:Possible|The search space)")


def read(source: str, folder: Path, label: str, names: list[str] | None) -> pd.DataFrame:
    """The table that `source` gives. The cells of a text file are left as text.

    Args:
        source: A file, a folder or a glob of files, or `loader.py:function`.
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
        frame = _with_tidy_names(frame, source).dropna(how="all")
    else:
        frame = _read_files(source, folder, label, names)
    if frame.empty:
        raise InputError(f"{source} has no rows.")
    return frame.reset_index(drop=True)


def _files_of(source: str, folder: Path) -> list[Path]:
    """The file of this name, the files in the folder of this name, or those that match a glob."""
    path = folder / source
    if path.is_file():
        return [path]
    if path.is_dir():
        return _parts_in(path)
    # `Path.glob` would refuse an absolute pattern.
    matches = glob.glob(source, root_dir=folder, recursive=True)  # noqa: PTH207
    paths = [folder / match for match in matches]
    files = sorted(each for each in paths if each.is_file() and each.name != "_SUCCESS")
    if not files:
        raise InputError(f"{path}: no such file. Paths are relative to the space file.")
    return files


def _parts_in(folder: Path) -> list[Path]:
    """The files of a table that is saved as a folder. As in Spark, `_` or `.` hides a name."""
    if (folder / "_delta_log").is_dir():
        raise InputError(
            f"{folder} is a Delta table, whose files may hold deleted rows. Export it as Parquet."
        )
    files = []
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts)
        if path.is_file() and not is_hidden:
            files.append(path)
    if not files:
        raise InputError(f"{folder}: the folder has no data files.")
    return files


def _partition_of(part: Path) -> dict[str, str]:
    """The columns that only a part's folders hold, as in `country=de/part-0.parquet`."""
    pairs = [name.split("=", 1) for name in part.parent.parts if "=" in name]
    return {
        unquote(name): "" if value == _EMPTY_PARTITION else unquote(value) for name, value in pairs
    }


def _read_files(source: str, folder: Path, label: str, names: list[str] | None) -> pd.DataFrame:
    """The rows of all files, under the names that the first one has."""
    files = _files_of(source, folder)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false")
        frames = [_read_file(file, database, label, names) for file in files]
    if (folder / source).is_dir():
        frames = [
            frame.assign(**_partition_of(file.relative_to(folder / source)))
            for file, frame in zip(files, frames, strict=True)
        ]
    first, *others = frames
    others = [respelled(frame, first.columns) for frame in others]
    for file, frame in zip(files[1:], others, strict=True):
        unshared = set(frame.columns) ^ set(first.columns)
        if unshared:
            raise InputError(
                f"{file} and {files[0]} differ in their columns: {', '.join(sorted(unshared))}."
            )
    return pd.concat([first, *others], ignore_index=True)


def _read_file(
    file: Path, database: duckdb.DuckDBPyConnection, label: str, names: list[str] | None
) -> pd.DataFrame:
    """One file, with the names of its columns and without its empty rows."""
    suffix = file.suffix.lower()
    if suffix in _SPREADSHEET_SUFFIXES:
        raise InputError(f"{file}: spreadsheets are not read. Save it as CSV (UTF-8).")
    is_parquet = suffix in _PARQUET_SUFFIXES
    try:
        if is_parquet:
            # DuckDB takes every path as a glob.
            frame = database.read_parquet(glob.escape(str(file))).df().dropna(how="all")
        else:
            frame = DelimitedFile(file, database, label, names).read()
    except duckdb.Error as error:
        message = _DUCKDB_ADVICE.split(str(error))[0]
        cause = " ".join(message.split())[:MAX_CAUSE_LENGTH]
        fix = "Export it again." if is_parquet else "Save it as UTF-8, with every quote closed."
        raise InputError(f"{file}: cannot be read. {cause} {fix}") from error
    return _with_tidy_names(frame, file)


def _with_tidy_names(frame: pd.DataFrame, source: str | Path) -> pd.DataFrame:
    """The table with the names of its columns stripped of spaces. No two may be the same."""
    frame = frame.rename(columns=lambda name: str(name).strip())
    if frame.columns.has_duplicates:
        duplicate = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{source}: two columns are called {duplicate}. Rename one.")
    return frame
