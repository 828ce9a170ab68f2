"""The derived range of each setting, by its name. A number with no role keeps the value that it has."""

import math
import re
from typing import NamedTuple

from hpo import machine
from hpo.config.blocks import family
from hpo.optim.reading import SPELLINGS
from hpo.space.domains import Choice, Domain, Range, Value


class Role(NamedTuple):
    domain: Domain
    usual: Value


_SWITCH = Role(Choice((False, True)), False)

_ROLES = {
    "adam.learning_rate": Role(Range(1e-4, 1e-1), 1e-3),
    "momentum.learning_rate": Role(Range(1e-3, 3.0), 3e-2),
    "rms_prop.learning_rate": Role(Range(1e-5, 3e-2), 3e-4),
    "lion.learning_rate": Role(Range(1e-5, 1e-2), 3e-4),
    "adadelta.learning_rate": Role(Range(0.1, 30.0), 1.0),
    "learning_rate": Role(Range(3e-3, 3.0), 5e-2),
    "beta1": Role(Range(0.5, 0.99, "log(1-x)"), 0.9),
    "lion.beta2": Role(Range(0.9, 0.999, "log(1-x)"), 0.99),
    "beta2": Role(Range(0.9, 0.9999, "log(1-x)"), 0.999),
    "rho": Role(Range(0.9, 0.9995, "log(1-x)"), 0.99),
    "momentum": Role(Range(0.5, 0.995, "log(1-x)"), 0.9),
    "nesterov": _SWITCH,
    "epsilon": Role(Range(1e-10, 1e-3), 1e-8),
    "initial_accumulator_value": Role(Range(1e-6, 1.0), 0.1),
    "l1_reg": Role(Range(1e-4, 10.0, off=True), 0.0),
    "l2_reg": Role(Range(1e-4, 10.0, off=True), 0.0),
    "embedding_learning_rate_multiplier": Role(Range(0.1, 100.0), 1.0),
    # The shape of a schedule, in shares of the run and of the peak.
    "warmup": Role(Range(0.005, 0.2, off=True), 0.0),
    "hold": Role(Range(0.0, 0.7, "linear"), 0.0),
    "final_ratio": Role(Range(1e-3, 1.0), 1e-2),
    "drops": Role(Range(1, 8, off=True, whole=True), 0),
    "power": Role(Range(0.5, 2.0), 1.0),
}

SHARES = {"warmup": (0, 0.99), "hold": (0, 0.99), "final_ratio": (1e-12, 1), "drops": (0, 1e6)}
"""The settings that are no field of the schema, and the values that make sense for them."""
SHAPE = (*SHARES, "power")

_TOTAL_DECAY = (1e-2, 30.0, 0.1)
"""The lowest, highest and usual weight decay, summed over the run."""


def role(schema: str, optimizer: str, name: str, steps: int) -> Role | None:
    """In a schema whose maths are known."""
    if name != "weight_decay":
        name = SPELLINGS.get(name, name)
        return _ROLES.get(f"{family(optimizer)}.{name}") or _ROLES.get(name)
    if (schema, optimizer) == ("zoo", "adam"):
        return Role(Range(1e-7, 1e-3, off=True), 0.0)
    rate = 1.0 if schema == "easyrec" else 2 * rate_role(optimizer).usual
    low, high, usual = (float(f"{total / max(steps, 300) / rate:.3g}") for total in _TOTAL_DECAY)
    is_optional = schema != "easyrec" and optimizer != "adamw"
    return Role(Range(low, high, off=is_optional), 0.0 if is_optional else usual)


def rate_role(optimizer: str) -> Role:
    return _ROLES.get(f"{family(optimizer)}.learning_rate", _ROLES["learning_rate"])


# The rest is for other trainers' schemas. Their maths are not known, so a range lies around the value in the file.

PEAK = re.compile(r"(initial_|base_|max_)?(learning_rate|lr)(_base|_max)?")
RATE = re.compile(rf"{PEAK.pattern}|(warmup|burnin|min|end)_(learning_rate|lr)|(learning_)?rates")
"""A schedule's rates all move with its peak, so that its shape stays, and stays valid."""
LENGTH = re.compile(r"total_steps|T_max")

