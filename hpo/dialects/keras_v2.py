"""Keras OptimizerV2, now `tf.keras.optimizers.legacy`. Its names are Keras 3's, its maths not."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.dialects import keras_common as common
from hpo.dialects.calls import Call
from hpo.dialects.specs import OptimizerSpec, ScheduleSpec, by_name, by_rule, ftrl_rule
from hpo.optim import roles, shapes
from hpo.optim.checks import Numbers
from hpo.optim.plan import Plan, Update
from hpo.optim.schedules import Array, Schedule, half_cosine
from hpo.optim.shapes import Recipe, ScheduleBuilder

DEFAULT_EPSILON = 1e-7
"""What OptimizerV2 takes in place of an epsilon of 0."""


def _lower_adam(numbers: Numbers, schedule: Schedule) -> Update:
    return Update(common.adam_rule(numbers), numbers, schedule, "full")


def _lower_rmsprop(numbers: Numbers, schedule: Schedule) -> Update:
    """With momentum, RMSprop runs TensorFlow's own kernel, whose epsilon is under the root."""
    rule = common.rmsprop_rule(numbers)
    if numbers["momentum"]:
        return Update(rule, numbers, schedule, "lazy")
    return Update(f"{rule}_epsilon_outside", numbers, schedule, "state")


def _lower_ftrl(numbers: Numbers, schedule: Schedule) -> Update:
    return Update(ftrl_rule(numbers), numbers, schedule, "lazy")


OPTIMIZERS = {
    "sgd": OptimizerSpec(roles.MOMENTUM, by_rule("sgd", "lazy")),
    "adam": OptimizerSpec(roles.ADAM, _lower_adam),
    "adagrad": OptimizerSpec(roles.ADAGRAD, by_rule("adagrad", "lazy")),
    "rmsprop": OptimizerSpec(roles.RMS_PROP, _lower_rmsprop),
    "nadam": OptimizerSpec(roles.ADAM, by_rule("nadam", "state")),
    "adamax": OptimizerSpec(roles.ADAM, by_rule("adamax", "lazy")),
    "adadelta": OptimizerSpec(roles.ADADELTA, by_rule("adadelta", "lazy")),
    "ftrl": OptimizerSpec(roles.FTRL, _lower_ftrl, needs_positive_rate=True),
}

_COSINE = ScheduleSpec(
    common.cosine_decay,
    shapes.cosine_curve,
    {
        "initial_learning_rate": shapes.peak,
        "decay_steps": shapes.run_steps,
        "alpha": common.cosine_floor,
    },
)


def natural_exp_decay(
    xp: Any, s: Array, learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool
) -> Array:
    """An exponential decay by the factor exp(-decay_rate)."""
    factor = math.exp(-decay_rate)
    return common.exponential_decay(xp, s, learning_rate, decay_steps, factor, staircase)


def _natural_rate(builder: ScheduleBuilder) -> float:
    whole_fall = math.log(1 / builder.setting("final_ratio"))
    return shapes.rounded(whole_fall / shapes.periods_passed(builder))


# It only repeats `exponential_decay`, so it is searched on request.
_NATURAL_EXP = ScheduleSpec(
    natural_exp_decay,
    shapes.exponential_curve,
    {"learning_rate": shapes.peak, **common.STAIRS, "decay_rate": _natural_rate},
    on_request=True,
)


def linear_cosine_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    num_periods: float,
    alpha: Array,
    beta: float,
) -> Array:
    """A linear decay times a cosine, above the floor `beta`."""
    done = common.share_done(xp, s, decay_steps)
    share = (alpha + 1.0 - done) * half_cosine(xp, 2 * num_periods * done) + beta
    return initial_learning_rate * share


def noisy_linear_cosine_decay(
    xp: Any, s: Array, initial_variance: float, variance_decay: float, alpha: float, **rest: Any
) -> Array:
    """A linear cosine decay with Gaussian noise on its linear part. It can be negative."""
    decayed_steps = xp.minimum(s, float(rest["decay_steps"]))
    variance = initial_variance / xp.power(1.0 + decayed_steps, variance_decay)
    noise = xp.sqrt(variance) * _gaussian_of_step(xp, s)
    return linear_cosine_decay(xp, s, alpha=alpha + noise, **rest)


