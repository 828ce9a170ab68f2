"""A copy of some studies in an Optuna storage in memory, which optuna-dashboard serves.

Notes and figures are added to the copy. The studies' folders are only read.
"""

import json
import logging
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import optuna
from optuna.trial import TrialState
from optuna_dashboard import save_plotly_graph_object

from hpo.errors import InputError
from hpo.study.store import JOURNAL
from hpo.study.view import StudyView, TrialView, read_view
from hpo.views.web import notes
from hpo.views.web.figures import figures
from hpo.views.web.marks import Json

MAX_BUSY_SHARE = 0.1
"""The most of its time that the mirror spends on reading, so that a run hardly notices it."""

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Stamp:
    """The state of a journal's file. A journal only grows, until a new study takes its place."""

    inode: int
    size: int

    @classmethod
    def of(cls, folder: Path) -> _Stamp:
        status = (folder / JOURNAL).stat()
        return cls(status.st_ino, status.st_size)

    def continues(self, earlier: _Stamp) -> bool:
        return self.inode == earlier.inode and self.size >= earlier.size


@dataclass(frozen=True)
class _PlotlyFigure:
    """All that optuna-dashboard needs of a `plotly.graph_objects.Figure`, which is slow to make."""

    content: Json

    def to_json(self) -> str:
        return json.dumps(self.content)


class _StudyCopy:
    """One study in the storage.

    Attributes:
        study_id: Its id in the storage, and so in the dashboard's addresses.
        view: What it shows.
        stamp: The state of the journal that the view was read from.
    """

    def __init__(
        self, storage: optuna.storages.BaseStorage, view: StudyView, stamp: _Stamp
    ) -> None:
        self._storage = storage
        self._study = optuna.create_study(
            storage=storage, study_name=view.name, direction=view.metric.goal
        )
        self.study_id = storage.get_study_id_from_name(view.name)
        self.view = view
        self.stamp = stamp
        self._url = f"/studies/{self.study_id}"
        self._trial_ids: dict[int, int] = {}
        self._finished_numbers: set[int] = set()
        self._set_system_attribute("study:metric_names", [_label(view.metric.name)])

    def update(self, view: StudyView, stamp: _Stamp) -> None:
        """Copies what is new in a later view of the same study."""
        self.view = view
        self.stamp = stamp
        for trial in view.trials:
            is_new = trial.number not in self._trial_ids
            has_just_ended = trial.state is not None and trial.number not in self._finished_numbers
            if is_new:
                self._start(trial)
            if is_new or has_just_ended:
                note = notes.trial_note(view, trial, self._url)
                self._save_note(f"dashboard:{self._trial_ids[trial.number]}", note)
            if has_just_ended:
                self._finish(trial)
        self._save_note("dashboard", notes.study_note(view, self._url))
        self._study.set_user_attr("verdict", notes.verdict_and_facts(view))
        self._save_figures()

    def _start(self, trial: TrialView) -> None:
        original = trial.optuna_trial
        running = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params={_label(name): value for name, value in original.params.items()},
            distributions={_label(name): each for name, each in original.distributions.items()},
        )
        running.datetime_start = original.datetime_start
        self._trial_ids[trial.number] = self._storage.create_new_trial(self.study_id, running)

    def _finish(self, trial: TrialView) -> None:
        original = trial.optuna_trial
        trial_id = self._trial_ids[trial.number]
        self._finished_numbers.add(trial.number)
        for step, value in original.intermediate_values.items():
            self._storage.set_trial_intermediate_value(trial_id, step, value)
        self._storage.set_trial_user_attr(trial_id, "outcome", trial.state)
        self._storage.set_trial_state_values(trial_id, original.state, original.values)
        self._storage.get_trial(trial_id).datetime_complete = original.datetime_complete

    def _save_figures(self) -> None:
        for position, figure in enumerate(figures(self.view)):
            card = _PlotlyFigure(figure.for_dashboard(position))
            card_id = re.sub(r"[^A-Za-z0-9]", "-", f"hpo {figure.title}")
            save_plotly_graph_object(self._study, card, graph_object_id=card_id)

    def _save_note(self, key_prefix: str, markdown: str) -> None:
        """Stores a note as `optuna_dashboard.save_note` does, which reads all notes each time."""
        milliseconds = time.time_ns() // 10**6
        self._set_system_attribute(f"{key_prefix}:note_ver", milliseconds)
        self._set_system_attribute(f"{key_prefix}:note_str:0", markdown)

    def _set_system_attribute(self, key: str, value: int | str | list[str]) -> None:
        self._storage.set_study_system_attr(self.study_id, key, value)


class Mirror:
    """Keeps a storage up to date with some studies' folders. Any thread may use it."""

    def __init__(self, list_folders: Callable[[], list[Path]]) -> None:
        self.storage = optuna.storages.InMemoryStorage()
        self._list_folders = list_folders
        self._copies: dict[Path, _StudyCopy] = {}
        self._lock = threading.Lock()
        self._next_refresh = 0.0
        self._reported: set[str] = set()

    def views(self) -> dict[int, StudyView]:
        """The view of each study, by its id in the storage."""
        with self._lock:
            return {copy.study_id: copy.view for copy in self._copies.values()}

    def refresh(self) -> None:
        """Reads the studies that have changed, unless the last reading was too short a time ago."""
        with self._lock:
            began = time.monotonic()
            if began < self._next_refresh:
                return
            for folder in self._list_folders():
                try:
                    self._refresh(folder)
                except (OSError, InputError) as error:
                    # It is being moved aside, or is damaged. The others are still shown.
                    self._report(f"{folder} cannot be shown: {error}")
            busy_seconds = time.monotonic() - began
            self._next_refresh = began + busy_seconds / MAX_BUSY_SHARE

    def _refresh(self, folder: Path) -> None:
        stamp = _Stamp.of(folder)
        copy = self._copies.get(folder)
        if copy and copy.stamp == stamp:
            return
        view = read_view(folder)
        if copy and not stamp.continues(copy.stamp):
            self.storage.delete_study(copy.study_id)
            del self._copies[folder]
        if folder not in self._copies:
            self._copies[folder] = _StudyCopy(self.storage, view, stamp)
        self._copies[folder].update(view, stamp)

    def _report(self, problem: str) -> None:
        """Logs a problem once, although every refresh meets it again."""
        if problem not in self._reported:
            self._reported.add(problem)
            _logger.warning(problem)


def _label(name: str) -> str:
    """A setting's name for an axis: short, and with nothing that Plotly would read as markup."""
    label = name.replace("optimizer_config", "block")
    label = re.sub(r"learning_rate\b", "lr", label)
    label = re.sub(r"_optimizer_value|initial_|_value|_learning_rate", "", label)
    label = label.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
    return label.replace(">", "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}")
