"""Follows the metric of one running trial, and tells when it should end and with what result."""

import dataclasses
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from hpo.job import Curve, Extent, Job, Outcome, Report, Selection
from hpo.readings.choice import Summary, chosen, preference
from hpo.readings.names import Reading, Series
from hpo.readings.numbers import Number
from hpo.readings.others import Record, other_metrics

MOST_POINTS = 2000
"""A curve that reaches this length keeps every other point, and from then on takes half as many."""
MOST_SERIES = 100
REPORTS_IN_FULL = 100
REPORT_SECONDS = 0.05
"""Past its first `REPORTS_IN_FULL` values, a trial reports one at most this often."""

type _Point = tuple[int, Number]
"""A step and the value there. Values with no step are numbered -1, -2 and so on."""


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

    goal: Goal
    summary: Summary
    count: int = 0
    """How many finite values have come."""
    starts_undefined: bool = False
    """Whether `nan` or `inf` came before the first finite value."""
    last_point: _Point | None = None
    _points: list[_Point] = field(default_factory=list)
    """One in every `_stride` of the finite values."""
    _stride: int = 1
    _best: dict[bool, Number] = field(default_factory=dict)
    """By `Number.is_ambiguous`: the two kinds cannot be compared until the mark is known."""
    _running_mean: Number | None = None
    """The last value, if its evaluation had not ended. The next one usually takes its place."""

    def add(self, reading: Reading) -> None:
        number = reading.number
        self.summary.last = reading
        self.summary.decimal_mark = self.summary.decimal_mark or number.decimal_mark
        if number.is_ambiguous:
            self.summary.ambiguous = reading
        if not math.isfinite(number.value):
            if self.count == 0:
                self.starts_undefined = True
            return

        self.count += 1
        step = -self.count if reading.step is None else reading.step
        self.last_point = (step, number)
        if self.count % self._stride == 0:
            self._points.append(self.last_point)
        if len(self._points) >= MOST_POINTS:
            self._points = self._points[1::2]
            self._stride *= 2

        if reading.starts_evaluation and self._running_mean is not None:
            self._keep_if_best(self._running_mean)
        if reading.is_partial:
            self._running_mean = number
        else:
            self._running_mean = None
            self._keep_if_best(number)

    def _keep_if_best(self, number: Number) -> None:
        best = self._best.get(number.is_ambiguous)
        if best is None or self.goal.sign * number.value < self.goal.sign * best.value:
            self._best[number.is_ambiguous] = number

    def curve(self, decimal_mark: str) -> Curve:
        """The points that were kept, and always the last one."""
        points = self._points
        if self.last_point and self.count % self._stride != 0:
            points = [*points, self.last_point]
        return [(step, number.with_mark(decimal_mark)) for step, number in points]

    def value(self, decimal_mark: str) -> float:
        """The value that counts so far. At least one must have been finite."""
        assert self.last_point
        if self.goal.pick == "last":
            _, number = self.last_point
            return number.with_mark(decimal_mark)
        candidates = [number.with_mark(decimal_mark) for number in self._best.values()]
        if self._running_mean is not None:
            candidates.append(self._running_mean.with_mark(decimal_mark))
        return min(candidates, key=lambda value: self.goal.sign * value)


