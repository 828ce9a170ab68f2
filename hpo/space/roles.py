"""The derived range of each setting, by its name. A number with no role keeps the value that it has."""

from dataclasses import replace
from typing import NamedTuple

from hpo.space.domains import Range


class Role(NamedTuple):
    range: Range
    usual: float


FAMILIES = {"momentumw": "momentum", "adamw": "adam", "lazy_adam": "adam", "adam_async": "adam", "adam_asyncw": "adam"}
"""Optimizers that want the same rate and numbers as another."""

_ROLES = {
    "adam.learning_rate": Role(Range(1e-4, 1e-1), 1e-3),
    "momentum.learning_rate": Role(Range(1e-3, 3.0), 3e-2),
    "rms_prop.learning_rate": Role(Range(1e-5, 3e-2), 3e-4),
    "learning_rate": Role(Range(3e-3, 3.0), 5e-2),
    "beta1": Role(Range(0.5, 0.99, "log(1-x)"), 0.9),
    "beta2": Role(Range(0.9, 0.9999, "log(1-x)"), 0.999),
    "decay": Role(Range(0.9, 0.9995, "log(1-x)"), 0.99),
    "momentum_optimizer_value": Role(Range(0.5, 0.995, "log(1-x)"), 0.9),
    "epsilon": Role(Range(1e-10, 1e-3), 1e-8),
    "initial_accumulator_value": Role(Range(1e-6, 1.0), 0.1),
    "l1_reg": Role(Range(1e-4, 10.0, off=True), 0.0),
    "l2_reg": Role(Range(1e-4, 10.0, off=True), 0.0),
    "embedding_learning_rate_multiplier": Role(Range(0.1, 100.0), 1.0),
    # Summed over the run: EasyRec's decay is not multiplied by the rate.
    "weight_decay": Role(Range(1e-2, 30.0), 0.1),
    # The shape of a schedule, in shares of the run and of the peak.
    "warmup": Role(Range(0.005, 0.2, off=True), 0.0),
    "hold": Role(Range(0.0, 0.7, "linear"), 0.0),
    "final_ratio": Role(Range(1e-3, 1.0), 1e-2),
    "drops": Role(Range(1, 8, off=True, whole=True), 0),
    "power": Role(Range(0.5, 2.0), 1.0),
}

SHARES = {"warmup": (0, 0.99), "hold": (0, 0.99), "final_ratio": (1e-12, 1), "drops": (0, 1e6)}
"""The settings that are no field of the schema, and the values that make sense for them."""


def family(optimizer: str) -> str:
    return FAMILIES.get(optimizer, optimizer)


def role(optimizer: str, name: str, steps: int) -> Role | None:
    found = _ROLES.get(f"{family(optimizer)}.{name}") or _ROLES.get(name)
    if found and name == "weight_decay":
        low, high, usual = (
            float(f"{x / max(steps, 300):.3g}") for x in (found.range.low, found.range.high, found.usual)
        )
        return Role(replace(found.range, low=low, high=high), usual)
    return found