def _gaussian_of_step(xp: Any, s: Array) -> Array:
    """Box-Muller noise from two hashes of the step, so that a seeded run repeats."""
    first, second = (
        xp.mod(xp.abs(xp.sin((s + 1.0) * k)) * 43758.5453, 1.0) for k in (12.9898, 78.233)
    )
    return xp.sqrt(-2.0 * xp.log(1.0 - first)) * xp.cos(2 * math.pi * second)


def _linear_cosine_rate(builder: ScheduleBuilder) -> float:
    return float(builder.peak / (1 + builder["alpha"] + builder["beta"]))


_LINEAR_COSINE_RECIPE: Recipe = {
    "initial_learning_rate": _linear_cosine_rate,
    "decay_steps": shapes.run_steps,
    "num_periods": lambda builder: 0.5,
    "alpha": lambda builder: 0.0,
    "beta": lambda builder: 0.001,
}

# Later releases lack the two linear cosines, so they are searched on request.
_LINEAR_COSINE = ScheduleSpec(
    linear_cosine_decay, shapes.cosine_curve, _LINEAR_COSINE_RECIPE, on_request=True
)
_NOISY_LINEAR_COSINE = ScheduleSpec(
    noisy_linear_cosine_decay,
    shapes.cosine_curve,
    {
        **_LINEAR_COSINE_RECIPE,
        "initial_variance": lambda builder: 1.0,
        "variance_decay": lambda builder: 0.55,
    },
    on_request=True,
)

SCHEDULES = by_name(
    common.CONSTANT,
    common.EXPONENTIAL,
    common.INVERSE_TIME,
    _NATURAL_EXP,
    common.PIECEWISE,
    common.POLYNOMIAL,
    _COSINE,
    common.RESTARTS,
    _LINEAR_COSINE,
    _NOISY_LINEAR_COSINE,
)


class KerasV2Dialect(common.KerasLikeDialect):
    """One optimizer of `tf.keras.optimizers.legacy`."""

    name = "keras_v2"
    package = "hpo.keras_v2"
    optimizers = OPTIMIZERS
    schedules = SCHEDULES

    optimizers_module = "tf.keras.optimizers.legacy"
    schedules_module = "tf.keras.optimizers.schedules"
    names_module_in_json = False
    exclusive_clips = ("clipnorm", "global_clipnorm")

    def lower(self, block: Message, steps: int) -> Plan:
        clips = self.clips_of(block)
        update = self.update_of(block, steps)
        epsilon = update.numbers.get("epsilon") or DEFAULT_EPSILON
        update = replace(update, numbers={**update.numbers, "epsilon": epsilon})
        return Plan((update,), clips=clips)

    def schedule_of(self, block: Message, steps: int) -> Schedule:
        """The block's `decay` comes on top of the schedule. Nadam ignores it."""
        schedule = super().schedule_of(block, steps)
        name, _ = chosen(block)
        return schedule if name == "nadam" else replace(schedule, decay=block.decay)

    def dead_in_block(self, block: Message, index: int, plan: Plan) -> Iterator[str]:
        if block.decay and not plan.updates[index].schedule.decay:
            yield "decay is ignored by Nadam"

    def rescale(self, block: Message, factor: float) -> None:
        super().rescale(block, factor)
        if block.decay:
            block.decay /= factor

    def schedule_call(self, name: str, schedule: Message) -> Call:
        call = super().schedule_call(name, schedule)
        if name in ("linear_cosine_decay", "noisy_linear_cosine_decay"):
            return call._replace(module="tf.keras.experimental")
        if name == "natural_exp_decay":
            # Keras has no class for it, so it is written as the exponential decay that it equals.
            rest = dict(call.arguments)
            arguments = {"initial_learning_rate": rest.pop("learning_rate"), **rest}
            arguments["decay_rate"] = math.exp(-rest["decay_rate"])
            return call._replace(class_name="ExponentialDecay", arguments=arguments)
        return call


DIALECT = KerasV2Dialect()
