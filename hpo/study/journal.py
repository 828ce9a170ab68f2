"""A file backend for Optuna's journal, with one writer. Stock Optuna reads the file as its own.

The stock backend's lock outlives `kill -9`, and its next write corrupts a file whose last line is torn.
"""

import json
import os
from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from hpo.errors import InputError


class Journal(BaseJournalBackend):
    def __init__(self, path: Path, writable: bool) -> None:
        """A writer must hold the study's lock. It cuts off a torn last line; a reader only skips it."""
        self._path = path
        written = path.read_bytes() if path.exists() else b""
        whole = written[: written.rfind(b"\n") + 1]
        self._logs: list[dict[str, Any]] = []
        for number, line in enumerate(whole.splitlines(), 1):
            try:
                self._logs.append(json.loads(line))
            except ValueError:
                raise InputError(
                    f"{path}: line {number} is damaged. Remove it and all lines after it."
                ) from None
        if writable and len(whole) < len(written):
            os.truncate(path, len(whole))

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = [json.dumps(log, separators=(",", ":")) for log in logs]
        with self._path.open("a", encoding="ascii") as file:
            file.write("".join(f"{line}\n" for line in lines))
        self._logs += map(json.loads, lines)
