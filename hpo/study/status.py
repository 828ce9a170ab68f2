"""How a study's latest run is going, or how it ended.

The journal holds results. What changes from second to second lies beside it, in `status.json`. A
run writes that file at a fixed pace, whether or not anybody is watching.
"""

import contextlib
import dataclasses
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hpo.files import write_text
from hpo.job import Curve

type RunState = Literal["running", "finished", "interrupted", "failed"]

STATUS = "status.json"

WRITE_SECONDS = 1.0
"""How often a run writes its status."""
SILENT_SECONDS = 30.0
"""A run that has written nothing for this long was killed."""
MAX_LIVE_POINTS = 200
"""The curve of a running job is thinned to stay within this."""


@dataclass(frozen=True)
class RunStatus:
    """A run at one moment.

    Attributes:
        state: Whether it is going, and else how it ended.
        phase: What it is doing, or did last, such as `Searching`.
        done: How many training runs of that phase have ended.
        total: How many the phase is planned to have.
        planned_trials: How many search trials it was asked for, or 0 where that is not known.
        seconds_left: An estimate for the phase. There is none until one of its runs has ended.
        error: Why it failed.
        curves: What each running job has reported so far, by the job's name.
        written_at: When it last gave a sign of life, in seconds since the epoch.
    """

    state: RunState
    phase: str = ""
    done: int = 0
    total: int = 0
    planned_trials: int = 0
    seconds_left: float | None = None
    error: str = ""
    curves: Mapping[str, Curve] = field(default_factory=dict)
    written_at: float = 0.0


def read_status(folder: Path) -> RunStatus | None:
    """The status of a study's latest run, or None where the folder holds none that can be read."""
    try:
        status = RunStatus(**json.loads((folder / STATUS).read_bytes()))
    except OSError, ValueError, TypeError:
        return None
    if status.state == "running" and time.time() - status.written_at > SILENT_SECONDS:
        return dataclasses.replace(status, state="interrupted", seconds_left=None)
    return status


class StatusWriter:
    """Is told what a run does, and keeps `status.json` up to date from a thread of its own."""

    def __init__(self, planned_trials: int, seconds_left: Callable[[], float | None]) -> None:
        """`seconds_left` gives the time until the study's timeout, or None where it has none."""
        self._planned_trials = planned_trials
        self._seconds_to_timeout = seconds_left
        self._lock = threading.Lock()
        self._phase = "Starting"
        self._done = self._total = self._done_at_start = 0
        self._phase_began = self._last_finish = time.monotonic()
        self._curves: dict[str, Curve] = {}

    def phase(self, title: str, done: int, total: int) -> None:
        """Starts a phase of `total` runs, of which `done` were made earlier, or extends it."""
        with self._lock:
            if title != self._phase:
                self._phase_began = time.monotonic()
                self._done_at_start = done
            self._phase, self._done, self._total = title, done, total

    def point(self, job_name: str, step: int, value: float) -> None:
        """Adds a point to the curve of a running job."""
        with self._lock:
            curve = self._curves.setdefault(job_name, [])
            has_started_again = bool(curve) and abs(step) < abs(curve[-1][0])
            if has_started_again:
                curve.clear()
            if len(curve) >= MAX_LIVE_POINTS:
                del curve[1::2]
            curve.append((step, value))

    def finished(self, job_name: str) -> None:
        """Counts a job that has ended."""
        with self._lock:
            self._done += 1
            self._last_finish = time.monotonic()
            self._curves.pop(job_name, None)

    @contextlib.contextmanager
    def writing_to(self, folder: Path, masked: Callable[[str], str]) -> Iterator[None]:
        """Writes the status while the block runs, and then how the block ended.

        `masked` takes the secrets out of an error's text.
        """
        has_ended = threading.Event()

        def keep_writing() -> None:
            while not has_ended.wait(WRITE_SECONDS):
                self._write(folder, "running")

        self._write(folder, "running")
        writer = threading.Thread(target=keep_writing, daemon=True)
        writer.start()
        ending: RunState = "interrupted"
        cause = ""
        try:
            yield
            ending = "finished"
        except Exception as error:
            ending = "failed"
            # Later lines quote a log, and the report is to hold none.
            cause = masked(str(error) or repr(error)).partition("\n")[0]
            raise
        finally:
            has_ended.set()
            writer.join()
            self._write(folder, ending, cause)

    def _write(self, folder: Path, state: RunState, error: str = "") -> None:
        with self._lock:
            status = RunStatus(
                state=state,
                phase=self._phase,
                done=self._done,
                total=max(self._total, self._done),
                planned_trials=self._planned_trials,
                seconds_left=self._seconds_left() if state == "running" else None,
                error=error,
                curves=self._curves,
                written_at=time.time(),
            )
            text = json.dumps(vars(status))
        # A study does not end for want of its status. A full disk shows at the next trial.
        with contextlib.suppress(OSError):
            write_text(folder / STATUS, text)

    def _seconds_left(self) -> float | None:
        """The time that the phase still needs at its pace so far, or that the timeout leaves."""
        done_since_start = self._done - self._done_at_start
        if done_since_start <= 0:
            return None
        seconds_each = (self._last_finish - self._phase_began) / done_since_start
        expected_end = self._last_finish + seconds_each * (self._total - self._done)
        seconds = expected_end - time.monotonic()
        to_timeout = self._seconds_to_timeout()
        if to_timeout is not None:
            seconds = min(seconds, to_timeout)
        return max(seconds, 0.0)
