"""Progress on stderr: a live bar in a terminal, a line a trial elsewhere."""

from typing import TYPE_CHECKING, Self

from rich import progress
from rich.table import Column

from hpo.config.length import Origin, RunLength
from hpo.job import Outcome
from hpo.views.terminal import words

if TYPE_CHECKING:
    from hpo.search.records import Record
    from hpo.study.store import Setup


class Progress:
    def __init__(self, metric: str, quiet: bool) -> None:
        self._metric = metric
        self._console = words.console(stderr=True, quiet=quiet)
        self._is_live = self._console.is_terminal and not quiet
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn(
                "{task.fields[best]}{task.fields[now]}",
                markup=False,
                table_column=Column(ratio=1, no_wrap=True),
            ),
            console=self._console,
            transient=True,
            expand=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._is_live,
        )
        self._task = self._bar.add_task("Starting", total=None, best="", now="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(words.harmless(text))

    def begin(self, setup: Setup, length: RunLength) -> None:
        goal = "Minimizing" if setup.sign > 0 else "Maximizing"
        after = (
            f" after {setup.steps} steps"
            if setup.steps and length.origin is not Origin.UNKNOWN
            else ""
        )
        if setup.proxy_steps:
            after = f" after {setup.proxy_steps} steps (in full, {setup.steps})"
        device = f" Device: {setup.device}." if setup.device else ""
        self.say(f"{goal} {setup.metric}{after}, up to {setup.workers} at a time.{device}")
        if length.explanation():
            self.say(length.explanation())
        if setup.stand_in:
            self.say(words.stand_in(setup.stand_in))

    def phase(self, title: str, done: int, total: int) -> None:
        self._bar.update(self._task, description=title, completed=done, total=total, now="")
        if not self._is_live and done < total:
            self.say(f"{title}: {total - done} to run.")

    def point(self, name: str, step: int, value: float) -> None:
        where = f" at step {step}" if step >= 0 else ""
        self._bar.update(
            self._task, now=f"trial {name.partition('-')[0]}: {words.number(value)}{where}"
        )

    def finished(self, title: str, record: Record, outcome: Outcome, best: Record | None) -> None:
        """A terminal keeps only the lines worth reading: the baseline, each new best, and failures."""
        self._bar.advance(self._task)
        if best:
            self._bar.update(self._task, best=f"best {words.number(best.value)}  ")
        if self._is_live and not (
            best is record or title == "trial 0" or outcome.state == "failed"
        ):
            return
        result = (
            f"{self._metric} {words.number(outcome.value)}"
            if outcome.state == "complete"
            else outcome.state
        )
        marks = "  (baseline)" if record.number == 0 else "  (best)" if best is record else ""
        reason = f": {outcome.reason.splitlines()[0]}" if outcome.reason else ""
        self.say(
            f"{title:<9} {result:<14} {outcome.seconds:5.1f} s  {words.brief(record.settings)}{marks}{reason}"
        )
