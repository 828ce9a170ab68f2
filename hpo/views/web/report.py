"""A study as one HTML page that works offline."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

import jinja2

from hpo.study.view import StudyView, TrialView
from hpo.views.terminal import summary, words
from hpo.views.web.figures import Section, figures

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)

_ADVICE = {
    "improved": "Adopt the winner",
    "inconclusive": "Not proven",
    "keep_baseline": "Keep your config",
    "unconfirmed": "Not confirmed",
}


@dataclass(frozen=True)
class _Heading:
    """What stands above the figures of one section."""

    section: Section
    title: str
    note: str = ""


_HEADINGS = (
    _Heading("best", "The best trials, against the baseline"),
    _Heading(
        "choices",
        "Results by optimizer and by schedule",
        "The search spends its trials where it expects to win, "
        "so a row with few trials says little.",
    ),
    _Heading(
        "rates",
        "The metric against the rate",
        "Dotted lines are the ends of the range. "
        "Trials with no value lie on the rim: ✕ diverged, ○ stopped early.",
    ),
    _Heading("progress", "Progress over time"),
)


@dataclass(frozen=True)
class _Row:
    """One row of the table of trials."""

    cells: list[str]
    is_winner: bool


def page(view: StudyView) -> str:
    """The whole report."""
    drawn = figures(view)
    sections = {figure.section for figure in drawn}
    main_names = [name for name in view.setting_names if words.is_main(name)]
    return _TEMPLATES.get_template("report.html").render(
        _headline(view),
        can_copy=True,
        headings=[heading for heading in _HEADINGS if heading.section in sections],
        figures=drawn,
        plots=[figure.for_report() for figure in drawn],
        plotly_source=_plotly_source() if drawn else "",
        columns=["trial", "state", view.metric.name, "seconds", *main_names, "other settings"],
        rows=[_row(view, trial, main_names) for trial in view.rows],
    )


def fragment(view: StudyView) -> str:
    """The top of the report, for a notebook. It has no script."""
    return _TEMPLATES.get_template("headline.html").render(_headline(view), can_copy=False)


def advice(view: StudyView) -> str:
    """What to do about the verdict, in a few words."""
    return _ADVICE[view.verdict] if view.winner else "No result yet"


def _headline(view: StudyView) -> dict[str, object]:
    """The variables of `headline.html`."""
    return {
        "view": view,
        "advice": advice(view),
        "reasons": summary.verdict(view).plain.splitlines(),
        "facts": summary.facts(view),
    }


def _row(view: StudyView, trial: TrialView, main_names: list[str]) -> _Row:
    values = [trial.number, trial.state, trial.value, trial.rounded_seconds]
    main_values = [trial.settings.get(name) for name in main_names]
    cells = [words.number(value) for value in (*values, *main_values)]
    return _Row([*cells, summary.details(view, trial)], is_winner=trial is view.winner)


def _plotly_source() -> str:
    """Plotly's JavaScript, read from its Python package without the slow import of that."""
    package = importlib.util.find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data/plotly.min.js").read_text("utf-8")
