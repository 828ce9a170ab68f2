"""A study's figures, as Plotly's JSON. The report and the dashboard both draw these."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hpo import dialects
from hpo.config.document import Config
from hpo.optim.lowering import schedule_of
from hpo.study.view import SettingValue, StudyView, TrialView
from hpo.views.terminal import words
from hpo.views.web.marks import GREEN, GREY, Json, Marks, escaped

type Section = Literal["best", "choices", "rates", "progress"]

_SCHEDULE_POINTS = 300

_LOWEST_RATE = 1e-12
"""What stands for a learning rate of 0 on a logarithmic axis."""
_PADDING_DECADES = 0.2
_DECADES_BELOW_PEAK = 1.5
"""How far down the lowest schedule is followed. Many end at 0, which no such axis can show."""

_METRIC_PADDING_SHARE = 0.12
_FLAT_METRIC_PADDING = 0.5
"""The padding of the metric's axis where all trials have the same value."""

_GOLDEN_RATIO = 0.618
_JITTER_HEIGHT = 0.5
"""The share of a row over which its dots are spread."""

_BASE_LAYOUT: Json = {
    "height": 330,
    "margin": {"l": 10, "r": 14, "t": 24, "b": 10},
    "font": {"family": "system-ui, sans-serif", "size": 12},
    "legend": {"orientation": "h", "yref": "container", "y": 0},
    "showlegend": False,
    "hovermode": "closest",
}
_BASE_AXIS: Json = {"automargin": True, "zeroline": False, "exponentformat": "e"}
_CARD_LAYOUT: Json = {"height": 450, "margin": {"l": 20, "r": 24, "t": 64, "b": 20}}


@dataclass(frozen=True)
class Figure:
    """One figure.

    Attributes:
        section: The part of the report that it belongs to.
        title: Its caption.
        traces: Its lines and dots.
        layout: Where its layout differs from that of all figures.
    """

    section: Section
    title: str
    traces: list[Json]
    layout: Json

    def for_report(self) -> Json:
        """The figure as Plotly takes it, without a title."""
        layout = _BASE_LAYOUT | self.layout
        for axis in ("xaxis", "yaxis"):
            layout[axis] = _BASE_AXIS | self.layout[axis]
        return {"data": self.traces, "layout": layout}

    def for_dashboard(self, position: int) -> Json:
        """The figure as a card with a title. `banner.js` orders the cards by their `meta`."""
        figure = self.for_report()
        figure["layout"] |= _CARD_LAYOUT
        figure["layout"] |= {"title": {"text": escaped(self.title)}, "meta": position}
        return figure


def figures(view: StudyView) -> list[Figure]:
    """All figures, in the report's order. There are none until a trial is complete."""
    if not view.ranked:
        return []
    marks = Marks(view)
    return [
        *_schedules(view, marks),
        *_learning_curves(view, marks),
        *_choices(view, marks),
        *_rates(view, marks),
        _progress(view, marks),
    ]


def _schedules(view: StudyView, marks: Marks) -> Iterator[Figure]:
    """For each block, the learning rate at each step of the compared trials."""
    if not dialects.named(view.schema).knows_maths:
        return
    total_steps = view.reproduction.steps
    steps = np.unique(np.linspace(0, total_steps - 1, _SCHEDULE_POINTS).round())
    configs = [Config(view.text_of(trial), view.schema) for trial in marks.compared]
    for index, path in enumerate(view.block_paths):
        lines = []
        peaks = []
        for trial, config in zip(marks.compared, configs, strict=True):
            rates = schedule_of(config.blocks[index], total_steps).rates(steps).tolist()
            lines.append(marks.line(trial, steps.tolist(), rates))
            peaks.append(max(rates))
        title = f"Learning rate of {path}" if len(view.block_paths) > 1 else "Learning rate"
        layout = {
            "xaxis": _axis("step"),
            "yaxis": _rate_axis("rate", peaks, decades_below=_DECADES_BELOW_PEAK),
            "showlegend": True,
        }
        yield Figure("best", title, lines, layout)


def _learning_curves(view: StudyView, marks: Marks) -> Iterator[Figure]:
    """The metric at each step of the compared trials, if any reported it more than once."""
    trials = [trial for trial in marks.compared if trial.curve]
    if all(len(trial.curve) == 1 for trial in trials):
        return
    lines = []
    for trial in trials:
        steps = [abs(step) for step, _ in trial.curve]
        values = [value for _, value in trial.curve]
        lines.append(marks.line(trial, steps, values))
    first_step, _ = trials[0].curve[0]
    layout = {
        "xaxis": _axis("step" if first_step >= 0 else "report"),
        "yaxis": _axis(view.metric.name),
        "showlegend": True,
    }
    yield Figure("best", "Learning curves", lines, layout)


