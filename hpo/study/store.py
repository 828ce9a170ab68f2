"""What a study remembers: how it was set up, its trials, its confirmation runs and its verdict."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.study import StudyDirection
from optuna.trial import TrialState

from hpo.config.edit import Change
from hpo.errors import InputError
from hpo.files import write_text
from hpo.job import Extent, Outcome, Selection
from hpo.search.records import Confirmation, Record, Reference, ranked
from hpo.study.journal import Journal

FORMAT = 1
JOURNAL, BASE, SPACE, TRIALS = "study.log", "base.config", "space.yaml", "trials"
MAX_CURVE = 50

_STORED_OF_AN_OUTCOME = ("state", "value", "curve", "reason", "groups", "seconds")

_STATES = {
    "complete": TrialState.COMPLETE,
    "stopped": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


@dataclass(frozen=True)
class Setup:
    schema: str
    metric: str
    sign: int
    steps: int
    seed: int
    identity: dict[str, str]
    """Hashes of everything that must stay the same for results to be comparable."""
    ranges: str
    """A hash of the search space."""
    rate_ranges: dict[str, list[float]]
    """The ends of each optimizer's range of rates."""
    workers: int
    blocks: list[str]
    """The paths of the optimizer blocks."""
    space_path: str
    config_path: str | None
    """Both are relative to the study's folder, so that a copy of a project never writes to the original."""
    stand_in: str | None
    """The built-in model that was trained in place of the config's own."""
    proxy_steps: int | None
    device: str
    versions: dict[str, str]
    format: int = FORMAT


class Store:
    def __init__(self, folder: Path, writable: bool = False) -> None:
        self.folder = folder
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._storage = optuna.storages.JournalStorage(Journal(folder / JOURNAL, writable))
        self._attributes = dict(self._storage.get_study_user_attrs(0))
        self.setup = _setup(self._attributes["setup"], folder)
        self.base_text = (folder / BASE).read_bytes().decode()
        self.records = [_record(trial) for trial in self.trials]

    @classmethod
    def create(cls, folder: Path, name: str, setup: Setup, base_text: str) -> Store:
        folder.mkdir()
        write_text(folder / BASE, base_text)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage = optuna.storages.JournalStorage(Journal(folder / JOURNAL, writable=True))
        storage.create_new_study(
            [StudyDirection.MINIMIZE if setup.sign > 0 else StudyDirection.MAXIMIZE], name
        )
        storage.set_study_user_attr(0, "setup", dataclasses.asdict(setup))
        return cls(folder, writable=True)

    @property
    def trials(self) -> list[optuna.trial.FrozenTrial]:
        return self._storage.get_all_trials(0, deepcopy=False)

    @property
    def finished(self) -> list[Record]:
        return [record for record in self.records if record.outcome]

    @property
    def reference(self) -> Reference:
        stored = self.recall("reference")
        if not stored:
            return Reference()
        return Reference(
            stored["selection"] and Selection(**stored["selection"]), Extent(*stored["extent"])
        )

    @reference.setter
    def reference(self, reference: Reference) -> None:
        self.remember("reference", dataclasses.asdict(reference))

    @property
    def input_digests(self) -> dict[str, str] | None:
        """A hash of each local file that the trainer reads. A study of opt-hpo 0.1 has none."""
        digests: dict[str, str] | None = self.recall("inputs")
        return digests

    @input_digests.setter
    def input_digests(self, digests: dict[str, str] | None) -> None:
        self.remember("inputs", digests)

    @property
    def confirmation(self) -> Confirmation | None:
        """The verdict, if confirmation has run since the last trial finished."""
        stored = self.recall("verdict")
        if not stored or stored["trials"] != len(self.finished):
            return None
        return Confirmation.from_json(stored)

    @confirmation.setter
    def confirmation(self, confirmation: Confirmation) -> None:
        self.remember("verdict", confirmation.to_json())

    def update(self, setup: Setup) -> None:
        self.remember("setup", dataclasses.asdict(setup))
        self.setup = setup

    def ranked(self) -> list[Record]:
        """The complete trials, best first. The earlier of two equals comes first."""
        return ranked(self.records, self.setup.sign)

    def add(
        self, record: Record, params: Mapping[str, Any], distributions: Mapping[str, Any]
    ) -> None:
        """Notes a trial before it starts, so that it is run again after a crash."""
        assert record.number == len(self.records)
        attributes = {"settings": record.settings, "changes": record.changes, "rates": record.rates}
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=dict(params),
            distributions=dict(distributions),
            user_attrs=attributes,
        )
        self._storage.create_new_trial(0, trial)
        self.records.append(record)

    def revise(self, record: Record) -> None:
        """Stores the new settings and rates of a trial that has not finished."""
        self._storage.set_trial_user_attr(record.number, "settings", record.settings)
        self._storage.set_trial_user_attr(record.number, "rates", record.rates)

    def finish(self, number: int, outcome: Outcome) -> None:
        stride = -(-len(outcome.curve) // MAX_CURVE) or 1
        outcome = dataclasses.replace(outcome, curve=outcome.curve[::-stride][::-1])
        for step, value in outcome.curve:
            self._storage.set_trial_intermediate_value(number, abs(step), value)
        self._storage.set_trial_user_attr(number, "outcome", _stored(outcome))
        values = None if outcome.value is None else [outcome.value]
        self._storage.set_trial_state_values(number, _STATES[outcome.state], values)
        self.records[number].outcome = outcome

    def rerun(self, name: str) -> Outcome | None:
        """A confirmation run's outcome. They are kept apart from the trials, so that samplers and counts skip them."""
        stored = self.recall(f"confirmation run {name}")
        return _outcome(stored) if stored else None

    def add_rerun(self, name: str, outcome: Outcome) -> None:
        self.remember(f"confirmation run {name}", _stored(dataclasses.replace(outcome, curve=[])))

    def recall(self, key: str) -> Any:
        return self._attributes.get(key)

    def remember(self, key: str, value: Any) -> None:
        if self.recall(key) != value:
            self._storage.set_study_user_attr(0, key, value)
            self._attributes[key] = value


def stored_setup(folder: Path) -> Setup:
    """The latest setup of a study, read without building its trials."""
    with (folder / JOURNAL).open("rb") as journal:
        lines = [
            line for line in journal if b'"user_attr":{"setup":' in line and line.endswith(b"\n")
        ]
    if not lines:
        raise InputError(
            f"{folder / JOURNAL} holds no study. Move its folder, or give the space another name."
        )
    return _setup(json.loads(lines[-1])["user_attr"]["setup"], folder)


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _setup(stored: Mapping[str, Any], folder: Path) -> Setup:
    if stored["format"] > FORMAT:
        raise InputError(
            f"{folder} has format {stored['format']}, from a later opt-hpo. Upgrade to open it."
        )
    return Setup(**stored)


def _stored(outcome: Outcome) -> dict[str, Any]:
    return {name: getattr(outcome, name) for name in _STORED_OF_AN_OUTCOME}


def _record(trial: optuna.trial.FrozenTrial) -> Record:
    stored = trial.user_attrs
    outcome = _outcome(stored["outcome"]) if trial.state.is_finished() else None
    return Record(
        trial.number,
        stored["settings"],
        [*map(Change.from_json, stored["changes"])],
        stored["rates"],
        outcome,
    )


def _outcome(stored: Mapping[str, Any]) -> Outcome:
    return Outcome(**{**stored, "curve": [tuple(point) for point in stored["curve"]]})
