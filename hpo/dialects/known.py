"""The base of the dialects whose maths are known, so that every sampled config is valid."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from hpo import dialects
from hpo.config import blocks
from hpo.config.blocks import short_name
from hpo.config.document import Config, Contents
from hpo.config.edit import Change
from hpo.config.messages import chosen, differences
from hpo.config.paths import Address
from hpo.config.scanner import Tree
from hpo.config.schema import Message, Schema, bundled
from hpo.dialects.base import Dialect
from hpo.dialects.specs import Faults, OptimizerSpec, ScheduleSpec, no_faults
from hpo.errors import InputError, located
from hpo.optim import checks, roles, shapes
from hpo.optim.checks import Numbers
from hpo.optim.plan import Plan, Update
from hpo.optim.ranges import Value
from hpo.optim.roles import Role, WeightDecay
from hpo.optim.schedules import Schedule


class KnownDialect(Dialect):
    """A schema that is described by a table of optimizers and a table of schedules.

    Its block is a message with a oneof of optimizers. Each of those has a `learning_rate`, which is
    a message with a oneof of schedules. The tables are keyed by the members' names, less any
    `_optimizer` or `_learning_rate`. A subclass needs only `name`, `package`, `default_config` and
    the two tables, and overrides a method where its trainer has a quirk.
    """

    knows_maths = True
    runs_on_engine = True
    block_type = "Optimizer"

    package: str
    """The proto's package, by which a message is traced back to its dialect."""
    optimizers: Mapping[str, OptimizerSpec]
    schedules: Mapping[str, ScheduleSpec]

    portfolio: str = dialects.FOR_KERAS_MODELS
    """The dialect whose lists in `portfolio.json` a search starts from."""
    spellings: Mapping[str, str] = roles.SPELLINGS
    """The common name, which rules and roles use, of each optimizer field that has another."""
    signed_fields: tuple[str, ...] = ()
    """The fields that may be negative."""
    divisor_fields: tuple[str, ...] = ()
    """The fields that a schedule divides by."""
    inert_fields: tuple[str, ...] = ()
    """The fields of a block that cannot change a metric, and so cannot be searched."""

    def descriptors(self) -> bytes:
        """Those of the bundled proto that has the dialect's name."""
        return bundled(self.name).files

    def read(self, tree: Tree, schema: Schema) -> Contents:
        """The whole file is one block."""
        return Contents.at([()], tree, schema)

    def may_be_block(self, tree: Tree) -> bool:
        """It may where one of its top-level messages is named like one of the optimizers."""
        messages = [node for node in tree.root.children or () if node.children is not None]
        return any(short_name(node.name) in self.optimizers for node in messages)

    # Lowering.

    def lower_config(self, config: Config, steps: int) -> Plan:
        """The maths of a whole config. `steps` is the run's length, or 0 where it is unknown."""
        return self.lower(config.message, steps)

    def lower(self, block: Message, steps: int) -> Plan:
        """The maths of one block. Raises `InputError` for one that could not train."""
        return Plan((self.update_of(block, steps),))

    def update_of(self, block: Message, steps: int) -> Update:
        """How a block's optimizer moves the weights."""
        member_name, optimizer = chosen(block)
        name = short_name(member_name)
        spec = self.optimizers[name]
        fields = numbers_of(optimizer)
        with located(name):
            self.require_valid(fields, spec.faults)
        with self.in_schedule_of(name):
            schedule = self.schedule_of(block, steps)
        if spec.needs_positive_rate:
            self._require_positive(name, schedule, steps)
        numbers = {self.common_name(field): value for field, value in fields.items()}
        return spec.lower({"weight_decay": 0.0} | numbers, schedule)

    def schedule_of(self, block: Message, steps: int) -> Schedule:
        """The schedule of a block."""
        _, optimizer = chosen(block)
        return self.schedule_in(optimizer.learning_rate, steps)

    def schedule_in(self, learning_rate: Message, steps: int) -> Schedule:
        """The schedule in the message that an optimizer's `learning_rate` holds."""
        member_name, member = chosen(learning_rate)
        spec = self.schedules[short_name(member_name)]
        schedule = Schedule(spec.formula, numbers_of(member))
        with located(schedule.name):
            self.require_valid(schedule.numbers, spec.faults)
            _require_finite(schedule, steps)
        return schedule

    def require_valid(self, fields: Numbers, faults: Faults = no_faults) -> None:
        """Raises `InputError` with the first fault of a message's fields."""
        found = list(checks.number_faults(fields, self.signed_fields, self.divisor_fields))
        if not found:
            found = list(faults(fields))
        if found:
            raise InputError(found[0])

    def in_schedule_of(self, optimizer: str) -> AbstractContextManager[None]:
        """A context that may say where an error in this optimizer's schedule stands."""
        return nullcontext()

    def vanishing_rate(self, schedule: Schedule) -> float:
        """The highest rate of a schedule that the trainer works out as 0."""
        return 0.0

    def _require_positive(self, optimizer: str, schedule: Schedule, steps: int) -> None:
        checked = checks.turning_steps(schedule, steps)
        at_zero = checked[schedule.rates(checked) <= self.vanishing_rate(schedule)]
        if len(at_zero):
            raise InputError(
                f"{optimizer}: the rate is 0 at step {at_zero[0]}, and {optimizer.upper()} divides "
                "by it. Start and end it above 0."
            )

    # What a search space asks.

    def common_name(self, field: str) -> str:
        """The name that rules and roles have for an optimizer's field."""
        return self.spellings.get(field, field)

    def role(self, optimizer: str, name: str, steps: int) -> Role | None:
        """The default range of a setting under an optimizer, or None if it is left as it is."""
        spec = self.optimizers[optimizer]
        if name in spec.roles:
            return spec.roles[name]
        if name == "weight_decay":
            can_be_off = not spec.always_decays
            return roles.weight_decay_role(spec.weight_decay, spec.family, steps, can_be_off)
        return spec.family.role(self.common_name(name))

    def shape_of(self, block: Message, steps: int) -> dict[str, Value]:
        """The settings of the shape that a block's schedule has over a run."""
        whole = self.schedule_of(block, steps)
        # A decay on top of the schedule stays in every trial, so it is no part of the shape.
        schedule = Schedule(whole.formula, whole.numbers)
        spec = self.schedules[schedule.name]
        hold = spec.hold(schedule.numbers)
        return shapes.measured(schedule, steps, hold, spec.drops(schedule.numbers, steps))

    # Judging and changing a config.

    def dead_settings(self, config: Config, index: int, steps: int) -> Iterator[str]:
        plan = self.lower_config(config, steps)
        numbers = self.usual_numbers(plan.updates[index].schedule)
        yield from checks.dead_in_schedule(numbers, steps)
        yield from self.dead_in_block(config.blocks[index], index, plan)

    def usual_numbers(self, schedule: Schedule) -> Numbers:
        """A schedule's numbers under the names that `checks.dead_in_schedule` goes by."""
        return schedule.numbers

    def dead_in_block(self, block: Message, index: int, plan: Plan) -> Iterator[str]:
        """The dead settings that only this dialect has."""
        yield from ()

    def rescaling_changes(
        self, config: Config, index: int, steps: int, new_steps: int
    ) -> list[Change]:
        block = config.blocks[index]
        rescaled = _copy(block)
        self.rescale(rescaled, new_steps / steps)
        return differences(config.tree, config.addresses[index], block, rescaled)

    def rescale(self, block: Message, factor: float) -> None:
        """Fits a block, in place, to a run that is `factor` times as long."""
        optimizer_name, optimizer = chosen(block)
        if getattr(optimizer, "weight_decay", 0):
            kind = self.optimizers[short_name(optimizer_name)].weight_decay
            optimizer.weight_decay = _rescaled_decay(optimizer.weight_decay, kind, factor)
        schedule_name, schedule = chosen(optimizer.learning_rate)
        for field in schedule.DESCRIPTOR.fields_by_name:
            if blocks.counts_schedule_steps(field) and getattr(schedule, field) > 0:
                setattr(schedule, field, math.ceil(getattr(schedule, field) * factor))
        self.schedules[short_name(schedule_name)].rescale(schedule, factor)

    def move_peak(self, block: Message, peak: float, new_peak: float) -> None:
        """Gives a block's schedule another peak rate, in place.

        Its other rates, such as a floor, stay as they are unless one would lie above the new peak.
        """
        schedule = _schedule_message(block)
        rates = _change_rates(schedule, lambda rate: rate)
        lower_rates = [rate for rate in rates if not math.isclose(rate, peak, rel_tol=1e-6)]
        moves_all = len(lower_rates) == len(rates) or max(lower_rates, default=0) >= new_peak

        def moved(rate: float) -> float:
            stays = rate in lower_rates and not moves_all
            return rate if stays else float(f"{rate * new_peak / peak:.6g}")

        _change_rates(schedule, moved)

    def nudging_changes(
        self, config: Config, factor: float, changed: Sequence[Address]
    ) -> list[Change]:
        changes = []
        for address, block in zip(config.addresses, config.blocks, strict=True):
            nudged = _copy(block)
            _change_rates(_schedule_message(nudged), lambda rate: rate * factor)
            changes += differences(config.tree, address, block, nudged)
        return changes

    def nudged_part(self, config: Config, changed: Sequence[Address]) -> list[Message]:
        return [_schedule_message(block) for block in config.blocks]


