"""Reads the metric from what a command prints, as it prints it."""

import re
from collections.abc import Iterator

from hpo.errors import InputError
from hpo.job import Extent
from hpo.readings.counter import StepCounter
from hpo.readings.lines import Pair, PairFinder, split_after
from hpo.readings.names import REPEAT, SPLITS, Reading, Series, Split, parsed, series_of
from hpo.readings.numbers import number, whole_number
from hpo.readings.sources import Source

_COUNT = r"\d{1,3}(?:[,_\u00a0\u202f]\d{3})++(?!\d)|\d++"
_STEP = re.compile(
    rf"""(?i)(?<![\w/])(?:(?P<before>[a-z]++)\]?[ ])?(?:global[ _])?(?:step|iter|iteration)["']?\s*+[=:#]?\s*+["'\[]?"""
    rf"(?P<step>{_COUNT})(?!\.\d|[a-z])(?: ?/ ?(?P<of>{_COUNT}))?"
)
_NOT_THE_PRESENT_STEP = frozenset({"per", "best", "max", "decay", "every", "last", "total"})
"""Words before "step" with which its number is something else."""
_EPOCH = re.compile(
    r"""(?i)(?<![\w/])(?<!best )(?<!per )epoch["']?\s*+[=:#]?\s*+["'\[]?(\d+(?:\.\d+)?)"""
)
_COUNTER_NAMES = frozenset({"step", "global_step", "iter", "iteration", "epoch"})
_MOST_STAGES = 10
"""A line such as "Step 2/3: evaluating" names a stage of a script, if it has no value and there are this few."""
_TEST_NET = re.compile(r"Testing (net \(#\d+\))")
"""Caffe's heading for one of several test nets."""
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")

LINES_READ_IN_FULL = 100_000
"""Past this many, of lines that arrive together and differ only in their numbers, only the last is read."""
MOST_FORMS = 50
_WITHOUT_DIGITS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
"""Hexadecimal ones too, since lines often carry an id."""
_HELD_OUT_HINTS = (b"val", b"test", b"dev", b"saving dict")
LONGEST_LINE = 20_000
"""Of a longer line, only this many characters around the metric's last mention are read."""


