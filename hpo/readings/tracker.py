"""Follows the metric of one running trial, and tells when the trial should end and with what result."""

import dataclasses
import math
import time
from dataclasses import dataclass, field

from hpo.job import Curve, Extent, Job, Outcome, Report, Selection
from hpo.readings.choice import Summary, chosen, preference
from hpo.readings.names import Reading, Series
from hpo.readings.numbers import Number

MOST_POINTS = 2000
"""A curve that reaches this length keeps every other point, and from then on takes half as many."""
MOST_SERIES = 100
REPORT_SECONDS = 0.05
"""Past its first few values, a trial tells the coordinator of one at most this often."""
REPORTS_IN_FULL = 100


@dataclass(frozen=True)
class Goal:
    """The study's metric, as a tracker needs it."""

    metric: str
    sign: int = 1
    """1 where lower is better, -1 where higher is."""
    pick: str = "last"
    decimal_mark: str = ""
    """The trainer's, if the space file says."""


@dataclass
class _History:
    """The values of one series, in bounded memory."""

    summary: Summary
    points: list[tuple[int, Number]] = field(default_factory=list)
    """Some of the finite values, each with its step. A value with no step is numbered -1, -2 and so on."""
    last_point: tuple[int, Number] | None = None
    extremes: dict[bool, Number] = field(default_factory=dict)
    """The best value among those that are ambiguous, and among the rest: the decimal mark may come later."""
    count: int = 0
    stride: int = 1
    starts_undefined: bool = False

    def add(self, reading: Reading, sign: int) -> None:
        number = reading.number
        self.summary.last = reading
        self.summary.decimal_mark = self.summary.decimal_mark or number.decimal_mark
        if number.is_ambiguous:
            self.summary.ambiguous = reading
        if not math.isfinite(number.value):
            self.starts_undefined = self.starts_undefined or self.count == 0
            return
        self.count += 1
        self.last_point = (-self.count if reading.step is None else reading.step, number)
        if self.count % self.stride == 0:
            self.points.append(self.last_point)
        if len(self.points) >= MOST_POINTS:
            self.points, self.stride = self.points[1::2], self.stride * 2
        best = self.extremes.get(number.is_ambiguous)
        if best is None or sign * number.value < sign * best.value:
            self.extremes[number.is_ambiguous] = number

    def curve(self, decimal_mark: str) -> Curve:
        points = (
            self.points
            if self.count % self.stride == 0 or not self.last_point
            else [*self.points, self.last_point]
        )
        return [(step, number.with_mark(decimal_mark)) for step, number in points]

    def value(self, goal: Goal, decimal_mark: str) -> float:
        """The value that counts so far. At least one must have been finite."""
        assert self.last_point
        if goal.pick == "last":
            return self.last_point[1].with_mark(decimal_mark)
        return goal.sign * min(
            goal.sign * number.with_mark(decimal_mark) for number in self.extremes.values()
        )


class Tracker:
    """Takes the readings of one run. The baseline's tracker also chooses which of them every later trial reads.

    Attributes:
        selection: What the baseline's tracker chose, or None in the baseline itself.
        early_end: Set once the trial should end: because it has diverged, or has no chance.
    """

    def __init__(self, job: Job, report: Report, goal: Goal) -> None:
        self._job, self._report, self._goal = job, report, goal
        self._histories: dict[Series, _History] = {}
        self._training_values = 0
        self._reported_at = 0.0
        self._decimal_mark = job.selection.decimal_mark if job.selection else goal.decimal_mark
        self.selection = job.selection
        self.early_end: Outcome | None = None

    @property
    def has_readings(self) -> bool:
        return bool(self._histories)

    @property
    def curve(self) -> Curve:
        """That of the series that is preferred so far."""
        return self._preferred().curve(self._decimal_mark) if self._histories else []

    def add(self, reading: Reading) -> None:
        series = self._key(reading.series)
        if series is None or (self.early_end and self.early_end.state == "diverged"):
            return
        if not series.split.is_held_out:
            self._training_values += 1
        if series not in self._histories:
            self._histories[series] = _History(Summary(reading, 0))
        history = self._histories[series]
        history.summary.training_values_before = self._training_values
        history.add(reading, self._goal.sign)
        if history is self._preferred():
            self._follow(history, reading)

    def finished(self, extent: Extent) -> Outcome:
        """The outcome of a trial that ran to its end, and reported something."""
        if self.early_end and self.early_end.state == "diverged":
            return self.early_end
        history = self._preferred()
        last = history.summary.last.number.value
        if not math.isfinite(last):
            return self._diverged(last)
        selection = self._job.selection or self._selection(history)
        mark = selection.decimal_mark
        # A best so far may be printed only when it improves, so its count says nothing of the run's length.
        reports = 0 if selection.is_best else history.count
        extent = extent._replace(reports=reports)
        if shortfall := extent.shortfall(self._job.usual_extent, self._job.least_share):
            return Outcome("stopped", curve=history.curve(mark), reason=shortfall, extent=extent)
        own_choice = None if self.selection else selection
        value = history.value(self._goal, mark)
        return Outcome("complete", value, history.curve(mark), extent=extent, selection=own_choice)

    def _key(self, series: Series) -> Series | None:
        """The series that a reading goes under, or None for one that is not kept."""
        selection = self._job.selection
        if selection is None:
            return (
                series if series in self._histories or len(self._histories) < MOST_SERIES else None
            )
        if (series.split, series.is_best) != (selection.split, selection.is_best):
            return None
        return series._replace(label="") if selection.label in (None, series.label) else None

    def _preferred(self) -> _History:
        if len(self._histories) == 1:
            return next(iter(self._histories.values()))
        return self._histories[min(self._histories, key=preference)]

    def _selection(self, history: _History) -> Selection:
        summaries = {series: each.summary for series, each in self._histories.items()}
        selection = chosen(self._goal.metric, summaries, self._training_values, self._decimal_mark)
        return dataclasses.replace(selection, starts_undefined=history.starts_undefined)

    def _follow(self, history: _History, reading: Reading) -> None:
        """Reports a value of the metric, and holds it against the trial's limits."""
        if not math.isfinite(reading.number.value):
            # Some trainers print `nan` until their first evaluation. The baseline shows whether this one does.
            selection = self._job.selection
            may_be_undefined = selection is None or (
                selection.starts_undefined and history.count == 0
            )
            if not may_be_undefined:
                self.early_end = self._diverged(reading.number.value)
            return
        assert history.last_point
        if (
            history.count <= REPORTS_IN_FULL
            or time.monotonic() >= self._reported_at + REPORT_SECONDS
        ):
            self._reported_at = time.monotonic()
            self._report(
                self._job.name, history.last_point[0], reading.number.with_mark(self._decimal_mark)
            )
        # A value with no step never stops a trial: there is no telling how far it has come.
        if reading.step is None or self.early_end:
            return
        if not self._job.limits.passed(reading.step, history.value(self._goal, self._decimal_mark)):
            self.early_end = Outcome("stopped", curve=self.curve)

    def _diverged(self, value: float) -> Outcome:
        return Outcome("diverged", curve=self.curve, reason=f"the metric was {value}")
