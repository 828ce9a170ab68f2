"""Reading and writing users' text files without changing their bytes."""

import os
import shutil
from pathlib import Path

from hpo.errors import InputError


def read_bytes(path: Path, limit_mb: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read((limit_mb << 20) + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    if len(content) > limit_mb << 20:
        raise InputError(f"{path}: larger than the limit of {limit_mb} MB. Is this the right file?")
    return content


def read_text(path: Path, limit_mb: int) -> str:
    """The file as UTF-8, with its line ends and any byte-order mark kept."""
    try:
        return read_bytes(path, limit_mb).decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def write_text(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a crash leaves the old or the new. Links and permissions stay."""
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
