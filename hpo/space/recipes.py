"""For each schedule of each schema, its fields from a shape. Every shape gives fields that the trainer accepts."""

import math
from typing import Any

import numpy as np

from hpo.optim import schedules
from hpo.space.shapes import Recipe, Shape

WARMUP_START = 0.01
"""Of the peak. Not 0: FTRL fails there, and an exponential decay would skip its ramp."""


def _rounded(value: float) -> float:
    """Four digits, of the number or of its distance from 1."""
    return (
        float(f"{value:.4g}") if not 0.9 < value < 1 else round(1 - float(f"{1 - value:.4g}"), 14)
    )


def _start(s: Shape) -> float:
    return _rounded(s.peak * WARMUP_START)


def _period(s: Shape, start: int = 0) -> int:
    return max(math.ceil((s.steps - start) / (s.setting("drops") + 1)), 1)


def _periods(s: Shape, start: int = 0) -> float:
    """How many have passed at the last step."""
    periods = max(s.steps - 1 - start, 1) / max(s["decay_steps"], 1)
    return float(max(math.floor(periods) if s["staircase"] else periods, 1))


def _drops(s: Shape, step: int) -> list[tuple[int, float]]:
    """Two: at a half and at four fifths of what follows the warm-up and the hold."""
    held, drops = step + s.setting("hold") * (s.steps - step), []
    for place, power in ((0.5, 0.5), (0.8, 1.0)):
        step = max(step + 1, int(held + place * (s.steps - held)))
        drops.append((step, _rounded(s.peak * s.setting("final_ratio") ** power)))
    return drops


def _manual_entries(s: Shape) -> list[dict[str, Any]]:
    warmup = s.warmup_steps(s.steps)
    return [
        {"step": step, "learning_rate": rate}
        for step, rate in [(warmup, s.peak), *_drops(s, warmup)]
        if step
    ]


def _transformer_base(s: Shape) -> float:
    numbers = {name: max(s[name], 0) for name in ("warmup_steps", "step_scaling_rate")}
    numbers |= {"learning_rate_base": 1.0, "hidden_size": max(s["hidden_size"], 1)}
    top = numbers["warmup_steps"] - 1 / (numbers["step_scaling_rate"] or 1)
    at = np.clip([math.floor(top), math.ceil(top)], 0, s.steps - 1)
    return s.peak / float(schedules.Schedule(schedules.transformer, numbers).rates(at).max())


def _peak(s: Shape) -> float:
    return s.peak


def _steps(s: Shape) -> int:
    return s.steps


def _end(s: Shape) -> float:
    return _rounded(s.peak * s.setting("final_ratio"))


def _power(s: Shape) -> Any:
    return s.setting("power")


def _is_staircase(s: Shape) -> bool:
    return bool(s.setting("drops") > 0)


