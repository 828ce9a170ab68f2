"""Numbers as trainers print them, in any locale: `0.73`, `0,73`, `1,234.5`, `1.234,5`, `1e-3` or `nan`."""

import re
from typing import NamedTuple

_SPACERS = "_'\u00a0\u202f\u2019"
"""Characters that only ever stand between groups of three digits."""

_GROUPED = (
    r"[1-9]\d{0,2}(?:,\d{3})++(?:\.\d+)?(?!\d)"
    r"|[1-9]\d{0,2}(?:(?:\.\d{3})++,\d++(?!\.\d)|(?:\.\d{3}){2,}+)"
    rf"|[1-9]\d{{0,2}}(?:[{_SPACERS}]\d{{3}})++(?:[.,]\d+)?"
)
_PLAIN = r"\d++,\d++(?![.,]\d)|\d++(?:\.\d*)?|\.\d++"
NUMBER = rf"[-+\u2212]?(?:(?:{_GROUPED}|{_PLAIN})(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))(?![\w/:]|\.\d)"
"""A pattern for a number that is no part of a word, a time of day, a fraction or a version."""

_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Number(NamedTuple):
    """A number that was read, and what its spelling says of the trainer's locale."""

    value: float
    decimal_mark: str = ""
    """A point or a comma, where the spelling shows which of them the trainer uses."""
    is_ambiguous: bool = False
    """Whether it is spelled like `1,234`. Its value then takes the comma to separate thousands."""

    def with_mark(self, decimal_mark: str) -> float:
        """Its value, once the trainer's decimal mark is known."""
        if self.is_ambiguous and decimal_mark == ",":
            return self.value / 1000
        return self.value


def number(text: str) -> Number:
    """Reads a number. Raises `ValueError` for text that is none."""
    text = re.sub(f"[{_SPACERS}]", "", text.strip()).replace("\u2212", "-")
    if _EITHER_WAY.fullmatch(text):
        return Number(float(text.replace(",", "")), is_ambiguous=True)
    if text.count(".") > 1 or (text.count(",") == 1 and text.rfind(",") > text.rfind(".")):
        return Number(float(text.replace(".", "").replace(",", ".")), ",")
    shows_mark = "." in text or "," in text
    return Number(float(text.replace(",", "")), "." if shows_mark else "")


def whole_number(text: str) -> int:
    """Reads a count, in which any mark separates thousands."""
    return int(re.sub(f"[,.{_SPACERS}]", "", text))
