"""A study as one HTML page that works offline."""

import importlib.util
from pathlib import Path
from typing import Any

import jinja2

from hpo.study.results import Results
from hpo.views.terminal import summary, words
from hpo.views.web.figures import figures

REPORT = "report.html"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["number"] = words.number

_ADVICE = {
    "improved": "Adopt the winner",
    "inconclusive": "Not proven",
    "keep_baseline": "Keep your config",
    "unconfirmed": "Not confirmed",
}


def page(results: Results) -> str:
    plotly = importlib.util.find_spec("plotly")
    assert plotly and plotly.origin
    drawn, rows = figures(results), results.rows()
    names = [name for name in (rows[0] if rows else ()) if words.is_main(name)]
    table = [
        [
            row["trial"],
            row["state"],
            row["value"],
            row["seconds"],
            *map(row.get, names),
            summary.details(row),
        ]
        for row in rows
    ]
    return _TEMPLATES.get_template("report.html").render(
        **_headline(results),
        figures=drawn,
        plots=[figure.plotly() for figure in drawn],
        library=(Path(plotly.origin).parent / "package_data/plotly.min.js").read_text("utf-8")
        if drawn
        else "",
        columns=["trial", "state", results.setup.metric, "seconds", *names, "other settings"],
        table=table,
        setup=results.setup,
    )


def fragment(results: Results) -> str:
    """The top of the page, for a notebook."""
    return _TEMPLATES.get_template("headline.html").render(**_headline(results))


def advice(results: Results) -> str:
    return _ADVICE[results.verdict] if results.best else "No result yet"


def _headline(results: Results) -> dict[str, Any]:
    return {
        "name": results.store.folder.resolve().name,
        "verdict": results.verdict,
        "advice": advice(results),
        "reasons": summary.verdict(results).plain.splitlines(),
        "facts": summary.facts(results),
        "diff": results.diff(results.best) if results.best else "",
        "best": results.best,
    }