class Printed(Source):
    """`NAME = VALUE` or `NAME: VALUE`, or the user's own pattern. The step is the last one that was printed."""

    def __init__(
        self, metric: str, pattern: str | None = None, needs_every_value: bool = False
    ) -> None:
        """`needs_every_value` keeps each line that names the metric, however many there are."""
        super().__init__(metric)
        self._pattern = re.compile(pattern) if pattern else None
        self._own_counter = StepCounter()
        """Counts by the pattern's group `step`, which may well be an epoch."""
        self._finder = PairFinder(metric)
        self._needs_every_value = needs_every_value
        words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", metric).lower())
        self._keyword = max(
            (word for word in words if word in parsed(metric).core), key=len, default=""
        )
        self._heading = Series()
        self._lines_read = 0
        self._has_skipped = False

    @property
    def extent(self) -> Extent:
        extent = self.counter.extent
        if not extent.steps and not extent.epochs:
            return Extent(epochs=self._own_counter.extent.steps)
        if self._has_skipped and self.counter.has_restarted:
            # The skipped lines may have held further restarts, so the sum of the steps is not known.
            return Extent(epochs=extent.epochs)
        return extent

    def take(self, lines: bytes) -> Iterator[Reading]:
        for raw in self._worth_reading(lines):
            middle = max(raw.lower().rfind(self._keyword.encode()), LONGEST_LINE // 2)
            part = (
                raw[middle - LONGEST_LINE // 2 : middle + LONGEST_LINE // 2]
                if len(raw) > LONGEST_LINE
                else raw
            )
            yield from self._read_line(
                _COLOUR.sub("", part.decode(errors="replace")).replace("\b", "")
            )

    def note_names(self, text: str) -> None:
        """Notes the name of every value in some output, for the message that the metric was not among them."""
        for line in _COLOUR.sub("", text).splitlines():
            self.names.update(dict.fromkeys(pair.name for pair in self._finder.pairs(line)))

    def _worth_reading(self, lines: bytes) -> list[bytes]:
        """Python can parse some 50,000 lines a second, so a flood is thinned first, by calls that run at C's speed."""
        hints = {
            self._keyword.encode(),
            b"loss",
            b"step",
            b"iter",
            b"epoch",
            b"train",
            *_HELD_OUT_HINTS,
        }
        lowered = lines.lower()
        present = [b""] if self._pattern else [hint for hint in hints if hint in lowered]
        if not present:
            return []
        kept = lines.splitlines() if self._lines_read < LINES_READ_IN_FULL else self._thinned(lines)
        self._lines_read += len(kept)
        return [line for line in kept if any(map(line.lower().__contains__, present))]

    def _thinned(self, lines: bytes) -> list[bytes]:
        """The last line of each form. If that leaves many, only the last few of each kind that could matter."""
        self._has_skipped = True
        every, keyword = lines.splitlines(), self._keyword.encode()
        forms = lines.translate(_WITHOUT_DIGITS).splitlines()
        places = sorted(dict(zip(forms, range(len(forms)), strict=True)).values())
        if self._pattern:
            with_metric = [
                place
                for place in places
                if self._pattern.search(every[place].decode(errors="replace"))
            ]
        else:
            with_metric = [place for place in places if keyword in every[place].lower()]
        held_out = [
            place
            for place in with_metric
            if any(map(every[place].lower().__contains__, _HELD_OUT_HINTS))
        ]
        kept = {place for kind in (places, with_metric, held_out) for place in kind[-MOST_FORMS:]}
        if self._needs_every_value:
            kept |= {
                place
                for place, line in enumerate(every)
                if self._pattern or keyword in line.lower()
            }
        return [every[place] for place in sorted(kept)]

    def _read_line(self, line: str) -> Iterator[Reading]:
        pairs = [
            pair for pair in self._finder.pairs(line) if pair.name.lower() not in _COUNTER_NAMES
        ]
        has_counter = self._count(line, has_values=bool(pairs))
        if has_counter:
            self._heading = Series()
        if pairs:
            self.counter.see_value()
        else:
            self._read_heading(line)
        for pair in pairs:
            self.note(pair.name, pair.value)
        if self._pattern:
            yield from self._read_with(self._pattern, line)
        else:
            yield from self._read_pairs(pairs, line)

    def _count(self, line: str, has_values: bool) -> bool:
        """Passes the line's epoch and step to the counter, and says whether it had either."""
        epoch = _EPOCH.search(line)
        if epoch:
            self.counter.see_epoch(float(epoch[1]))
        for found in _STEP.finditer(line):
            before, of = (found["before"] or "").lower(), whole_number(found["of"] or "0")
            is_stage = not has_values and 0 < of <= _MOST_STAGES
            if before not in _NOT_THE_PRESENT_STEP and not is_stage:
                is_evaluation = SPLITS.get(before, Split.UNSPECIFIED).is_held_out
                self.counter.see_step(whole_number(found["step"]), of, is_evaluation)
                return True
        return bool(epoch)

    def _read_heading(self, line: str) -> None:
        """A line with no values, such as "Evaluating", speaks for those that follow it, up to the next counter."""
        split = split_after(line, Split.UNSPECIFIED)
        if split.is_held_out:
            net = _TEST_NET.search(line)
            self._heading = Series(Split.UNDER_EVALUATION_HEADING, label=net[1] if net else "")
        elif split is Split.TRAINING:
            self._heading = Series()

    def _read_pairs(self, pairs: list[Pair], line: str) -> Iterator[Reading]:
        seen: set[Series] = set()
        for place, pair in enumerate(pairs):
            context = pair.context._replace(label=pair.context.label or self._heading.label)
            if context.split is Split.UNSPECIFIED:
                context = context._replace(split=self._heading.split)
            series = series_of(self.metric, pair.name, context)
            if series is None:
                continue
            if series in seen:
                # Nothing but its place tells it from an earlier value on the line.
                series = series._replace(label=f"{REPEAT}{place}")
            seen.add(series)
            value = number(pair.value)
            if value.is_ambiguous:
                marks = {number(other.value).decimal_mark for other in pairs} - {""}
                value = value._replace(decimal_mark=marks.pop() if len(marks) == 1 else "")
            yield Reading(series, self.counter.step, value, line)

    def _read_with(self, pattern: re.Pattern[str], line: str) -> Iterator[Reading]:
        step_group = pattern.groupindex.get("step")
        first_other = next(group for group in range(1, pattern.groups + 1) if group != step_group)
        for match in pattern.finditer(line):
            try:
                value = number(
                    (match[pattern.groupindex.get("value", first_other)] or "").rstrip(",.")
                )
                step = whole_number(match[step_group]) if step_group and match[step_group] else None
            except ValueError:
                raise InputError(
                    f"metric.regex matched {match[0]!r}, whose groups are not numbers."
                ) from None
            if step is not None:
                self._own_counter.see_step(step)
                self._own_counter.see_value()
            self.counter.see_value()
            yield Reading(
                Series(), self.counter.step if step is None else self._own_counter.step, value, line
            )
