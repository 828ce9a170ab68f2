"""The places that a command's metric is read from: a JSON file, or TensorBoard's events.

`hpo.readings.printed` has the third, the command's own output.
"""

import json
import math
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hpo.config.schema import bundled, new
from hpo.job import Extent
from hpo.readings.counter import StepCounter
from hpo.readings.names import SPLITS, Reading, Series, Split, parsed, series_of
from hpo.readings.numbers import NUMBER, Number, number
from hpo.readings.others import Record, Value

MOST_NAMES = 100

_STEP_KEYS = ("step", "global_step", "iteration", "iter")
_SPLIT_KEYS = ("split", "mode", "phase", "stage", "set")
_NUMBER = re.compile(NUMBER)
_NOT_SPACE = re.compile(r"\S")

_RECORD_HEADER = struct.Struct("<Q4x")
"""What comes before an event in its file: its length, and a checksum of that."""
_RECORD_FOOTER_BYTES = 4
"""What comes after it: its own checksum."""
_PACKED_SCALARS = {1: struct.Struct("<f"), 2: struct.Struct("<d")}
"""By TensorFlow's numbers for float32 and float64."""


class Source:
    """Something that a trainer reports values to.

    Attributes:
        names: The names of the values so far, for the message that the metric is not among them.
        is_loss_nan: Whether the last value called `loss` was NaN.
    """

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self.counter = StepCounter()
        self.names: dict[str, None] = {}
        self.is_loss_nan = False

    @property
    def extent(self) -> Extent:
        """How far the run has come."""
        return self.counter.extent

    def take(self, lines: bytes) -> Iterator[Reading]:
        """The readings in some whole lines of the command's output."""
        return iter(())

    def poll(self, has_ended: bool) -> Iterator[Reading]:
        """The readings that have been written to files since the last call.

        A value that is only partly written is left for a later call.
        """
        return iter(())

    def start_next_command(self) -> None:
        """Is called between two commands of a chain. A file is simply read on."""

    def records(self, output: str) -> Iterator[Record]:
        """The values of any name, once the run has ended. `output` is the end of its log."""
        raise NotImplementedError

    def note(self, name: str, value: str | float) -> None:
        """Notes a value of any name."""
        if len(self.names) < MOST_NAMES:
            self.names[name] = None
        if name == "loss":
            self.is_loss_nan = "nan" in str(value).lower()


class _Value(NamedTuple):
    """A number in a JSON file, with what the objects around it say."""

    name: str = ""
    value: str | float = 0
    step: int | None = None
    epoch: float | None = None
    split: Split = Split.UNSPECIFIED
    record_keys: tuple[str, ...] = ()
    """The keys of the object that gave the step. They tell one kind of record from another."""


class JsonFile(Source):
    """Reads one object, a list of them, or one a line. Nested keys are joined by dots.

    The trainer may append to the file, or write it anew.
    """

    def __init__(self, metric: str, path: Path) -> None:
        super().__init__(metric)
        self._path = path
        self._text = ""
        self._last_stamp: tuple[int, int] | None = None
        self._seen: Counter[str] = Counter()
        self._last_steps: dict[tuple[str, ...], int] = {}
        """The last step in each kind of record."""

    def poll(self, has_ended: bool) -> Iterator[Reading]:
        for value in self._new_values(has_ended):
            self.note(value.name, value.value)
            step = self._count(value)
            series = series_of(self.metric, value.name, Series(value.split))
            if series is not None:
                line = f"{value.name} = {value.value}"
                yield Reading(series, step, number(str(value.value)), line)

    def records(self, output: str) -> Iterator[Record]:
        for document in _documents(self._text):
            values = _values(document, _Value())
            yield [Value(each.name, number(str(each.value)), Series(each.split)) for each in values]

    def _count(self, value: _Value) -> int | None:
        """Passes a value's epoch and step to the counter, and gives its step in the whole run."""
        if value.epoch is not None:
            self.counter.see_epoch(value.epoch)
        if value.step is None:
            return None
        last_of_its_kind = self._last_steps.get(value.record_keys, 0)
        self._last_steps[value.record_keys] = value.step
        if self.counter.goes_back(value.step) and value.step >= last_of_its_kind:
            # Its kind has a count of its own: MMEngine numbers evaluations by their epoch.
            return value.step
        self.counter.see_step(value.step)
        self.counter.see_value()
        return self.counter.step

    def _new_values(self, has_ended: bool) -> Iterator[_Value]:
        if not self._path.is_file():
            return
        status = self._path.stat()
        stamp = (status.st_mtime_ns, status.st_size)
        if stamp == self._last_stamp and not has_ended:
            return
        self._last_stamp = stamp
        text = self._path.read_text("utf-8-sig", errors="replace")
        values = [value for document in _documents(text) for value in _values(document, _Value())]
        if not values:
            # It is being written anew, and what was seen will be back.
            return
        self._text = text
        # Values are matched by content, since a history that is written anew grows in the middle.
        # Their `repr` is compared, because a NaN does not equal itself.
        spellings = [repr(value) for value in values]
        unmatched = self._seen
        self._seen = Counter(spellings)
        for value, spelling in zip(values, spellings, strict=True):
            if unmatched[spelling]:
                unmatched[spelling] -= 1
            else:
                yield value


