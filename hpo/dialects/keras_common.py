"""What Keras 3 and OptimizerV2 have in common: most schedules, clipping, and their form as code."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.dialects.calls import Call, arguments_of
from hpo.dialects.known import KnownDialect, adam_at_usual_rate, numbers_of
from hpo.dialects.specs import ScheduleSpec, rescaled_steps
from hpo.errors import InputError
from hpo.optim import shapes
from hpo.optim.checks import Numbers
from hpo.optim.schedules import Array, Schedule, constant, half_cosine, periods, warmed
from hpo.optim.shapes import Recipe, ScheduleBuilder

CLIPS = ("clipvalue", "clipnorm", "global_clipnorm")
POSITIVE_FLOOR = 0.001
"""The share of its peak that a cosine ends at, under an optimizer that fails at a rate of 0."""


class KerasLikeDialect(KnownDialect):
    """A Keras API. Its messages have the names of its classes and of their arguments."""

    default_config = adam_at_usual_rate("adam", "constant", "learning_rate")
    can_paste = True
    signed_fields = ("learning_rate_power",)
    divisor_fields = ("decay_steps", "first_decay_steps")

    optimizers_module: str
    schedules_module: str
    names_module_in_json: bool
    exclusive_clips: tuple[str, ...]
    """The kinds of clipping of which a block may have only one."""

    def clips_of(self, block: Message) -> dict[str, float]:
        """The kinds of clipping that a block sets. It checks the block's other own fields too."""
        self.require_valid(numbers_of(block))
        clips = {name: getattr(block, name) for name in CLIPS if block.HasField(name)}
        exclusive = [name for name in clips if name in self.exclusive_clips]
        if len(exclusive) > 1:
            raise InputError(f"{' and '.join(exclusive[-2:])} exclude each other. Keep one.")
        return clips

    def usual_numbers(self, schedule: Schedule) -> Numbers:
        """Where a schedule has no periods, its `decay_steps` say where it ends."""
        numbers = dict(schedule.numbers)
        has_periods = "staircase" in numbers or numbers.get("cycle")
        if "decay_steps" in numbers and not has_periods:
            numbers["total_steps"] = numbers.pop("decay_steps")
            if numbers.get("warmup_target") is not None:
                numbers["total_steps"] += numbers["warmup_steps"]
        return numbers

    def paste(self, block: Message, form: str) -> str:
        _, optimizer = chosen(block)
        name, schedule = chosen(optimizer.learning_rate)
        if name == "constant":
            rate = arguments_of(schedule)
        else:
            rate = {"learning_rate": self.schedule_call(name, schedule)}
        arguments = rate | arguments_of(optimizer) | arguments_of(block)
        class_name = optimizer.DESCRIPTOR.name
        call = Call(class_name, arguments, self.optimizers_module, self.names_module_in_json)
        return call.written(form)

    def schedule_call(self, name: str, schedule: Message) -> Call:
        """The call that builds a schedule."""
        class_name, arguments = schedule.DESCRIPTOR.name, arguments_of(schedule)
        return Call(class_name, arguments, self.schedules_module, self.names_module_in_json)


def adam_rule(numbers: Numbers) -> str:
    """The rule of an Adam, which depends on its `amsgrad`."""
    return "amsgrad" if numbers["amsgrad"] else "adam"


def rmsprop_rule(numbers: Numbers) -> str:
    """The rule of an RMSprop, which depends on its `centered`."""
    return "rmsprop_centered" if numbers["centered"] else "rmsprop"


CONSTANT = ScheduleSpec(constant, shapes.flat_curve, {"learning_rate": shapes.peak})

STAIRS: Recipe = {"decay_steps": shapes.period, "staircase": shapes.is_staircase}


def exponential_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    decay_rate: float,
    staircase: bool,
) -> Array:
    """A decay by the factor `decay_rate` in each period."""
    return initial_learning_rate * xp.power(decay_rate, periods(xp, s, decay_steps, staircase))


def _factor_per_period(builder: ScheduleBuilder) -> float:
    return shapes.rounded(builder.setting("final_ratio") ** (1 / shapes.periods_passed(builder)))


EXPONENTIAL = ScheduleSpec(
    exponential_decay,
    shapes.exponential_curve,
    {"initial_learning_rate": shapes.peak, **STAIRS, "decay_rate": _factor_per_period},
)


def inverse_time_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    decay_rate: float,
    staircase: bool,
) -> Array:
    """The first rate over a divisor that grows by `decay_rate` in each period."""
    return initial_learning_rate / (1.0 + decay_rate * periods(xp, s, decay_steps, staircase))


def _inverse_time_rate(builder: ScheduleBuilder) -> float:
    growth = 1 / builder.setting("final_ratio") - 1
    return shapes.rounded(growth / shapes.periods_passed(builder))


INVERSE_TIME = ScheduleSpec(
    inverse_time_decay,
    shapes.inverse_time_curve,
    {"initial_learning_rate": shapes.peak, **STAIRS, "decay_rate": _inverse_time_rate},
)


