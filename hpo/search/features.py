"""The coordinates of a config in the sampler's model.

They say what a config does, rather than how it is spelled: the step that the weights really take,
how far the rate has fallen by the end, the total weight decay. In these terms, what one schedule or
optimizer teaches serves the others. A distance of 1 changes the result a lot.
"""

import math
from collections.abc import Mapping

from hpo.optim import roles
from hpo.optim.shapes import RateShares
from hpo.space.domains import Knob, Value
from hpo.space.known_block import KnownBlockSpace
from hpo.space.space import Settings, Space

# The coordinate that a config has for each choice that it makes, and that all others lack.
FAMILY_DISTANCE = 0.7
UNUSUAL_ADAM_DISTANCE = 0.3
SCHEDULE_DISTANCE = 0.1
GENERIC_CHOICE_DISTANCE = 0.6
OTHER_WORD_DISTANCE = 0.5

# A length scale is the change that makes a distance of 1. For a knob, it is a share of its range.
LENGTH_SCALES = {
    "initial_accumulator_value": 0.6,
    "embedding_learning_rate_multiplier": 0.6,
    "epsilon": 1.0,
    "l1_reg": 0.8,
    "l2_reg": 1.5,
}
"""The optimizers' numbers that are known to matter, by their common names."""
GIVEN_SCALE, DERIVED_SCALE = 1.0, 2.5
"""For their other numbers. One that the user asked for is likelier to matter."""
GENERIC_RATE_SCALE, GENERIC_GIVEN_SCALE, GENERIC_DERIVED_SCALE = 0.3, 0.6, 1.5
"""For fields whose maths are not known."""
MEAN_RATE_SCALE, LOG_LAST_RATE_SCALE, LOG_DECAY_SCALE = 2, 2.5, 1.5

LEAST_LAST_RATE = 0.01
"""Below this share of the peak, it no longer matters how low the rate ends."""
DECAY_SENSITIVITY = 3
"""A total weight decay starts to matter at about 1 over this."""

_SUMMED_UP = {
    "learning_rate",
    "weight_decay",
    "optimizer",
    "schedule",
    "final_ratio",
    "hold",
    "power",
    "drops",
}
"""The settings that count through their joint effect, and have no coordinate of their own."""


def features_of(space: Space, settings: Settings) -> dict[object, float]:
    """The coordinates of a point of the space. One that is absent is 0."""
    features: dict[object, float] = {}
    generic = {name: (field.knob, settings[name]) for name, field in space.fields.items()}
    for block in space.blocks:
        own = block.own(settings)
        variant = block.variant(own)
        knobs = block.knobs.get(variant, {})
        if isinstance(block, KnownBlockSpace):
            known = _effects(own, block, space.steps) | _other_numbers(own, block, knobs)
            features |= {(block.prefix, name): value for name, value in known.items()}
        else:
            features |= {(block.prefix, answer): GENERIC_CHOICE_DISTANCE for answer in variant}
            generic |= {knob.name: (knob, own[name]) for name, knob in knobs.items()}
    for name, (knob, value) in generic.items():
        if isinstance(value, str):
            features[name, value] = 0.0 if value == knob.usual else OTHER_WORD_DISTANCE
        else:
            features[name] = _offset(knob, value) / _generic_scale(name, knob)
    return features


def total_weight_decay(space: Space, settings: Settings) -> float:
    """What a config's weight decay sums to over the run. Of several blocks, the highest counts."""
    totals = [
        _total_decay(block.own(settings), block, space.steps)
        for block in space.blocks
        if isinstance(block, KnownBlockSpace)
    ]
    return max(totals, default=0.0)


def decay_reach(own: Mapping[str, Value], block: KnownBlockSpace, steps: int) -> float:
    """What a weight decay of 1 sums to over the run, with a block's own settings."""
    if block.dialect.optimizers[own["optimizer"]].weight_decay is roles.WeightDecay.PER_STEP:
        return steps
    return float(steps * own["learning_rate"] * _rate_shares(own, block, steps).mean)


def _total_decay(own: Mapping[str, Value], block: KnownBlockSpace, steps: int) -> float:
    return float(own.get("weight_decay", 0) * decay_reach(own, block, steps))


def _effects(own: Mapping[str, Value], block: KnownBlockSpace, steps: int) -> dict[str, float]:
    """The coordinates for what the optimizer, the schedule and the weight decay do together."""
    optimizer = own["optimizer"]
    family = block.dialect.optimizers[optimizer].family
    is_unusual_adam = family is roles.ADAM and optimizer not in ("adam", "adamw")
    rate = _rate_shares(own, block, steps)
    # Momentum adds up the gradients of about 1 / (1 - momentum) steps.
    damping = max(1 - _momentum(own, block), 1e-4)
    step = own["learning_rate"] * math.sqrt(rate.mean) / damping
    scaled_decay = DECAY_SENSITIVITY * _total_decay(own, block, steps)
    return {
        family.name: FAMILY_DISTANCE,
        "unusual": UNUSUAL_ADAM_DISTANCE if is_unusual_adam else 0.0,
        own["schedule"]: SCHEDULE_DISTANCE,
        "step": math.log10(max(step, 1e-12)) - family.log_step,
        "mean": rate.mean / MEAN_RATE_SCALE,
        "last": math.log10(max(rate.last, LEAST_LAST_RATE)) / LOG_LAST_RATE_SCALE,
        "total decay": math.log10(1 + scaled_decay) / LOG_DECAY_SCALE,
    }


def _other_numbers(
    own: Mapping[str, Value], block: KnownBlockSpace, knobs: Mapping[str, Knob]
) -> dict[str, float]:
    """A coordinate for each setting that `_effects` does not sum up."""
    coordinates = {}
    for name, knob in knobs.items():
        if name not in _SUMMED_UP:
            usual_scale = GIVEN_SCALE if knob.is_given else DERIVED_SCALE
            scale = LENGTH_SCALES.get(block.dialect.common_name(name), usual_scale)
            coordinates[name] = _offset(knob, own[name]) / scale
    return coordinates


def _rate_shares(own: Mapping[str, Value], block: KnownBlockSpace, steps: int) -> RateShares:
    return block.dialect.schedules[own["schedule"]].curve(own, steps)


def _momentum(own: Mapping[str, Value], block: KnownBlockSpace) -> float:
    for name, value in own.items():
        if block.dialect.common_name(name) == "momentum":
            return float(value)
    return 0.0


def _offset(knob: Knob, value: Value) -> float:
    """How far a value lies from the knob's usual one, as a share of its range."""
    return knob.domain.unit(value) - knob.domain.unit(knob.usual)


def _generic_scale(name: str, knob: Knob) -> float:
    if name.endswith("learning_rate"):
        return GENERIC_RATE_SCALE
    return GENERIC_GIVEN_SCALE if knob.is_given else GENERIC_DERIVED_SCALE
