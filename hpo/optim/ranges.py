"""The values that one setting may take: a range or a list.

Each maps to and from the unit interval, and to Optuna's parameters. A stored study holds a hash of
their `repr`, so the names of these classes and of their fields must not change.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

type Value = Any
"""The value of a setting: a number, a switch or a name."""
type Scale = Literal["linear", "log", "log(1-x)"]

OFF_SHARE = 0.25
"""The part of the unit interval that means 0, for a range that can be switched off."""
ROUNDING_MARGIN = 0.499
"""How far a whole range reaches past its ends, so that they are drawn as often as the rest."""


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, spread evenly on a scale.

    Attributes:
        off: Whether 0 is allowed as well.
        whole: Whether only whole numbers are allowed.
    """

    low: float
    high: float
    scale: Scale = "log"
    off: bool = False
    whole: bool = False

    def __str__(self) -> str:
        parts = [f"{self.low:.4g} to {self.high:.4g}"]
        if self.scale != "linear":
            parts.append(self.scale)
        if self.whole:
            parts.append("whole")
        described = ", ".join(parts)
        return f"0, or {described}" if self.off else described

    def __contains__(self, value: Value) -> bool:
        if not isinstance(value, int | float):
            return False
        return self.low <= value <= self.high or self._is_off(value)

    def at(self, unit: float) -> float:
        """The value at a point of the unit interval."""
        if self.off:
            if unit < OFF_SHARE:
                return self.nearest(0)
            unit = (unit - OFF_SHARE) / (1 - OFF_SHARE)
        low, high = self._scaled_ends()
        return self.nearest(self._unscaled(low + unit * (high - low)))

    def unit(self, value: float) -> float:
        """The point of the unit interval for a value. This is the reverse of `at`."""
        if self._is_off(value):
            return OFF_SHARE / 2
        low, high = self._scaled_ends()
        unit = (self._scaled(self._clamped(value)) - low) / (high - low)
        return OFF_SHARE + unit * (1 - OFF_SHARE) if self.off else unit

    def nearest(self, value: float) -> float:
        """The closest value inside, in three significant digits unless the range needs more."""
        if self._is_off(value):
            return 0 if self.whole else 0.0
        if self.whole:
            return int(self._clamped(round(value)))
        significant = 1 - value if self.scale == "log(1-x)" else value
        size = min(abs(significant), self.high - self.low) or 1.0
        decimals = 2 - math.floor(math.log10(size))
        return float(self._clamped(round(value, decimals)))

    def holding(self, value: float) -> Range:
        """This range, widened to take in a value where its scale allows."""
        if value == 0 and self.scale != "linear":
            return replace(self, off=True)
        if value >= 1 and self.scale == "log(1-x)":
            return self
        return replace(self, low=min(self.low, value), high=max(self.high, value))

    def suggest(self, trial: Any, name: str) -> float:
        """Draws a value from an Optuna trial."""
        if self.off and not trial.suggest_categorical(f"{name}.on", [False, True]):
            return self.nearest(0)
        if self.scale == "log(1-x)":
            distance = trial.suggest_float(f"1-{name}", 1 - self.high, 1 - self.low, log=True)
            return self.nearest(1 - distance)
        draw = trial.suggest_int if self.whole else trial.suggest_float
        return self.nearest(draw(name, self.low, self.high, log=self.scale == "log"))

    def params(self, name: str, value: float) -> dict[str, Value]:
        """The Optuna parameters that `suggest` would have had to draw for this value."""
        switch = {f"{name}.on": value != 0} if self.off else {}
        if self._is_off(value):
            return switch
        if self.scale == "log(1-x)":
            return {**switch, f"1-{name}": 1 - value}
        return {**switch, name: value}

    def _is_off(self, value: float) -> bool:
        return self.off and value == 0

    def _clamped(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def _scaled(self, value: float) -> float:
        if self.scale == "linear":
            return value
        return math.log(value) if self.scale == "log" else -math.log(1 - value)

    def _unscaled(self, position: float) -> float:
        if self.scale == "linear":
            return position
        return math.exp(position) if self.scale == "log" else 1 - math.exp(-position)

    def _scaled_ends(self) -> tuple[float, float]:
        margin = ROUNDING_MARGIN if self.whole else 0.0
        return self._scaled(self.low - margin), self._scaled(self.high + margin)


@dataclass(frozen=True)
class Choice:
    """A list of values. It has the same methods as a `Range`."""

    values: tuple[Value, ...]

    def __str__(self) -> str:
        return ", ".join(map(str, self.values))

    def __contains__(self, value: Value) -> bool:
        return value in self.values

    def at(self, unit: float) -> Value:
        """The value at a point of the unit interval."""
        count = len(self.values)
        return self.values[min(int(unit * count), count - 1)]

    def unit(self, value: Value) -> float:
        """The middle of the part of the unit interval that gives this value."""
        return (self.values.index(self.nearest(value)) + 0.5) / len(self.values)

    def nearest(self, value: Value) -> Value:
        """The listed number that is closest in ratio. A name that is not listed gives the first."""
        if all(isinstance(item, int | float) for item in (value, *self.values)):
            return min(self.values, key=lambda item: _relative_distance(item, value))
        return value if value in self.values else self.values[0]

    def suggest(self, trial: Any, name: str) -> Value:
        """Draws a value from an Optuna trial."""
        return trial.suggest_categorical(name, self.values)

    def params(self, name: str, value: Value) -> dict[str, Value]:
        """The Optuna parameters that `suggest` would have had to draw for this value."""
        return {name: value}


type Domain = Range | Choice


def _relative_distance(one: float, other: float) -> float:
    return abs(one - other) / (abs(one) + abs(other) or 1)
