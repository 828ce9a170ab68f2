"""Reads the metric from what a command prints, as it prints it."""

import dataclasses
import re
from collections.abc import Iterator

from hpo.errors import InputError
from hpo.job import Extent
from hpo.readings.counter import StepCounter
from hpo.readings.flood import LONGEST_LINE, Sieve, plain_text
from hpo.readings.lines import Pair, PairFinder, split_after, words
from hpo.readings.names import REPEAT, Reading, Series, Split, parsed, series_of, words_of
from hpo.readings.numbers import Number, number, whole_number
from hpo.readings.others import Record, Value
from hpo.readings.progress import COUNTER_NAMES, Bar, epoch_on, evaluation_bar_on, step_on
from hpo.readings.sources import Source

_TEST_NET = re.compile(r"Testing (net \(#\d+\))")
"""Caffe's heading for one of several test nets."""
_NOT_IN_A_HEADING = frozenset(
    {"warning", "userwarning", "deprecated", "found", "downloading", "loading", "loaded"}
)
"""Words that make a line a remark, as in "Loading test data", and not a heading."""
_RATE_NAMES = frozenset({"lr", "learning_rate", "rate"})
"""A step with no other value is an entry of a schedule, in a config that the trainer echoes."""


class Printed(Source):
    """Reads `NAME = VALUE` and `NAME: VALUE`, or the user's own pattern.

    A value's step is the last one that was printed.
    """

    def __init__(
        self, metric: str, pattern: str | None = None, needs_every_value: bool = False
    ) -> None:
        """`needs_every_value` keeps each line that names the metric, however many there are."""
        super().__init__(metric)
        self._pattern = re.compile(pattern) if pattern else None
        self._pattern_counter = StepCounter()
        """Counts by the pattern's group `step`, which may well be an epoch."""
        self._sieve = Sieve(_keyword(metric), self._pattern, needs_every_value)
        self._finder = PairFinder(metric)
        self._heading = Series()
        """What a line such as "Evaluating" says about the values below it."""
        self._last_bar: Bar | None = None
        """The evaluation's progress bar, if the metric's last line was one, at the present step."""
        self._earlier_extent = Extent()
        """How far the earlier commands of a chain came."""

    @property
    def extent(self) -> Extent:
        return max(self._earlier_extent, self._extent_of_command)

    def start_next_command(self) -> None:
        """Counts anew, so that the batches of an evaluation do not lengthen the training."""
        self._earlier_extent = self.extent
        self.counter = StepCounter()
        self._pattern_counter = StepCounter()
        self._heading = Series()
        self._last_bar = None

    @property
    def _extent_of_command(self) -> Extent:
        extent = self.counter.extent
        if not extent.steps and not extent.epochs:
            return Extent(epochs=self._pattern_counter.extent.steps)
        if self._sieve.has_thinned and self.counter.has_restarted:
            # The dropped lines may have held further restarts, so the sum of the steps is unknown.
            return Extent(epochs=extent.epochs)
        return extent

    def take(self, lines: bytes) -> Iterator[Reading]:
        for line in self._sieve.worth_reading(lines):
            yield from map(self._after_earlier_commands, self._read_line(plain_text(line)))

    def note_names(self, text: str) -> None:
        """Notes the name of every value in some output, to list them if the metric is missing."""
        for line in plain_text(text.encode()).splitlines():
            for pair in self._finder.pairs(line):
                self.names[pair.name] = None

    def records(self, output: str) -> Iterator[Record]:
        # The lines are read anew, since the sieve drops those that name only other metrics.
        reader = Printed(self.metric)
        for line in plain_text(output.encode()).splitlines():
            yield [
                Value(pair.name, number(pair.value), reader._under_heading(pair.context))
                for pair in reader._values_on(line[-LONGEST_LINE:])
            ]

    def _read_line(self, line: str) -> list[Reading]:
        values = self._values_on(line)
        if self._pattern:
            readings = list(self._read_matches(self._pattern, line))
        else:
            readings = list(self._read_pairs(values, line))
        return self._with_progress(readings, line)

    def _after_earlier_commands(self, reading: Reading) -> Reading:
        """A reading whose step is no less than the earlier commands of a chain have reached."""
        earlier_steps = self._earlier_extent.steps
        if (reading.step or 0) >= earlier_steps:
            return reading
        return dataclasses.replace(reading, step=earlier_steps)

    def _values_on(self, line: str) -> list[Pair]:
        """Takes in a line's counters or its heading, and gives its other pairs."""
        pairs = self._finder.pairs(line)
        values = [pair for pair in pairs if pair.name.lower() not in COUNTER_NAMES]
        has_counter = self._count(line, has_values=bool(values))
        if has_counter:
            self._heading = Series()
        if not values:
            self._read_heading(line)
        if any(_is_measured(pair.name, has_counter) for pair in values):
            self.counter.see_value()
        for pair in values:
            self.note(pair.name, pair.value)
        return values

    def _with_progress(self, readings: list[Reading], line: str) -> list[Reading]:
        """Marks the running means that an evaluation prints on its way to its result."""
        if not readings:
            return readings
        bar = evaluation_bar_on(line)
        last_bar = self._last_bar
        self._last_bar = bar
        is_partial = bar is not None and bar.done < bar.total
        # A bar that is cleared may never show its end. Its last mean is then all that there is.
        has_restarted = bar is not None and (last_bar is None or bar.done < last_bar.done)
        if not is_partial and not has_restarted:
            return readings
        return [
            dataclasses.replace(reading, is_partial=is_partial, starts_evaluation=has_restarted)
            for reading in readings
        ]

    def _count(self, line: str, has_values: bool) -> bool:
        """Passes the line's epoch and step to the counter, and says whether it had either."""
        place_before = (self.counter.step, self.counter.epoch)
        epoch = epoch_on(line)
        if epoch is not None:
            self.counter.see_epoch(epoch)
        step = step_on(line, has_values)
        if step is not None:
            self.counter.see_step(step.number, step.total, step.is_evaluation)
        if (self.counter.step, self.counter.epoch) != place_before:
            self._last_bar = None
        return epoch is not None or step is not None

    def _read_heading(self, line: str) -> None:
        """Lets a line with no values speak for those that follow it, up to the next counter."""
        split = split_after(line, Split.UNSPECIFIED)
        if split is Split.TRAINING:
            self._heading = Series()
        elif split.is_held_out and _NOT_IN_A_HEADING.isdisjoint(words(line)):
            net = _TEST_NET.search(line)
            self._heading = Series(Split.UNDER_EVALUATION_HEADING, label=net[1] if net else "")

    def _read_pairs(self, pairs: list[Pair], line: str) -> Iterator[Reading]:
        seen: set[Series] = set()
        for place, pair in enumerate(pairs):
            series = series_of(self.metric, pair.name, self._under_heading(pair.context))
            if series is None:
                continue
            if series in seen:
                series = series._replace(label=f"{REPEAT}{place}")
            seen.add(series)
            value = number(pair.value)
            if value.is_ambiguous:
                value = value._replace(decimal_mark=_decimal_mark_of(pairs))
            self.counter.see_value()
            yield Reading(series, self.counter.step, value, line, self.counter.epoch or 0)

    def _under_heading(self, context: Series) -> Series:
        """Fills in from the heading what a value's own line leaves open."""
        split = self._heading.split if context.split is Split.UNSPECIFIED else context.split
        return Series(split, context.is_best, context.label or self._heading.label)

    def _read_matches(self, pattern: re.Pattern[str], line: str) -> Iterator[Reading]:
        for match in pattern.finditer(line):
            value, own_step = _groups(match)
            self.counter.see_value()
            if own_step is None:
                yield Reading(Series(), self.counter.step, value, line)
            else:
                self._pattern_counter.see_step(own_step)
                self._pattern_counter.see_value()
                yield Reading(Series(), self._pattern_counter.step, value, line)


