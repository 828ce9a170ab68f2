"""The tables of the pages: all trials, the settings of two trials, and two studies."""

from collections.abc import Sequence
from typing import NamedTuple

from hpo.study.view import SettingValue, StudyView, TrialView
from hpo.views import advice
from hpo.views.terminal import summary, words

_EXACT_DIGITS = 12
"""Enough to show a setting as its config has it, and too few to show a float's rounding error."""


class Cell(NamedTuple):
    """A cell of the table of trials. A number is sorted by its value, and not by its text."""

    text: str
    number: float | None = None


class TrialRow(NamedTuple):
    """A row of the table of trials. Its cells follow the trial's number and state."""

    trial: TrialView
    state: str
    cells: list[Cell]
    details: str


class Pair(NamedTuple):
    """A row of a table that sets two things side by side."""

    name: str
    first: str
    second: str


def trial_columns(view: StudyView) -> list[str]:
    """The heading of each of a row's `cells`."""
    return [view.metric.name, "seconds", *_main_names(view)]


def trial_rows(view: StudyView) -> list[TrialRow]:
    """The running trials, then the finished ones with the best first, then the interrupted."""
    unfinished = [trial for trial in view.trials if trial.state is None]
    is_running = view.status.state == "running"
    trials = [*unfinished, *view.rows] if is_running else [*view.rows, *unfinished]
    main_names = _main_names(view)
    rows = []
    for trial in trials:
        seconds = Cell(f"{trial.rounded_seconds:.1f}", trial.seconds) if trial.state else Cell("")
        cells = [_cell(trial.value), seconds]
        cells += [_cell(trial.settings.get(name)) for name in main_names]
        rows.append(TrialRow(trial, view.state_of(trial), cells, summary.details(view, trial)))
    return rows


def settings(first: TrialView | None, second: TrialView | None) -> list[Pair]:
    """Every setting that either of two trials has."""
    sides = [trial.settings if trial else {} for trial in (first, second)]
    names = dict.fromkeys(name for side in reversed(sides) for name in side)
    return [
        Pair(name, *(words.number(side.get(name), _EXACT_DIGITS) for side in sides))
        for name in names
    ]


def studies(first: StudyView, second: StudyView) -> list[Pair]:
    """The results and the setup of two studies."""
    return _paired([_results(view) | reproduction(view) for view in (first, second)])


def reproduction(view: StudyView) -> dict[str, str]:
    """What is needed to reproduce a study, by name."""
    run = view.reproduction
    rows = {
        "versions": ", ".join(f"{name} {version}" for name, version in run.versions.items()),
        "seed": f"{run.seed}, with {run.workers} at a time",
        "device": run.device or "whatever the trainer chose",
    }
    if run.steps:
        in_search = f"; {run.proxy_steps} in the search" if run.proxy_steps else ""
        rows["steps"] = f"{run.steps}{in_search}"
    return rows | {f"{name} fingerprint": digest for name, digest in run.fingerprints.items()}


def differences_in_setup(first: StudyView, second: StudyView) -> list[str]:
    """The names of what differs between two studies, and makes their values hard to compare."""
    setups = []
    for view in (first, second):
        run = view.reproduction
        own = {"metric": str(view.metric), "steps": f"{run.steps} {run.proxy_steps}"}
        setups.append(own | dict(run.fingerprints))
    return [pair.name for pair in _paired(setups) if pair.first != pair.second]


def _results(view: StudyView) -> dict[str, str]:
    return {
        "state": view.status.state,
        "verdict": f"{view.verdict} ({advice.title(view)})",
        "metric": f"{view.metric.name}, {view.metric.better} is better",
        "gain on fresh runs": summary.gain_with_interval(view.comparison)
        if view.comparison
        else "",
        "baseline in the search": words.number(view.baseline and view.baseline.value),
        "winner in the search": words.number(view.winner and view.winner.value),
        "finished trials": str(len(view.finished)),
    }


def _paired(sides: Sequence[dict[str, str]]) -> list[Pair]:
    first, second = sides
    return [Pair(name, first.get(name, ""), second.get(name, "")) for name in first | second]


def _main_names(view: StudyView) -> list[str]:
    return [name for name in view.setting_names if words.is_main(name)]


def _cell(value: SettingValue) -> Cell:
    return Cell(words.number(value), value if isinstance(value, float) else None)