def _choices(view: StudyView, marks: Marks) -> Iterator[Figure]:
    """The results with one row for each optimizer, and then with one for each schedule."""
    for name in _settings_named(view, "optimizer") + _settings_named(view, "schedule"):
        labels = []
        trials = []
        heights: dict[int, float] = {}
        for row, (choice, group) in enumerate(_grouped_by(view, name).items()):
            labels.append(f"{escaped(choice)} ({len(group)})")
            trials += group
            heights |= {trial.number: row + _jitter(trial) for trial in group}
        dots = [_transposed(trace) for trace in marks.dots(trials, heights)]
        row_count = len(labels)
        top_down = [row_count - 0.5, -0.5]
        layout = {
            "xaxis": _metric_axis(view),
            "yaxis": {"tickvals": list(range(row_count)), "ticktext": labels, "range": top_down},
            "showlegend": True,
            "height": 150 + 30 * row_count,
        }
        yield Figure("choices", f"By {name}, with the count of trials", dots, layout)


def _rates(view: StudyView, marks: Marks) -> Iterator[Figure]:
    """For each optimizer, the metric against the learning rate, with the ends of its range."""
    low, high = sorted([marks.best_value, marks.rim])
    padding = _METRIC_PADDING_SHARE * (high - low) or _FLAT_METRIC_PADDING
    metric_axis = _axis(view.metric.name) | {"range": [low - padding, high + padding]}
    for name in _settings_named(view, "learning_rate"):
        block_prefix = name.removesuffix("learning_rate")
        for optimizer, group in _grouped_by(view, f"{block_prefix}optimizer").items():
            rates = _numbers_of(group, name)
            trials = [trial for trial in group if trial.number in rates]
            range_ends = view.rate_ranges.get(f"{block_prefix}{optimizer or ''}", ())
            layout = {
                "xaxis": _rate_axis("peak rate", [*range_ends, *rates.values()]),
                "yaxis": metric_axis,
                "shapes": [_vertical_line(end) for end in range_ends],
                "height": 230,
            }
            title = f"{block_prefix}{optimizer}" if optimizer else name
            yield Figure("rates", title, marks.dots(trials, rates), layout)


def _progress(view: StudyView, marks: Marks) -> Figure:
    """Each trial's result, and the best so far, against the time spent on training."""
    spent_seconds = 0.0
    end_times = {}
    for trial in view.finished:
        spent_seconds += trial.seconds
        end_times[trial.number] = round(spent_seconds, 3)
    complete = [trial for trial in view.finished if trial.value is not None]
    better = min if view.metric.goal == "minimize" else max
    best_so_far = {
        "x": [end_times[trial.number] for trial in complete],
        "y": list(itertools.accumulate(map(marks.shown_value, complete), better)),
        "mode": "lines",
        "name": "best so far",
        "line": {"shape": "hv", "color": GREEN},
    }
    layout = {
        "xaxis": _axis("seconds of training, summed over trials"),
        "yaxis": _metric_axis(view),
        "showlegend": True,
    }
    traces = [best_so_far, *marks.dots(view.finished, end_times)]
    return Figure("progress", "Progress", traces, layout)


def _settings_named(view: StudyView, field_name: str) -> list[str]:
    """The full name of one setting in each block that has it."""
    return [name for name in view.setting_names if words.field_name(name) == field_name]


def _grouped_by(view: StudyView, name: str) -> dict[SettingValue, list[TrialView]]:
    """The finished trials by their value of one setting. The group with the best trial is first."""
    groups = defaultdict[SettingValue, list[TrialView]](list)
    for trial in view.ranked:
        groups[trial.settings.get(name)] = []
    for trial in view.finished:
        groups[trial.settings.get(name)].append(trial)
    return groups


def _numbers_of(trials: Sequence[TrialView], name: str) -> dict[int, float]:
    """The value of a numeric setting, by the number of each trial that has it."""
    values = {trial.number: trial.settings.get(name) for trial in trials}
    return {number: value for number, value in values.items() if isinstance(value, int | float)}


def _jitter(trial: TrialView) -> float:
    """How far a dot lies from the middle of its row. The golden ratio spreads the dots evenly."""
    share = trial.number * _GOLDEN_RATIO % 1
    return (share - 0.5) * _JITTER_HEIGHT


def _transposed(trace: Json) -> Json:
    return trace | {"x": trace["y"], "y": trace["x"]}


def _vertical_line(x: float) -> Json:
    style = {"color": GREY, "dash": "dot"}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": style}


def _axis(title: str) -> Json:
    return {"title": {"text": escaped(title)}}


def _metric_axis(view: StudyView) -> Json:
    better = "lower" if view.metric.goal == "minimize" else "higher"
    return _axis(f"{view.metric.name} ({better} is better)")


def _rate_axis(title: str, rates: Sequence[float], decades_below: float = _PADDING_DECADES) -> Json:
    """A logarithmic axis that covers some learning rates."""
    exponents = np.log10(np.maximum(rates or [1.0], _LOWEST_RATE))
    shown = [exponents.min() - decades_below, exponents.max() + _PADDING_DECADES]
    return _axis(title) | {"type": "log", "range": shown, "dtick": 1}
