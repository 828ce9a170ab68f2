"""A command that is running, in a process group of its own."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from hpo.errors import InputError
from hpo.trainers.logs import CHUNK_BYTES

POLL_SECONDS = 0.1
"""The longest that a read waits for output."""
GATHER_SECONDS = 0.005
"""Lines are far cheaper to read many at a time, so output is gathered for this long."""


class RunningCommand:
    """A started command. Leaving its `with` block ends it, and any children that it left behind.

    Attributes:
        is_output_open: Whether it, or one of its children, may still print.
    """

    def __init__(self, arguments: list[str], folder: Path, environment: Mapping[str, str]) -> None:
        """`environment` has the variables to set, over those of this process."""
        try:
            self._process = subprocess.Popen(
                arguments,
                cwd=folder,
                env={**os.environ, **environment, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except OSError as error:
            cause = f"cannot run {arguments[0]}: {error.strerror}"
            raise InputError(f"train.command: {cause}.") from None
        assert self._process.stdout
        self._output = self._process.stdout
        self.is_output_open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.signal_group(signal.SIGKILL)
        self._process.wait()
        self._output.close()

    @property
    def status(self) -> int | None:
        """Its exit status, or None while it runs."""
        return self._process.poll()

    def read(self) -> bytes:
        """The output that is waiting, or that comes within `POLL_SECONDS`."""
        if not self.is_output_open:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(POLL_SECONDS)
            return b""
        output = bytearray(self._chunk_within(POLL_SECONDS))
        gathering_ends = time.monotonic() + GATHER_SECONDS
        while output and self.is_output_open and len(output) < CHUNK_BYTES:
            seconds_left = gathering_ends - time.monotonic()
            if seconds_left <= 0:
                break
            output += self._chunk_within(seconds_left)
        return bytes(output)

    def signal_group(self, ending: signal.Signals) -> None:
        """Sends a signal to the command and its children, if any of them are left."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, ending)

    def _chunk_within(self, seconds: float) -> bytes:
        readable, _, _ = select.select([self._output], [], [], seconds)
        if not readable:
            return b""
        chunk = os.read(self._output.fileno(), CHUNK_BYTES)
        self.is_output_open = bool(chunk)
        return chunk
