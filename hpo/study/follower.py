"""Follows a study that a run may be writing to, and reads each line of its journal only once."""

import json
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend

from hpo.study.store import _STUDY_ID, BASE, JOURNAL, Store, _record_of, _setup_from_json

_CURVE_POINT = b'{"op_code":7,'
"""How the line for one point of a curve begins. Such lines are most of a journal, and are only
for stock Optuna: a trial's outcome holds its whole curve again."""


class _JournalTail(BaseJournalBackend):
    """A read-only backend that hands Optuna the lines that were last fetched."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes_read = 0
        self._unread: list[dict[str, Any]] = []

    def fetch(self) -> None:
        """Reads the whole lines that have been added to the file."""
        with self._path.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                if not line.startswith(_CURVE_POINT):
                    self._unread.append(json.loads(line))
                self._bytes_read += len(line)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        logs, self._unread = self._unread, []
        return logs

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        raise PermissionError(f"{self._path} is open for reading only.")


class FollowedStore(Store):
    """A read-only store that can catch up with its journal."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.records = []
        self._tail = _JournalTail(folder / JOURNAL)
        self._storage = optuna.storages.JournalStorage(self._tail)
        self.catch_up()
        self.base_text = (folder / BASE).read_bytes().decode()

    def catch_up(self) -> None:
        """Takes in what has been written since the last call."""
        self._tail.fetch()
        self._attributes = dict(self._storage.get_study_user_attrs(_STUDY_ID))
        self.setup = _setup_from_json(self._attributes["setup"], self.folder)
        finished = {record.number: record for record in self.finished}
        self.records = [
            finished.get(trial.number) or _record_of(trial) for trial in self.optuna_trials
        ]
