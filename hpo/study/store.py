"""What a study remembers: its setup, its trials, its confirmation runs and its verdict.

All of it lies in one Optuna journal. What Optuna has no place for is kept in user attributes.
"""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from hpo.config.edit import Change
from hpo.errors import InputError
from hpo.files import write_text
from hpo.job import Curve, Extent, Outcome, Selection
from hpo.search.records import Confirmation, Lesson, Record, Reference, ranked
from hpo.study.journal import Journal

FORMAT = 1
"""The version of the folder's layout. Every later release must open an earlier one."""

JOURNAL = "study.log"
BASE = "base.config"
SPACE = "space.yaml"
TRIALS = "trials"

MAX_CURVE_POINTS = 50
"""A longer learning curve is thinned, so that the journal stays small."""

_STUDY_ID = 0
"""A journal holds one study, so a trial's id in it is also the trial's number."""

_STORED_OUTCOME_FIELDS = ("state", "value", "curve", "reason", "groups", "seconds")

_OPTUNA_STATES = {
    "complete": TrialState.COMPLETE,
    "stopped": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


@dataclass(frozen=True)
class Setup:
    """How a study was set up. The journal stores these fields by name.

    Attributes:
        schema: The name of the config's schema.
        metric: The metric's name.
        sign: 1 where a lower metric is better, and -1 where a higher one is.
        steps: The length of a full run, or 0 where it is not known.
        seed: The seed of the sampler and of the training.
        identity: Hashes of everything that must stay the same for results to be comparable.
        ranges: A hash of the search space.
        rate_ranges: The ends of each optimizer's range of learning rates.
        workers: How many trials ran at a time.
        blocks: The paths of the optimizer blocks. An empty path stands for the whole file.
        space_path: The space file. It is relative to the study's folder, as `config_path` is, so
            that a copy of a project never writes to the original.
        config_path: The config that is tuned, if it has a file.
        stand_in: The built-in model that was trained in place of the config's own.
        proxy_steps: The length of a search trial, where it is shorter than a full run.
        device: What the trials ran on, or an empty string where the trainer did not say.
        versions: The version of each library that the results depend on.
        format: The `FORMAT` that the study was written in.
        working_folder: Where the trainer is started. Left out, it is the space file's folder.
        after_short_trials: For a study that took over from short runs, how many those were.
    """

    schema: str
    metric: str
    sign: int
    steps: int
    seed: int
    identity: dict[str, str]
    ranges: str
    rate_ranges: dict[str, list[float]]
    workers: int
    blocks: list[str]
    space_path: str
    config_path: str | None
    stand_in: str | None
    proxy_steps: int | None
    device: str
    versions: dict[str, str]
    format: int = FORMAT
    working_folder: str | None = None
    after_short_trials: int | None = None

    def differing_from(self, identity: Mapping[str, str]) -> list[str]:
        """The names of the parts of another identity that this setup does not share."""
        return [name for name, digest in identity.items() if self.identity.get(name) != digest]


@dataclass(frozen=True)
class Findings:
    """What a finished search says besides its winner.

    Attributes:
        edges: One phrase for each setting of the winner that lies at an end of its range.
        mattered: The settings that could not be put back, each with its share of their effect.
    """

    edges: list[str]
    mattered: dict[str, float] = field(default_factory=dict)


class Store:
    """One study's journal, read into typed records. Each change is appended to it at once.

    Attributes:
        folder: The study's folder.
        setup: How the study was set up.
        base_text: The user's config, as it was when the study began.
        records: The search trials, by their number.
    """

    def __init__(self, folder: Path, writable: bool = False) -> None:
        """Opens a study. Only the holder of the folder's lock may open it as `writable`."""
        self.folder = folder
        self._storage = _storage_in(folder, writable)
        self._attributes = dict(self._storage.get_study_user_attrs(_STUDY_ID))
        self.setup = _setup_from_json(self._attributes["setup"], folder)
        self.base_text = (folder / BASE).read_bytes().decode()
        self.records = [_record_of(trial) for trial in self.optuna_trials]

    @classmethod
    def create(cls, folder: Path, name: str, setup: Setup, base_text: str) -> Store:
        """Makes a new folder that holds a study with no trials."""
        folder.mkdir()
        write_text(folder / BASE, base_text)
        storage = _storage_in(folder, writable=True)
        direction = StudyDirection.MINIMIZE if setup.sign > 0 else StudyDirection.MAXIMIZE
        storage.create_new_study([direction], name)
        storage.set_study_user_attr(_STUDY_ID, "setup", dataclasses.asdict(setup))
        return cls(folder, writable=True)

    @property
    def optuna_trials(self) -> list[FrozenTrial]:
        """The trials as stock Optuna reads them."""
        return self._storage.get_all_trials(_STUDY_ID, deepcopy=False)

    @property
    def finished(self) -> list[Record]:
        """The trials that have an outcome of any kind."""
        return [record for record in self.records if record.outcome]

    def ranked(self) -> list[Record]:
        """The complete trials, best first. The earlier of two equals comes first."""
        return ranked(self.records, self.setup.sign)

    @property
    def reference(self) -> Reference:
        """What the baseline showed of the trainer's output. It is empty until that has run."""
        stored = self._attributes.get("reference")
        if not stored:
            return Reference()
        selection = Selection(**stored["selection"]) if stored["selection"] else None
        return Reference(selection, Extent(*stored["extent"]))

    @reference.setter
    def reference(self, reference: Reference) -> None:
        self._remember("reference", dataclasses.asdict(reference))

    @property
    def input_digests(self) -> dict[str, str] | None:
        """A hash of each local file that the trainer reads. A study of opt-hpo 0.1 has none."""
        return self._attributes.get("inputs")

    @input_digests.setter
    def input_digests(self, digests: dict[str, str] | None) -> None:
        self._remember("inputs", digests)

    @property
    def confirmation(self) -> Confirmation | None:
        """The verdict, if confirmation has run since the last trial finished."""
        stored = self._unless_outdated("verdict")
        return Confirmation.from_json(stored) if stored else None

    @confirmation.setter
    def confirmation(self, confirmation: Confirmation) -> None:
        self._remember("verdict", confirmation.to_json())

    @property
    def spent_tests(self) -> list[int]:
        """For each test that began and did not end in `improved`, how many trials had finished."""
        return list(self._attributes.get("spent tests", ()))

    @spent_tests.setter
    def spent_tests(self, trial_counts: list[int]) -> None:
        self._remember("spent tests", trial_counts)

    @property
    def lesson(self) -> Lesson | None:
        """What this study learned from the one that it replaced, if it did."""
        stored = self._attributes.get("lesson")
        return Lesson(**stored) if stored else None

    @lesson.setter
    def lesson(self, lesson: Lesson) -> None:
        self._remember("lesson", lesson._asdict())

    @property
    def findings(self) -> Findings | None:
        """The findings, if they were made since the last trial finished."""
        stored = self._unless_outdated("findings")
        return Findings(stored["edges"], stored["mattered"]) if stored else None

    @findings.setter
    def findings(self, findings: Findings) -> None:
        self._remember("findings", dataclasses.asdict(findings) | {"trials": len(self.finished)})

    def go_on_from(self, old: Store) -> None:
        """Takes over the lesson and the spent tests of a study whose trials this one has copied."""
        if old.lesson:
            self.lesson = old.lesson
        if old is not self and old.spent_tests:
            # The trials are numbered anew, so none of those tests may pass for the present one.
            self.spent_tests = [0 for _ in old.spent_tests]

    def update(self, setup: Setup) -> None:
        """Replaces the setup."""
        self._remember("setup", dataclasses.asdict(setup))
        self.setup = setup

    def add(
        self,
        record: Record,
        params: Mapping[str, Any],
        distributions: Mapping[str, BaseDistribution],
    ) -> None:
        """Stores a trial before it starts, so that it is run again after a crash."""
        assert record.number == len(self.records)
        attributes: dict[str, Any] = {
            "settings": record.settings,
            "changes": record.changes,
            "rates": record.rates,
        }
        if record.is_simplified:
            attributes["simplified"] = True
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=dict(params),
            distributions=dict(distributions),
            user_attrs=attributes,
        )
        self._storage.create_new_trial(_STUDY_ID, trial)
        self.records.append(record)

    def revise(self, record: Record) -> None:
        """Stores the new settings and rates of a trial that has not finished."""
        self._storage.set_trial_user_attr(record.number, "settings", record.settings)
        self._storage.set_trial_user_attr(record.number, "rates", record.rates)

    def finish(self, number: int, outcome: Outcome) -> None:
        """Stores a trial's outcome. The state goes last, so a crash leaves the trial unfinished."""
        outcome = dataclasses.replace(outcome, curve=_thinned(outcome.curve))
        for step, value in outcome.curve:
            # A trainer that names no steps has its reports counted as -1, -2 and so on.
            self._storage.set_trial_intermediate_value(number, abs(step), value)
        self._storage.set_trial_user_attr(number, "outcome", _outcome_to_json(outcome))
        values = None if outcome.value is None else [outcome.value]
        self._storage.set_trial_state_values(number, _OPTUNA_STATES[outcome.state], values)
        self.records[number].outcome = outcome

    def rerun(self, name: str) -> Outcome | None:
        """The outcome of a confirmation run, if it has been made."""
        stored = self._attributes.get(f"confirmation run {name}")
        return _outcome_from_json(stored) if stored else None

    def add_rerun(self, name: str, outcome: Outcome) -> None:
        """Stores a confirmation run apart from the trials, so that samplers and counts skip it."""
        outcome = dataclasses.replace(outcome, curve=_thinned(outcome.curve))
        self._remember(f"confirmation run {name}", _outcome_to_json(outcome))

    def _unless_outdated(self, key: str) -> dict[str, Any] | None:
        """An attribute that holds only until a further trial finishes."""
        stored: dict[str, Any] | None = self._attributes.get(key)
        if stored and stored["trials"] == len(self.finished):
            return stored
        return None

    def _remember(self, key: str, value: object) -> None:
        """Sets an attribute of the study. An unchanged one is not written again."""
        if self._attributes.get(key) != value:
            self._storage.set_study_user_attr(_STUDY_ID, key, value)
            self._attributes[key] = value


