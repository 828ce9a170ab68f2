"""The values that one setting may take: a range or a list. Each maps to and from the unit interval, and to Optuna."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from hpo.errors import InputError, suggest

Value = Any
Scale = Literal["linear", "log", "log(1-x)"]

OFF_SHARE = 0.25
"""The part of the unit interval that means 0, for a range that can be switched off."""


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    scale: Scale = "log"
    off: bool = False
    """Whether 0 is allowed as well."""
    whole: bool = False

    def __str__(self) -> str:
        scale = "" if self.scale == "linear" else f", {self.scale}"
        return (
            f"{'0, or ' * self.off}{self.low:.4g} to {self.high:.4g}{scale}{', whole' * self.whole}"
        )

    def __contains__(self, value: Value) -> bool:
        return isinstance(value, int | float) and (
            self.low <= value <= self.high or (self.off and value == 0)
        )

    def at(self, unit: float) -> float:
        if self.off:
            if unit < OFF_SHARE:
                return 0 if self.whole else 0.0
            unit = (unit - OFF_SHARE) / (1 - OFF_SHARE)
        low, high = self._ends()
        position = low + unit * (high - low)
        if self.scale != "linear":
            position = math.exp(position) if self.scale == "log" else 1 - math.exp(-position)
        return self.nearest(position)

    def unit(self, value: float) -> float:
        if self.off and value == 0:
            return OFF_SHARE / 2
        low, high = self._ends()
        unit = (self._position(min(max(value, self.low), self.high)) - low) / (high - low)
        return OFF_SHARE + unit * (1 - OFF_SHARE) if self.off else unit

    def nearest(self, value: float) -> float:
        """The closest value inside, in the three digits that a person would write, unless the range needs more."""
        if self.off and value == 0:
            return 0 if self.whole else 0.0
        if self.whole:
            return int(min(max(round(value), self.low), self.high))
        size = 1 - value if self.scale == "log(1-x)" else value
        size = min(abs(size), self.high - self.low) or 1.0
        return float(min(max(round(value, 2 - math.floor(math.log10(size))), self.low), self.high))

    def holding(self, value: float) -> Range:
        """Widened to take in a value."""
        if value == 0 and self.scale != "linear":
            return replace(self, off=True)
        if value >= 1 and self.scale == "log(1-x)":
            return self
        return replace(self, low=min(self.low, value), high=max(self.high, value))

    def suggest(self, trial: Any, name: str) -> float:
        if self.off and not trial.suggest_categorical(f"{name}.on", [False, True]):
            return self.nearest(0)
        if self.scale == "log(1-x)":
            return self.nearest(
                1 - trial.suggest_float(f"1-{name}", 1 - self.high, 1 - self.low, log=True)
            )
        draw = trial.suggest_int if self.whole else trial.suggest_float
        return self.nearest(draw(name, self.low, self.high, log=self.scale == "log"))

    def params(self, name: str, value: float) -> dict[str, Value]:
        """What `suggest` would have had to draw."""
        on = {f"{name}.on": value != 0} if self.off else {}
        if self.off and value == 0:
            return on
        return on | ({f"1-{name}": 1 - value} if self.scale == "log(1-x)" else {name: value})

    def _position(self, value: float) -> float:
        if self.scale == "linear":
            return value
        return math.log(value) if self.scale == "log" else -math.log(1 - value)

    def _ends(self) -> tuple[float, float]:
        margin = 0.499 * self.whole
        return self._position(self.low - margin), self._position(self.high + margin)


@dataclass(frozen=True)
class Choice:
    values: tuple[Value, ...]

    def __str__(self) -> str:
        return ", ".join(map(str, self.values))

    def __contains__(self, value: Value) -> bool:
        return value in self.values

    def at(self, unit: float) -> Value:
        return self.values[min(int(unit * len(self.values)), len(self.values) - 1)]

    def unit(self, value: Value) -> float:
        return (self.values.index(self.nearest(value)) + 0.5) / len(self.values)

    def nearest(self, value: Value) -> Value:
        if all(isinstance(item, int | float) for item in (value, *self.values)):
            return min(
                self.values, key=lambda item: abs(item - value) / (abs(item) + abs(value) or 1)
            )
        return value if value in self.values else self.values[0]

    def suggest(self, trial: Any, name: str) -> Value:
        return trial.suggest_categorical(name, self.values)

    def params(self, name: str, value: Value) -> dict[str, Value]:
        return {name: value}


Domain = Range | Choice


@dataclass(frozen=True)
class Knob:
    name: str
    """Its name as an Optuna parameter. Optimizers of one family share it, so that a sampler learns it once."""
    domain: Domain
    usual: Value
    """Its value where it is not varied."""
    is_given: bool = False
    """Whether an entry of `search` set its domain."""


def number_domain(entry: Any, derived: Range | None, whole: bool) -> Domain:
    """What an entry of `search` allows for a number. A bound or scale that it leaves out is the derived one."""
    if not isinstance(entry, dict):
        return Choice(tuple(dict.fromkeys(_number(value, whole) for value in listed(entry))))
    keys = ("low", "high", "scale", "type")
    for key in entry.keys() - set(keys):
        raise InputError(f"{key}: no such key. {suggest(key, keys, 'Keys')}")
    if entry.get("type", "int") not in ("int", "float"):
        raise InputError("type is int or float.")
    if derived is None and not {"low", "high"} <= entry.keys():
        raise InputError("a range needs both low and high.")
    whole = entry["type"] == "int" if "type" in entry else whole
    low, high = (
        _number(entry[key], whole) if key in entry else getattr(derived, key)
        for key in ("low", "high")
    )
    if low > high:
        raise InputError(f"low ({low:g}) is above high ({high:g}).")
    fits = {"linear": True, "log": low > 0, "log(1-x)": high < 1 and not whole}
    scale: Any = entry.get("scale", derived.scale if derived and fits[derived.scale] else "linear")
    if not isinstance(scale, str) or scale not in fits:
        raise InputError(f"no scale is called {scale}. {suggest(str(scale), fits, 'Scales')}")
    if not fits[scale]:
        raise InputError(
            f"the {scale} scale cannot hold {low:g} to {high:g}. Move the bound, or use scale: linear."
        )
    return Choice((low,)) if low == high else Range(low, high, scale, whole=whole)  # type: ignore[arg-type]


def listed(entry: Any) -> list[Any]:
    if entry is None or entry == []:
        raise InputError("it is empty. Give a value, a list of values, or {low: ..., high: ...}.")
    return entry if isinstance(entry, list) else [entry]


def _number(value: Any, whole: bool) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e38:
        raise InputError(f"{value!r} is not a number. Write it like 0.001 or 1e-3, without quotes.")
    if whole and value % 1:
        raise InputError(f"{value} is not a whole number.")
    return int(value) if whole else float(value)
