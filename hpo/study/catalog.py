"""The studies in some folders, as `opt-hpo list` and the dashboard show them."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hpo.errors import InputError
from hpo.study.follower import FollowedStore
from hpo.study.status import read_status
from hpo.study.store import JOURNAL
from hpo.study.view import StudyView, view_of

_KEY_LENGTH = 10


@dataclass(frozen=True)
class Entry:
    """One study of a catalog.

    Attributes:
        folder: Where it lies now.
        key: What tells it from every other study, wherever it is moved. Its copies share the key.
        version: A text that changes whenever the study does.
        view: The study, or None where it cannot be read.
        problem: Why it cannot be read.
    """

    folder: Path
    key: str = ""
    version: str = ""
    view: StudyView | None = None
    problem: str = ""

    @property
    def name(self) -> str:
        return self.folder.resolve().name


class Catalog:
    """Gives the present state of each study, and reads only what has changed since the last time.

    Several threads may use it.
    """

    def __init__(self, list_folders: Callable[[], list[Path]]) -> None:
        self.list_folders = list_folders
        self._lock = threading.Lock()
        self._known: dict[Path, tuple[Entry, FollowedStore, int]] = {}
        """For each folder that could be read: its entry, its store and its journal's size."""

    def entries(self) -> list[Entry]:
        """All studies, by name. One that cannot be read does not hide the others."""
        return [self.entry(folder) for folder in self.list_folders()]

    def find(self, key: str, name: str) -> Entry | None:
        """The study with a key. Of several copies, it is the one that has the name."""
        named_first = sorted(self.list_folders(), key=lambda folder: folder.resolve().name != name)
        for folder in named_first:
            if _key_of(folder) == key:
                return self.entry(folder)
        return None

    def entry(self, folder: Path) -> Entry:
        """The study in one folder."""
        with self._lock:
            try:
                return self._read(folder)
            # A damaged journal can make Optuna's replay raise nearly anything.
            except Exception as error:
                return Entry(folder, _key_of(folder), problem=_problem(error))

    def _read(self, folder: Path) -> Entry:
        key = _key_of(folder)
        # The status is read first, so that a run never looks finished without its last results.
        status = read_status(folder)
        size = (folder / JOURNAL).stat().st_size
        version = f"{folder} {key} {size} {status and (status.state, status.written_at)}"

        entry, store, earlier_size = self._known.pop(folder, (None, None, 0))
        if entry is None or store is None or entry.key != key or size < earlier_size:
            store = FollowedStore(folder)
        elif size > earlier_size:
            store.catch_up()
        if entry is None or entry.version != version:
            entry = Entry(folder, key, version, view_of(store, status))
        self._known[folder] = (entry, store, size)
        return entry


def _key_of(folder: Path) -> str:
    """A hash of a journal's first line, which holds a random id and is never written again."""
    try:
        with (folder / JOURNAL).open("rb") as journal:
            return hashlib.sha256(journal.readline()).hexdigest()[:_KEY_LENGTH]
    except OSError:
        return ""


def _problem(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}."
    return f"Its {JOURNAL} is empty or damaged. Restore the file, or move the folder away."
