"""The view model: everything that is shown of a study, as one typed object.

The terminal, `summary.json`, `trials.csv`, the report and the dashboard all show a `StudyView`,
and none of them reads the journal. So they cannot disagree on the winner, the verdict or a count.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

from hpo.config.edit import Change, apply
from hpo.config.scanner import Tree
from hpo.errors import InputError
from hpo.job import LOG, Curve, Outcome, State
from hpo.search.records import (
    Comparison,
    Confirmation,
    Record,
    Verdict,
    real_run_name,
    winner_number,
)
from hpo.study import texts
from hpo.study.lookup import is_set_aside
from hpo.study.status import RunStatus, read_status
from hpo.study.store import BASE, TRIALS, Findings, Store, path_from

type SettingValue = str | int | float | bool | list[SettingValue] | None
"""The value that a trial has for one name of the search space."""

STATES: tuple[State, ...] = ("complete", "stopped", "diverged", "failed")
"""The ways in which a trial can end, in the order in which they are listed."""

_SHOWN_IN_CLEAR = ("steps", "seed", "metric")
"""The parts of a study's identity that are shown by their values, and so need no fingerprint."""


@dataclass(frozen=True)
class Metric:
    """The metric that a study tunes. Its sign is 1 where lower is better, and -1 otherwise."""

    name: str
    sign: int

    @property
    def goal(self) -> Literal["minimize", "maximize"]:
        return "minimize" if self.sign > 0 else "maximize"

    @property
    def better(self) -> Literal["lower", "higher"]:
        return "lower" if self.sign > 0 else "higher"


@dataclass(frozen=True)
class TrialView:
    """One search trial.

    Attributes:
        number: Its place in the study. Trial 0 is the baseline.
        state: How it ended. It is None while the trial runs, and after it was interrupted.
        value: Its metric, if it is complete.
        seconds: How long it trained.
        reason: Why it is not complete, or an empty string.
        curve: The metric at each step that was reported. Where the trainer names no steps, its
            reports are counted as -1, -2 and so on.
        settings: Its point in the search space.
        changes: What makes its config from the base config.
    """

    number: int
    state: State | None
    value: float | None
    seconds: float
    reason: str
    curve: Sequence[tuple[int, float]]
    settings: Mapping[str, SettingValue]
    changes: Sequence[Change]

    @property
    def is_baseline(self) -> bool:
        return self.number == 0

    @property
    def rounded_seconds(self) -> float:
        """Its time to the millisecond, as tables give it."""
        return round(self.seconds, 3)


@dataclass(frozen=True)
class Reproduction:
    """What is needed to reproduce a study. `hpo.study.store.Setup` describes the fields.

    Attributes:
        fingerprints: A hash each of such things as the config, the data and the model.
    """

    steps: int
    proxy_steps: int | None
    seed: int
    workers: int
    device: str
    versions: Mapping[str, str]
    fingerprints: Mapping[str, str]


@dataclass(frozen=True)
class RealFigures:
    """The metric as the user's own trainer gave it. It is None for a run that did not finish."""

    baseline: float | None
    best: float | None


@dataclass(frozen=True)
class Sources:
    """The user's files that a study was made from. They may since have changed or gone.

    Attributes:
        space_file: The space file.
        config_file: The config that was tuned, if it had a file.
        inputs: The local files and folders that the trainer reads.
    """

    space_file: Path
    config_file: Path | None
    inputs: Sequence[Path]