def _keyword(metric: str) -> str:
    """The longest piece of the metric's name that every spelling of it holds."""
    pieces = re.findall(r"[a-z0-9]+", " ".join(words_of(metric)))
    core = parsed(metric).core
    return max((piece for piece in pieces if piece in core), key=len, default="")


def _is_measured(name: str, is_beside_a_counter: bool) -> bool:
    """Whether a value shows that training has reached the last step that was printed.

    Trainers echo their config, in which `step: 900` is followed by other settings.
    """
    name = name.lower()
    if is_beside_a_counter:
        return name not in _RATE_NAMES
    return name.endswith("loss")


def _decimal_mark_of(pairs: list[Pair]) -> str:
    """The decimal mark that a line's numbers show, if they agree on one."""
    marks = {number(pair.value).decimal_mark for pair in pairs} - {""}
    return marks.pop() if len(marks) == 1 else ""


def _groups(match: re.Match[str]) -> tuple[Number, int | None]:
    """The value that the user's pattern matched, and the step if it has a group for one."""
    named_groups = match.re.groupindex
    first_unless_step = 2 if named_groups.get("step") == 1 else 1
    value = match[named_groups.get("value", first_unless_step)] or ""
    step = match.groupdict().get("step")
    try:
        # A group such as `\S+` takes in the punctuation after the number.
        return number(value.rstrip(",.")), whole_number(step) if step else None
    except ValueError:
        message = f"metric.regex matched {match[0]!r}, whose groups are not numbers."
        raise InputError(message) from None
