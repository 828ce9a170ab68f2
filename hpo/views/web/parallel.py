"""The parallel-coordinate plot: an axis for each setting, and a line through them for each trial.

It is drawn from plain lines. Plotly's own needs WebGL, and takes every swipe on a phone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hpo.study.view import SettingValue, StudyView, TrialView
from hpo.views.web import marks
from hpo.views.web.figure import Figure
from hpo.views.web.marks import Dots, Json, escaped
from hpo.views.web.scales import Scale, scale_of
from hpo.views.web.slices import values_of

_UNUSED_HEIGHT = -0.15
"""Where a line crosses the axis of a setting that its trial does not have."""
_BEST_SHARE = 0.2
_AXIS_WIDTH = 85
_HEIGHT = 400


@dataclass(frozen=True)
class _Axis:
    """One vertical axis, with the value of each trial on it by the trial's number."""

    name: str
    values: dict[int, SettingValue]
    scale: Scale

    def height(self, trial: TrialView) -> float:
        if trial.number not in self.values:
            return _UNUSED_HEIGHT
        return round(self.scale.share(self.scale.position(self.values[trial.number])), 3)


def parallel_coordinates(view: StudyView, dots: Dots) -> Figure:
    """The complete trials that lie on the metric's axis, with the best of them picked out."""
    title = "All settings together"
    trials = [trial for trial in dots.trials if dots.band_row(trial) is None]
    axes = _axes(view, trials)
    if len(axes) < 2:
        return Figure(title, note="There is no chart until complete trials differ in a setting.")

    best_count = max(round(_BEST_SHARE * len(trials)), 1)
    baseline = [trial for trial in trials if trial.is_baseline]
    winner = [trial for trial in trials if trial is view.winner]
    traces = [
        _lines("others", trials[best_count:], axes, {"color": marks.GREY, "width": 1}, 0.25),
        _lines("best trials", trials[:best_count], axes, {"color": marks.BLUE, "width": 1.5}, 0.6),
        _lines("baseline", baseline, axes, {"color": marks.GREY, "dash": "dash", "width": 2}),
        _lines(view.winner_title, winner, axes, {"color": marks.ORANGE, "width": 3}),
    ]
    layout = {
        "xaxis": {
            "tickvals": list(range(len(axes))),
            "ticktext": [escaped(axis.name).replace(".", ".<br>") for axis in axes],
            "range": [-0.5, len(axes) - 0.5],
            "side": "top",
            "gridcolor": marks.GREY,
        },
        "yaxis": {"tickvals": [_UNUSED_HEIGHT], "ticktext": ["not used"], "range": [-0.22, 1.1]},
        "annotations": _tick_labels(axes),
        "showlegend": True,
    }
    return Figure(title, traces, layout, height=_HEIGHT, least_width=_AXIS_WIDTH * len(axes))


def _axes(view: StudyView, trials: Sequence[TrialView]) -> list[_Axis]:
    """An axis for each setting in which the trials differ, and last one for the metric."""
    axes = []
    for name in view.setting_names:
        values = values_of(trials, name)
        if len({str(trial.settings.get(name)) for trial in trials}) > 1:
            axes.append(_Axis(name, values, scale_of(list(values.values()))))
    results: dict[int, SettingValue] = {trial.number: trial.value for trial in trials}
    return [*axes, _Axis(view.metric.name, results, scale_of(list(results.values()), digits=5))]


def _lines(
    name: str, trials: Sequence[TrialView], axes: Sequence[_Axis], style: Json, opacity: float = 1
) -> Json:
    """One trace for some trials. A None parts the line of one from that of the next."""
    x: list[int | None] = []
    y: list[float | None] = []
    numbers = []
    for trial in trials:
        x += [*range(len(axes)), None]
        y += [*(axis.height(trial) for axis in axes), None]
        numbers += [trial.number] * (len(axes) + 1)
    return {
        "x": x,
        "y": y,
        "customdata": numbers,
        "hovertemplate": "trial %{customdata}<extra></extra>",
        "mode": "lines",
        "name": name,
        "line": style,
        "opacity": opacity,
    }


def _tick_labels(axes: Sequence[_Axis]) -> list[Json]:
    style = {"showarrow": False, "yanchor": "bottom", "font": {"size": 11}}
    return [
        {"x": place, "y": axis.scale.share(position), "text": escaped(label), **style}
        for place, axis in enumerate(axes)
        for position, label in axis.scale.ticks.items()
    ]
