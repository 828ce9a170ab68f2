"""Counts the training rows of an EasyRec pipeline, where they lie in local files."""

import glob
import gzip
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from hpo.config.document import Config

CHUNK_BYTES = 1 << 20
LENGTH_BYTES, CHECKSUM_BYTES = 8, 4
"""A TFRecord is its length, a checksum, its content, and another checksum."""

type RowCounter = Callable[[Path], Iterator[int]]
"""Gives a file's rows as counts to add up, so that the caller can stop once it has enough."""


def training_rows(config: Config, folder: Path, enough: float) -> int | None:
    """The number of rows, or None where they cannot be counted. It stops at `enough`."""
    counter = _COUNTERS.get(config.get("data_config.input_type", "CSVInput", last=True))
    files = _training_files(config, folder)
    if counter is None or not files:
        return None
    has_header = counter is _lines and config.get("data_config.with_header", False, last=True)
    rows = 0
    try:
        for file in files:
            if has_header:
                rows -= 1
            for count in counter(file):
                rows += count
                if rows >= enough:
                    return rows
    except OSError, EOFError:
        # The trainer will say what is wrong with its input. If nothing is, the baseline will show
        # the run's length.
        return None
    return rows if rows > 0 else None


def _training_files(config: Config, folder: Path) -> list[Path]:
    """The files as EasyRec finds them. There are none unless every pattern matches some."""
    patterns = config.get("train_input_path", "", last=True)
    if not patterns:
        patterns = config.get("parquet_train_input", "", last=True)
    files = []
    for pattern in filter(None, str(patterns).split(",")):
        names = glob.glob(pattern, root_dir=folder)  # noqa: PTH207
        matches = [folder / name for name in names if not name.endswith("_SUCCESS")]
        found = [path for path in matches if path.is_file()]
        if not found:
            return []
        files += found
    return files


def _lines(path: Path) -> Iterator[int]:
    """Counts the lines of a text file, which may be gzipped."""
    last_chunk = b"\n"
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk.count(b"\n")
            last_chunk = chunk
    if not last_chunk.endswith(b"\n"):
        yield 1


def _records(path: Path) -> Iterator[int]:
    """Counts the records of a TFRecord file, without reading their content."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while length := file.read(LENGTH_BYTES):
            rest = int.from_bytes(length, "little") + 2 * CHECKSUM_BYTES
            if file.tell() + rest > size:
                raise EOFError(f"{path} is compressed, or cut short")
            file.seek(rest, os.SEEK_CUR)
            yield 1


def _parquet_rows(path: Path) -> Iterator[int]:
    """Counts the rows of a Parquet file."""
    import duckdb

    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            ((rows,),) = database.read_parquet(glob.escape(str(path))).count("*").fetchall()
    except duckdb.Error as error:
        raise OSError(str(error)) from error
    yield rows


_COUNTERS: dict[str, RowCounter] = {
    **dict.fromkeys(("CSVInput", "CSVInputEx", "RTPInput", "RTPInputV2"), _lines),
    **dict.fromkeys(("ParquetInput", "ParquetInputV2", "ParquetInputV3"), _parquet_rows),
    "TFRecordInput": _records,
}
"""By EasyRec's `input_type`."""
