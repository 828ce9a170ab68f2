"""One figure of a page, as Plotly's JSON, and the layout that all figures share."""

import hashlib
from dataclasses import dataclass, field

from hpo.study.view import Metric
from hpo.views.web.marks import Json, escaped

_TRANSPARENT = "rgba(0,0,0,0)"
FAINT = "rgba(132,140,153,0.18)"

_BASE_LAYOUT: Json = {
    "margin": {"l": 10, "r": 14, "t": 10, "b": 10},
    "font": {"family": "system-ui, sans-serif", "size": 12},
    "paper_bgcolor": _TRANSPARENT,
    "plot_bgcolor": _TRANSPARENT,
    "legend": {"orientation": "h", "yref": "container", "y": 0},
    "showlegend": False,
    "hovermode": "closest",
    # A figure that can be dragged would take the swipes that are meant to scroll the page.
    "dragmode": False,
}
_BASE_AXIS: Json = {
    "automargin": True,
    "zeroline": False,
    "exponentformat": "e",
    "fixedrange": True,
    "gridcolor": FAINT,
}


@dataclass(frozen=True)
class Figure:
    """One figure, or the reason why there is none.

    Attributes:
        title: Its caption. No two figures of a page share one.
        traces: Its lines and dots. Without any, only the note is shown.
        layout: Where its layout differs from that of all figures.
        note: A sentence below the caption.
        height: In pixels.
        least_width: In pixels. On a narrower screen, the figure scrolls sideways.
    """

    title: str
    traces: list[Json] = field(default_factory=list)
    layout: Json = field(default_factory=dict)
    note: str = ""
    height: int = 300
    least_width: int = 0

    @property
    def id(self) -> str:
        """What a live page knows the figure by, from one update to the next."""
        return f"plot-{hashlib.sha256(self.title.encode()).hexdigest()[:8]}"

    def to_json(self) -> Json:
        """The figure as Plotly takes it."""
        axes = {name: _BASE_AXIS | axis for name, axis in self.layout.items() if "axis" in name}
        return {"data": self.traces, "layout": _BASE_LAYOUT | self.layout | axes}


def axis(title: str) -> Json:
    """An axis with a title."""
    return {"title": {"text": escaped(title), "standoff": 8}}


def metric_axis(metric: Metric) -> Json:
    """An axis that names the metric and its goal."""
    return axis(f"{metric.name} ({metric.better} is better)")
