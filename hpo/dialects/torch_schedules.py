"""The schedules of the `torch` schema: the rates that PyTorch's schedulers give, in closed form."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hpo.config.schema import Message
from hpo.dialects.keras_common import cosine_decay_restarts, share_done
from hpo.dialects.specs import ScheduleSpec, by_name, rescaled_steps
from hpo.optim import shapes
from hpo.optim.checks import Numbers
from hpo.optim.ranges import Value
from hpo.optim.schedules import Array, half_cosine, periods, warmed
from hpo.optim.shapes import RateShares, Recipe, ScheduleBuilder

SHORTEST_CLIMB = 2
"""The fewest steps that a derived `one_cycle` climbs for. At 1, PyTorch divides by 0."""


def _with_warmup(xp: Any, s: Array, rate: Array, lr: float, warmup_steps: int) -> Array:
    return warmed(xp, s, rate, lr * shapes.WARMUP_START, lr, warmup_steps)


def _since_warmup(xp: Any, s: Array, warmup_steps: int) -> Array:
    """The step that a scheduler sees when `SequentialLR` starts it after the warm-up."""
    return xp.maximum(s - float(warmup_steps), 0.0)


def constant(xp: Any, s: Array, lr: float, warmup_steps: int) -> Array:
    """The same rate at every step after the warm-up."""
    return _with_warmup(xp, s, xp.ones_like(s) * lr, lr, warmup_steps)


def cosine(
    xp: Any, s: Array, lr: float, warmup_steps: int, total_steps: int, eta_min: float
) -> Array:
    """Half a cosine down to `eta_min`. Past `total_steps`, PyTorch's climbs again."""
    done = _since_warmup(xp, s, warmup_steps) / float(total_steps - warmup_steps)
    rate = eta_min + (lr - eta_min) * half_cosine(xp, done)
    return _with_warmup(xp, s, rate, lr, warmup_steps)


def linear(
    xp: Any, s: Array, lr: float, warmup_steps: int, total_steps: int, end_factor: float
) -> Array:
    """A straight line down to the share `end_factor` of the peak."""
    done = share_done(xp, _since_warmup(xp, s, warmup_steps), total_steps - warmup_steps)
    rate = lr * (1 - (1 - end_factor) * done)
    return _with_warmup(xp, s, rate, lr, warmup_steps)


def polynomial(
    xp: Any, s: Array, lr: float, warmup_steps: int, total_steps: int, power: float
) -> Array:
    """The peak times a power of the share of the decay that is left."""
    done = share_done(xp, _since_warmup(xp, s, warmup_steps), total_steps - warmup_steps)
    return _with_warmup(xp, s, lr * xp.power(1 - done, power), lr, warmup_steps)


def exponential(xp: Any, s: Array, lr: float, warmup_steps: int, gamma: float) -> Array:
    """A decay by the factor `gamma` at every step."""
    return step(xp, s, lr, warmup_steps, 1, gamma)


def step(xp: Any, s: Array, lr: float, warmup_steps: int, step_size: int, gamma: float) -> Array:
    """A drop by the factor `gamma` after every `step_size` steps."""
    drops = periods(xp, _since_warmup(xp, s, warmup_steps), step_size, whole=True)
    return _with_warmup(xp, s, lr * xp.power(gamma, drops), lr, warmup_steps)


def multi_step(
    xp: Any, s: Array, lr: float, warmup_steps: int, milestones: Sequence[int], gamma: float
) -> Array:
    """A drop by the factor `gamma` at each milestone."""
    rate = xp.ones_like(s) * lr
    for milestone in milestones:
        rate = xp.where(s >= float(milestone), rate * gamma, rate)
    return _with_warmup(xp, s, rate, lr, warmup_steps)


def cosine_restarts(
    xp: Any, s: Array, lr: float, warmup_steps: int, T_0: int, T_mult: int, eta_min: float
) -> Array:
    """Half cosines in a row, each from the peak. Period i lasts `T_0 * T_mult**i` steps."""
    since_warmup = _since_warmup(xp, s, warmup_steps)
    above_floor = cosine_decay_restarts(xp, since_warmup, lr - eta_min, T_0, T_mult, 1.0, 0.0)
    return _with_warmup(xp, s, eta_min + above_floor, lr, warmup_steps)


