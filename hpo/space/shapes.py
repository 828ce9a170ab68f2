"""Schedules from their shape: a peak, and shares of the run. Every shape gives fields that EasyRec accepts.

`learning_rate` is the peak; `warmup` the share of the run that climbs to it; `hold` the share of the rest that stays
there; `final_ratio` the last rate over the peak; `drops` the number of stairs, or 0 for a smooth decay.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hpo.config.messages import float32
from hpo.optim.schedules import Schedule

WARMUP_START = 0.01
"""Of the peak. Not 0: FTRL fails there, and an exponential decay would skip its ramp."""

PEAK_FIELDS = ("initial_learning_rate", "learning_rate_base")


class Shape:
    """Gives a schedule's fields, asking for only those settings that they need."""

    def __init__(
        self, name: str, steps: int, setting: Callable[[str], Any], is_given: Callable[[str], bool], positive: bool
    ) -> None:
        """`is_given` tells the fields that the user searches directly. `positive` keeps the rate clear of 0."""
        self._recipe, self._is_given = _RECIPES[name], is_given
        self.steps, self.setting, self.positive = steps, setting, positive

    def fields(self) -> dict[str, Any]:
        return {name: self[name] for name in self._recipe}

    def __getitem__(self, field: str) -> Any:
        return self.setting(field) if self._is_given(field) else self._recipe[field](self)

    @property
    def peak(self) -> float:
        return float(self.setting("learning_rate"))

    def warmup_steps(self, total: int) -> int:
        return min(math.ceil(round(self.setting("warmup") * self.steps, 6)), total - 1)


def own_fields(schedule: str) -> set[str]:
    """The fields that `search` may name directly."""
    return _RECIPES[schedule].keys() - {*PEAK_FIELDS, "learning_rate", "schedule", "warmup"}


def settings_of(schedule: Schedule, steps: int) -> dict[str, Any]:
    """The shape that a schedule has over a run, with its own fields."""
    numbers = schedule.numbers
    rates = schedule.rates(np.unique(np.linspace(0, steps - 1, min(steps, 20_000)).round()))
    peak = float(rates.max())
    shape = {"learning_rate": peak, "warmup": int(rates.argmax()) / len(rates), "hold": 0.0}
    shape["final_ratio"] = float(rates[-1]) / peak if peak else 1.0
    if schedule.name == "cosine_decay":
        shape["hold"] = numbers["hold_base_rate_steps"] / max(numbers["total_steps"] - numbers["warmup_steps"], 1)
    stairs = (steps - 1 - numbers["burnin_steps"]) // numbers["decay_steps"] if numbers.get("staircase") else 0
    own = {name: numbers[name] for name in own_fields(schedule.name)}
    rounded = {name: float(f"{value:.4g}") for name, value in shape.items()}
    return own | rounded | {"learning_rate": float32(peak), "drops": max(stairs, 0)}


def _rounded(value: float) -> float:
    """Four digits, of the number or of its distance from 1."""
    return float(f"{value:.4g}") if not 0.9 < value < 1 else 1 - float(f"{1 - value:.4g}")


def _decay_factor(s: Shape) -> float:
    periods = max(s.steps - 1 - s["burnin_steps"], 1) / max(s["decay_steps"], 1)
    return _rounded(s.setting("final_ratio") ** (1 / max(math.floor(periods) if s["staircase"] else periods, 1)))


def _manual_entries(s: Shape) -> list[dict[str, Any]]:
    """The end of the warm-up, then two drops: at a half and at four fifths of what follows the hold."""
    step = s.warmup_steps(s.steps)
    entries = [{"step": step, "learning_rate": s.peak}] if step else []
    held = step + s.setting("hold") * (s.steps - step)
    for place, power in ((0.5, 0.5), (0.8, 1.0)):
        step = max(step + 1, int(held + place * (s.steps - held)))
        entries.append({"step": step, "learning_rate": _rounded(s.peak * s.setting("final_ratio") ** power)})
    return entries


def _transformer_base(s: Shape) -> float:
    numbers = {name: max(s[name], 0) for name in ("warmup_steps", "step_scaling_rate")}
    unit = Schedule("transformer", numbers | {"learning_rate_base": 1.0, "hidden_size": max(s["hidden_size"], 1)})
    top = numbers["warmup_steps"] - 1 / (numbers["step_scaling_rate"] or 1)
    return s.peak / float(unit.rates(np.clip([math.floor(top), math.ceil(top)], 0, s.steps - 1)).max())


_RECIPES: dict[str, dict[str, Callable[[Shape], Any]]] = {
    "constant": {"learning_rate": lambda s: s.peak},
    "exponential_decay": {
        "initial_learning_rate": lambda s: s.peak,
        "decay_steps": lambda s: max(math.ceil((s.steps - s["burnin_steps"]) / (s.setting("drops") + 1)), 1),
        "decay_factor": _decay_factor,
        "staircase": lambda s: s.setting("drops") > 0,
        "burnin_learning_rate": lambda s: _rounded(s.peak * WARMUP_START) if s["burnin_steps"] else 0.0,
        "burnin_steps": lambda s: s.warmup_steps(s.steps),
        "min_learning_rate": lambda s: 0.0,
    },
    "manual_step": {
        "initial_learning_rate": lambda s: _rounded(s.peak * WARMUP_START) if s["warmup"] else s.peak,
        "schedule": _manual_entries,
        "warmup": lambda s: s.warmup_steps(s.steps) > 0,
    },
    "cosine_decay": {
        "learning_rate_base": lambda s: s.peak,
        # In float32, the last steps of a long cosine round to a rate of 0.
        "total_steps": lambda s: s.steps + (s.steps // 50 + 1) * s.positive,
        "warmup_learning_rate": lambda s: _rounded(s.peak * WARMUP_START),
        "warmup_steps": lambda s: s.warmup_steps(max(s["total_steps"], 1)),
        "hold_base_rate_steps": lambda s: int(s.setting("hold") * max(s["total_steps"] - s["warmup_steps"], 0)),
    },
    "poly_decay": {
        "learning_rate_base": lambda s: s.peak,
        "total_steps": lambda s: s.steps,
        "power": lambda s: s.setting("power"),
        "end_learning_rate": lambda s: _rounded(s.peak * s.setting("final_ratio")),
    },
    "transformer": {
        "learning_rate_base": _transformer_base,
        "hidden_size": lambda s: 1,
        "warmup_steps": lambda s: s.warmup_steps(s.steps),
        "step_scaling_rate": lambda s: 1.0,
    },
}
