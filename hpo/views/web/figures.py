"""A study's figures, as Plotly's JSON. The report and the dashboard both draw these."""

import html
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpo.config.document import Config
from hpo.config.schema import TRAINABLE
from hpo.optim.lowering import schedule_of
from hpo.search.records import Record
from hpo.study.results import Results
from hpo.views.terminal import words

SHOWN = 4
"""Trials whose curves are drawn beside the baseline's."""

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9")
_GREY, _RED = "#6b7280", "#d55e00"


class Figure(NamedTuple):
    section: str
    title: str
    data: list[dict[str, Any]]
    layout: dict[str, Any]

    def plotly(self, place: int | None = None) -> dict[str, Any]:
        """With a place it is one of the dashboard's cards, which have no headings and are all of one height."""
        layout = {
            "height": 330,
            "margin": {"l": 10, "r": 14, "t": 24, "b": 10},
            "font": {"family": "system-ui, sans-serif", "size": 12},
            "legend": {"orientation": "h", "yref": "container", "y": 0},
            "showlegend": False,
            "hovermode": "closest",
        }
        layout |= self.layout
        if place is not None:
            margin = {"l": 20, "r": 24, "t": 64, "b": 20}
            layout |= {
                "title": {"text": _text(self.title)},
                "meta": place,
                "height": 450,
                "margin": margin,
            }
        for axis in ("xaxis", "yaxis"):
            layout[axis] = {
                "automargin": True,
                "zeroline": False,
                "exponentformat": "e",
            } | self.layout.get(axis, {})
        return {"data": self.data, "layout": layout}


def figures(results: Results) -> list[Figure]:
    """In the report's order. There are none until a trial is complete."""
    if not results.store.ranked():
        return []
    drawn = _Drawing(results)
    return [*drawn.schedules(), *drawn.curves(), *drawn.choices(), *drawn.rates(), drawn.progress()]


def _text(text: object) -> str:
    """Plotly reads some HTML in its labels."""
    return html.escape(str(text), quote=False)