def piecewise_constant_decay(
    xp: Any, s: Array, boundaries: Sequence[int], values: Sequence[float]
) -> Array:
    """A list of rates. A new rate applies one step after its boundary."""
    rate = constant(xp, s, values[0])
    for boundary, value in zip(boundaries, values[1:], strict=True):
        rate = xp.where(s > float(boundary), value, rate)
    return rate


def _piecewise_faults(numbers: Numbers) -> Iterator[str]:
    boundaries, values = numbers["boundaries"], numbers["values"]
    if not boundaries or len(values) != len(boundaries) + 1:
        yield (
            f"{len(boundaries)} boundaries and {len(values)} values. "
            "Give 1 or more, and one value more."
        )
    if any(later <= earlier for earlier, later in itertools.pairwise(boundaries)):
        yield f"the boundaries are {boundaries}. They must rise."


def _boundaries(builder: ScheduleBuilder) -> list[int]:
    return [step - 1 for step, _ in shapes.two_drops(builder, start=0)]


def _values(builder: ScheduleBuilder) -> list[float]:
    return [builder.peak, *(rate for _, rate in shapes.two_drops(builder, start=0))]


def _rescale_piecewise(schedule: Message, factor: float) -> None:
    schedule.boundaries[:] = rescaled_steps(schedule.boundaries, factor)


PIECEWISE = ScheduleSpec(
    piecewise_constant_decay,
    shapes.two_drops_curve,
    {"boundaries": _boundaries, "values": _values},
    _piecewise_faults,
    derived_only=("boundaries", "values"),
    rescale=_rescale_piecewise,
)


def polynomial_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    end_learning_rate: float,
    power: float,
    cycle: bool,
) -> Array:
    """A polynomial decay. With `cycle`, its end moves on by `decay_steps` whenever it is passed."""
    end = float(decay_steps)
    if cycle:
        end *= xp.maximum(periods(xp, s - 1.0, decay_steps, True), 0.0) + 1.0
    left = xp.maximum(end - s, 0.0) / end
    return end_learning_rate + (initial_learning_rate - end_learning_rate) * xp.power(left, power)


POLYNOMIAL = ScheduleSpec(
    polynomial_decay,
    shapes.polynomial_curve,
    {
        "initial_learning_rate": shapes.peak,
        "decay_steps": shapes.run_steps,
        "end_learning_rate": shapes.final_rate,
        "power": shapes.power,
        "cycle": lambda builder: False,
    },
)


def cosine_decay(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    decay_steps: int,
    alpha: float,
    warmup_target: float | None = None,
    warmup_steps: int = 0,
) -> Array:
    """Half a cosine down to the share `alpha` of the peak. Only Keras 3 has the warm-up.

    `decay_steps` follow the warm-up, whereas EasyRec's `total_steps` include it.
    """
    if warmup_target is None:
        peak, start = initial_learning_rate, 0
    else:
        peak, start = warmup_target, warmup_steps
    done = share_done(xp, s - float(start), decay_steps)
    rate = peak * ((1 - alpha) * half_cosine(xp, done) + alpha)
    return warmed(xp, s, rate, initial_learning_rate, peak, start)


def share_done(xp: Any, s: Array, steps: int) -> Array:
    """The share of a decay of so many steps that has passed, up to 1."""
    return xp.minimum(s, float(steps)) / float(steps)


def cosine_floor(builder: ScheduleBuilder) -> float:
    """The `alpha` of a cosine."""
    return POSITIVE_FLOOR if builder.needs_positive_rate else 0.0


def cosine_decay_restarts(
    xp: Any,
    s: Array,
    initial_learning_rate: float,
    first_decay_steps: int,
    t_mul: float,
    m_mul: float,
    alpha: float,
) -> Array:
    """Half cosines in a row.

    Period i lasts `first_decay_steps * t_mul**i` steps, and starts at `m_mul**i` of the first rate.
    """
    first = float(first_decay_steps)
    if t_mul == 1:
        period = periods(xp, s, first_decay_steps, True)
        done = s / first - period
    else:
        period = xp.floor(xp.log(1.0 + (s + 1e-3) / first * (t_mul - 1)) / math.log(t_mul))
        length = xp.power(t_mul, period)
        done = (s / first - (length - 1.0) / (t_mul - 1)) / length
    share = (1 - alpha) * xp.power(m_mul, period) * half_cosine(xp, done) + alpha
    return initial_learning_rate * share


def _restarts_faults(numbers: Numbers) -> Iterator[str]:
    if numbers["t_mul"] == 0:
        yield "t_mul is 0. It must be above 0."


def _restart_factor(builder: ScheduleBuilder) -> float:
    """The `m_mul` at which the last restart begins at the square root of the final ratio."""
    ratio = builder.setting("final_ratio")
    return shapes.rounded(ratio ** (0.5 / max(builder.setting("drops"), 1)))


RESTARTS = ScheduleSpec(
    cosine_decay_restarts,
    shapes.cosine_curve,
    {
        "initial_learning_rate": shapes.peak,
        # The last period ends with the run.
        "first_decay_steps": shapes.period,
        "t_mul": lambda builder: 1.0,
        "m_mul": _restart_factor,
        "alpha": cosine_floor,
    },
    _restarts_faults,
)