def one_cycle(
    xp: Any,
    s: Array,
    lr: float,
    total_steps: int,
    pct_start: float,
    div_factor: float,
    final_div_factor: float,
) -> Array:
    """Half a cosine up from `lr / div_factor`, and half a cosine down to a share of that."""
    first_rate = lr / div_factor
    last_rate = first_rate / final_div_factor
    peak_step = pct_start * total_steps - 1
    climbing = lr + (first_rate - lr) * half_cosine(xp, s / peak_step)
    fallen = (s - peak_step) / (total_steps - 1 - peak_step)
    falling = last_rate + (lr - last_rate) * half_cosine(xp, fallen)
    return xp.where(s <= peak_step, climbing, falling)


# What PyTorch rejects, or turns into nonsense.


def _decay_faults(numbers: Numbers) -> Iterator[str]:
    total_steps, warmup_steps = numbers["total_steps"], numbers["warmup_steps"]
    if total_steps <= warmup_steps:
        yield (
            f"total_steps is {total_steps}, and warmup_steps is {warmup_steps}. "
            "The total includes the warm-up, so make it larger."
        )
    if numbers.get("end_factor", 0) > 1:
        yield f"end_factor is {numbers['end_factor']:g}. It must be at most 1."
    if numbers.get("power") == 0:
        yield "power is 0. It must be above 0."


def _gamma_faults(numbers: Numbers) -> Iterator[str]:
    if not 0 < numbers["gamma"] <= 1:
        yield f"gamma is {numbers['gamma']:g}. Set it above 0, and to at most 1."


def _multi_step_faults(numbers: Numbers) -> Iterator[str]:
    yield from _gamma_faults(numbers)
    milestones = numbers["milestones"]
    marks = [numbers["warmup_steps"], *milestones]
    if not milestones or any(later <= earlier for earlier, later in itertools.pairwise(marks)):
        yield f"the milestones are {milestones}. Give 1 or more that rise, after the warm-up."


def _one_cycle_faults(numbers: Numbers) -> Iterator[str]:
    pct_start, total_steps = numbers["pct_start"], numbers["total_steps"]
    if pct_start >= 1 or round(pct_start * total_steps, 4) <= 1:
        yield (
            f"pct_start is {pct_start:g} of {total_steps} steps. "
            "It must be below 1, and come to more than one step."
        )


# From a shape to the fields, and back.

_PEAK: Recipe = {"lr": shapes.peak, "warmup_steps": shapes.warmup_steps}


def _warmup_before_end(builder: ScheduleBuilder) -> int:
    return shapes.warmup_steps(builder, builder["total_steps"])


_DECAY: Recipe = {**_PEAK, "warmup_steps": _warmup_before_end, "total_steps": shapes.run_steps}


def _period(builder: ScheduleBuilder) -> int:
    return shapes.period(builder, start=builder["warmup_steps"])


