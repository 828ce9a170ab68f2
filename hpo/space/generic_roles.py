"""The range of a field in a schema whose maths are not known, by the field's name.

With no maths to go by, a range lies around the value that the config has. A field whose name says
nothing has no role, and keeps its value.
"""

import math
import re

from hpo import machine
from hpo.optim import roles, shapes
from hpo.optim.ranges import Choice, Domain, Range, Value
from hpo.optim.roles import Role, three_digits

RATE_REACH = 30
"""How many times higher and lower than the config's own the rate is searched."""
NEAR_ONE_REACH = 5
"""The same for a number such as a momentum, in its distance from 1."""
SHARE_REACH = 4
"""The same for a factor of decay, a share of the run, or a number of steps."""
HIGHEST_SHARE = 0.8

PEAK = re.compile(r"(initial_|base_|max_)?(learning_rate|lr)(_base|_max)?")
RATE = re.compile(rf"{PEAK.pattern}|(warmup|burnin|min|end)_(learning_rate|lr)|(learning_)?rates")
"""A schedule's rates all move with its peak, so that its shape stays, and stays valid."""
LENGTH = re.compile(r"total_steps|T_max")

_NEAR_ONE = re.compile(
    r"beta_?[12]|momentum(2|_optimizer_value)?|rho|rms_decay|rms_prop\.(decay|alpha)"
)
_DECAY_FACTOR = re.compile(r"decay_factor|decay_rate|gamma")
_SHARE = re.compile(r"pct_start|decay_length")
_PERIOD = re.compile(r"decay_steps|decay_size|stepsize|T_0")
_WARMUP = re.compile(r"warmup_(steps|size)")
_SWITCH = re.compile(
    r"nesterov|use_nesterov|amsgrad|staircase|binding_cpu|disable_(model_pruning|meta_optimizer)"
)
_THREADS = re.compile(r"thread_num|num_threads")
_SEARCHED_ENUMS = ("meta_optimizer_iterations", "memory_optimization")

_SIZES = (
    (r"weight_decay|initial_accumulator_value|l[12]_reg(ularization_strength)?", 10, 1.0),
    (r"epsilon|eps|delta", 100, 1.0),
    (r"clip_gradients|div_factor", 3, math.inf),
    (r"power", 2, math.inf),
)
"""Names of plain sizes, how many times higher and lower they are searched, and up to what."""

_COUNTS_IN_A_RUN = ((LENGTH, 1), (_PERIOD, 4), (_WARMUP, 20))
"""For a new schedule, how many of each of its spans fit into the run."""


def rate_around(peak: float) -> Role:
    """The role of the rate, around the config's own peak."""
    return Role(Range(three_digits(peak / RATE_REACH), three_digits(peak * RATE_REACH)), peak)


def domain_around(
    optimizer: str, name: str, value: Value, schedule_steps: int, enum_names: tuple[str, ...]
) -> Domain | None:
    """The domain of a field that has this value, or None where its name gives it no role.

    `schedule_steps` is the schedule's length, or 0 where that is not known. `enum_names` are the
    values of the field's enum, if the schema says that it has one.
    """
    if enum_names:
        return _enum_domain(name, value, enum_names)
    if isinstance(value, str | bool):
        return roles.SWITCH.domain if _SWITCH.fullmatch(name) else None
    if _THREADS.fullmatch(name):
        return Range(1, max(2 * machine.cores(), int(value)), whole=True)
    if value <= 0:
        return None
    if _PERIOD.fullmatch(name) or _WARMUP.fullmatch(name):
        return _steps_range(name, value, schedule_steps)
    return _fraction_range(optimizer, name, value) or _size_range(name, value)


def _enum_domain(name: str, value: Value, names: tuple[str, ...]) -> Choice | None:
    """An enum that switches something is searched over its plain states, and its present one."""
    if {"ON", "OFF"} <= set(names):
        return Choice(tuple(each for each in names if each in ("DEFAULT", "ON", "OFF", value)))
    return Choice(names) if name in _SEARCHED_ENUMS else None


def _steps_range(name: str, steps: float, schedule_steps: int) -> Range | None:
    """The range of a period or a warm-up. It ends at half the schedule, unless it is past that."""
    longest = SHARE_REACH * steps
    half_schedule = schedule_steps // 2
    if half_schedule or _WARMUP.fullmatch(name):
        longest = min(longest, half_schedule)
    shortest = steps // SHARE_REACH
    if longest < steps:
        # The config's own value is too long for the run, so the range reaches further down.
        shortest = (longest or steps) // SHARE_REACH**2
    low, high = max(int(shortest), 1), int(max(longest, steps))
    return Range(low, high, whole=True) if low < high else None


def _fraction_range(optimizer: str, name: str, value: float) -> Range | None:
    """The range of a momentum, a factor of decay or a share of the run."""
    if value >= 1:
        return None
    family = roles.guessed_family(optimizer)
    if _NEAR_ONE.fullmatch(name) or _NEAR_ONE.fullmatch(f"{family.name}.{name}"):
        return _near_one_range(value, floor=0.5)
    if _DECAY_FACTOR.fullmatch(name) and value >= 0.5:
        return _near_one_range(value, floor=0.1)
    if _DECAY_FACTOR.fullmatch(name) or _SHARE.fullmatch(name):
        return _range_around(value, SHARE_REACH, HIGHEST_SHARE)
    return None


def _near_one_range(value: float, floor: float) -> Range:
    distance = 1 - value
    low = three_digits(max(1 - NEAR_ONE_REACH * distance, floor))
    high = 1 - three_digits(distance / NEAR_ONE_REACH)
    return Range(min(low, value), high, "log(1-x)")


def _size_range(name: str, value: float) -> Range | None:
    for pattern, reach, ceiling in _SIZES:
        if re.fullmatch(pattern, name):
            return _range_around(value, reach, ceiling)
    return None


def _range_around(value: float, reach: float, ceiling: float) -> Range:
    """`reach` times either side of a value. It ends at the ceiling, unless the value is above."""
    high = three_digits(min(value * reach, ceiling))
    return Range(three_digits(value / reach), max(high, value))


def depends_on_length(name: str) -> bool:
    """Whether a schema's default for the field suits one length of run only."""
    return any(pattern.fullmatch(name) for pattern in (LENGTH, _PERIOD, _WARMUP, _DECAY_FACTOR))


def starting_value(optimizer: str, name: str, steps: int) -> Value | None:
    """A value for a field of an optimizer or a schedule that the config does not use.

    It is None where the value would have to be guessed. `steps` is 0 where it is not known.
    """
    for pattern, count_in_run in _COUNTS_IN_A_RUN:
        if pattern.fullmatch(name):
            return max(steps // count_in_run, 1) if steps else None
    if _DECAY_FACTOR.fullmatch(name):
        return 0.5
    if _SHARE.fullmatch(name):
        return 0.25
    if name == "weight_decay":
        return 0.0
    if name in shapes.LIMITS:
        return None
    role = roles.guessed_family(optimizer).role(roles.SPELLINGS.get(name, name))
    return role.usual if role else None
