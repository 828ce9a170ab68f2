"""Hashes of a trainer's input files, which take a bounded time however large the data is.

Studies store these hashes, so the way in which they are made must not change.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

END_BYTES = 32 * 2**20
"""Of a file over twice this size, only this much is read at each end."""

MAX_FILES_READ = 2000
MAX_BYTES_READ = 256 * 2**20
"""Of a folder or a pattern, no further file is read after this many files or bytes."""

DIGEST_LENGTH = 16


def digest_of(files: Sequence[Path], folder: Path) -> str:
    """One hash of some files' sizes and contents, and of their names relative to a folder.

    Where a file is not read in full, its modification time stands in for the rest.
    """
    hashed = hashlib.sha256()
    bytes_read = 0
    for index, path in enumerate(files):
        status = path.stat()
        hashed.update(os.fsencode(f"{os.path.relpath(path, folder)} {status.st_size}"))
        is_within_limits = index < MAX_FILES_READ and bytes_read < MAX_BYTES_READ
        content = ends_of(path) if is_within_limits else b""
        bytes_read += len(content)
        hashed.update(content)
        if len(content) < status.st_size:
            hashed.update(str(status.st_mtime_ns).encode())
    return hashed.hexdigest()[:DIGEST_LENGTH]


def ends_of(path: Path) -> bytes:
    """The content of a file, or the first and the last `END_BYTES` of a larger one."""
    with path.open("rb") as file:
        start = file.read(END_BYTES)
        end_offset = path.stat().st_size - END_BYTES
        file.seek(max(end_offset, len(start)))
        return start + file.read()
