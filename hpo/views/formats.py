"""A study for programs to read: the content of `summary.json` and of `trials.csv`."""

import csv
import dataclasses
import io
import json
from collections.abc import Iterable
from typing import Any

from hpo.study.store import FORMAT
from hpo.study.view import SettingValue, StudyView, TrialView

_LEADING_COLUMNS = ("trial", "state", "value", "seconds")

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet runs a cell that starts with one of these."""


def rows(view: StudyView) -> list[dict[str, SettingValue]]:
    """The finished trials, best first. Every row has every column."""
    return [_row(view, trial) for trial in view.rows]


def csv_text(view: StudyView) -> str:
    """The content of `trials.csv`."""
    table = rows(view)
    header = list(table[0]) if table else _LEADING_COLUMNS
    return as_csv([header, *(row.values() for row in table)])


def as_csv(table: Iterable[Iterable[SettingValue]]) -> str:
    """Some rows as CSV in which no cell is a formula."""
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    for row in table:
        writer.writerow(map(_never_a_formula, row))
    return file.getvalue()


def as_json(content: object) -> str:
    """The text of a JSON file."""
    return json.dumps(content, indent=2) + "\n"


def summary(view: StudyView) -> dict[str, Any]:
    """The content of `summary.json`."""
    winner = view.winner
    findings = view.findings
    reproduction = view.reproduction
    return {
        "format": FORMAT,
        "metric": {"name": view.metric.name, "goal": view.metric.goal},
        "verdict": view.verdict,
        "best": {
            "trial": winner.number if winner else None,
            "value": winner.value if winner else None,
            "settings": winner.settings if winner else None,
        },
        "baseline": {"trial": 0, "value": view.baseline.value if view.baseline else None},
        "trials": dict(view.counts),
        "confirmation": _confirmation(view),
        **_real_trainer(view),
        "mattered": findings.mattered if findings else None,
        "edges": findings.edges if findings else None,
        "steps": reproduction.steps,
        "proxy_steps": reproduction.proxy_steps,
        "seed": reproduction.seed,
        "stand_in": view.stand_in,
        "device": reproduction.device,
        "versions": reproduction.versions,
    }


def summary_json(view: StudyView) -> str:
    """The text of `summary.json`."""
    return as_json(summary(view))


def whole_json(view: StudyView) -> str:
    """The summary and the trials together, as `show --format json` prints them."""
    return as_json({"summary": summary(view), "verdict": view.verdict, "trials": rows(view)})


def _row(view: StudyView, trial: TrialView) -> dict[str, SettingValue]:
    row: dict[str, SettingValue] = {
        "trial": trial.number,
        "state": trial.state,
        "value": trial.value,
        "seconds": trial.rounded_seconds,
    }
    for name in view.setting_names:
        is_taken = name in (*_LEADING_COLUMNS, "reason")
        row[f"search.{name}" if is_taken else name] = trial.settings.get(name)
    row["reason"] = trial.reason or None
    return row


def _never_a_formula(cell: SettingValue) -> SettingValue:
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell


def _real_trainer(view: StudyView) -> dict[str, Any]:
    """The key that only the study of a replay has."""
    figures = view.real_trainer
    return {"real_trainer": dataclasses.asdict(figures)} if figures else {}


def _confirmation(view: StudyView) -> dict[str, Any] | None:
    """What the verdict rests on. The verdict and the count of trials have keys of their own."""
    if view.confirmation is None:
        return None
    fields = view.confirmation.to_json()
    del fields["verdict"], fields["trials"]
    return fields
