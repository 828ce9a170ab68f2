"""Numbers as trainers print them in any locale: `0.73`, `0,73`, `1,234.5`, `1.234,5` or `nan`."""

import re
from typing import NamedTuple

_SPACERS = "_'\u00a0\u202f\u2019"
"""Characters that only ever stand between groups of three digits."""
_MINUS_SIGN = "\u2212"

NUMBER = rf"""(?x:
    [-+{_MINUS_SIGN}]?
    (?:
        (?: [1-9]\d{{0,2}} (?:,\d{{3}})++ (?:\.\d+)? (?!\d)             # 1,234.5
          | [1-9]\d{{0,2}} (?:\.\d{{3}})++ ,\d++ (?!\.\d)               # 1.234,5
          | [1-9]\d{{0,2}} (?:\.\d{{3}}){{2,}}+                         # 1.234.567
          | [1-9]\d{{0,2}} (?:[{_SPACERS}]\d{{3}})++ (?:[.,]\d+)?       # 1_234.5
          | \d++ ,\d++ (?![.,]\d)                                       # 0,73, but not a list
          | \d++ (?:\.\d*)?                                             # 7 or 0.73
          | \.\d++                                                      # .73
        )
        (?:[eE][-+]?\d+)?
      | (?i:nan|inf(?:inity)?)
    )
    (?! [\w/:] | \.\d )
)"""
"""A pattern for a number that is no part of a word, a fraction, a time of day or a version."""

_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_WITHOUT_SPACERS = str.maketrans(_MINUS_SIGN, "-", _SPACERS)
_WITHOUT_MARKS = str.maketrans("", "", f",.{_SPACERS}")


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
    text = text.strip().translate(_WITHOUT_SPACERS)
    if _AMBIGUOUS.fullmatch(text):
        return Number(float(text.replace(",", "")), is_ambiguous=True)
    points_group_thousands = text.count(".") > 1
    has_decimal_comma = text.count(",") == 1 and text.rfind(",") > text.rfind(".")
    if points_group_thousands or has_decimal_comma:
        return Number(float(text.replace(".", "").replace(",", ".")), ",")
    # Commas between thousands show that the decimal mark is a point, as a point itself does.
    shows_mark = "." in text or "," in text
    return Number(float(text.replace(",", "")), "." if shows_mark else "")


def whole_number(text: str) -> int:
    """Reads a count, in which any mark separates thousands."""
    return int(text.translate(_WITHOUT_MARKS))