def adam_at_usual_rate(optimizer: str, schedule: str, rate_field: str) -> str:
    """The text of a block with Adam at a constant 0.001, in a schema's own names."""
    return (
        f"{optimizer} {{\n"
        "  learning_rate {\n"
        f"    {schedule} {{\n"
        f"      {rate_field}: 0.001\n"
        "    }\n"
        "  }\n"
        "}\n"
    )


def numbers_of(message: Message) -> dict[str, Any]:
    """A message's scalars and repeated fields by name, with their defaults where they are unset."""
    numbers = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated and field.message_type:
            numbers[field.name] = [numbers_of(entry) for entry in value]
        elif field.is_repeated:
            numbers[field.name] = list(value)
        elif not field.message_type:
            numbers[field.name] = value
    return numbers


def _require_finite(schedule: Schedule, steps: int) -> None:
    checked = checks.turning_steps(schedule, steps)
    not_finite = checked[~np.isfinite(schedule.rates(checked))]
    if len(not_finite):
        raise InputError(
            f"the rate is no longer a finite number by step {not_finite[0]}. "
            "Make it fall, and stay low."
        )


def _rescaled_decay(decay: float, kind: WeightDecay, factor: float) -> float:
    """The weight decay that has the same total in a run that is `factor` times as long."""
    match kind:
        case WeightDecay.PER_STEP:
            return float(1 - (1 - decay) ** (1 / factor))
        case WeightDecay.BY_RATE:
            return decay / factor
        case WeightDecay.L2:
            return decay


def _copy(message: Message) -> Message:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _schedule_message(block: Message) -> Message:
    _, optimizer = chosen(block)
    _, schedule = chosen(optimizer.learning_rate)
    return schedule


def _change_rates(schedule: Message, change: Callable[[float], float]) -> list[float]:
    """Changes each rate of a schedule in place, and lists them. Its `values` are rates too."""
    rates = []
    for field in schedule.DESCRIPTOR.fields:
        value = getattr(schedule, field.name)
        is_rate = blocks.holds_rates(field.name) or field.name == "values"
        if field.message_type:
            for entry in value:
                rates += _change_rates(entry, change)
        elif is_rate and field.is_repeated:
            value[:] = [change(rate) for rate in value]
            rates += value
        elif is_rate and value:
            if change(value) != value:
                setattr(schedule, field.name, change(value))
            rates.append(value)
    return rates
