"""The figures that follow trials or studies over time: rates, learning curves and progress."""

import itertools
from collections.abc import Sequence

import numpy as np

from hpo import dialects
from hpo.config.document import Config
from hpo.optim.lowering import schedule_of
from hpo.study.view import StudyView, TrialView
from hpo.views.web import marks
from hpo.views.web.figure import Figure, axis, metric_axis
from hpo.views.web.marks import Json

_SCHEDULE_POINTS = 300

_LOWEST_RATE = 1e-12
"""What stands for a learning rate of 0 on a logarithmic axis."""
_DECADES_ABOVE_PEAK = 0.2
_DECADES_BELOW_PEAK = 1.5
"""How far down the lowest schedule is followed. Many end at 0, which no such axis can show."""

_RATE_TITLE = "Learning rate"
_RATE_NOTE = "Over a full run, as each config defines it."
_CURVES_TITLE = "Learning curves"
_CURVES_NOTE = "A dot is the result that the table gives."


def figures_of(view: StudyView, trials: Sequence[TrialView]) -> list[Figure]:
    """The learning curves and the schedules of a few trials."""
    return [_learning_curves(view, trials), *_schedules(view, trials)]


def best_so_far(view: StudyView, positions: Sequence[float], name: str, colour: str) -> Json:
    """The line of the best value so far. There is one position for each finished trial."""
    pairs = zip(positions, view.finished, strict=True)
    points = [(position, trial.value) for position, trial in pairs if trial.value is not None]
    better = min if view.metric.goal == "minimize" else max
    return {
        "x": [position for position, _ in points],
        "y": list(itertools.accumulate((value for _, value in points), better)),
        "mode": "lines",
        "name": marks.escaped(name),
        "line": {"shape": "hv", "color": colour},
    }


def race(first: StudyView, second: StudyView) -> Figure:
    """The best value so far of two studies, trial by trial."""
    title = "The best value so far"
    if first.metric != second.metric:
        return Figure(title, note="There is no chart, since the two tune different metrics.")
    lines = [
        best_so_far(view, range(1, len(view.finished) + 1), view.name, colour)
        for view, colour in ((first, marks.BLUE), (second, marks.ORANGE))
    ]
    layout = {"xaxis": axis("trials"), "yaxis": metric_axis(first.metric), "showlegend": True}
    return Figure(title, lines, layout)


def _learning_curves(view: StudyView, trials: Sequence[TrialView]) -> Figure:
    """The metric at each step. A dot marks the result of each complete trial."""
    curves = [view.curve_of(trial) for trial in trials]
    if not any(curves):
        return Figure(_CURVES_TITLE, note="The trainer has reported no values along the way.")
    lines = []
    for place, (trial, curve) in enumerate(zip(trials, curves, strict=True)):
        if not curve:
            continue
        steps = [abs(step) for step, _ in curve]
        values = [value for _, value in curve]
        # A trial with no result gets its dot at the end, so that even one point is seen.
        marked = values[-1] if trial.value is None else trial.value
        sizes = [7 if value == marked else 0 for value in values]
        dots = {"mode": "lines+markers", "marker": {"size": sizes, "line": {"width": 0}}}
        lines.append(marks.line(view, trial, place, steps, values) | dots)
    counts_reports = any(step < 0 for curve in curves for step, _ in curve)
    layout = {
        "xaxis": axis("report" if counts_reports else "step"),
        "yaxis": metric_axis(view.metric),
        "showlegend": True,
    }
    return Figure(_CURVES_TITLE, lines, layout, note=_CURVES_NOTE)


def _schedules(view: StudyView, trials: Sequence[TrialView]) -> list[Figure]:
    """For each block, the learning rate at each step."""
    total_steps = view.reproduction.steps
    if not dialects.named(view.schema).knows_maths:
        note = (
            "There is no chart, since opt-hpo does not know how this schema's trainer turns "
            "its settings into a rate at each step. The diff shows those settings."
        )
        return [Figure(_RATE_TITLE, note=note)]
    if not total_steps:
        return [Figure(_RATE_TITLE, note="There is no chart, since the run's length is unknown.")]

    steps = np.unique(np.linspace(0, total_steps - 1, _SCHEDULE_POINTS).round())
    configs = [Config(view.text_of(trial), view.schema) for trial in trials]
    figures = []
    for index, path in enumerate(view.block_paths):
        lines = []
        peaks = []
        for place, (trial, config) in enumerate(zip(trials, configs, strict=True)):
            rates = schedule_of(config.blocks[index], total_steps).rates(steps).tolist()
            lines.append(marks.line(view, trial, place, steps.tolist(), rates))
            peaks.append(max(rates))
        title = f"{_RATE_TITLE} of {path}" if len(view.block_paths) > 1 else _RATE_TITLE
        layout = {"xaxis": axis("step"), "yaxis": _rate_axis(peaks), "showlegend": True}
        figures.append(Figure(title, lines, layout, note=_RATE_NOTE))
    return figures


def _rate_axis(peaks: Sequence[float]) -> Json:
    """A logarithmic axis for schedules that have these peaks."""
    exponents = np.log10(np.maximum(peaks, _LOWEST_RATE))
    shown = [exponents.min() - _DECADES_BELOW_PEAK, exponents.max() + _DECADES_ABOVE_PEAK]
    return axis("rate") | {"type": "log", "range": shown, "dtick": 1}
