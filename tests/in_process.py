"""Calls the command line inside the test's own process, which is quicker."""

import contextlib
import io
from typing import NamedTuple
from unittest import mock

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