def _gamma_for(builder: ScheduleBuilder, step_size: int) -> float:
    """The factor at which drops that are so many steps apart end at the final ratio."""
    drops = max((builder.steps - 1 - builder["warmup_steps"]) // step_size, 1)
    return shapes.rounded(builder.setting("final_ratio") ** (1 / drops))


def _step_size(builder: ScheduleBuilder) -> int:
    """A shape with no drops is a smooth decay, which drops a little at every step."""
    return _period(builder) if shapes.is_staircase(builder) else 1


def _milestones(builder: ScheduleBuilder) -> list[int]:
    return [milestone for milestone, _ in shapes.two_drops(builder, builder["warmup_steps"])]


def _pct_start(builder: ScheduleBuilder) -> float:
    shortest = SHORTEST_CLIMB / max(builder["total_steps"], 1)
    return shapes.rounded(max(builder.setting("warmup"), shortest))


def _restarts_curve(settings: Mapping[str, Value], steps: int) -> RateShares:
    """Every restart begins at the peak, so their number leaves the mean as it is."""
    return RateShares(0.5, 0.0)


def _periods_in(numbers: Numbers, steps: int) -> int:
    """How often `step` drops, or `cosine_restarts` restarts, within so many steps."""
    period: int = numbers.get("step_size") or numbers["T_0"]
    after_warmup: int = max(steps - 1 - numbers["warmup_steps"], 0)
    return after_warmup // period if period > 1 else 0


def _rescale_exponential(schedule: Message, factor: float) -> None:
    schedule.gamma = shapes.rounded(schedule.gamma ** (1 / factor))


def _rescale_step(schedule: Message, factor: float) -> None:
    """Where rounding changes the number of drops in a run, `gamma` makes up for it."""
    exact_size = schedule.step_size * factor
    schedule.step_size = math.ceil(exact_size)
    schedule.gamma = shapes.rounded(schedule.gamma ** (schedule.step_size / exact_size))


def _rescale_multi_step(schedule: Message, factor: float) -> None:
    milestones = rescaled_steps(schedule.milestones, factor)
    schedule.milestones[:] = milestones
    if schedule.warmup_steps >= milestones[0]:
        schedule.warmup_steps = milestones[0] - 1


def _keep_warmup_inside(schedule: Message, factor: float) -> None:
    if schedule.warmup_steps >= schedule.total_steps:
        schedule.warmup_steps = schedule.total_steps - 1


def _rescale_one_cycle(schedule: Message, factor: float) -> None:
    if schedule.pct_start * schedule.total_steps < SHORTEST_CLIMB:
        schedule.pct_start = shapes.rounded(SHORTEST_CLIMB / schedule.total_steps)


SCHEDULES = by_name(
    ScheduleSpec(constant, shapes.flat_curve, _PEAK),
    ScheduleSpec(
        cosine,
        shapes.cosine_curve,
        {**_DECAY, "eta_min": lambda builder: 0.0},
        _decay_faults,
        rescale=_keep_warmup_inside,
    ),
    ScheduleSpec(
        linear,
        shapes.polynomial_curve,
        {**_DECAY, "end_factor": lambda builder: builder.setting("final_ratio")},
        _decay_faults,
        rescale=_keep_warmup_inside,
    ),
    ScheduleSpec(
        exponential,
        shapes.exponential_curve,
        {**_PEAK, "gamma": lambda builder: _gamma_for(builder, 1)},
        _gamma_faults,
        rescale=_rescale_exponential,
    ),
    ScheduleSpec(
        multi_step,
        shapes.two_drops_curve,
        {
            **_PEAK,
            "milestones": _milestones,
            "gamma": lambda builder: shapes.rounded(math.sqrt(builder.setting("final_ratio"))),
        },
        _multi_step_faults,
        derived_only=("milestones",),
        rescale=_rescale_multi_step,
    ),
    # The rest are close to one of the above, so searching them too would only spread the trials.
    ScheduleSpec(
        polynomial,
        shapes.polynomial_curve,
        {**_DECAY, "power": shapes.power},
        _decay_faults,
        on_request=True,
        rescale=_keep_warmup_inside,
    ),
    ScheduleSpec(
        step,
        shapes.exponential_curve,
        {
            **_PEAK,
            "step_size": _step_size,
            "gamma": lambda builder: _gamma_for(builder, max(builder["step_size"], 1)),
        },
        _gamma_faults,
        on_request=True,
        drops=_periods_in,
        rescale=_rescale_step,
    ),
    ScheduleSpec(
        cosine_restarts,
        _restarts_curve,
        {**_PEAK, "T_0": _period, "T_mult": lambda builder: 1, "eta_min": lambda builder: 0.0},
        on_request=True,
        drops=_periods_in,
    ),
    ScheduleSpec(
        one_cycle,
        shapes.cosine_curve,
        {
            "lr": shapes.peak,
            "total_steps": shapes.run_steps,
            "pct_start": _pct_start,
            "div_factor": lambda builder: 25.0,
            "final_div_factor": lambda builder: 1e4,
        },
        _one_cycle_faults,
        on_request=True,
        rescale=_rescale_one_cycle,
    ),
)
