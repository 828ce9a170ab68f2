"""Where a command's metric is read from, while it runs: its output, a JSON file, or TensorBoard events."""

import json
import re
import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hpo.config.schema import bundled, new
from hpo.errors import InputError

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))(?![\w/:]|\.\d)"
_PAIR = re.compile(rf"""(?<![\w/@.-])([A-Za-z_][\w/@.-]*+)["']?\s*[=:]\s*(?:[\w.]+\()?({_NUMBER})""")
_STEP = re.compile(r"""(?i)(?<![\w/])(?:global[ _])?(?:step|iter|iteration)["']?\s*[=:]?\s*(\d+)(?![\d.]\d)""")
_STEP_KEYS = ("step", "global_step", "iteration", "iter")
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


class Reading(NamedTuple):
    name: str
    step: int | None
    value: float


class Source(ABC):
    @abstractmethod
    def read(self, ended: bool) -> Iterator[Reading]:
        """What has been written since the last call. Until the command has `ended`, the last of it may be torn."""


class _Appended:
    """A file that grows."""

    def __init__(self, path: Path) -> None:
        self._path, self.offset = path, 0

    def rest(self) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self.offset)
            return file.read()


class Output(Source):
    """`NAME = VALUE` or `NAME: VALUE`, or the user's pattern. The step is the last one that was printed."""

    def __init__(self, log: Path, name: str, pattern: str | None) -> None:
        self._log, self._name = _Appended(log), name
        self._pattern = re.compile(pattern) if pattern else None
        if not pattern and not re.fullmatch(r"[A-Za-z_][\w/@.-]*", name):
            self._pattern = re.compile(rf"(?<!\w){re.escape(name)}\s*[=:]\s*({_NUMBER})")
        self._step: int | None = None

    def read(self, ended: bool) -> Iterator[Reading]:
        written = self._log.rest()
        end = len(written) if ended else max(written.rfind(b"\n"), written.rfind(b"\r")) + 1
        self._log.offset += end
        for line in _COLOUR.sub("", written[:end].decode(errors="replace")).splitlines():
            if step := _STEP.search(line):
                self._step = int(step[1])
            for name, value in _PAIR.findall(line):
                if not self._pattern or name != self._name:
                    yield Reading(name, self._step, float(value))
            for match in self._pattern.finditer(line) if self._pattern else ():
                named = match.groupdict()
                others = [i for i in range(1, match.re.groups + 1) if i != match.re.groupindex.get("step")]
                value = named["value"] if "value" in named else match[others[0]]
                try:
                    yield Reading(self._name, int(named["step"]) if named.get("step") else self._step, float(value))
                except TypeError, ValueError:
                    raise InputError(f"metric.regex matched {match[0]!r}, whose groups are not numbers.") from None


class JsonFile(Source):
    """One object, a list of them, or one a line; appended to or written anew. Nested keys are joined by dots."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp: object = None
        self._seen: list[str] = []

    def read(self, ended: bool) -> Iterator[Reading]:
        if not self._path.is_file():
            return
        stamp = self._path.stat().st_mtime_ns, self._path.stat().st_size
        if stamp == self._stamp and not ended:
            return
        self._stamp = stamp
        text = self._path.read_text("utf-8-sig", errors="replace")
        readings = [reading for record in _documents(text) for reading in _readings(record, "", None)]
        if not readings:
            return
        # By name, since a history that is written anew grows in the middle.
        spelled, seen = [repr(reading) for reading in readings], self._seen
        self._seen, left = spelled, Counter(seen)
        for reading, key in zip(readings, spelled, strict=True):
            left[key] -= 1
            if left[key] < 0:
                yield reading


def _documents(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while start := re.compile(r"\S").search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except ValueError:
            return
        yield document


def _readings(value: Any, name: str, step: int | None) -> Iterator[Reading]:
    if isinstance(value, dict):
        step = next((int(value[key]) for key in _STEP_KEYS if isinstance(value.get(key), int | float)), step)
        for key, inner in value.items():
            yield from _readings(inner, f"{name}.{key}" if name else key, step)
    elif isinstance(value, list):
        for inner in value:
            yield from _readings(inner, name, step)
    elif isinstance(value, int | float) or (isinstance(value, str) and re.fullmatch(_NUMBER, value)):
        yield Reading(name, step, float(value))


class Events(Source):
    """The scalars of the event files in a folder, and below it."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._files: dict[Path, _Appended] = {}
        self._homes: set[Path] = set()

    def read(self, ended: bool) -> Iterator[Reading]:
        for path in sorted(self._folder.rglob("*tfevents*")):
            for reading in self._records(self._files.setdefault(path, _Appended(path))):
                if reading.name == self._name:
                    self._homes.add(path.parent)
                if len(self._homes) > 1:
                    homes = " and ".join(sorted(map(str, self._homes)))
                    raise InputError(f"metric.events: both {homes} hold {self._name}. Name the evaluation's folder.")
                yield reading

    @staticmethod
    def _records(file: _Appended) -> Iterator[Reading]:
        """A record is its length in 8 bytes, a checksum in 4, the event, and another checksum."""
        data, position = file.rest(), 0
        while position + 16 + (size := int.from_bytes(data[position : position + 8], "little")) <= len(data):
            event = new(bundled("events").type("Event")).FromString(data[position + 12 : position + 12 + size])
            position += 16 + size
            file.offset += 16 + size
            for value in event.summary.value:
                tensor = value.tensor
                numbers = (
                    [value.simple_value] if value.HasField("simple_value") else [*tensor.float_val, *tensor.double_val]
                )
                form = {(1, 4): "<f", (2, 8): "<d"}.get((tensor.dtype, len(tensor.tensor_content)))
                numbers += struct.unpack(form, tensor.tensor_content) if form else ()
                if len(numbers) == 1:
                    yield Reading(value.tag, event.step, numbers[0])