class Tracker:
    """Takes the readings of one run.

    The baseline's tracker also chooses which of them every later trial reads.

    Attributes:
        selection: What the baseline's tracker chose, or None in the baseline itself.
        early_end: Set once the trial should end, because it has diverged or has no chance.
    """

    def __init__(self, job: Job, report: Report, goal: Goal) -> None:
        self._job = job
        self._report = report
        self._goal = goal
        self._histories: dict[Series, _History] = {}
        self._earlier_histories: dict[Series, _History] = {}
        """The held-out series of a chain's earlier commands, which a later one may continue."""
        self._is_in_new_command = False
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
        """The curve of the series that is preferred so far."""
        if not self._histories:
            return []
        return self._preferred().curve(self._decimal_mark)

    def start_next_command(self) -> None:
        """Is called between two commands of a chain. The last one that reports is what counts."""
        self._is_in_new_command = True

    def add(self, reading: Reading) -> None:
        """Takes the next reading. That may set `early_end`."""
        series = self._kept_as(reading.series)
        if series is None or self._has_diverged:
            return
        if not series.split.is_held_out:
            self._training_values += 1
        if self._is_in_new_command:
            self._set_histories_aside()
        if series not in self._histories:
            earlier = self._earlier_histories.get(series)
            self._histories[series] = earlier or _History(self._goal, Summary(reading))
        history = self._histories[series]
        history.summary.training_values_before = self._training_values
        history.add(reading)
        if history is not self._preferred():
            return
        if math.isfinite(reading.number.value):
            self._report_last(history)
            if not reading.is_partial:
                self._hold_to_limits(history, reading.step)
        elif not self._may_be_undefined(history):
            self.early_end = self._diverged(reading.number.value)

    def finished(self, extent: Extent, records: Iterable[Record] = ()) -> Outcome:
        """The outcome of a trial that ran to its end, and reported something.

        `records` has its values of any name. They are read only if the job wants other metrics.
        """
        history = self._preferred()
        last_value = history.summary.last.number.value
        if not math.isfinite(last_value):
            return self._diverged(last_value)

        selection = self.selection or self._choose(history)
        curve = history.curve(selection.decimal_mark)
        # A best so far may be printed only when it improves, so its count is no measure of length.
        extent = extent._replace(reports=0 if selection.is_best else history.count)
        shortfall = extent.shortfall(self._job.usual_extent, self._job.least_share)
        if shortfall:
            return Outcome("stopped", curve=curve, reason=shortfall, extent=extent)

        value = history.value(selection.decimal_mark)
        own_choice = None if self.selection else selection
        others = {}
        if self._job.wants_other_metrics:
            others = other_metrics(records, self._goal.metric, selection)
        return Outcome(
            "complete", value, curve, extent=extent, selection=own_choice, other_metrics=others
        )

    @property
    def _has_diverged(self) -> bool:
        return self.early_end is not None and self.early_end.state == "diverged"

    def _set_histories_aside(self) -> None:
        """Makes way for the values of a later command, so that the choice is among those."""
        self._earlier_histories = {
            series: history
            for series, history in self._histories.items()
            if series.split.is_held_out
        }
        self._histories = {}
        self._is_in_new_command = False

    def _kept_as(self, series: Series) -> Series | None:
        """The series that a reading goes under, or None for one that is not kept."""
        selection = self.selection
        if selection is None:
            has_room = series in self._histories or len(self._histories) < MOST_SERIES
            return series if has_room else None
        if series.split != selection.split or series.is_best != selection.is_best:
            return None
        if selection.label is not None and series.label != selection.label:
            return None
        return series._replace(label="")

    def _preferred(self) -> _History:
        return self._histories[min(self._histories, key=preference)]

    def _choose(self, preferred: _History) -> Selection:
        summaries = {series: history.summary for series, history in self._histories.items()}
        selection = chosen(self._goal.metric, summaries, self._decimal_mark)
        return dataclasses.replace(selection, starts_undefined=preferred.starts_undefined)

    def _may_be_undefined(self, history: _History) -> bool:
        """Whether a value that is not finite is harmless here.

        Some trainers print `nan` until their first evaluation. The baseline shows if this one does.
        """
        if self.selection is None:
            return True
        return self.selection.starts_undefined and history.count == 0

    def _report_last(self, history: _History) -> None:
        """Tells the coordinator of the last value, unless they come too fast."""
        now = time.monotonic()
        if history.count > REPORTS_IN_FULL and now < self._reported_at + REPORT_SECONDS:
            return
        self._reported_at = now
        assert history.last_point
        step, number = history.last_point
        self._report(self._job.name, step, number.with_mark(self._decimal_mark))

    def _hold_to_limits(self, history: _History, step: int | None) -> None:
        """Stops a trial that has no chance."""
        # A value with no step never stops a trial: there is no telling how far it has come.
        if step is None or self.early_end:
            return
        if not self._job.limits.passed(step, history.value(self._decimal_mark)):
            self.early_end = Outcome("stopped", curve=self.curve)

    def _diverged(self, value: float) -> Outcome:
        return Outcome("diverged", curve=self.curve, reason=f"the metric was {value}")
