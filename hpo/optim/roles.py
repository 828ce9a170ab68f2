"""The role of each setting that many schemas have: its default range and its usual value.

Settings go by common names here. A dialect adds the roles that only it has.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hpo.config import blocks
from hpo.optim.ranges import Choice, Domain, Range, Value


class Role(NamedTuple):
    """The values that a setting is searched over, and the one it has where it is not varied."""

    domain: Domain
    usual: Value


SWITCH = Role(Choice((False, True)), False)

ROLES = {
    "beta1": Role(Range(0.5, 0.99, "log(1-x)"), 0.9),
    "beta2": Role(Range(0.9, 0.9999, "log(1-x)"), 0.999),
    "rho": Role(Range(0.9, 0.9995, "log(1-x)"), 0.99),
    "momentum": Role(Range(0.5, 0.995, "log(1-x)"), 0.9),
    "nesterov": SWITCH,
    "epsilon": Role(Range(1e-10, 1e-3), 1e-8),
    "initial_accumulator_value": Role(Range(1e-6, 1.0), 0.1),
    "l1_reg": Role(Range(1e-4, 10.0, off=True), 0.0),
    "l2_reg": Role(Range(1e-4, 10.0, off=True), 0.0),
    "embedding_learning_rate_multiplier": Role(Range(0.1, 100.0), 1.0),
}
"""The numbers of optimizers. One that has no role keeps the value that it has."""

SHAPE_ROLES = {
    "warmup": Role(Range(0.005, 0.2, off=True), 0.0),
    "hold": Role(Range(0.0, 0.7, "linear"), 0.0),
    "final_ratio": Role(Range(1e-3, 1.0), 1e-2),
    "drops": Role(Range(1, 8, off=True, whole=True), 0),
    "power": Role(Range(0.5, 2.0), 1.0),
}
"""The settings of a schedule's shape, which `hpo.optim.shapes` explains."""

SPELLINGS = {
    "beta_1": "beta1",
    "beta_2": "beta2",
    "momentum_optimizer_value": "momentum",
    "decay": "rho",
    "l1_regularization_strength": "l1_reg",
    "l2_regularization_strength": "l2_reg",
    "l2_shrinkage_regularization_strength": "l2_shrinkage_reg",
}
"""The common name of an optimizer's number, for the other spellings that are widespread."""


@dataclass(frozen=True, eq=False)
class Family:
    """Optimizers that want about the same rate. They share knobs, so a sampler learns them once.

    Attributes:
        rate: The role of the learning rate.
        log_step: The log10 of a step size that is usually about right. It lines the families up
            with each other in the sampler's model.
        roles: The family's own roles, by common name. They come before `ROLES`.
    """

    name: str
    rate: Role
    log_step: float
    roles: Mapping[str, Role] = field(default_factory=dict)

    def role(self, name: str) -> Role | None:
        """The role of the setting that has this common name, if it has one."""
        if name == "learning_rate":
            return self.rate
        return self.roles.get(name) or ROLES.get(name) or SHAPE_ROLES.get(name)


_WIDE_RATE = Role(Range(3e-3, 3.0), 5e-2)

ADAM = Family("adam", Role(Range(1e-4, 1e-1), 1e-3), log_step=-2.3)
MOMENTUM = Family("momentum", Role(Range(1e-3, 3.0), 3e-2), log_step=-0.3)
RMS_PROP = Family("rms_prop", Role(Range(1e-5, 3e-2), 3e-4), log_step=-2.3)
ADAGRAD = Family("adagrad", _WIDE_RATE, log_step=-1.0)
FTRL = Family("ftrl", _WIDE_RATE, log_step=-1.0)
ADADELTA = Family("adadelta", Role(Range(0.1, 30.0), 1.0), log_step=0.3)
LION = Family(
    "lion",
    Role(Range(1e-5, 1e-2), 3e-4),
    log_step=-3.3,
    roles={"beta2": Role(Range(0.9, 0.999, "log(1-x)"), 0.99)},
)
UNKNOWN_FAMILY = Family("", _WIDE_RATE, log_step=-1.0)

_FAMILIES = {
    family.name: family for family in (ADAM, MOMENTUM, RMS_PROP, ADAGRAD, FTRL, ADADELTA, LION)
}


def guessed_family(optimizer: str) -> Family:
    """The family that an optimizer's name suggests, for a schema whose maths are not known."""
    return _FAMILIES.get(blocks.family(optimizer) or "", UNKNOWN_FAMILY)


class WeightDecay(enum.Enum):
    """What an optimizer's `weight_decay` means."""

    PER_STEP = enum.auto()
    """Each step takes this share off the weights, whatever the rate is."""
    BY_RATE = enum.auto()
    """Each step takes this share, times the rate, off the weights."""
    L2 = enum.auto()
    """The weights, times this number, are added to the gradient."""


L2_ROLE = Role(Range(1e-7, 1e-3, off=True), 0.0)
TOTAL_DECAYS = (1e-2, 30.0, 0.1)
"""The lowest, the highest and the usual weight decay, summed over the run."""
LEAST_DECAY_STEPS = 300
"""A shorter run spreads its total decay as if it had this many steps."""


def weight_decay_role(kind: WeightDecay, family: Family, steps: int, can_be_off: bool) -> Role:
    """The role of `weight_decay`, scaled so that its sum over the run has a fixed range."""
    if kind is WeightDecay.L2:
        return L2_ROLE
    rate = 1.0 if kind is WeightDecay.PER_STEP else 2 * family.rate.usual
    decay_steps = max(steps, LEAST_DECAY_STEPS)
    low, high, usual = (three_digits(total / decay_steps / rate) for total in TOTAL_DECAYS)
    return Role(Range(low, high, off=can_be_off), 0.0 if can_be_off else usual)


def three_digits(value: float) -> float:
    """A number rounded to three significant digits, as a person would write it."""
    return float(f"{value:.3g}")
