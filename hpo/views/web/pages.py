"""The HTML of each page. The report and the dashboard are made from the same templates."""

import importlib.util
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2

from hpo.files import tail
from hpo.study import texts
from hpo.study.catalog import Entry
from hpo.study.view import StudyView, TrialView
from hpo.views import advice, listing
from hpo.views.terminal import summary, words
from hpo.views.web import curves, marks, tables
from hpo.views.web.parallel import parallel_coordinates
from hpo.views.web.slices import Slices

STATIC = Path(__file__).with_name("static")

_ROWS_AT_FIRST = 25
"""How many trials the table shows until more are asked for."""
_LOG_LINES = 200


def url_of(entry: Entry) -> str:
    """The dashboard's address for a study. Its key keeps it valid when the study is renamed."""
    return f"/studies/{entry.key}/{quote(entry.name, safe='', errors='replace')}"


def plotly_file() -> Path:
    """Plotly's JavaScript, found in its Python package without the slow import of that."""
    package = importlib.util.find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).parent / "package_data/plotly.min.js"


def report(view: StudyView) -> str:
    """The page of a study as one file that works offline."""
    return _study(view, is_live=False, url="")


def fragment(view: StudyView) -> str:
    """The top of the report, for a notebook. It has no script."""
    return _render("fragment.html", view=view, is_live=False)


def study(view: StudyView, url: str) -> str:
    """The dashboard's page of a study, which has the address `url`."""
    return _study(view, is_live=True, url=url)


def trial(view: StudyView, shown: TrialView, url: str) -> str:
    """The page of one trial. `url` is the address of its study."""
    log = view.log_of(shown)
    compared = [shown] if shown.is_baseline else [shown, view.trials[0]]
    return _render(
        "trial.html",
        view=view,
        url=url,
        trial=shown,
        figures=curves.figures_of(view, compared),
        log=words.harmless(tail(log, _LOG_LINES)) if log.is_file() else None,
    )


def studies(entries: Sequence[Entry]) -> str:
    """The list of studies."""
    rows = [(entry, listing.listed(entry)) for entry in entries]
    return _render("studies.html", rows=rows)


def comparison(views: Sequence[StudyView], urls: Sequence[str]) -> str:
    """Two studies side by side."""
    first, second = views
    diff = None
    if first.winner and second.winner:
        diff = texts.unified_diff(first.winner_text, second.winner_text, first.config_name)
    race = curves.race(first, second)
    return _render("comparison.html", first=first, second=second, urls=urls, diff=diff, race=race)


def problem(title: str, explanation: str) -> str:
    """The page that stands in for one that cannot be shown."""
    return _render("problem.html", title=title, explanation=explanation)


def _study(view: StudyView, is_live: bool, url: str) -> str:
    rows = tables.trial_rows(view)
    return _render(
        "study.html",
        view=view,
        is_live=is_live,
        url=url,
        rows=rows,
        rows_at_first=_ROWS_AT_FIRST,
        state_counts=Counter(row.state for row in rows),
        charts=_charts(view) if view.ranked else None,
    )


def _charts(view: StudyView) -> dict[str, object]:
    """The figures of a study that has a complete trial."""
    dots = marks.Dots(view)
    slices = Slices(view, dots)
    return {
        "curves": curves.figures_of(view, marks.leaders(view)),
        "slices": slices.by_setting(),
        "parallel": parallel_coordinates(view, dots),
        "progress": slices.progress(),
        "drawn_trials": len(dots.trials),
    }


def _render(template: str, is_live: bool = True, **variables: object) -> str:
    return _TEMPLATES.get_template(template).render(variables, is_live=is_live)


def _source_of(name: str) -> str:
    """A script or a style sheet, for a page that holds all that it needs."""
    path = plotly_file() if name == plotly_file().name else STATIC / name
    return path.read_text("utf-8")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.globals.update(
    advice=advice, summary=summary, tables=tables, words=words, url_of=url_of, source_of=_source_of
)
