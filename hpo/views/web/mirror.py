"""Studies' folders as one Optuna storage in memory, with what only we can show added. The folders are only read."""

import functools
import json
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from optuna_dashboard import save_plotly_graph_object

from hpo.errors import InputError
from hpo.search.records import Record
from hpo.study.results import Results
from hpo.study.store import JOURNAL, Store
from hpo.trainers import trial_folder
from hpo.views.terminal import summary, words
from hpo.views.web import figures, report

IDLE_SHARE = 0.9
"""Of the time, at least, in which nothing is read again. A run on the same cores hardly notices the rest."""


@dataclass
class _Copy:
    study: optuna.Study
    results: Results
    stamp: tuple[int, int]
    """The journal's inode and size."""
    trials: list[int] = field(default_factory=list)
    finished: set[int] = field(default_factory=set)


class Mirror:
    def __init__(self, folders: Callable[[], list[Path]]) -> None:
        self.storage = optuna.storages.InMemoryStorage()
        self._folders, self._lock, self._rested = folders, threading.Lock(), 0.0
        self._copies: dict[Path, _Copy] = {}

    def results(self, study_id: int) -> Results | None:
        return next(
            (copy.results for copy in self._copies.values() if copy.study._study_id == study_id),
            None,
        )

    def study_ids(self) -> list[int]:
        return [copy.study._study_id for copy in self._copies.values()]

    def refresh(self) -> None:
        with self._lock:
            if (began := time.monotonic()) < self._rested:
                return
            for folder in self._folders():
                try:
                    self._refresh(folder)
                except OSError, InputError:
                    continue  # It is being moved aside, or is damaged. The others are still shown.
            self._rested = began + (time.monotonic() - began) / (1 - IDLE_SHARE)

    def _refresh(self, folder: Path) -> None:
        status, copy = (folder / JOURNAL).stat(), self._copies.get(folder)
        stamp = status.st_ino, status.st_size
        if copy and copy.stamp == stamp:
            return
        results = Results(Store(folder))
        if copy and (copy.stamp[0] != stamp[0] or copy.stamp[1] > stamp[1]):
            self.storage.delete_study(self._copies.pop(folder).study._study_id)
        if folder not in self._copies:
            goal = StudyDirection.MINIMIZE if results.setup.sign > 0 else StudyDirection.MAXIMIZE
            study = optuna.create_study(
                storage=self.storage, study_name=folder.resolve().name, direction=goal
            )
            self.storage.set_study_system_attr(
                study._study_id, "study:metric_names", [_label(results.setup.metric)]
            )
            self._copies = self._copies | {folder: _Copy(study, results, stamp)}
        copy = self._copies[folder]
        copy.results, copy.stamp = results, stamp
        for record, trial in zip(results.store.records, results.store.trials, strict=True):
            self._copy_trial(copy, record, trial)
        self._describe(copy)

    def _copy_trial(self, copy: _Copy, record: Record, trial: FrozenTrial) -> None:
        is_new = record.number == len(copy.trials)
        if is_new:
            running = optuna.trial.create_trial(
                state=TrialState.RUNNING,
                params={_label(name): value for name, value in trial.params.items()},
                distributions={_label(name): each for name, each in trial.distributions.items()},
            )
            running.datetime_start = trial.datetime_start
            copy.trials.append(self.storage.create_new_trial(copy.study._study_id, running))
        trial_id, outcome = copy.trials[record.number], record.outcome
        if is_new or (outcome and record.number not in copy.finished):
            self._note(copy, f"{trial_id}:", self._trial_note(copy, record))
        if outcome and record.number not in copy.finished:
            copy.finished.add(record.number)
            for step, value in trial.intermediate_values.items():
                self.storage.set_trial_intermediate_value(trial_id, step, value)
            self.storage.set_trial_user_attr(trial_id, "outcome", outcome.state)
            self.storage.set_trial_state_values(trial_id, trial.state, trial.values)
            self.storage.get_trial(trial_id).datetime_complete = trial.datetime_complete

    def _trial_note(self, copy: _Copy, record: Record) -> str:
        results, link = copy.results, f"/studies/{copy.study._study_id}/{record.number}"
        parts = [_fenced(record.outcome.reason)] if record.outcome and record.outcome.reason else []
        parts += [
            f"**Its optimizer** ([the whole file]({link}.config))",
            _fenced(results.blocks(record)),
        ]
        parts += (
            ["**Against the baseline**", _fenced(results.diff(record), "diff")]
            if record.changes
            else []
        )
        if (log := results.log(record)).is_file():
            parts += [
                f"**The end of its log** ([all of it]({link}.log))",
                _fenced(trial_folder.tail(log)),
            ]
        return "\n\n".join(parts)

    def _describe(self, copy: _Copy) -> None:
        results, link = copy.results, f"[The report](/studies/{copy.study._study_id}/report.html)"
        text = "\n".join([summary.verdict(results).plain, *summary.facts(results)])
        diff = (
            _fenced(results.diff(results.best), "diff")
            if results.best and results.best.changes
            else ""
        )
        self._note(
            copy, "", "\n\n".join([f"## {report.advice(results)}", _fenced(text), diff, link])
        )
        copy.study.set_user_attr("verdict", text)
        for place, figure in enumerate(figures.figures(results)):
            drawn = SimpleNamespace(to_json=functools.partial(json.dumps, figure.plotly(place)))
            name = re.sub(r"[^A-Za-z0-9]", "-", f"hpo {figure.title}")
            save_plotly_graph_object(copy.study, drawn, graph_object_id=name)

    def _note(self, copy: _Copy, owner: str, body: str) -> None:
        """As `optuna_dashboard.save_note` does, which reads all notes for each one that it saves."""
        for key, value in (("note_ver", time.time_ns() // 10**6), ("note_str:0", body)):
            self.storage.set_study_system_attr(
                copy.study._study_id, f"dashboard:{owner}{key}", value
            )


def _label(name: str) -> str:
    """Short, and with nothing that a plot would read as markup."""
    short = re.sub(r"learning_rate\b", "lr", name.replace("optimizer_config", "block"))
    short = re.sub(r"_optimizer_value|initial_|_value|_learning_rate", "", short)
    return short.replace("<", "\u2039").replace(">", "\u203a")


def _fenced(text: str, language: str = "text") -> str:
    """As Markdown that shows it as it is."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{words.harmless(text).rstrip()}\n{fence}"
