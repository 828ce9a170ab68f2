"""A run's progress on stderr: a live bar in a terminal, and one line for each trial elsewhere."""

from typing import TYPE_CHECKING, Self

from rich import progress
from rich.table import Column

from hpo.config.length import Origin, RunLength
from hpo.job import Outcome
from hpo.views.terminal import words

if TYPE_CHECKING:
    from hpo.search.records import Record
    from hpo.study.store import Setup

_BAR_WIDTH = 20
_REFRESHES_PER_SECOND = 4

_BASELINE_TITLE = "trial 0"
"""The title of the baseline's search trial. Those of its confirmation runs add the seed."""


class Progress:
    """Shows what the coordinator reports as it happens. Use it as a context manager."""

    def __init__(self, metric: str, quiet: bool) -> None:
        self._metric = metric
        self._console = words.console(stderr=True, quiet=quiet)
        self._is_live = self._console.is_terminal and not quiet
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(_BAR_WIDTH),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn(
                "{task.fields[best]}{task.fields[latest]}",
                markup=False,
                table_column=Column(ratio=1, no_wrap=True),
            ),
            console=self._console,
            transient=True,
            expand=True,
            refresh_per_second=_REFRESHES_PER_SECOND,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._is_live,
        )
        self._task = self._bar.add_task("Starting", total=None, best="", latest="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()

    def say(self, text: str) -> None:
        """Prints a line that stays."""
        self._console.print(words.harmless(text))

    def begin(self, setup: Setup, length: RunLength) -> None:
        """Says what is about to be tuned, and how."""
        goal = "Minimizing" if setup.sign > 0 else "Maximizing"
        when = _when_measured(setup, length)
        self._metric = setup.metric
        line = f"{goal} {setup.metric}{when}, up to {setup.workers} at a time."
        if setup.device:
            line += f" Device: {setup.device}."
        self.say(line)
        if length.explanation():
            self.say(length.explanation())
        if setup.stand_in:
            self.say(words.stand_in(setup.stand_in))

    def phase(self, title: str, done: int, total: int) -> None:
        """Starts a phase of `total` runs, of which an earlier run has made `done`."""
        self._bar.update(self._task, description=title, completed=done, total=total, latest="")
        if not self._is_live and done < total:
            self.say(f"{title}: {total - done} to run.")

    def point(self, name: str, step: int, value: float) -> None:
        """Shows the latest value of a running job. Its step is negative where it is not known."""
        trial_number, _, _ = name.partition("-")
        latest = f"trial {trial_number}: {words.number(value)}"
        if step >= 0:
            latest += f" at step {step}"
        self._bar.update(self._task, latest=latest)

    def finished(self, title: str, record: Record, outcome: Outcome, best: Record | None) -> None:
        """Counts a run that has ended, and prints its line.

        A terminal keeps only the lines worth reading: the baseline, each new best, and failures.
        """
        self._bar.advance(self._task)
        if best:
            self._bar.update(self._task, best=f"best {words.number(best.value)}  ")
        is_best = best is record
        is_notable = is_best or title == _BASELINE_TITLE or outcome.state == "failed"
        if is_notable or not self._is_live:
            self.say(self._line(title, record, outcome, is_best))

    def _line(self, title: str, record: Record, outcome: Outcome, is_best: bool) -> str:
        result: str = outcome.state
        if outcome.state == "complete":
            result = f"{self._metric} {words.number(outcome.value)}"
        line = f"{title:<9} {result:<14} {outcome.seconds:5.1f} s  {words.brief(record.settings)}"
        if record.number == 0:
            line += "  (baseline)"
        elif is_best:
            line += "  (best)"
        if outcome.reason:
            line += f": {outcome.reason.splitlines()[0]}"
        return line


def _when_measured(setup: Setup, length: RunLength) -> str:
    """A phrase for the step at which trials are compared. It is empty where that is not known."""
    if setup.proxy_steps:
        return f" after {setup.proxy_steps} steps (in full, {setup.steps})"
    if setup.steps and length.origin is not Origin.UNKNOWN:
        return f" after {setup.steps} steps"
    return ""
