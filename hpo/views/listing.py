"""The list of studies, which `opt-hpo list` prints and the dashboard starts with."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from hpo.study.catalog import Entry
from hpo.views import formats
from hpo.views.terminal import summary, words


@dataclass(frozen=True)
class Listed:
    """One study in the list. Of one that cannot be read, only the problem is known.

    Attributes:
        name: The name of its folder.
        state: How its latest run is going or has ended, or `unreadable`.
        verdict: Its verdict.
        metric: The name of its metric.
        gain: The finalist's gain on fresh runs, in the metric's units, where that was measured.
        trials: How many trials have finished.
        date: When a trial last started or ended, in ISO 8601.
        problem: Why it cannot be read, or why its run failed.
    """

    name: str
    state: str
    verdict: str | None = None
    metric: str | None = None
    gain: float | None = None
    trials: int | None = None
    date: str | None = None
    problem: str | None = None

    @property
    def short_date(self) -> str:
        """The day and the minute."""
        return (self.date or "")[: len("2000-01-01T00:00")].replace("T", " ")

    @property
    def short_gain(self) -> str:
        return words.number(self.gain, summary.GAIN_DIGITS)


_COLUMNS = [field.name for field in dataclasses.fields(Listed)]


def listed(entry: Entry) -> Listed:
    """What the list says of a study."""
    view = entry.view
    if view is None:
        return Listed(entry.name, "unreadable", problem=entry.problem)
    return Listed(
        name=entry.name,
        state=view.status.state,
        verdict=view.verdict,
        metric=view.metric.name,
        gain=view.comparison.gain if view.comparison else None,
        trials=len(view.finished),
        date=view.date.isoformat(timespec="seconds") if view.date else None,
        problem=view.status.error or None,
    )


def table(studies: Sequence[Listed]) -> str:
    """The list in plain columns."""
    rows = [_COLUMNS if any(study.problem for study in studies) else [*_COLUMNS[:-1], ""]]
    for study in studies:
        cells = dataclasses.asdict(study) | {"gain": study.short_gain, "date": study.short_date}
        rows.append([words.number(cell) for cell in cells.values()])
    return words.columns(rows) + "\n"


def csv_text(studies: Sequence[Listed]) -> str:
    """The list as CSV, with a header even where it is empty."""
    return formats.as_csv([_COLUMNS, *map(dataclasses.astuple, studies)])


def json_text(studies: Sequence[Listed]) -> str:
    """The list as a JSON array of objects."""
    return formats.as_json([dataclasses.asdict(study) for study in studies])
