"""Where a command's metric is read from. `printed` reads its output, and this module the files that it writes."""

import json
import math
import re
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hpo.config.schema import bundled, new
from hpo.job import Extent
from hpo.readings.counter import StepCounter
from hpo.readings.names import SPLITS, Reading, Series, Split, parsed, series_of
from hpo.readings.numbers import NUMBER, Number, number

MOST_NAMES = 100

_STEP_KEYS = ("step", "global_step", "iteration", "iter")
_SPLIT_KEYS = ("split", "mode", "phase", "stage", "set")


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
        """What has been written since the last call. Until the command has ended, the last of it may be torn."""
        return iter(())

    def note(self, name: str, value: str | float) -> None:
        """Notes a value of any name."""
        if len(self.names) < MOST_NAMES:
            self.names[name] = None
        if name == "loss":
            self.is_loss_nan = "nan" in str(value).lower()


class _Value(NamedTuple):
    """A number in a file, with what the file says about it."""

    name: str
    value: str | float
    step: int | None = None
    epoch: float | None = None
    split: Split = Split.UNSPECIFIED


class JsonFile(Source):
    """One object, a list of them, or one a line; appended to or written anew. Nested keys are joined by dots."""

    def __init__(self, metric: str, path: Path) -> None:
        super().__init__(metric)
        self._path = path
        self._stamp: object = None
        self._seen: Counter[str] = Counter()

    def poll(self, has_ended: bool) -> Iterator[Reading]:
        for value in self._new_values(has_ended):
            self.note(value.name, value.value)
            if value.epoch is not None:
                self.counter.see_epoch(value.epoch)
            if value.step is not None:
                self.counter.see_step(value.step)
                self.counter.see_value()
            if series := series_of(self.metric, value.name, Series(value.split)):
                step = None if value.step is None else self.counter.step
                yield Reading(
                    series, step, number(str(value.value)), f"{value.name} = {value.value}"
                )

    def _new_values(self, has_ended: bool) -> Iterator[_Value]:
        if not self._path.is_file():
            return
        stamp = self._path.stat().st_mtime_ns, self._path.stat().st_size
        if stamp == self._stamp and not has_ended:
            return
        self._stamp = stamp
        text = self._path.read_text("utf-8-sig", errors="replace")
        values = [
            value for document in _documents(text) for value in _values(document, _Value("", 0))
        ]
        if not values:
            return
        # By content rather than by place, since a history that is written anew grows in the middle.
        spellings = [repr(value) for value in values]
        old, self._seen = self._seen, Counter(spellings)
        for value, spelling in zip(values, spellings, strict=True):
            old[spelling] -= 1
            if old[spelling] < 0:
                yield value


def _documents(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while start := re.compile(r"\S").search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except ValueError:
            return
        yield document


def _values(content: Any, outer: _Value) -> Iterator[_Value]:
    """The numbers in a JSON value. `outer` is what the objects around it say."""
    if isinstance(content, dict):
        outer = _described(content, outer)
        for key, inner in content.items():
            yield from _values(
                inner, outer._replace(name=f"{outer.name}.{key}" if outer.name else key)
            )
    elif isinstance(content, list):
        for inner in content:
            yield from _values(inner, outer)
    elif _is_number(content):
        yield outer._replace(value=content)


def _described(record: dict[str, Any], outer: _Value) -> _Value:
    """Adds what a JSON object's own keys say: its step, its epoch, and which rows it is about."""
    counters = {
        key: value
        for key in (*_STEP_KEYS, "epoch")
        if _is_number(record.get(key)) and math.isfinite(value := number(str(record[key])).value)
    }
    step = next((int(counters[key]) for key in _STEP_KEYS if key in counters), outer.step)
    words = (str(record.get(key)).lower() for key in _SPLIT_KEYS)
    split = next((SPLITS[word] for word in words if word in SPLITS), outer.split)
    return outer._replace(step=step, epoch=counters.get("epoch", outer.epoch), split=split)


def _is_number(content: Any) -> bool:
    if isinstance(content, str):
        return bool(re.fullmatch(NUMBER, content))
    return isinstance(content, int | float) and not isinstance(content, bool)


class _Appended:
    """A file that grows."""

    def __init__(self, path: Path) -> None:
        self._path, self.offset = path, 0

    def rest(self) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self.offset)
            return file.read()


class Events(Source):
    """The scalars of the TensorBoard event files in a folder, and below it. A subfolder's name may tell the split."""

    def __init__(self, metric: str, folder: Path) -> None:
        super().__init__(metric)
        self._folder = folder
        self._files: dict[Path, _Appended] = {}
        self._counters: dict[Series, StepCounter] = {}

    @property
    def extent(self) -> Extent:
        return max((counter.extent for counter in self._counters.values()), default=Extent())

    def poll(self, has_ended: bool) -> Iterator[Reading]:
        for path in sorted(self._folder.rglob("*tfevents*")):
            home = path.parent.relative_to(self._folder)
            context = Series(parsed(f"{home}/events").split, label=str(home))
            for scalar in self._records(self._files.setdefault(path, _Appended(path))):
                self.note(scalar.name, scalar.value)
                if series := series_of(self.metric, scalar.name, context):
                    counter = self._counters.setdefault(series, StepCounter())
                    counter.see_step(scalar.step or 0)
                    counter.see_value()
                    line = f"{scalar.name} = {scalar.value:g} in {path.parent}"
                    yield Reading(series, counter.step, Number(float(scalar.value)), line)

    @staticmethod
    def _records(file: _Appended) -> Iterator[_Value]:
        """A record is its length in 8 bytes, a checksum in 4, the event, and another checksum."""
        data, position = file.rest(), 0
        while position + 16 + (
            size := int.from_bytes(data[position : position + 8], "little")
        ) <= len(data):
            event = new(bundled("events").type("Event")).FromString(
                data[position + 12 : position + 12 + size]
            )
            position += 16 + size
            file.offset += 16 + size
            for value in event.summary.value:
                tensor = value.tensor
                numbers = (
                    [value.simple_value]
                    if value.HasField("simple_value")
                    else [*tensor.float_val, *tensor.double_val]
                )
                form = {(1, 4): "<f", (2, 8): "<d"}.get((tensor.dtype, len(tensor.tensor_content)))
                numbers += struct.unpack(form, tensor.tensor_content) if form else ()
                if len(numbers) == 1:
                    yield _Value(value.tag, numbers[0], event.step)
