"""Calls the command line and the dashboard inside the test's own process, which is quicker."""

import contextlib
import io
import json
from typing import NamedTuple
from unittest import mock
from wsgiref.util import setup_testing_defaults

import pytest

from hpo.cli import main


class Printed(NamedTuple):
    stdout: str
    stderr: str


def command(*arguments, status=0):
    """Runs `opt-hpo`, and checks its exit status. Use `support.cli` for a command that trains."""
    stdout = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True)
    stderr = io.StringIO()
    with (
        mock.patch("sys.argv", ["opt-hpo", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert ended.value.code == status, stderr.getvalue()
    return Printed(stdout.buffer.getvalue().decode(), stderr.getvalue())


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    text: str


class Client:
    """Sends requests to a WSGI application, with no server."""

    def __init__(self, application):
        self._application = application

    def get(self, path, **environment):
        request = {"PATH_INFO": path, "wsgi.errors": io.StringIO(), **environment}
        setup_testing_defaults(request)
        started = []
        body = b"".join(self._application(request, lambda *start: started.extend(start)))
        status_line, headers, *_ = started
        return Reply(int(status_line.split()[0]), dict(headers), body.decode())

    def json(self, path):
        return json.loads(self.get(path).text)
