"""The dashboard as a Flask application: which page or file each address gives."""

import hashlib
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

import flask
from werkzeug.exceptions import BadRequest, HTTPException, NotFound, UnprocessableEntity
from werkzeug.wrappers import Response

from hpo.study.catalog import Catalog, Entry
from hpo.study.view import StudyView, TrialView
from hpo.views import formats
from hpo.views.web import pages
from hpo.views.web.guard import protect

_STUDY = "/studies/<key>/<name>"
_TRIAL = f"{_STUDY}/trials/<int:number>"

_routes = flask.Blueprint("dashboard", __name__)


def application(
    list_folders: Callable[[], list[Path]], token: str | None, first_folder: Path | None = None
) -> flask.Flask:
    """The dashboard of the studies in some folders. It opens at `first_folder`, if one is given."""
    app = flask.Flask(__name__, static_folder=pages.STATIC)
    app.config.update(CATALOG=Catalog(list_folders), FIRST_FOLDER=first_folder)
    protect(app, token)
    app.register_blueprint(_routes)
    return app


@_routes.get("/")
def start() -> Response:
    """Leads to the study that was asked for, or to the only one, or else to the list."""
    first_folder = flask.current_app.config["FIRST_FOLDER"]
    folders = [first_folder] if first_folder else _catalog().list_folders()
    if len(folders) == 1:
        entry = _catalog().entry(folders[0])
        if entry.view:
            return flask.redirect(pages.url_of(entry))
    return flask.redirect("/studies")


@_routes.get("/studies")
def studies() -> Response:
    entries = _catalog().entries()
    return _live_page(entries, lambda: pages.studies(entries))


@_routes.get("/compare")
def comparison() -> Response:
    """Two studies, each given as `study=KEY/NAME`."""
    chosen = [given.partition("/") for given in flask.request.args.getlist("study")]
    if len(chosen) != 2:
        raise BadRequest("Choose two studies in the list to compare them.")
    entries = [_entry(key, name) for key, _, name in chosen]
    views = [_view(entry) for entry in entries]
    return _live_page(entries, lambda: pages.comparison(views, [*map(pages.url_of, entries)]))


@_routes.get(_STUDY)
def study(key: str, name: str) -> Response:
    entry = _entry(key, name)
    return _live_page([entry], lambda: pages.study(_view(entry), pages.url_of(entry)))


@_routes.get(f"{_STUDY}/report.html")
def report(key: str, name: str) -> Response:
    text = pages.report(_view(_entry(key, name)))
    return flask.Response(text, headers={"Content-Disposition": "attachment"})


@_routes.get(f"{_STUDY}/trials.csv")
def trials_csv(key: str, name: str) -> Response:
    return flask.Response(formats.csv_text(_view(_entry(key, name))), mimetype="text/csv")


@_routes.get(_TRIAL)
def trial(key: str, name: str, number: int) -> Response:
    entry = _entry(key, name)
    view = _view(entry)
    return _live_page([entry], lambda: pages.trial(view, _trial(view, number), pages.url_of(entry)))


@_routes.get(f"{_TRIAL}/config")
def config(key: str, name: str, number: int) -> Response:
    view = _view(_entry(key, name))
    return flask.Response(view.text_of(_trial(view, number)), mimetype="text/plain")


@_routes.get(f"{_TRIAL}/log")
def log(key: str, name: str, number: int) -> Response:
    view = _view(_entry(key, name))
    path = view.log_of(_trial(view, number))
    if not path.is_file():
        raise NotFound(f"Trial {number} has no log.")
    return flask.send_file(path.absolute(), mimetype="text/plain")


@_routes.get("/static/plotly.min.js")
def plotly() -> Response:
    return flask.send_file(pages.plotly_file())


@_routes.app_errorhandler(HTTPException)
def problem(error: HTTPException) -> tuple[str, int]:
    status = HTTPStatus(error.code or HTTPStatus.INTERNAL_SERVER_ERROR)
    return pages.problem(status.phrase, error.description or ""), status


def _live_page(entries: list[Entry], render: Callable[[], str]) -> Response:
    """A page of some studies. It is not made again for a browser that has its latest version."""
    versions = repr([entry.version or entry for entry in entries])
    tag = hashlib.sha256(versions.encode()).hexdigest()
    if tag in flask.request.if_none_match:
        response = flask.Response(status=HTTPStatus.NOT_MODIFIED)
    else:
        response = flask.Response(render().encode(errors="replace"))
    response.set_etag(tag)
    response.cache_control.no_store = True
    return response


def _catalog() -> Catalog:
    catalog: Catalog = flask.current_app.config["CATALOG"]
    return catalog


def _entry(key: str, name: str) -> Entry:
    entry = _catalog().find(key, name)
    if entry is None:
        raise NotFound(f"The study {name} is no longer among those that this dashboard serves.")
    return entry


def _view(entry: Entry) -> StudyView:
    if entry.view is None:
        raise UnprocessableEntity(f"{entry.name} cannot be read. {entry.problem}")
    return entry.view


def _trial(view: StudyView, number: int) -> TrialView:
    if number >= len(view.trials):
        raise NotFound(f"{view.name} has no trial {number}.")
    return view.trials[number]
