"""A trial's log. All that a trainer prints reaches the disk through `Log`, which masks it."""

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hpo.trainers.secrets import Masker

CHUNK_BYTES = 1 << 20
LONGEST_LINE_BYTES = 4 << 20
"""A longer line is passed on in parts."""
COPY_SECONDS = 0.1

_STDOUT = 1


class Log:
    """Appends output to a file, whole lines at a time, so that no secret is cut in two."""

    def __init__(self, path: Path, masker: Masker) -> None:
        self._path, self._masker = path, masker
        self._unfinished_line = b""

    def write(self, chunk: bytes) -> bytes:
        """Writes the lines that a chunk completes, and gives them unmasked, to read the metric."""
        output = self._unfinished_line + chunk
        end = max(output.rfind(b"\n"), output.rfind(b"\r")) + 1
        if len(output) - end > LONGEST_LINE_BYTES:
            end = output.rfind(b" ") + 1 or len(output)
        self._unfinished_line = output[end:]
        return self._append(output[:end]) if end else b""

    def close(self) -> bytes:
        """Writes and gives the last line, if it had no line end."""
        rest, self._unfinished_line = self._unfinished_line, b""
        return self._append(rest)

    def _append(self, lines: bytes) -> bytes:
        with self._path.open("ab") as file:
            file.write(self._masker(lines))
        return lines


def end_line(path: Path) -> None:
    """Ends a log's last line if it is open, so that the next command starts on a new one."""
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")


@contextmanager
def logging_own_output(log: Log) -> Iterator[None]:
    """Copies what this worker prints to a log: from Python, native code or a child process.

    A worker's output is a temporary file with no name. A pipe would block native code that holds
    the GIL, and would lose the last words of a crash, which `complete_log` recovers from the file.
    """
    os.ftruncate(_STDOUT, 0)
    os.lseek(_STDOUT, 0, os.SEEK_SET)
    has_ended = threading.Event()
    copied = 0

    def copy() -> None:
        nonlocal copied
        while chunk := os.pread(_STDOUT, CHUNK_BYTES, copied):
            log.write(chunk)
            copied += len(chunk)

    def keep_copying() -> None:
        while not has_ended.wait(COPY_SECONDS):
            copy()

    copier = threading.Thread(target=keep_copying, daemon=True)
    copier.start()
    try:
        yield
    finally:
        has_ended.set()
        copier.join()
    copy()
    log.close()


def complete_log(path: Path, output: IO[bytes]) -> None:
    """Adds to a log the lines of a dead worker's output that it had not yet copied."""
    if not path.parent.is_dir():
        return
    with path.open("a+b") as file:
        file.seek(0)
        copied_lines = sum(line.count(b"\n") for line in file)
    output.seek(0)
    log = Log(path, Masker())
    log.write(b"".join(itertools.islice(output, copied_lines, None)))
    log.close()