def holds_study(folder: Path) -> bool:
    """Whether a folder is a study's."""
    return (folder / JOURNAL).is_file()


def stored_setup(folder: Path) -> Setup:
    """The latest setup of a study, read without building its trials."""
    latest = None
    with (folder / JOURNAL).open("rb") as journal:
        for line in journal:
            is_whole = line.endswith(b"\n")
            if is_whole and b'"user_attr":{"setup":' in line:
                latest = line
    if latest is None:
        raise InputError(
            f"{folder / JOURNAL} holds no study. Move its folder, or give the space another name."
        )
    return _setup_from_json(json.loads(latest)["user_attr"]["setup"], folder)


def path_from(folder: Path, stored_path: str) -> Path:
    """The absolute form of a path that a setup holds relative to its study's folder."""
    return Path(os.path.normpath(folder.resolve() / stored_path))


def short_hash(value: object) -> str:
    """A hash of a value's `repr`. Studies store these, so neither of the two may change."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _storage_in(folder: Path, writable: bool) -> optuna.storages.JournalStorage:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna.storages.JournalStorage(Journal(folder / JOURNAL, writable))


def _thinned(curve: Curve) -> Curve:
    """At most `MAX_CURVE_POINTS` evenly spaced points of a curve, with the last among them."""
    if not curve:
        return []
    stride = math.ceil(len(curve) / MAX_CURVE_POINTS)
    first = (len(curve) - 1) % stride
    return curve[first::stride]


def _setup_from_json(stored: Mapping[str, Any], folder: Path) -> Setup:
    if stored["format"] > FORMAT:
        raise InputError(
            f"{folder} has format {stored['format']}, from a later opt-hpo. Upgrade to open it."
        )
    return Setup(**stored)


def _record_of(trial: FrozenTrial) -> Record:
    stored = trial.user_attrs
    changes = [Change.from_json(change) for change in stored["changes"]]
    outcome = _outcome_from_json(stored["outcome"]) if trial.state.is_finished() else None
    is_simplified = stored.get("simplified", False)
    return Record(
        trial.number, stored["settings"], changes, stored["rates"], outcome, is_simplified
    )


def _outcome_to_json(outcome: Outcome) -> dict[str, Any]:
    stored = {name: getattr(outcome, name) for name in _STORED_OUTCOME_FIELDS}
    if outcome.on_all_rows is not None:
        stored["on_all_rows"] = outcome.on_all_rows
    if outcome.other_metrics:
        stored["other_metrics"] = outcome.other_metrics
    return stored


def _outcome_from_json(stored: Mapping[str, Any]) -> Outcome:
    fields = dict(stored)
    fields["curve"] = [(step, value) for step, value in stored["curve"]]
    return Outcome(**fields)