@dataclass(frozen=True)
class StudyView:
    """A study at one moment. Trials that finish later do not change it.

    Attributes:
        folder: The study's folder.
        metric: What is tuned.
        trials: All search trials, by their number.
        ranked: The complete trials, best first.
        confirmation: The verdict and what it rests on, unless a trial has finished since.
        findings: What else the search found, unless a trial has finished since.
        stand_in: The built-in model that was trained in place of the config's own.
        schema: The name of the config's schema.
        base_text: The user's config, as it was when the study began.
        block_paths: The paths of the optimizer blocks. An empty one stands for the whole file.
        rate_ranges: The ends of each optimizer's range of learning rates.
        reproduction: What is needed to reproduce the study.
        sources: The files that it was made from.
        status: How its latest run is going, or how that ended.
        date: When a trial last started or ended. It is None until one has.
        real_runs: For a replay, the runs that the real trainer has made, by the trial's number.
    """

    folder: Path
    metric: Metric
    trials: Sequence[TrialView]
    ranked: Sequence[TrialView]
    confirmation: Confirmation | None
    findings: Findings | None
    stand_in: str | None
    schema: str
    base_text: str
    block_paths: Sequence[str]
    rate_ranges: Mapping[str, Sequence[float]]
    reproduction: Reproduction
    sources: Sources
    status: RunStatus
    date: datetime | None
    real_runs: Mapping[int, Outcome] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def is_set_aside(self) -> bool:
        """Whether a later study of the same space file has taken this one's name."""
        return is_set_aside(self.folder.resolve())

    @property
    def config_name(self) -> str:
        """The name of the file that was tuned."""
        config_file = self.sources.config_file
        return config_file.name if config_file else BASE

    @property
    def verdict(self) -> Verdict:
        return self.confirmation.verdict if self.confirmation else "unconfirmed"

    @property
    def comparison(self) -> Comparison | None:
        """The finalist against the baseline, where the verdict rests on that."""
        return self.confirmation.comparison if self.confirmation else None

    @property
    def baseline(self) -> TrialView | None:
        """The trial of the user's own config. It is None until that has started."""
        return self.trials[0] if self.trials else None

    @property
    def winner(self) -> TrialView | None:
        """The trial that `best.config` holds. It is None until a trial is complete.

        Confirmation chooses it, and so it need not have the best value in the search.
        """
        number = winner_number(self.confirmation)
        if number is None:
            return self.ranked[0] if self.ranked else None
        return self.trials[number]

    @property
    def winner_title(self) -> str:
        """What to call the winner. Until there is a verdict, it is only the best so far."""
        return "winner" if self.confirmation else "best so far"

    @property
    def real_trainer(self) -> RealFigures | None:
        """What the real trainer gave for the baseline and for the winner, once it has run both."""
        if self.winner is None or not {0, self.winner.number} <= self.real_runs.keys():
            return None
        return RealFigures(self.real_runs[0].value, self.real_runs[self.winner.number].value)

    @property
    def winner_text(self) -> str:
        """The user's whole file with the winner's values. Raises `InputError` if there is none."""
        return self.text_of(self.require_winner())

    @cached_property
    def diff(self) -> str:
        """What the winner changes. It is empty where there is no winner, or the baseline won."""
        return self.diff_of(self.winner) if self.winner else ""

    @property
    def edges(self) -> Sequence[str]:
        """One phrase for each setting of the winner that lies at an end of its range."""
        return self.findings.edges if self.findings else ()

    @cached_property
    def finished(self) -> Sequence[TrialView]:
        """The trials that have ended in any way, by their number."""
        return [trial for trial in self.trials if trial.state]

    @cached_property
    def rows(self) -> Sequence[TrialView]:
        """The finished trials as tables list them: the best first, then the others by state."""
        incomplete = [trial for trial in self.finished if trial.state != "complete"]
        incomplete.sort(key=lambda trial: STATES.index(trial.state))
        return [*self.ranked, *incomplete]

    @cached_property
    def counts(self) -> Mapping[State, int]:
        """How many trials ended in each way."""
        counted = Counter(trial.state for trial in self.finished)
        return {state: counted[state] for state in STATES}

    @cached_property
    def setting_names(self) -> Sequence[str]:
        """Every setting that any finished trial has, in the order in which tables list them."""
        return list(dict.fromkeys(name for trial in self.finished for name in trial.settings))

    @cached_property
    def base_tree(self) -> Tree:
        """The base config, scanned once for the texts of all trials."""
        return Tree(self.base_text)

    def require_winner(self) -> TrialView:
        """The winner. Raises `InputError` if there is none yet."""
        if self.winner is None:
            raise InputError(f"{self.folder} has no complete trial yet, and so no winner.")
        return self.winner

    def require_trial(self, number: int) -> TrialView:
        """The trial that a user asked for. Raises `InputError` if there is no such trial."""
        last = len(self.trials) - 1
        if not 0 <= number <= last:
            raise InputError(f"{self.folder} has no trial {number}. It has 0 to {last}.")
        return self.trials[number]

    def state_of(self, trial: TrialView) -> str:
        """How a trial ended, or else whether it is `running` or was `interrupted`."""
        if trial.state:
            return trial.state
        return "running" if self.status.state == "running" else "interrupted"

    def curve_of(self, trial: TrialView) -> Curve:
        """A trial's learning curve: so far while it runs, and else leading to its value.

        The engine scores a curve on fewer rows than the result, which may be easier or harder than
        the rest. Its curves are shifted by that difference, as measured at their end. Any other
        trainer may stop reporting before the end, and the result is then the curve's last point. A
        metric that is the best of a run is on the curve already.
        """
        if trial.state is None:
            curve = list(self.status.curves.get(str(trial.number), ()))
        else:
            curve = list(trial.curve)
        measured = self.baseline if trial.value is None else trial
        is_from_engine = bool(self.reproduction.device)
        if is_from_engine and measured and measured.value is not None and measured.curve:
            _, last_point = measured.curve[-1]
            return [(step, measured.value + (point - last_point)) for step, point in curve]
        if not curve or trial.value is None or any(value == trial.value for _, value in curve):
            return curve
        last_step, _ = curve[-1]
        if last_step < 0:
            return [*curve, (last_step - 1, trial.value)]
        length = self.reproduction.proxy_steps or self.reproduction.steps
        if last_step < length:
            return [*curve, (length, trial.value)]
        return [*curve[:-1], (last_step, trial.value)]

    def text_of(self, trial: TrialView) -> str:
        """The user's whole file, with a trial's values."""
        return apply(self.base_tree, trial.changes)

    def blocks_of(self, trial: TrialView) -> str:
        """Only the optimizer blocks of a trial's config."""
        return texts.blocks_only(self.text_of(trial), self.block_paths)

    def diff_of(self, trial: TrialView) -> str:
        """What a trial changes in the user's file, in the form that `patch` takes."""
        return texts.unified_diff(self.base_text, self.text_of(trial), self.config_name)

    def log_of(self, trial: TrialView) -> Path:
        """Where a trial's log is. Only a trial of a command or a function has one."""
        return self.folder / TRIALS / str(trial.number) / LOG