def _documents(text: str) -> Iterator[Any]:
    """The JSON values that follow each other in a text. A torn or damaged one is skipped."""
    decoder = json.JSONDecoder()
    start = _NOT_SPACE.search(text)
    while start:
        try:
            document, end = decoder.raw_decode(text, start.start())
        except ValueError:
            end = text.find("\n{", start.start())
            if end < 0:
                return
        else:
            yield document
        start = _NOT_SPACE.search(text, end)


def _values(content: Any, outer: _Value) -> Iterator[_Value]:
    """The numbers in a JSON value. `outer` is what the objects around it say."""
    if isinstance(content, dict):
        outer = _described(content, outer)
        for key, inner in content.items():
            name = f"{outer.name}.{key}" if outer.name else key
            yield from _values(inner, outer._replace(name=name))
    elif isinstance(content, list):
        for inner in content:
            yield from _values(inner, outer)
    elif _is_number(content):
        yield outer._replace(value=content)


def _described(record: dict[str, Any], outer: _Value) -> _Value:
    """Adds what a JSON object's own keys say: its step, its epoch, and which rows it is about."""
    for key in _STEP_KEYS:
        step = _finite(record.get(key))
        if step is not None:
            outer = outer._replace(step=int(step), record_keys=tuple(record))
            break
    epoch = _finite(record.get("epoch"))
    if epoch is not None:
        outer = outer._replace(epoch=epoch)
    for key in _SPLIT_KEYS:
        word = str(record.get(key)).lower()
        if word in SPLITS:
            return outer._replace(split=SPLITS[word])
    return outer


def _is_number(content: Any) -> bool:
    if isinstance(content, str):
        return bool(_NUMBER.fullmatch(content))
    return isinstance(content, int | float) and not isinstance(content, bool)


def _finite(content: Any) -> float | None:
    """A JSON value as a number, if it is a finite one."""
    if not _is_number(content):
        return None
    value = number(str(content)).value
    return value if math.isfinite(value) else None


class Events(Source):
    """Reads the scalars of the TensorBoard event files in a folder, and below it.

    The name of a subfolder may tell the split.
    """

    def __init__(self, metric: str, folder: Path) -> None:
        super().__init__(metric)
        self._folder = folder
        self._bytes_read: Counter[Path] = Counter()
        self._counters: defaultdict[Series, StepCounter] = defaultdict(StepCounter)
        self._last_values: dict[tuple[str, Series], float] = {}

    @property
    def extent(self) -> Extent:
        return max((counter.extent for counter in self._counters.values()), default=Extent())

    def poll(self, has_ended: bool) -> Iterator[Reading]:
        for path in sorted(self._folder.rglob("*tfevents*")):
            subfolder = path.parent.relative_to(self._folder)
            # A name must hold more than a split to be taken apart.
            context = Series(parsed(f"{subfolder}/events").split, label=str(subfolder))
            for step, tag, value in self._new_scalars(path):
                self.note(tag, value)
                self._last_values[tag, context] = value
                series = series_of(self.metric, tag, context)
                if series is None:
                    continue
                counter = self._counters[series]
                counter.see_step(step)
                counter.see_value()
                line = f"{tag} = {value:g} in {path.parent}"
                yield Reading(series, counter.step, Number(value), line)

    def records(self, output: str) -> Iterator[Record]:
        last_values = self._last_values.items()
        yield [Value(tag, Number(value), context) for (tag, context), value in last_values]

    def _new_scalars(self, path: Path) -> Iterator[tuple[int, str, float]]:
        """The step, tag and value of each scalar that has been added to a file."""
        event_type = new(bundled("events").type("Event"))
        for record in self._new_records(path):
            event = event_type.FromString(record)
            for entry in event.summary.value:
                value = _scalar(entry)
                if value is not None:
                    yield event.step, entry.tag, value

    def _new_records(self, path: Path) -> Iterator[bytes]:
        """The whole records that have been added to a file in the TFRecord format."""
        with path.open("rb") as file:
            file.seek(self._bytes_read[path])
            data = file.read()
        position = 0
        while position + _RECORD_HEADER.size <= len(data):
            [length] = _RECORD_HEADER.unpack_from(data, position)
            start = position + _RECORD_HEADER.size
            end = start + length + _RECORD_FOOTER_BYTES
            if end > len(data):
                return
            self._bytes_read[path] += end - position
            position = end
            yield data[start : start + length]


def _scalar(entry: Any) -> float | None:
    """The number in an entry of a summary, or None if it holds something else."""
    if entry.HasField("simple_value"):
        return float(entry.simple_value)
    tensor = entry.tensor
    numbers = [*tensor.float_val, *tensor.double_val]
    packed = _PACKED_SCALARS.get(tensor.dtype)
    if packed and len(tensor.tensor_content) == packed.size:
        numbers.extend(packed.unpack(tensor.tensor_content))
    return float(numbers[0]) if len(numbers) == 1 else None
