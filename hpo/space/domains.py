"""A knob, which is one dimension of a search, and the domain that an entry of `search` gives it."""

from dataclasses import dataclass
from typing import Any

from hpo.config.schema import FieldDescriptor
from hpo.errors import InputError, suggest
from hpo.optim.ranges import Choice, Domain, Range, Scale, Value

__all__ = ["Choice", "Domain", "Knob", "Range", "Value", "is_whole", "listed", "number_domain"]

LARGEST_NUMBER = 1e38
"""About the most that a 32-bit float can hold."""
RANGE_KEYS = ("low", "high", "scale", "type")


@dataclass(frozen=True)
class Knob:
    """One dimension of a search.

    Attributes:
        name: Its name as an Optuna parameter. Optimizers of one family share it, so that a sampler
            learns it once.
        domain: The values that it may take.
        usual: Its value where it is not varied.
        is_given: Whether an entry of `search` set its domain.
    """

    name: str
    domain: Domain
    usual: Value
    is_given: bool = False


def is_whole(field: FieldDescriptor) -> bool:
    """Whether a field that holds a number holds whole ones only."""
    return field.type not in (field.TYPE_FLOAT, field.TYPE_DOUBLE)


def listed(entry: Any) -> list[Any]:
    """The values of an entry that is one value or a list."""
    if entry is None or entry == []:
        raise InputError("it is empty. Give a value, a list of values, or {low: ..., high: ...}.")
    return entry if isinstance(entry, list) else [entry]


def number_domain(entry: Any, derived: Range | None, whole: bool) -> Domain:
    """What an entry of `search` allows for a number.

    A bound or a scale that the entry leaves out is that of `derived`. `whole` says whether the
    number is whole, unless the entry has a `type`.
    """
    if not isinstance(entry, dict):
        return Choice(tuple(dict.fromkeys(_number(value, whole) for value in listed(entry))))
    unknown = [key for key in entry if key not in RANGE_KEYS]
    if unknown:
        raise InputError(f"{unknown[0]}: no such key. {suggest(unknown[0], RANGE_KEYS, 'Keys')}")
    if "type" in entry:
        if entry["type"] not in ("int", "float"):
            raise InputError("type is int or float.")
        whole = entry["type"] == "int"
    if derived is None and not {"low", "high"} <= entry.keys():
        raise InputError("a range needs both low and high.")
    low = _bound("low", entry, derived, whole)
    high = _bound("high", entry, derived, whole)
    if low > high:
        raise InputError(f"low ({low:g}) is above high ({high:g}).")
    scale = _scale(entry, derived, low, high, whole)
    return Choice((low,)) if low == high else Range(low, high, scale, whole=whole)


def _bound(key: str, entry: dict[str, Any], derived: Range | None, whole: bool) -> float:
    bound: float = _number(entry[key], whole) if key in entry else getattr(derived, key)
    return bound


def _scale(
    entry: dict[str, Any], derived: Range | None, low: float, high: float, whole: bool
) -> Scale:
    """The entry's scale. Left out, it is the derived one if that holds the bounds, else linear."""
    holds_bounds = {"linear": True, "log": low > 0, "log(1-x)": high < 1 and not whole}
    if "scale" not in entry:
        return derived.scale if derived and holds_bounds[derived.scale] else "linear"
    scale: Scale = entry["scale"]
    if str(scale) not in holds_bounds:
        hint = suggest(str(scale), holds_bounds, "Scales")
        raise InputError(f"no scale is called {scale}. {hint}")
    if not holds_bounds[scale]:
        raise InputError(
            f"the {scale} scale cannot hold {low:g} to {high:g}. "
            "Move the bound, or use scale: linear."
        )
    return scale


def _number(value: Any, whole: bool) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not abs(value) < LARGEST_NUMBER:
        raise InputError(f"{value!r} is not a number. Write it like 0.001 or 1e-3, without quotes.")
    if whole and value % 1:
        raise InputError(f"{value} is not a whole number.")
    return int(value) if whole else float(value)
