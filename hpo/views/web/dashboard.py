"""The server of `opt-hpo dashboard`: optuna-dashboard behind a guard, with a few pages of our own.

The stock dashboard has no login and no check of the Host header, and lets any caller delete.
"""

import hmac
import ipaddress
import re
import secrets
import socket
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from http.cookies import SimpleCookie
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any
from urllib.parse import parse_qs, urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard

from hpo.errors import InputError
from hpo.study.view import StudyView
from hpo.views import formats
from hpo.views.terminal import summary
from hpo.views.web import report
from hpo.views.web.mirror import Mirror

type Header = tuple[str, str]

_TOKEN_COOKIE = "opt-hpo-token"
_TOKEN_BYTES = 24

_HTML = "text/html; charset=utf-8"
_TEXT = "text/plain; charset=utf-8"

_SECURITY_HEADERS = (
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Frame-Options", "DENY"),
)
_CONTENT_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
    "script-src 'self' 'unsafe-eval'"
)
"""The stock page's policy. Its WebGL plots need eval."""

_STUDY_PATH = re.compile(r"/(?:studies|csv)/(?P<id>\d{1,9})(?:/(?P<file>\w+\.\w+))?")
"""A file of a study. With no file, it is the table that the stock page offers for download."""


@dataclass(frozen=True)
class _Reply:
    """A reply that does not come from the stock dashboard."""

    body: str
    content_type: str = _TEXT
    status: HTTPStatus = HTTPStatus.OK
    headers: Sequence[Header] = ()


_NOT_FOUND = _Reply("No such page.", status=HTTPStatus.NOT_FOUND)
_FOREIGN_HOST = _Reply("This dashboard answers only to localhost.", status=HTTPStatus.FORBIDDEN)
_NO_TOKEN = _Reply(
    "Open the address with its token, as opt-hpo dashboard printed it.",
    status=HTTPStatus.UNAUTHORIZED,
)
_READ_ONLY = _Reply(
    '{"reason": "This dashboard is read-only."}', "application/json", HTTPStatus.METHOD_NOT_ALLOWED
)


class Dashboard:
    """The dashboard as a WSGI application.

    With a token, it answers only those who have it. Without one, it answers only requests that
    name a loopback host, so that no web page can reach it through a name of its own.
    """

    def __init__(self, list_folders: Callable[[], list[Path]], token: str | None) -> None:
        self._token = token
        self._mirror = Mirror(list_folders)
        self._stock: WSGIApplication = optuna_dashboard.wsgi(self._mirror.storage)

    def __call__(self, request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        headers = list(_SECURITY_HEADERS)
        if refusal := self._refusal(request):
            return _send(refusal, headers, start_response)
        if self._token is not None:
            cookie = f"{_TOKEN_COOKIE}={self._token}; Path=/; HttpOnly; SameSite=Lax"
            headers.append(("Set-Cookie", cookie))
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _send(_READ_ONLY, headers, start_response)

        self._mirror.refresh()
        if reply := self._own_page(request["PATH_INFO"].rstrip("/")):
            return _send(reply, headers, start_response)

        def start_with_headers(status: str, stock_headers: list[Header], *error: Any) -> Any:
            return start_response(status, stock_headers + headers, *error)

        return self._stock(request, start_with_headers)

    def _refusal(self, request: WSGIEnvironment) -> _Reply | None:
        """The reply to a caller who may not see the studies, or None for one who may."""
        if self._token is None:
            return None if is_loopback(request.get("HTTP_HOST", "")) else _FOREIGN_HOST
        has_token = hmac.compare_digest(_given_token(request).encode(), self._token.encode())
        return None if has_token else _NO_TOKEN

    def _own_page(self, path: str) -> _Reply | None:
        """The reply for a path, or None where the stock dashboard gives it."""
        if not path:
            return self._redirect_to_start()
        if path == "/banner.js":
            script = (Path(__file__).parent / "banner.js").read_text("utf-8")
            return _Reply(script, "text/javascript")
        if path.startswith("/dashboard"):
            return _stock_page_with_banner()
        if asked := _STUDY_PATH.fullmatch(path):
            view = self._mirror.views().get(int(asked["id"]))
            return _study_file(view, asked["file"]) if view else _NOT_FOUND
        return None

    def _redirect_to_start(self) -> _Reply:
        """Leads to the only study, or else to the list of them."""
        study_ids = list(self._mirror.views())
        start = f"/dashboard/studies/{study_ids[0]}" if len(study_ids) == 1 else "/dashboard"
        return _Reply("", status=HTTPStatus.FOUND, headers=[("Location", start)])


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Ipv6Server(_Server):
    address_family = socket.AF_INET6


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        """Logs nothing, since a request's line can hold the token."""


def server(list_folders: Callable[[], list[Path]], host: str, port: int) -> tuple[WSGIServer, str]:
    """A server that is listening, and the address to open. Any host but loopback gets a token."""
    is_ipv6 = ":" in host
    url_host = f"[{host}]" if is_ipv6 else host
    server_class = _Ipv6Server if is_ipv6 else _Server
    try:
        listening = server_class((host, port), _QuietHandler)
    except OSError as error:
        raise InputError(
            f"cannot listen on {url_host}:{port}: {error.strerror}. "
            "Choose another --port or --host."
        ) from None
    # Optuna's importances warn of conditional settings, which nearly every space of ours has.
    warnings.filterwarnings("ignore", "Some regimes for parameter")
    token = None if is_loopback(url_host) else secrets.token_urlsafe(_TOKEN_BYTES)
    listening.set_app(Dashboard(list_folders, token))
    address = f"http://{url_host}:{listening.server_port}/"
    if token:
        address += f"?token={token}"
    return listening, address


def is_loopback(host: str) -> bool:
    """Whether a host, as a URL writes it and with or without a port, can only be this machine."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _given_token(request: WSGIEnvironment) -> str:
    """The token in a request's address, or else in its cookie."""
    query = parse_qs(request.get("QUERY_STRING", ""))
    if "token" in query:
        return str(query["token"][0])
    cookie = SimpleCookie(request.get("HTTP_COOKIE", "")).get(_TOKEN_COOKIE)
    return cookie.value if cookie else ""


def _send(reply: _Reply, headers: list[Header], start_response: StartResponse) -> list[bytes]:
    own_headers = [("Content-Type", reply.content_type), ("Cache-Control", "no-store")]
    status_line = f"{reply.status.value} {reply.status.phrase}"
    start_response(status_line, [*own_headers, *headers, *reply.headers])
    return [reply.body.encode()]


def _stock_page_with_banner() -> _Reply:
    page = (Path(optuna_dashboard.__file__).parent / "index.html").read_text("utf-8")
    page = page.replace("</head>", '<script defer src="/banner.js"></script></head>')
    return _Reply(page, _HTML, headers=[("Content-Security-Policy", _CONTENT_POLICY)])


def _study_file(view: StudyView, file_name: str | None) -> _Reply:
    """A study's table, report or verdict, or the config or log of one of its trials."""
    if file_name is None:
        return _Reply(formats.csv_text(view), "text/csv; charset=utf-8")
    if file_name == "report.html":
        return _Reply(report.page(view), _HTML)
    if file_name == "verdict.txt":
        return _Reply(f"{report.advice(view)}\n{summary.verdict(view).plain}")
    for trial in view.trials:
        if file_name == f"{trial.number}.config":
            return _Reply(view.text_of(trial))
        if file_name == f"{trial.number}.log" and view.log_of(trial).is_file():
            return _Reply(view.log_of(trial).read_text("utf-8", errors="replace"))
    return _NOT_FOUND