_EASYREC: dict[str, Recipe] = {
    "constant": {"learning_rate": _peak},
    "exponential_decay": {
        "initial_learning_rate": _peak,
        "decay_steps": lambda s: _period(s, s["burnin_steps"]),
        "decay_factor": lambda s: _rounded(
            s.setting("final_ratio") ** (1 / _periods(s, s["burnin_steps"]))
        ),
        "staircase": _is_staircase,
        "burnin_learning_rate": lambda s: _start(s) if s["burnin_steps"] else 0.0,
        "burnin_steps": lambda s: s.warmup_steps(s.steps),
        "min_learning_rate": lambda s: 0.0,
    },
    "manual_step": {
        "initial_learning_rate": lambda s: _start(s) if s["warmup"] else s.peak,
        "schedule": _manual_entries,
        "warmup": lambda s: s.warmup_steps(s.steps) > 0,
    },
    "cosine_decay": {
        "learning_rate_base": _peak,
        # In float32, the last steps of a long cosine round to a rate of 0.
        "total_steps": lambda s: s.steps + (s.steps // 50 + 1) * s.positive,
        "warmup_learning_rate": _start,
        "warmup_steps": lambda s: s.warmup_steps(max(s["total_steps"], 1)),
        "hold_base_rate_steps": lambda s: int(
            s.setting("hold") * max(s["total_steps"] - s["warmup_steps"], 0)
        ),
    },
    "poly_decay": {
        "learning_rate_base": _peak,
        "total_steps": _steps,
        "power": _power,
        "end_learning_rate": _end,
    },
    "transformer": {
        "learning_rate_base": _transformer_base,
        "hidden_size": lambda s: 1,
        "warmup_steps": lambda s: s.warmup_steps(s.steps),
        "step_scaling_rate": lambda s: 1.0,
    },
}

_STAIRS: Recipe = {"decay_steps": _period, "staircase": _is_staircase}
_FLOOR: Recipe = {"alpha": lambda s: 0.001 * s.positive}
_LINEAR_COSINE: Recipe = {
    "initial_learning_rate": lambda s: s.peak / (1 + s["alpha"] + s["beta"]),
    "decay_steps": _steps,
    "num_periods": lambda s: 0.5,
    "alpha": lambda s: 0.0,
    "beta": lambda s: 0.001,
}

_KERAS_V2: dict[str, Recipe] = {
    "constant": {"learning_rate": _peak},
    "exponential_decay": {
        "initial_learning_rate": _peak,
        **_STAIRS,
        "decay_rate": lambda s: _rounded(s.setting("final_ratio") ** (1 / _periods(s))),
    },
    "inverse_time_decay": {
        "initial_learning_rate": _peak,
        **_STAIRS,
        "decay_rate": lambda s: _rounded((1 / s.setting("final_ratio") - 1) / _periods(s)),
    },
    "natural_exp_decay": {
        "learning_rate": _peak,
        **_STAIRS,
        "decay_rate": lambda s: _rounded(math.log(1 / s.setting("final_ratio")) / _periods(s)),
    },
    "piecewise_constant_decay": {
        "boundaries": lambda s: [step - 1 for step, _ in _drops(s, 0)],
        "values": lambda s: [s.peak, *(rate for _, rate in _drops(s, 0))],
    },
    "polynomial_decay": {
        "initial_learning_rate": _peak,
        "decay_steps": _steps,
        "end_learning_rate": _end,
        "power": _power,
        "cycle": lambda s: False,
    },
    "cosine_decay": {"initial_learning_rate": _peak, "decay_steps": _steps, **_FLOOR},
    "cosine_decay_restarts": {
        "initial_learning_rate": _peak,
        # The last period ends with the run.
        "first_decay_steps": _period,
        "t_mul": lambda s: 1.0,
        "m_mul": lambda s: _rounded(s.setting("final_ratio") ** (0.5 / max(s.setting("drops"), 1))),
        **_FLOOR,
    },
    "linear_cosine_decay": _LINEAR_COSINE,
    "noisy_linear_cosine_decay": {
        **_LINEAR_COSINE,
        "initial_variance": lambda s: 1.0,
        "variance_decay": lambda s: 0.55,
    },
}

_KERAS_COSINE: Recipe = {
    "initial_learning_rate": lambda s: _start(s) if s["warmup_steps"] else s.peak,
    "decay_steps": lambda s: max(s.steps - s["warmup_steps"], 1),
    **_FLOOR,
    "warmup_target": lambda s: s.peak if s["warmup_steps"] else None,
    "warmup_steps": lambda s: s.warmup_steps(s.steps),
}

_ZOO_WARMUP: Recipe = {
    "lr": _peak,
    "warmup_portion": lambda s: s.setting("warmup") or -1.0,
    "total": _steps,
}

_ZOO: dict[str, Recipe] = {
    "default": {
        "lr": _peak,
        "decay": lambda s: _rounded((1 / s.setting("final_ratio") - 1) / s.steps),
    },
    "poly_epoch_decay": {
        "lr": lambda s: _rounded(s.peak / (1 - 1 / max(s["max_epochs"], 2)) ** s["power"]),
        "power": _power,
        # One more than the run has, since the last trains at rate 0.
        "max_epochs": lambda s: math.ceil(s.steps / max(s["steps_per_epoch"], 1)) + 1,
        "steps_per_epoch": lambda s: s.setting("steps_per_epoch"),
    },
    **dict.fromkeys(("linear", "cosine", "constant", "bert"), _ZOO_WARMUP),
}

_NOT_IN_KERAS_3 = ("natural_exp_decay", "linear_cosine_decay", "noisy_linear_cosine_decay")

RECIPES: dict[str, dict[str, Recipe]] = {
    "easyrec": _EASYREC,
    "keras_v2": _KERAS_V2,
    "keras": {name: r for name, r in _KERAS_V2.items() if name not in _NOT_IN_KERAS_3}
    | {"cosine_decay": _KERAS_COSINE},
    "zoo": _ZOO,
}