def _axis(title: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": _text(title)}, **more}


class _Drawing:
    def __init__(self, results: Results) -> None:
        self._results, self._setup, store = results, results.setup, results.store
        self._finished, self._ranked, self._baseline = (
            store.finished,
            store.ranked(),
            store.records[0],
        )
        leaders = {
            record.number: record
            for record in [results.trial(None), *self._ranked]
            if record.number
        }
        self._leaders = list(leaders.values())[:SHOWN]
        # A few terrible trials would flatten the rest, so worse values than this are drawn at the rim.
        sign, values = (
            self._setup.sign,
            [self._setup.sign * (record.value or 0) for record in self._ranked],
        )
        reach = (
            max(float(np.quantile(values, 0.75)), sign * (self._baseline.value or sign * values[0]))
            - values[0]
        )
        self._rim = sign * min(values[0] + 1.5 * reach, values[-1])
        self._better = f"{self._setup.metric} ({'lower' if sign > 0 else 'higher'} is better)"

    def schedules(self) -> Iterator[Figure]:
        if self._setup.schema not in TRAINABLE:
            return
        steps = np.unique(np.linspace(0, self._setup.steps - 1, 300).round())
        shown = [*self._leaders, self._baseline]
        blocks = [Config(self._results.text(record), self._setup.schema).blocks for record in shown]
        for index, path in enumerate(self._setup.blocks):
            rates = [
                schedule_of(each[index], self._setup.steps).rates(steps).astype("float64")
                for each in blocks
            ]
            lines = [
                self._line(record, steps.tolist(), y.tolist())
                for record, y in zip(shown, rates, strict=True)
            ]
            peaks = np.log10([max(y.max(), 1e-12) for y in rates])
            axis = _axis("rate", type="log", range=[peaks.min() - 1.5, peaks.max() + 0.2], dtick=1)
            title = "Learning rate" + f" of {path}" * (len(self._setup.blocks) > 1)
            yield Figure(
                "best", title, lines, {"xaxis": _axis("step"), "yaxis": axis, "showlegend": True}
            )

    def curves(self) -> Iterator[Figure]:
        curves = [
            (r, r.outcome.curve)
            for r in (*self._leaders, self._baseline)
            if r.outcome and r.outcome.curve
        ]
        if any(len(curve) > 1 for _, curve in curves):
            lines = [
                self._line(r, [abs(step) for step, _ in curve], [v for _, v in curve])
                for r, curve in curves
            ]
            steps = "step" if curves[0][1][0][0] >= 0 else "report"
            layout = {"xaxis": _axis(steps), "yaxis": _axis(self._setup.metric), "showlegend": True}
            yield Figure("best", "Learning curves", lines, layout)

    def choices(self) -> Iterator[Figure]:
        for name in self._names("optimizer") + self._names("schedule"):
            groups = self._grouped(name)
            labels = [f"{_text(value)} ({len(group)})" for value, group in groups.items()]
            heights = {
                r.number: i + (r.number * 0.618 % 1 - 0.5) * 0.5
                for i, g in enumerate(groups.values())
                for r in g
            }
            records = [record for group in groups.values() for record in group]
            dots = [
                each | {"x": each["y"], "y": each["x"]} for each in self._dots(records, heights)
            ]
            rows = {
                "tickvals": list(range(len(labels))),
                "ticktext": labels,
                "range": [len(labels) - 0.5, -0.5],
            }
            layout = {
                "xaxis": _axis(self._better),
                "yaxis": rows,
                "showlegend": True,
                "height": 150 + 30 * len(labels),
            }
            yield Figure("choices", f"By {name}, with the count of trials", dots, layout)

    def rates(self) -> Iterator[Figure]:
        for name in self._names("learning_rate"):
            prefix = name.removesuffix("learning_rate")
            for optimizer, group in self._grouped(prefix + "optimizer").items():
                rates = {
                    record.number: record.settings[name]
                    for record in group
                    if name in record.settings
                }
                ends = self._setup.rate_ranges.get(f"{prefix}{optimizer or ''}", [])
                line = {
                    "type": "line",
                    "yref": "paper",
                    "y0": 0,
                    "y1": 1,
                    "line": {"color": _GREY, "dash": "dot"},
                }
                span = np.log10([max(rate, 1e-12) for rate in (*ends, *rates.values())] or [1])
                best = self._ranked[0].value or 0
                margin = 0.12 * abs(self._rim - best) or 0.5
                layout = {
                    "xaxis": _axis(
                        "peak rate", type="log", range=[span.min() - 0.2, span.max() + 0.2], dtick=1
                    ),
                    "yaxis": _axis(
                        self._setup.metric,
                        range=[min(best, self._rim) - margin, max(best, self._rim) + margin],
                    ),
                    "shapes": [line | {"x0": end, "x1": end} for end in ends],
                    "height": 230,
                }
                dots = self._dots([record for record in group if record.number in rates], rates)
                yield Figure("rates", f"{prefix}{optimizer or 'learning_rate'}", dots, layout)

    def progress(self) -> Figure:
        spent = itertools.accumulate(
            record.outcome.seconds for record in self._finished if record.outcome
        )
        times = {
            record.number: round(time, 3)
            for record, time in zip(self._finished, spent, strict=True)
        }
        complete = [record for record in self._finished if record.value is not None]
        best = itertools.accumulate(
            (self._shown(r) for r in complete), min if self._setup.sign > 0 else max
        )
        line = {
            "x": [times[r.number] for r in complete],
            "y": list(best),
            "mode": "lines",
            "name": "best so far",
        }
        data = [
            line | {"line": {"shape": "hv", "color": _COLOURS[2]}},
            *self._dots(self._finished, times),
        ]
        layout = {
            "xaxis": _axis("seconds of training, summed over trials"),
            "yaxis": _axis(self._better),
        }
        return Figure("progress", "Progress", data, layout | {"showlegend": True})

    def _names(self, last: str) -> list[str]:
        names = dict.fromkeys(name for record in self._finished for name in record.settings)
        return [name for name in names if name.rpartition(".")[2] == last]

    def _grouped(self, name: str) -> dict[Any, list[Record]]:
        """The best group first."""
        groups: dict[Any, list[Record]] = {record.settings.get(name): [] for record in self._ranked}
        for record in self._finished:
            groups.setdefault(record.settings.get(name), []).append(record)
        return groups

    def _shown(self, record: Record) -> float:
        sign = self._setup.sign
        return (
            self._rim if record.value is None else sign * min(sign * record.value, sign * self._rim)
        )

    def _line(self, record: Record, x: Sequence[float], y: Sequence[float]) -> dict[str, Any]:
        name = f"trial {record.number}" if record.number else "baseline"
        style = (
            {"color": _COLOURS[self._leaders.index(record)]}
            if record.number
            else {"color": _GREY, "dash": "dash"}
        )
        is_winner = record is self._results.best
        hover = {"hovertext": _text(words.brief(record.settings))}
        return {
            "x": x,
            "y": y,
            "mode": "lines",
            "name": name + " (winner)" * is_winner,
            "line": style | {"width": 3 if is_winner else 1.5},
        } | hover

    def _dots(self, records: Sequence[Record], places: dict[int, Any]) -> list[dict[str, Any]]:
        marks = {
            "complete": {
                "color": _COLOURS[0],
                "size": 7 if len(self._finished) < 300 else 4,
                "opacity": 0.6,
            },
            "worse than shown": {"color": _COLOURS[0], "symbol": "triangle-up-open", "size": 7},
            "stopped": {"color": _GREY, "symbol": "circle-open", "size": 7},
            "diverged": {"color": _RED, "symbol": "x", "size": 8},
            "failed": {"color": _RED, "symbol": "square-open", "size": 8},
            "baseline": {"color": "#374151", "symbol": "diamond", "size": 11},
            "winner": {
                "color": _COLOURS[1],
                "symbol": "star",
                "size": 15,
                "line": {"width": 1, "color": "#374151"},
            },
        }
        kinds: dict[str, list[Record]] = {kind: [] for kind in marks}
        for record in records:
            assert record.outcome
            kind: str = (
                record.outcome.state
                if record.value in (None, self._shown(record))
                else "worse than shown"
            )
            kinds[
                "baseline"
                if not record.number
                else "winner"
                if record is self._results.best
                else kind
            ].append(record)
        return [
            {
                "x": [places[record.number] for record in group],
                "y": [*map(self._shown, group)],
                "hovertext": [
                    _text(f"trial {r.number}: {words.number(r.value)} {words.brief(r.settings)}")
                    for r in group
                ],
                "hoverinfo": "text+name",
                "mode": "markers",
                "name": kind,
                "marker": marks[kind],
            }
            for kind, group in kinds.items()
            if group
        ]
