"""Picks the lines of a command's output that are worth parsing.

Python can parse some tens of thousands of lines a second, and a trainer can print millions. So
lines are sifted first, by calls that run at C's speed.
"""

import re
from collections.abc import Sequence

LINES_READ_IN_FULL = 100_000
"""Past this many, of lines that arrive together and differ only in digits, the last is read."""
MOST_FORMS = 50
"""How many lines of each kind are then read from those that arrive together."""
LONGEST_LINE = 20_000
"""Of a longer line, only this many characters around the metric's last mention are read."""

_WITHOUT_DIGITS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
"""Hexadecimal ones too, since lines often carry an id."""
_HELD_OUT_HINTS = (b"val", b"test", b"dev", b"saving dict")
_PROGRESS_HINTS = (b"loss", b"step", b"iter", b"epoch", b"train")
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


class Sieve:
    """Drops the lines that say nothing of the metric or of progress, and thins out a flood.

    Attributes:
        has_thinned: Whether lines may have been dropped that do say something.
    """

    def __init__(
        self, keyword: str, pattern: re.Pattern[str] | None, needs_every_value: bool
    ) -> None:
        """
        Args:
            keyword: Text in lower case that every spelling of the metric's name holds.
            pattern: The user's own pattern for the metric, which may match any line.
            needs_every_value: Whether to keep every line that names the metric, even in a flood.
        """
        self._keyword = keyword.encode()
        self._pattern = pattern
        self._needs_every_value = needs_every_value
        self._hints = {self._keyword, *_PROGRESS_HINTS, *_HELD_OUT_HINTS}
        self._lines_read = 0
        self.has_thinned = False

    def worth_reading(self, output: bytes) -> list[bytes]:
        """The lines to parse, of some whole lines that arrived together."""
        if self._pattern:
            return [self._shortened(line) for line in self._lines(output)]
        lowered = output.lower()
        hints = [hint for hint in self._hints if hint in lowered]
        if not hints:
            return []
        return [self._shortened(line) for line in self._lines(output) if _has_any(line, hints)]

    def _lines(self, output: bytes) -> list[bytes]:
        lines = output.splitlines()
        if self._lines_read >= LINES_READ_IN_FULL:
            self.has_thinned = True
            lines = [lines[index] for index in sorted(self._indices_to_keep(output, lines))]
        self._lines_read += len(lines)
        return lines

    def _indices_to_keep(self, output: bytes, lines: list[bytes]) -> set[int]:
        """The last line of each form. If those are many, the last few of each kind that matters."""
        forms = output.translate(_WITHOUT_DIGITS).splitlines()
        last_index_of_form = dict(zip(forms, range(len(forms)), strict=True))
        distinct = sorted(last_index_of_form.values())
        with_metric = [index for index in distinct if self._has_metric(lines[index])]
        held_out = [index for index in with_metric if _has_any(lines[index], _HELD_OUT_HINTS)]
        kept = {*distinct[-MOST_FORMS:], *with_metric[-MOST_FORMS:], *held_out[-MOST_FORMS:]}
        if self._needs_every_value:
            kept.update(index for index, line in enumerate(lines) if self._has_metric(line))
        return kept

    def _has_metric(self, line: bytes) -> bool:
        if self._pattern:
            return bool(self._pattern.search(plain_text(line)))
        return self._keyword in line.lower()

    def _shortened(self, line: bytes) -> bytes:
        if len(line) <= LONGEST_LINE:
            return line
        last_mention = line.lower().rfind(self._keyword)
        start = max(last_mention - LONGEST_LINE // 2, 0)
        return line[start : start + LONGEST_LINE]


def plain_text(output: bytes) -> str:
    """Output as text, without the colours and the backspaces that were meant for a terminal."""
    return _TERMINAL_CODE.sub("", output.decode(errors="replace")).replace("\b", "")


def _has_any(line: bytes, hints: Sequence[bytes]) -> bool:
    # `map` keeps the loop in C.
    return any(map(line.lower().__contains__, hints))
