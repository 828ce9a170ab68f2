"""The rows of a dialect's tables: one for each optimizer, and one for each schedule."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hpo.config.schema import Message
from hpo.optim import shapes
from hpo.optim.checks import Numbers
from hpo.optim.plan import Idle, Update
from hpo.optim.roles import Family, Role, WeightDecay
from hpo.optim.schedules import Formula, Schedule

type Lowering = Callable[[Numbers, Schedule], Update]
"""Gives an optimizer's update, from its numbers under their common names and its schedule."""
type Faults = Callable[[Numbers], Iterable[str]]
"""Gives a sentence on each thing that the trainer would reject in a message's fields."""


def no_faults(numbers: Numbers) -> Iterable[str]:
    """The check of a message that needs only those of `hpo.optim.checks`."""
    return ()


def by_rule(rule: str, idle: Idle, *, decays_by_rate: bool = False, **fixed: float) -> Lowering:
    """The lowering of an optimizer that always has one rule.

    `fixed` are the rule's numbers that the optimizer's message has no field for.
    """

    def lower(numbers: Numbers, schedule: Schedule) -> Update:
        return Update(rule, {**numbers, **fixed}, schedule, idle, decays_by_rate)

    return lower


def without_rule(numbers: Numbers, schedule: Schedule) -> Update:
    """The lowering of an optimizer that only its own library trains, and never the engine."""
    return Update("", numbers, schedule)


def ftrl_rule(numbers: Numbers) -> str:
    """FTRL's rule. At the usual power, it takes square roots, which is faster."""
    return "ftrl" if numbers["learning_rate_power"] == -0.5 else "ftrl_any_power"


@dataclass(frozen=True)
class OptimizerSpec:
    """All that is known of one optimizer of a schema.

    Attributes:
        family: The optimizers that want about the same rate.
        lower: Its maths.
        faults: What its trainer rejects.
        roles: The ranges of its own numbers, by field name. They come before its family's.
        weight_decay: What its `weight_decay` means, if it has one.
        always_decays: Whether weight decay is the point of it, so that 0 is not searched.
        needs_positive_rate: Whether it divides by the rate.
        needs_special_build: Whether the stock trainer lacks it. It is then searched only on
            request, or where the base config shows that the user has that build.
        needs_embeddings: Whether it equals another optimizer on a model with no embeddings.
        avoided_schedules: The schedules that it is searched with only where `search` lists both.
    """

    family: Family
    lower: Lowering
    faults: Faults = no_faults
    roles: Mapping[str, Role] = field(default_factory=dict)
    weight_decay: WeightDecay = WeightDecay.BY_RATE
    always_decays: bool = False
    needs_positive_rate: bool = False
    needs_special_build: bool = False
    needs_embeddings: bool = False
    avoided_schedules: tuple[str, ...] = ()


@dataclass(frozen=True)
class ScheduleSpec:
    """All that is known of one schedule of a schema.

    Attributes:
        formula: Its maths. The function has the schedule's name.
        curve: How its rate falls.
        recipe: Its fields, from the settings of a shape.
        faults: What its trainer rejects.
        derived_only: The fields, other than the peak, that `search` may not name.
        on_request: Whether it is searched only where `search` lists it, or the base config has it.
        needs_setting: A setting that only the user can know. Giving it counts as a request.
        hold: Reads the shape's `hold` off its fields.
        drops: Reads the shape's `drops` off its fields, for a run of some length.
        rescale: Finishes fitting its message to a run that is some factor as long. Fields that
            count steps have been scaled already.
    """

    formula: Formula
    curve: shapes.Curve
    recipe: shapes.Recipe
    faults: Faults = no_faults
    derived_only: tuple[str, ...] = ()
    on_request: bool = False
    needs_setting: str | None = None
    hold: Callable[[Numbers], float] = lambda numbers: 0.0
    drops: Callable[[Numbers, int], int] = shapes.stairs_in
    rescale: Callable[[Message, float], None] = lambda schedule, factor: None

    @cached_property
    def searchable_fields(self) -> list[str]:
        """The fields that `search` may name, in place of what the recipe gives."""
        derived = {"learning_rate", *shapes.PEAK_FIELDS, *self.derived_only}
        return [name for name in self.recipe if name not in derived]


def by_name(*schedules: ScheduleSpec) -> dict[str, ScheduleSpec]:
    """A dialect's table of schedules."""
    return {spec.formula.__name__: spec for spec in schedules}


def rescaled_steps(steps: Sequence[int], factor: float) -> list[int]:
    """Rising steps for a run that is `factor` times as long. They still rise, from 1 up."""
    rescaled = []
    previous = 0
    for step in steps:
        previous = max(previous + 1, round(step * factor))
        rescaled.append(previous)
    return rescaled