def view_of(store: Store, status: RunStatus | None = None) -> StudyView:
    """The view model of a study as it is now. Left out, the status is read from its folder."""
    setup = store.setup
    trials = [_trial_view(record) for record in store.records]
    return StudyView(
        folder=store.folder,
        metric=Metric(setup.metric, setup.sign),
        trials=trials,
        ranked=[trials[record.number] for record in store.ranked()],
        confirmation=store.confirmation,
        findings=store.findings,
        stand_in=setup.stand_in,
        schema=setup.schema,
        base_text=store.base_text,
        block_paths=setup.blocks,
        rate_ranges=setup.rate_ranges,
        reproduction=_reproduction(store),
        sources=_sources(store),
        status=status or read_status(store.folder) or _inferred_status(store),
        date=_date(store),
        real_runs=_real_runs(store),
    )


def read_view(folder: Path) -> StudyView:
    """The view model of the study in a folder. A run may be writing to it meanwhile."""
    # The status is read first, so that a run never looks finished without its last results.
    status = read_status(folder)
    return view_of(Store(folder), status)


def _trial_view(record: Record) -> TrialView:
    outcome = record.outcome
    return TrialView(
        number=record.number,
        state=outcome.state if outcome else None,
        value=record.value,
        seconds=outcome.seconds if outcome else 0.0,
        reason=outcome.reason if outcome else "",
        curve=outcome.curve if outcome else (),
        settings=record.settings,
        changes=record.changes,
    )


def _inferred_status(store: Store) -> RunStatus:
    """How the run ended, for a study that has no status file."""
    if store.confirmation or store.findings:
        return RunStatus("finished")
    baseline = store.records[0].outcome if store.records else None
    if baseline and baseline.state == "failed":
        cause = baseline.reason.partition("\n")[0]
        return RunStatus("failed", error=f"the baseline failed: {cause}")
    return RunStatus("interrupted")


def _date(store: Store) -> datetime | None:
    dates = [trial.datetime_complete or trial.datetime_start for trial in store.optuna_trials]
    latest = max(filter(None, dates), default=None)
    return latest.astimezone() if latest else None


def _real_runs(store: Store) -> dict[int, Outcome]:
    runs = {record.number: store.rerun(real_run_name(record)) for record in store.records}
    return {number: outcome for number, outcome in runs.items() if outcome}


def _reproduction(store: Store) -> Reproduction:
    setup = store.setup
    fingerprints = {
        name: digest
        for name, digest in setup.identity.items()
        if digest and name not in _SHOWN_IN_CLEAR
    }
    return Reproduction(
        steps=setup.steps,
        proxy_steps=setup.proxy_steps,
        seed=setup.seed,
        workers=setup.workers,
        device=setup.device,
        versions=setup.versions,
        fingerprints=fingerprints,
    )


def _sources(store: Store) -> Sources:
    setup = store.setup
    space_file = path_from(store.folder, setup.space_path)
    config_file = path_from(store.folder, setup.config_path) if setup.config_path else None
    working_folder = space_file.parent
    if setup.working_folder:
        working_folder = path_from(store.folder, setup.working_folder)
    inputs = [working_folder / name for name in store.input_digests or ()]
    return Sources(space_file, config_file, inputs)
