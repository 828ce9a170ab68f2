"""The figures with a dot for each trial: the metric against each setting, and against time."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from hpo.study.view import SettingValue, StudyView, TrialView
from hpo.views.terminal import words
from hpo.views.web import curves
from hpo.views.web.figure import FAINT, Figure, axis
from hpo.views.web.marks import GREEN, GREY, NO_VALUE, OFF_SCALE, Dots, Json, escaped
from hpo.views.web.scales import Scale, scale_of

_PADDING_SHARE = 0.08
_FLAT_PADDING = 0.5
"""The padding of the metric's axis where all trials have the same value."""

_BAND_ROW_SHARE = 0.09
"""The share of a figure that each row of the band takes."""
_BAND_GAP_SHARE = 0.04

_GOLDEN_RATIO = 0.618
_JITTER_HEIGHT = 0.5
"""The share of a row over which its dots are spread."""

_AT_THE_EDGE: Json = {"anchor": "free", "position": 0}
"""Keeps the labels of an axis at the figure's edge, wherever the band lies."""

_SLICE_HEIGHT = 240
_CHOICE_ROW_HEIGHT = 26
_CHOICE_MARGIN_HEIGHT = 90


class Slices:
    """Draws the dots of a study that has a complete trial."""

    def __init__(self, view: StudyView, dots: Dots) -> None:
        self._view, self._dots = view, dots

    def by_setting(self) -> list[Figure]:
        """A figure for each setting that was varied. A rate gets one for each optimizer."""
        figures = []
        for name in self._view.setting_names:
            values = values_of(self._dots.trials, name)
            if len(set(map(str, values.values()))) < 2:
                continue
            scale = scale_of(list(values.values()))
            if scale.choices is not None:
                figures.append(self._choices(name, values, scale))
            elif words.field_name(name) == "learning_rate":
                figures += self._rates(name)
            else:
                figures.append(self._numbers(name, values))
        return [figure for figure in figures if _has_dot_on_axis(figure)]

    def progress(self) -> Figure:
        """Each trial's result, and the best so far, against the time spent on training."""
        finished = self._view.finished
        sums = itertools.accumulate(trial.seconds for trial in finished)
        end_times = [round(seconds, 3) for seconds in sums]
        by_number = dict(zip((trial.number for trial in finished), end_times, strict=True))
        best = curves.best_so_far(self._view, end_times, "best so far", GREEN)
        traces = [best, *self._dots.traces(by_number)]
        layout = self._metric_layout("y", traces)
        layout["xaxis"] = _AT_THE_EDGE | axis("seconds of training, summed over trials")
        return Figure("Progress, with the best value so far", traces, layout)

    def _choices(self, name: str, values: Mapping[int, SettingValue], scale: Scale) -> Figure:
        """One row for each choice. That of the best trial is on top."""
        counts = Counter(map(str, values_of(self._view.finished, name).values()))
        labels = [f"{escaped(choice)} ({counts[choice]})" for choice in scale.ticks.values()]
        heights = {
            number: scale.position(value) + _jitter(number) for number, value in values.items()
        }
        traces = self._dots.traces(heights, metric_axis="x")
        top_down = [len(labels) - 0.5, -0.5]
        layout = self._metric_layout("x", traces)
        ticks = {"tickvals": list(scale.ticks), "ticktext": labels, "range": top_down}
        layout["yaxis"] = _AT_THE_EDGE | ticks
        height = max(_CHOICE_MARGIN_HEIGHT + _CHOICE_ROW_HEIGHT * len(labels), _SLICE_HEIGHT)
        return Figure(name, traces, layout, height=height)

    def _rates(self, name: str) -> Iterator[Figure]:
        """For each optimizer, the metric against its rate, with the ends of its range."""
        block_prefix = name.removesuffix("learning_rate")
        groups: dict[SettingValue, list[TrialView]] = {}
        for trial in self._dots.trials:
            groups.setdefault(trial.settings.get(f"{block_prefix}optimizer"), []).append(trial)
        for optimizer, trials in groups.items():
            range_ends = self._view.rate_ranges.get(f"{block_prefix}{optimizer or ''}", ())
            if rates := values_of(trials, name):
                title = f"{name} of {optimizer}" if optimizer else name
                yield self._numbers(title, rates, range_ends)

    def _numbers(
        self, title: str, values: Mapping[int, SettingValue], range_ends: Sequence[float] = ()
    ) -> Figure:
        scale = scale_of([*values.values(), *range_ends])
        positions = {number: scale.position(value) for number, value in values.items()}
        traces = self._dots.traces(positions)
        layout = self._metric_layout("y", traces)
        layout["shapes"] += [_dotted_line(scale.position(end)) for end in range_ends]
        layout["xaxis"] = dict(_AT_THE_EDGE)
        if decades := scale.decades():
            layout["xaxis"] |= {"tickvals": list(decades), "ticktext": list(decades.values())}
        return Figure(title, traces, layout, height=_SLICE_HEIGHT)

    def _metric_layout(self, letter: str, traces: Sequence[Json]) -> Json:
        """The metric's axis, `x` or `y`, and beyond its worse end a band for what is not on it."""
        low, high = sorted([self._dots.best_value, self._dots.rim])
        padding = _PADDING_SHARE * (high - low) or _FLAT_PADDING
        main = axis(self._view.metric.name) | {"range": [low - padding, high + padding]}
        layout: Json = {f"{letter}axis": main, "shapes": []}
        first_values = [trace[letter][0] for trace in traces]
        rows = [row for row in (OFF_SCALE, NO_VALUE) if row in first_values]
        if not rows:
            return layout

        band_share = _BAND_ROW_SHARE * len(rows)
        if self._view.metric.goal == "minimize":
            start, end = 1 - band_share, 1.0
            main["domain"] = [0, start - _BAND_GAP_SHARE]
        else:
            start, end = 0.0, band_share
            main["domain"] = [end + _BAND_GAP_SHARE, 1]
            rows.reverse()
        other = "x" if letter == "y" else "y"
        layout[f"{letter}axis2"] = {
            "type": "category",
            "categoryarray": rows,
            "tickvals": rows,
            "range": [-0.5, len(rows) - 0.5],
            "domain": [start, end],
            "anchor": other,
            "showgrid": False,
            "tickangle": 90 if letter == "x" else 0,
        }
        shading = {"type": "rect", "xref": "paper", "yref": "paper", "layer": "below"}
        corners = {f"{letter}0": start, f"{letter}1": end, f"{other}0": 0, f"{other}1": 1}
        layout["shapes"].append({**shading, **corners, "fillcolor": FAINT, "line": {"width": 0}})
        return layout


def values_of(trials: Sequence[TrialView], name: str) -> dict[int, SettingValue]:
    """The value of a setting, by the number of each trial that has it."""
    values = {trial.number: trial.settings.get(name) for trial in trials}
    return {number: value for number, value in values.items() if value is not None}


def _has_dot_on_axis(figure: Figure) -> bool:
    """Whether a figure shows more than its band."""
    return any(trace.get("xaxis") == "x" or trace.get("yaxis") == "y" for trace in figure.traces)


def _jitter(number: int) -> float:
    """How far a dot lies from the middle of its row. The golden ratio spreads the dots evenly."""
    share = number * _GOLDEN_RATIO % 1
    return (share - 0.5) * _JITTER_HEIGHT


def _dotted_line(x: float) -> Json:
    style = {"color": GREY, "dash": "dot", "width": 1}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": style}
