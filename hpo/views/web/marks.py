"""How trials appear in a figure: as lines and as dots, in the form of Plotly's traces."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpo.study.view import StudyView, TrialView
from hpo.views.terminal import words

type Json = dict[str, Any]
"""A part of a figure, in Plotly's own JSON."""

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
RED = "#d55e00"
GREY = "#6b7280"
DARK_GREY = "#374151"

_LEADER_COLOURS = (BLUE, ORANGE, GREEN, PINK)
"""One for each trial whose line is drawn beside the baseline's."""

_TYPICAL_QUANTILE = 0.75
_RIM_MARGIN = 1.5
"""The rim lies this many times as far from the best value as a typical value does."""

_MANY_TRIALS = 300
"""From this many on, the dots of complete trials are drawn smaller."""

_BEYOND_THE_RIM = "worse than shown"

_MARKERS: dict[str, Json] = {
    "complete": {"color": BLUE, "size": 7, "opacity": 0.6},
    _BEYOND_THE_RIM: {"color": BLUE, "symbol": "triangle-up-open", "size": 7},
    "stopped": {"color": GREY, "symbol": "circle-open", "size": 7},
    "diverged": {"color": RED, "symbol": "x", "size": 8},
    "failed": {"color": RED, "symbol": "square-open", "size": 8},
    "baseline": {"color": DARK_GREY, "symbol": "diamond", "size": 11},
    "winner": {
        "color": ORANGE,
        "symbol": "star",
        "size": 15,
        "line": {"width": 1, "color": DARK_GREY},
    },
}
"""The marker of each kind of dot. Later kinds are drawn on top of earlier ones."""


def escaped(text: object) -> str:
    """A text for a label. Plotly would read some HTML in it."""
    return html.escape(str(text), quote=False)


class Marks:
    """The lines and dots of one study's trials. The study must have a complete trial.

    Attributes:
        compared: The trials that are drawn as lines: the winner, the next best, and the baseline.
        best_value: The best value of the search.
        rim: The worst value that an axis shows. A few terrible trials would flatten the rest, so
            worse values are drawn at the rim, as are trials that have none.
    """

    def __init__(self, view: StudyView) -> None:
        self._view = view
        self._leaders = _leaders(view)
        self.compared = [*self._leaders, view.trials[0]]
        values = [trial.value for trial in view.ranked if trial.value is not None]
        self.best_value = values[0]
        self.rim = _rim(values, view.trials[0].value, view.metric.sign)

    def shown_value(self, trial: TrialView) -> float:
        """Where a trial lies on the metric's axis."""
        if trial.value is None:
            return self.rim
        sign = self._view.metric.sign
        return sign * min(sign * trial.value, sign * self.rim)

    def line(self, trial: TrialView, x: Sequence[float], y: Sequence[float]) -> Json:
        """The line of one of the compared trials."""
        style: Json
        if trial.is_baseline:
            name = "baseline"
            style = {"color": GREY, "dash": "dash", "width": 1.5}
        else:
            name = f"trial {trial.number}"
            style = {"color": _LEADER_COLOURS[self._leaders.index(trial)], "width": 1.5}
        if trial is self._view.winner:
            name += " (winner)"
            style["width"] = 3
        hover = escaped(words.brief(trial.settings))
        return {"x": x, "y": y, "mode": "lines", "name": name, "line": style, "hovertext": hover}

    def dots(self, trials: Sequence[TrialView], x_by_number: Mapping[int, object]) -> list[Json]:
        """One trace for each kind of dot among some finished trials, with the metric as y."""
        groups: dict[str, list[TrialView]] = {kind: [] for kind in _MARKERS}
        for trial in trials:
            groups[self._kind(trial)].append(trial)
        return [
            {
                "x": [x_by_number[trial.number] for trial in group],
                "y": [self.shown_value(trial) for trial in group],
                "hovertext": [_hover_text(trial) for trial in group],
                "hoverinfo": "text+name",
                "mode": "markers",
                "name": kind,
                "marker": self._marker(kind),
            }
            for kind, group in groups.items()
            if group
        ]

    def _kind(self, trial: TrialView) -> str:
        if trial.is_baseline:
            return "baseline"
        if trial is self._view.winner:
            return "winner"
        if trial.value is not None and trial.value != self.shown_value(trial):
            return _BEYOND_THE_RIM
        return str(trial.state)

    def _marker(self, kind: str) -> Json:
        if kind == "complete" and len(self._view.finished) >= _MANY_TRIALS:
            return _MARKERS[kind] | {"size": 4}
        return _MARKERS[kind]


def _leaders(view: StudyView) -> list[TrialView]:
    """The winner and then the best other trials, without the baseline."""
    winner = view.require_winner()
    others = [trial for trial in view.ranked if trial is not winner]
    leaders = [trial for trial in (winner, *others) if not trial.is_baseline]
    return leaders[: len(_LEADER_COLOURS)]


def _rim(ranked_values: Sequence[float], baseline_value: float | None, sign: int) -> float:
    """The worst value to show. Most trials lie within it, and so does the baseline."""
    losses = [sign * value for value in ranked_values]
    best, worst = losses[0], losses[-1]
    typical = float(np.quantile(losses, _TYPICAL_QUANTILE))
    if baseline_value is not None:
        typical = max(typical, sign * baseline_value)
    return sign * min(best + _RIM_MARGIN * (typical - best), worst)


def _hover_text(trial: TrialView) -> str:
    value = words.number(trial.value)
    return escaped(f"trial {trial.number}: {value} {words.brief(trial.settings)}")
