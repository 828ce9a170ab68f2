"""Who may see the dashboard, and the headers that keep a browser from being turned against it."""

import hmac
import ipaddress
from http import HTTPStatus
from urllib.parse import urlsplit

import flask

_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "X-Frame-Options": "DENY",
    # Plotly styles its figures inline.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'"
    ),
}

_FOREIGN_HOST = "This dashboard answers only to localhost."
_NO_TOKEN = "Open the address with its token, as opt-hpo dashboard printed it."
_READ_ONLY = "This dashboard is read-only."


def protect(app: flask.Flask, token: str | None) -> None:
    """Makes an application read-only, and closes it to strangers.

    With a token, it answers only those who have it. Without one, it answers only requests that
    name a loopback host, so that no web page can reach it through a name of its own.
    """

    @app.before_request
    def refuse_strangers() -> flask.Response | None:
        if token is None and not is_loopback(flask.request.headers.get("Host", "")):
            return _refusal(_FOREIGN_HOST, HTTPStatus.FORBIDDEN)
        if token is not None and not _has(token):
            return _refusal(_NO_TOKEN, HTTPStatus.UNAUTHORIZED)
        if flask.request.method not in ("GET", "HEAD"):
            return _refusal(_READ_ONLY, HTTPStatus.METHOD_NOT_ALLOWED)
        return None

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        if token is not None and _has(token):
            response.set_cookie(_cookie_name(), token, httponly=True, samesite="Lax")
        return response


def is_loopback(host: str) -> bool:
    """Whether a host, as a URL writes it and with or without a port, can only be this machine."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _has(token: str) -> bool:
    """Whether the request has the token in its address, or else in its cookie."""
    in_cookie = flask.request.cookies.get(_cookie_name(), "")
    given = flask.request.args.get("token", in_cookie)
    return hmac.compare_digest(given.encode(), token.encode())


def _cookie_name() -> str:
    """Browsers share cookies among a host's ports, so each dashboard needs a name of its own."""
    return f"opt-hpo-token-{flask.request.environ['SERVER_PORT']}"


def _refusal(text: str, status: HTTPStatus) -> flask.Response:
    return flask.Response(text, status, mimetype="text/plain")
