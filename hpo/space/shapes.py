"""A schedule as a shape: a peak, and shares of the run. `recipes` turns a shape into each schema's fields.

`learning_rate` is the peak; `warmup` the share of the run that climbs to it; `hold` the share of the rest that stays
there; `final_ratio` the last rate over the peak; `drops` the number of stairs or restarts, or 0 for a smooth decay.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hpo.config.messages import float32
from hpo.optim.schedules import Schedule

PEAK_FIELDS = (
    "initial_learning_rate",
    "learning_rate_base",
    "lr",
    "base_lr",
    "lr_max",
    "warmup_target",
)

Recipe = Mapping[str, Callable[["Shape"], Any]]


class Shape:
    """Gives a schedule's fields, asking for only those settings that they need."""

    def __init__(
        self,
        recipe: Recipe,
        steps: int,
        setting: Callable[[str], Any],
        is_given: Callable[[str], bool],
        positive: bool,
    ) -> None:
        """`is_given` tells the fields that the user searches directly. `positive` keeps the rate clear of 0."""
        self._recipe, self._is_given = recipe, is_given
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


def own_fields(recipe: Recipe) -> list[str]:
    """The fields that `search` may name directly."""
    return [
        name
        for name in recipe
        if name not in (*PEAK_FIELDS, "learning_rate", "schedule", "warmup", *_LISTS)
    ]


_LISTS = ("boundaries", "values")


def settings_of(schedule: Schedule, steps: int) -> dict[str, Any]:
    """The shape that a schedule has over a run."""
    n = schedule.numbers
    rates = schedule.rates(np.unique(np.linspace(0, steps - 1, min(steps, 20_000)).round()))
    peak = float(rates.max())
    shape = {"warmup": int(rates.argmax()) / len(rates), "hold": 0.0}
    shape["final_ratio"] = float(rates[-1]) / peak if peak else 1.0
    if "hold_base_rate_steps" in n:
        shape["hold"] = n["hold_base_rate_steps"] / max(n["total_steps"] - n["warmup_steps"], 1)
    stairs = (steps - 1 - n.get("burnin_steps", 0)) // n["decay_steps"] if n.get("staircase") else 0
    rounded = {name: float(f"{value:.4g}") for name, value in shape.items()}
    return rounded | {"learning_rate": float32(peak), "drops": max(stairs, 0)}