_NEAR_ONE = re.compile(
    r"beta_?[12]|momentum(2|_optimizer_value)?|rho|rms_decay|rms_prop\.(decay|alpha)"
)
_FACTORS = {
    "weight_decay|initial_accumulator_value|l[12]_reg(ularization_strength)?": 10,
    "epsilon|eps|delta": 100,
    "clip_gradients|div_factor": 3,
    "power": 2,
}
_FALLS = re.compile(r"decay_factor|decay_rate|gamma")
_SHARE = re.compile(r"pct_start|decay_length")
_PERIOD = re.compile(r"decay_steps|decay_size|stepsize|T_0")
_WARMUP = re.compile(r"warmup_(steps|size)")
_SWITCHES = re.compile(
    r"nesterov|use_nesterov|amsgrad|staircase|binding_cpu|disable_(model_pruning|meta_optimizer)"
)
_THREADS = re.compile(r"thread_num|num_threads")
_ENUMS = ("meta_optimizer_iterations", "memory_optimization")


def around(
    optimizer: str, name: str, value: Value, limit: int, names: tuple[str, ...]
) -> Domain | None:
    """`limit` is the schedule's length in steps, or 0 where it is not known. `names` are an enum's values."""
    if names or isinstance(value, str | bool):
        toggle = (
            ("DEFAULT", "ON", "OFF") if {"ON", "OFF"} <= set(names) else names * (name in _ENUMS)
        )
        kept = tuple(each for each in names if each in toggle or each == value) if toggle else ()
        return (
            Choice(kept)
            if kept
            else _SWITCH.domain
            if _SWITCHES.fullmatch(name) and not names
            else None
        )
    if _THREADS.fullmatch(name):
        return Range(1, max(2 * machine.cores(), int(value)), whole=True)
    if value <= 0:
        return None
    is_near_one = _NEAR_ONE.fullmatch(name) or _NEAR_ONE.fullmatch(f"{family(optimizer)}.{name}")
    if value < 1 and (is_near_one or (_FALLS.fullmatch(name) and value >= 0.5)):
        return Range(
            min(_neat(max(1 - 5 * (1 - value), 0.5 if is_near_one else 0.1)), value),
            1 - _neat((1 - value) / 5),
            "log(1-x)",
        )
    if value < 1 and (_FALLS.fullmatch(name) or _SHARE.fullmatch(name)):
        return Range(_neat(value / 4), max(_neat(min(value * 4, 0.8)), value))
    if _PERIOD.fullmatch(name) or _WARMUP.fullmatch(name):
        top = (
            min(4 * value, limit // 2 or 4 * value)
            if _PERIOD.fullmatch(name)
            else min(4 * value, limit // 2)
        )
        low, high = (
            max(int(min(value, top or value) // (16 if top < value else 4)), 1),
            int(max(top, value)),
        )
        return Range(low, high, whole=True) if low < high else None
    factor = next(
        (factor for pattern, factor in _FACTORS.items() if re.fullmatch(pattern, name)), None
    )
    if factor is None:
        return None
    return Range(
        _neat(value / factor),
        max(_neat(min(value * factor, 1.0 if factor > 3 else math.inf)), value),
    )


def fresh(optimizer: str, name: str, steps: int) -> Value | None:
    """A value for a field of an optimizer or schedule that the file does not use, where a default would not fit."""
    for pattern, share in ((LENGTH, 1), (_PERIOD, 4), (_WARMUP, 20)):
        if pattern.fullmatch(name):
            return max(steps // share, 1) if steps else None
    if _FALLS.fullmatch(name) or _SHARE.fullmatch(name):
        return 0.5 if _FALLS.fullmatch(name) else 0.25
    if name == "weight_decay":
        return 0.0
    known = role("", optimizer, name, steps) if name not in SHARES else None
    return known.usual if known else None


def is_sized(name: str) -> bool:
    """Whether a schema's default for the field suits one length of run only."""
    return any(pattern.fullmatch(name) for pattern in (LENGTH, _PERIOD, _WARMUP, _FALLS))


def _neat(value: float) -> float:
    return float(f"{value:.3g}")
