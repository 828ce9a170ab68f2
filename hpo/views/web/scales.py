"""Where the values of a setting lie along an axis, and how that axis is labelled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hpo.study.view import SettingValue
from hpo.views.terminal import words

_LOGARITHMIC_RATIO = 30
"""Positive values that span this factor get a logarithmic axis."""
_MOST_DECADES = 4
_ZERO_GAP_SHARE = 0.2
"""On a logarithmic axis, 0 lies this share of the span below the smallest other value."""


@dataclass(frozen=True)
class Scale:
    """An axis for some values.

    Attributes:
        ticks: The label at each of a few positions, from the lowest to the highest.
        choices: The position of each value by its text, or None where the values are numbers.
        zero: On a logarithmic axis, the position that stands for 0. It is None on any other.
    """

    ticks: dict[float, str]
    choices: dict[str, float] | None = None
    zero: float | None = None

    def position(self, value: SettingValue) -> float:
        """Where one of the values lies."""
        if self.choices is not None:
            return self.choices[str(value)]
        assert isinstance(value, int | float)
        if self.zero is None:
            return value
        return math.log10(value) if value else self.zero

    def decades(self) -> dict[float, str]:
        """Labels for a few powers of ten, and for 0. Only a logarithmic axis has any."""
        if self.zero is None:
            return {}
        positions = [position for position in self.ticks if position != self.zero]
        first, last = math.ceil(min(positions)), math.floor(max(positions))
        stride = math.ceil((last - first + 1) / _MOST_DECADES)
        labels: dict[float, str] = {self.zero: "0"} if self.zero in self.ticks else {}
        for exponent in range(first, last + 1, stride):
            labels[exponent] = words.number(10.0**exponent)
        return labels

    def share(self, position: float) -> float:
        """A position as a share of the way from the first tick to the last."""
        low, high = min(self.ticks), max(self.ticks)
        return (position - low) / (high - low) if high > low else 0.5


def scale_of(values: Sequence[SettingValue], digits: int = 3) -> Scale:
    """The axis that suits some values. Choices keep the order in which they first come."""
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) < len(values) or any(isinstance(value, bool) for value in values):
        labels = dict(enumerate(dict.fromkeys(map(str, values))))
        return Scale(
            ticks={float(position): label for position, label in labels.items()},
            choices={label: position for position, label in labels.items()},
        )
    low, high = min(numbers), max(numbers)
    smallest_positive = min((number for number in numbers if number > 0), default=math.inf)
    if low < 0 or high < _LOGARITHMIC_RATIO * smallest_positive:
        return Scale({number: words.number(number, digits) for number in (low, high)})
    return _logarithmic(smallest_positive, high, has_zero=low == 0)


def _logarithmic(low: float, high: float, has_zero: bool) -> Scale:
    start, end = math.log10(low), math.log10(high)
    zero = start - _ZERO_GAP_SHARE * (end - start)
    ticks = {zero: "0"} if has_zero else {}
    for exponent in (start, (start + end) / 2, end):
        ticks[exponent] = words.number(10**exponent, 2)
    return Scale(ticks, zero=zero)
