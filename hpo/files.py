"""Reads and writes users' text files without changing their bytes."""

import os
import shutil
from pathlib import Path

from hpo.errors import InputError

BYTES_PER_MB = 1 << 20
TAIL_BYTES = 1 << 16
"""How much of the end of a file `tail` looks at."""


def read_bytes(path: Path, limit_mb: int) -> bytes:
    """The file's content. Raises `InputError` if it cannot be read, or is over the limit."""
    limit_bytes = limit_mb * BYTES_PER_MB
    try:
        with path.open("rb") as file:
            content = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    if len(content) > limit_bytes:
        raise InputError(f"{path}: larger than the limit of {limit_mb} MB. Is this the right file?")
    return content


def read_text(path: Path, limit_mb: int) -> str:
    """The file as UTF-8, with its line ends and any byte-order mark kept."""
    content = read_bytes(path, limit_mb)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def write_text(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a crash leaves either the old or the new one.

    The file keeps its permissions, and a symbolic link keeps pointing to it.
    """
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def tail(path: Path, lines: int = 20) -> str:
    """The last lines of a log, however large it is."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
        text = file.read().decode(errors="replace")
    return "\n".join(text.splitlines()[-lines:])
