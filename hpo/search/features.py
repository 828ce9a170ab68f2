"""What a config does, rather than how it is spelled: the step that the weights really take, how far the rate has fallen
by the end, the total weight decay. In these terms, what one schedule or optimizer teaches serves the others.
"""

import math
from collections.abc import Mapping

from hpo.config.blocks import family
from hpo.optim.reading import SPELLINGS
from hpo.space.block import MULTIPLIER, Block
from hpo.space.domains import Value
from hpo.space.space import Settings, Space

_FAMILIES = {
    "adam": -2.3,
    "momentum": -0.3,
    "rms_prop": -2.3,
    "adagrad": -1.0,
    "ftrl": -1.0,
    "lion": -3.3,
    "adadelta": 0.3,
}
"""For each, the log10 of a step size that is usually about right. It lines the families up with each other."""
_REACH = {
    "initial_accumulator_value": 0.6,
    MULTIPLIER: 0.6,
    "epsilon": 1.0,
    "l1_reg": 0.8,
    "l2_reg": 1.5,
}
"""How much of a setting's range must be crossed for the result to change a lot. The rest matter little."""
_SUMMED_UP = (
    "learning_rate",
    "weight_decay",
    "optimizer",
    "schedule",
    "final_ratio",
    "hold",
    "power",
    "drops",
)
_KINDS = {
    "natural_exp_decay": "exponential_decay",
    "default": "inverse_time_decay",
    "piecewise_constant_decay": "manual_step",
    **dict.fromkeys(
        ("cosine", "cosine_decay_restarts", "linear_cosine_decay", "noisy_linear_cosine_decay"),
        "cosine_decay",
    ),
    **dict.fromkeys(("polynomial_decay", "poly_epoch_decay", "linear", "bert"), "poly_decay"),
}
"""Schedules that have the shape of another."""


def features_of(space: Space, settings: Settings) -> dict[object, float]:
    """Coordinates in which a distance of 1 changes the result a lot. One that is absent is 0."""
    features: dict[object, float] = {}
    plain = {name: (field.knob, settings[name]) for name, field in space.fields.items()}
    for block in space.blocks:
        own = block.own(settings)
        knobs = block.knobs.get(block.variant(own), {})
        if not isinstance(block, Block):
            features |= {(block.prefix, answer): 0.6 for answer in block.variant(own)}
            plain |= {knob.name: (knob, own[name]) for name, knob in knobs.items()}
            continue
        found = _block_features(own, block, space.steps)
        for name, knob in knobs.items():
            if name not in _SUMMED_UP:
                reach = _REACH.get(SPELLINGS.get(name, name), 1.0 if knob.is_given else 2.5)
                found[name] = (knob.domain.unit(own[name]) - knob.domain.unit(knob.usual)) / reach
        features |= {(block.prefix, name): value for name, value in found.items()}
    for name, (knob, value) in plain.items():
        if isinstance(value, str):
            features[name, value] = 0.5 * (value != knob.usual)
        else:
            reach = 0.3 if name.endswith("learning_rate") else 0.6 if knob.is_given else 1.5
            features[name] = (knob.domain.unit(value) - knob.domain.unit(knob.usual)) / reach
    return features


def _block_features(own: Mapping[str, Value], block: Block, steps: int) -> dict[str, float]:
    optimizer, kin = own["optimizer"], str(family(own["optimizer"]))
    mean, last = _mean_and_last_rate(own, steps)
    momentum = own.get("momentum_optimizer_value", own.get("momentum", 0))
    step = own["learning_rate"] * math.sqrt(mean) / max(1 - momentum, 1e-4)
    return {
        kin: 0.7,
        "unusual": 0.3 * (kin == "adam" and optimizer not in ("adam", "adamw")),
        own["schedule"]: 0.1,
        "step": math.log10(max(step, 1e-12)) - _FAMILIES[kin],
        "mean": mean / 2,
        "last": math.log10(max(last, 0.01)) / 2.5,
        "total decay": math.log10(
            1 + 3 * own.get("weight_decay", 0) * decay_reach(own, block, steps)
        )
        / 1.5,
    }


def decay_reach(own: Mapping[str, Value], block: Block, steps: int) -> float:
    """What a weight decay of 1 sums to over the run."""
    if block.schema == "easyrec":
        return steps
    return float(steps * own["learning_rate"] * _mean_and_last_rate(own, steps)[0])


def kind(schedule: str) -> str:
    return _KINDS.get(schedule, schedule)


def _mean_and_last_rate(own: Mapping[str, Value], steps: int) -> tuple[float, float]:
    """As shares of the peak. Worked out from the shape, since a table of rates for each candidate would be slow."""
    ratio, hold = (
        min(max(own.get("final_ratio", 1e-6), 1e-6), 0.999),
        min(own.get("hold", 0.0), 1.0),
    )
    match kind(own["schedule"]):
        case "exponential_decay":
            return (ratio - 1) / math.log(ratio), ratio
        case "inverse_time_decay":
            return math.log(ratio) * ratio / (ratio - 1), ratio
        case "manual_step":
            return hold + (1 - hold) * (0.5 + 0.3 * math.sqrt(ratio) + 0.2 * ratio), ratio
        case "cosine_decay":
            return (1 + hold) / (2 + 0.5 * own.get("drops", 0)), 0.0
        case "poly_decay":
            return ratio + (1 - ratio) / (1 + own.get("power", 1.0)), ratio
        case "transformer":
            last = math.sqrt(max(own.get("warmup", 0.0), 1 / steps))
            return last * (2 - 1.5 * last), last
    return 1.0, 1.0
