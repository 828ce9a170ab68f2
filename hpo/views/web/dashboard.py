"""Serves optuna-dashboard, read-only. The stock one has no login and no Host check, and lets any caller delete."""

import hmac
import ipaddress
import re
import secrets
import socket
import warnings
from collections.abc import Callable, Iterable
from http.cookies import SimpleCookie
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any
from urllib.parse import parse_qs, urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import optuna_dashboard

from hpo.errors import InputError
from hpo.study.results import Results
from hpo.views.terminal import summary
from hpo.views.web import report
from hpo.views.web.mirror import Mirror

_COOKIE = "opt-hpo-token"
_HTML, _TEXT = "text/html; charset=utf-8", "text/plain; charset=utf-8"
_BANNER = (Path(__file__).parent / "banner.js").read_text("utf-8")

_Reply = tuple[str, str, str]
"""The status, the type and the body."""


class Dashboard:
    """A WSGI application. With a token it answers only those who have it; with none, only to a loopback name."""

    def __init__(self, folders: Callable[[], list[Path]], token: str | None) -> None:
        self._mirror, self._token = Mirror(folders), token
        self._stock: Callable[..., Iterable[bytes]] = optuna_dashboard.wsgi(self._mirror.storage)

    def __call__(self, request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        headers = [
            ("X-Content-Type-Options", "nosniff"),
            ("Referrer-Policy", "no-referrer"),
            ("X-Frame-Options", "DENY"),
        ]
        reply = self._refusal(request, headers)
        if reply is None:
            self._mirror.refresh()
            reply = self._own(request["PATH_INFO"].rstrip("/"), headers)
        if reply is None:
            return self._stock(
                request, lambda status, own, *error: respond(status, [*own, *headers], *error)
            )
        respond(reply[0], [("Content-Type", reply[1]), ("Cache-Control", "no-store"), *headers])
        return [reply[2].encode()]

    def _refusal(self, request: dict[str, Any], headers: list[tuple[str, str]]) -> _Reply | None:
        if self._token is None and not is_loopback(request.get("HTTP_HOST", "")):
            return "403 Forbidden", _TEXT, "This dashboard answers only to localhost."
        if self._token is not None:
            cookies = SimpleCookie(request.get("HTTP_COOKIE", ""))
            given = parse_qs(request.get("QUERY_STRING", "")).get("token") or [
                cookies[_COOKIE].value if _COOKIE in cookies else ""
            ]
            if not hmac.compare_digest(given[0].encode(), self._token.encode()):
                return (
                    "401 Unauthorized",
                    _TEXT,
                    "Open the address with its token, as opt-hpo dashboard printed it.",
                )
            headers.append(
                ("Set-Cookie", f"{_COOKIE}={self._token}; Path=/; HttpOnly; SameSite=Lax")
            )
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return (
                "405 Method Not Allowed",
                "application/json",
                '{"reason": "This dashboard is read-only."}',
            )
        return None

    def _own(self, path: str, headers: list[tuple[str, str]]) -> _Reply | None:
        if not path:
            ids = self._mirror.study_ids()
            headers.append(
                ("Location", f"/dashboard/studies/{ids[0]}" if len(ids) == 1 else "/dashboard")
            )
            return "302 Found", _TEXT, ""
        if path == "/banner.js":
            return "200 OK", "text/javascript", _BANNER
        if path.startswith("/dashboard"):
            # The stock page and policy, with the verdict above it. Its WebGL plots need eval.
            policy = (
                "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'"
            )
            headers.append(
                ("Content-Security-Policy", f"{policy}; script-src 'self' 'unsafe-eval'")
            )
            page = (Path(optuna_dashboard.__file__).parent / "index.html").read_text("utf-8")
            return (
                "200 OK",
                _HTML,
                page.replace("</head>", '<script defer src="/banner.js"></script></head>'),
            )
        if asked := re.fullmatch(r"/(?:studies|csv)/(\d{1,9})(?:/(\w+)\.(\w+))?", path):
            results = self._mirror.results(int(asked[1]))
            return (results and _file(results, asked[2], asked[3])) or (
                "404 Not Found",
                _TEXT,
                "No such page.",
            )
        return None


def _file(results: Results, name: str | None, kind: str | None) -> _Reply | None:
    if name is None:
        return "200 OK", "text/csv; charset=utf-8", results.csv()
    if (name, kind) == ("report", "html"):
        return "200 OK", _HTML, report.page(results)
    if (name, kind) == ("verdict", "txt"):
        return "200 OK", _TEXT, f"{report.advice(results)}\n{summary.verdict(results).plain}"
    record = next((record for record in results.store.records if str(record.number) == name), None)
    if record and kind == "config":
        return "200 OK", _TEXT, results.text(record)
    if record and kind == "log" and results.log(record).is_file():
        return "200 OK", _TEXT, results.log(record).read_text("utf-8", errors="replace")
    return None


def is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname
        return name == "localhost" or ipaddress.ip_address(name or "").is_loopback
    except ValueError:
        return False


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_: Any, **__: Any) -> None:
        """A request's line could hold the token."""


def server(folders: Callable[[], list[Path]], host: str, port: int) -> tuple[WSGIServer, str]:
    """A server that is listening, and the address to open."""
    name = f"[{host}]" if ":" in host else host
    token = None if is_loopback(name) else secrets.token_urlsafe(24)

    class Server(ThreadingMixIn, WSGIServer):
        daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        listening = Server((host, port), _Quiet)
    except OSError as error:
        raise InputError(
            f"cannot listen on {name}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    warnings.filterwarnings("ignore", "Some regimes for parameter")
    listening.set_app(Dashboard(folders, token))
    return listening, f"http://{name}:{listening.server_port}/" + (
        f"?token={token}" if token else ""
    )
