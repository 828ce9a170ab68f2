"""How trials appear in a figure: as lines and as dots, in the form of Plotly's traces."""

import html
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpo.study.view import StudyView, TrialView
from hpo.views.terminal import words

type Json = dict[str, Any]
"""A part of a figure, in Plotly's own JSON."""

# Each of these can be seen on a light page and on a dark one.
BLUE = "#2f8fd6"
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
RED = "#e0533d"
GREY = "#848c99"

_LINE_COLOURS = (ORANGE, BLUE, GREEN, PINK)
"""One for each trial whose line is drawn beside the baseline's."""

_TYPICAL_QUANTILE = 0.75
_RIM_MARGIN = 1.5
"""The rim lies this many times as far from the best value as a typical value does."""

MOST_DOTS = 400
"""A larger study is drawn from a sample of about this many trials."""
_BEST_DOTS = 100
"""So many of the best trials are always in the sample."""

OFF_SCALE = "off scale"
NO_VALUE = "no value"
"""The two rows of the band that lies apart from the metric's axis."""

_MARKERS: dict[str, Json] = {
    "complete": {"color": BLUE, "size": 7, "opacity": 0.6},
    OFF_SCALE: {"color": BLUE, "symbol": "triangle-up-open", "size": 7},
    "stopped": {"color": GREY, "symbol": "circle-open", "size": 7},
    "diverged": {"color": RED, "symbol": "x", "size": 7},
    "failed": {"color": RED, "symbol": "square-open", "size": 7},
    "baseline": {"color": GREY, "symbol": "diamond", "size": 11},
    "winner": {"color": ORANGE, "symbol": "star", "size": 15},
}
"""The marker of each kind of dot. Later kinds are drawn on top of earlier ones."""


def escaped(text: object) -> str:
    """A text for a label. Plotly would read some HTML in it."""
    return html.escape(str(text), quote=False)


def line(
    view: StudyView, trial: TrialView, place: int, x: Sequence[float], y: Sequence[float]
) -> Json:
    """The line of a trial. `place` counts the lines of its figure, and chooses the colour."""
    style: Json
    if trial.is_baseline:
        name = "baseline"
        style = {"color": GREY, "dash": "dash", "width": 1.5}
    else:
        name = f"trial {trial.number}"
        style = {"color": _LINE_COLOURS[place], "width": 1.5}
    if trial is view.winner:
        name += f" ({view.winner_title})"
        style["width"] = 3
    hover = escaped(words.brief(trial.settings))
    looks = {"mode": "lines", "line": style, "zorder": 1 if trial is view.winner else 0}
    return {"x": x, "y": y, "name": name, "hovertext": hover, **looks}


def leaders(view: StudyView) -> list[TrialView]:
    """The trials that are drawn as lines: the winner, the next best, and the baseline."""
    winner = view.require_winner()
    others = [trial for trial in view.ranked if trial is not winner]
    best = [trial for trial in (winner, *others) if not trial.is_baseline]
    return [*best[: len(_LINE_COLOURS)], view.trials[0]]


class Dots:
    """The dots of one study's trials. The study must have a complete trial.

    Attributes:
        trials: The finished trials that are drawn, in the order of the table.
        best_value: The best value of the search.
        rim: The worst value on the metric's axis. A few terrible trials would flatten the rest, so
            worse ones are drawn in a band apart, as are trials that have no value.
    """

    def __init__(self, view: StudyView) -> None:
        self._view = view
        self.trials = _sample(view)
        values = [trial.value for trial in view.ranked if trial.value is not None]
        self.best_value = values[0]
        self.rim = _rim(values, view.trials[0].value, view.metric.sign)

    def band_row(self, trial: TrialView) -> str | None:
        """The row of the band that a trial lies in, or None for one on the metric's axis."""
        if trial.value is None:
            return NO_VALUE
        sign = self._view.metric.sign
        return OFF_SCALE if sign * trial.value > sign * self.rim else None

    def traces(self, positions: Mapping[int, float], metric_axis: str = "y") -> list[Json]:
        """One trace for each kind of dot, of the trials that have a position by their number."""
        groups = defaultdict[tuple[str, str | None], list[TrialView]](list)
        for trial in self.trials:
            if trial.number in positions:
                groups[self._kind(trial), self.band_row(trial)].append(trial)
        other_axis = "x" if metric_axis == "y" else "y"
        drawing_order = sorted(groups, key=lambda group: list(_MARKERS).index(group[0]))
        return [
            {
                other_axis: [positions[trial.number] for trial in groups[kind, row]],
                metric_axis: [row or trial.value for trial in groups[kind, row]],
                f"{metric_axis}axis": f"{metric_axis}2" if row else metric_axis,
                "customdata": [trial.number for trial in groups[kind, row]],
                "hovertext": [hover_text(trial) for trial in groups[kind, row]],
                "hoverinfo": "text",
                "mode": "markers",
                "name": kind,
                "marker": _MARKERS[kind],
            }
            for kind, row in drawing_order
        ]

    def _kind(self, trial: TrialView) -> str:
        if trial.is_baseline:
            return "baseline"
        if trial is self._view.winner:
            return "winner"
        return OFF_SCALE if self.band_row(trial) == OFF_SCALE else str(trial.state)


def hover_text(trial: TrialView) -> str:
    """A finished trial in one line."""
    result = words.number(trial.value) or trial.state
    return escaped(f"trial {trial.number}: {result}, {words.brief(trial.settings)}")


def _sample(view: StudyView) -> list[TrialView]:
    """The best trials, the winner, the baseline, and evenly spaced others."""
    if len(view.rows) <= MOST_DOTS:
        return list(view.rows)
    stride = math.ceil(len(view.rows) / (MOST_DOTS - _BEST_DOTS))
    always = (0, view.require_winner().number)
    return [
        trial
        for place, trial in enumerate(view.rows)
        if place < _BEST_DOTS or place % stride == 0 or trial.number in always
    ]


def _rim(ranked_values: Sequence[float], baseline_value: float | None, sign: int) -> float:
    """The worst value to show. Most trials lie within it, and so does the baseline."""
    losses = [sign * value for value in ranked_values]
    best, worst = losses[0], losses[-1]
    typical = float(np.quantile(losses, _TYPICAL_QUANTILE))
    if baseline_value is not None:
        typical = max(typical, sign * baseline_value)
    return sign * min(best + _RIM_MARGIN * (typical - best), worst)
