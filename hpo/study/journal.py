"""The file that holds a study: an Optuna journal, with one line of JSON for each event."""

import json
import os
from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from hpo.errors import InputError


class Journal(BaseJournalBackend):
    """A file backend for Optuna's journal, for one writer. Stock Optuna reads the file as its own.

    The stock backend will not do: its lock outlives `kill -9`, and its next write corrupts a file
    whose last line is torn.
    """

    def __init__(self, path: Path, writable: bool) -> None:
        """Reads the file. A writer cuts off a torn last line, and a reader only skips it.

        A writer must hold the study's lock.
        """
        self._path = path
        content = path.read_bytes() if path.exists() else b""
        whole_lines_end = content.rfind(b"\n") + 1
        self._logs = _parsed(content[:whole_lines_end], path)
        if writable and whole_lines_end < len(content):
            os.truncate(path, whole_lines_end)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = [json.dumps(log, separators=(",", ":")) + "\n" for log in logs]
        with self._path.open("a", encoding="ascii") as file:
            file.write("".join(lines))
        # Read back from JSON, so that this run sees exactly what a resumed one would.
        self._logs += [json.loads(line) for line in lines]


def _parsed(content: bytes, path: Path) -> list[dict[str, Any]]:
    logs = []
    for number, line in enumerate(content.splitlines(), start=1):
        try:
            logs.append(json.loads(line))
        except ValueError:
            raise InputError(
                f"{path}: line {number} is damaged. Remove it and all lines after it."
            ) from None
    return logs
