"""The space of an optimizer block whose maths are known, from its descriptor and its dialect."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hpo import dialects
from hpo.config.blocks import short_name
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.messages import chosen, differences, shortest
from hpo.config.schema import Descriptor, FieldDescriptor, Message
from hpo.errors import InputError
from hpo.optim import roles, shapes
from hpo.optim.roles import Role
from hpo.space import domains
from hpo.space.block import BlockSpace, Decision, Setting
from hpo.space.domains import Choice, Domain, Knob, Range, Value
from hpo.space.file import SpaceFile

LARGEST_COUNT = 2**31 - 1


class KnownBlockSpace(BlockSpace):
    """Searches the optimizer, its numbers, the schedule and its shape. Every draw is valid.

    Attributes:
        dialect: The dialect whose tables it is derived from.
    """

    def __init__(
        self,
        file: SpaceFile,
        config: Config,
        index: int,
        steps: int,
        prefix: str,
        embeddings: bool | None,
    ) -> None:
        """`embeddings` says whether the block moves any, and is None where that is not known."""
        super().__init__(file, config.addresses[index], prefix)
        self.dialect = dialects.with_maths(config.dialect)
        self._require_a_trainer_with_its_maths()
        self._tree = config.tree
        self._base = config.blocks[index]
        self._is_first_block = index == 0
        self._steps = steps
        self._embeddings = embeddings
        self._optimizers = _oneof_members(self._base.DESCRIPTOR)
        self._schedules = {
            name: _oneof_members(member.message_type.fields_by_name["learning_rate"].message_type)
            for name, member in self._optimizers.items()
        }
        self._block_fields = [
            name
            for name in _scalars(self._base.DESCRIPTOR)
            if name not in self.dialect.inert_fields
        ]
        self.baseline = self._settings_of_base()
        self._add_variants()

    def _require_a_trainer_with_its_maths(self) -> None:
        """Refuses the engine for a dialect whose optimizers it has no rules for."""
        train = self._file.spec.train
        if train and not train.can.reads_whole_config and not self.dialect.runs_on_engine:
            with self._file.at("train", train.key):
                raise InputError(
                    f"the engine cannot train the optimizers of {self.dialect.name}. "
                    "Use train.command or train.python."
                )

    def names(self) -> list[str]:
        owned = [
            (optimizer, field)
            for optimizer, member in self._optimizers.items()
            for field in _scalars(member.message_type)
        ]
        owned += [
            (schedule, field)
            for schedule, spec in self.dialect.schedules.items()
            for field in spec.searchable_fields
        ]
        return [
            "optimizer",
            "schedule",
            "learning_rate",
            *shapes.LIMITS,
            *self._block_fields,
            *(field for _, field in owned),
            *(f"{optimizer}.learning_rate" for optimizer in self._optimizers),
            *(f"{owner}.{field}" for owner, field in owned),
        ]

    def changes(self, settings: Mapping[str, Value], steps: int) -> list[Change]:
        changes = differences(self._tree, self.address, self._base, self.message(settings, steps))
        return [self._as_trainer_reads(change) for change in changes]

    def _as_trainer_reads(self, change: Change) -> Change:
        """A change without the fields that the user's release of the trainer does not have.

        A new optimizer is written with all its defaults, which an older release may not know.
        """
        known_fields = (self._file.optimizer_fields or {}).get(change.rename or "")
        if known_fields is None or change.value is None or isinstance(change.value, str):
            return change
        return change._replace(value=[field for field in change.value if field[0] in known_fields])

    def message(self, settings: Mapping[str, Value], steps: int) -> Message:
        """The block with these settings, and with a schedule that is shaped for so many steps."""
        optimizer, schedule = settings["optimizer"], settings["schedule"]
        block = type(self._base)()
        block.CopyFrom(self._base)
        member = getattr(block, self._optimizers[optimizer].name)
        member_fields = _scalars(member.DESCRIPTOR)
        for name in self.knobs[optimizer, schedule]:
            if name in self._block_fields:
                if settings[name] != self.baseline[name]:
                    setattr(block, name, settings[name])
            elif name in member_fields:
                _set_or_clear(member, name, settings[name])
        if steps == self._steps and self._has_shape_of_base(settings):
            peak = self.baseline["learning_rate"]
            self.dialect.move_peak(block, peak, settings["learning_rate"])
            return block
        fields = self._schedule_builder(optimizer, schedule, settings.__getitem__, steps).fields()
        schedule_member = self._schedules[optimizer][schedule].name
        member.learning_rate.CopyFrom(type(member.learning_rate)(**{schedule_member: fields}))
        return block

    def _has_shape_of_base(self, settings: Mapping[str, Value]) -> bool:
        """Whether the user's own schedule can stay as it is written, but for its peak."""
        variant = self.variant(settings)
        _, schedule = variant
        if variant != self.variant(self.baseline) or not self.baseline["learning_rate"]:
            return False
        of_shape = (*shapes.LIMITS, *self.dialect.schedules[schedule].searchable_fields)
        names = [name for name in self.knobs[variant] if name in of_shape]
        return all(settings[name] == self.baseline.get(name) for name in names)

    def check_entries(self) -> None:
        """Tries the user's ranges at their ends. Derived ranges are valid throughout."""
        for (optimizer, schedule), knobs in self.knobs.items():
            if not any(knob.is_given for knob in knobs.values()):
                continue
            usual = {"optimizer": optimizer, "schedule": schedule}
            usual |= {name: knob.usual for name, knob in knobs.items()}
            for extreme in self._extremes(schedule, knobs):
                self.dialect.lower(self.message(usual | extreme, self._steps), self._steps)

    def _extremes(self, schedule: str, knobs: Mapping[str, Knob]) -> Iterator[dict[str, Value]]:
        """Every corner of the settings that can contradict each other, then each other end."""
        fields = self.dialect.schedules[schedule].searchable_fields
        joint = [name for name in knobs if name in ("learning_rate", "warmup", *fields)]
        for corner in itertools.product(*(_ends(knobs[name].domain) for name in joint)):
            yield dict(zip(joint, corner, strict=True))
        for name, knob in knobs.items():
            if knob.is_given and name not in joint:
                yield from ({name: end} for end in _ends(knob.domain))

    def _settings_of_base(self) -> dict[str, Value]:
        optimizer_name, optimizer = chosen(self._base)
        schedule_name, schedule = chosen(optimizer.learning_rate)
        settings: dict[str, Value] = {
            "optimizer": short_name(optimizer_name),
            "schedule": short_name(schedule_name),
        }
        for message in (self._base, optimizer, schedule):
            fields = message.DESCRIPTOR.fields_by_name
            for name in _scalars(message.DESCRIPTOR):
                settings[name] = shortest(fields[name], getattr(message, name))
        multiplier = self.dialect.embedding_multiplier
        if multiplier and not self._base.HasField(multiplier):
            settings[multiplier] = 1.0
        return settings | self.dialect.shape_of(self._base, self._steps)

    # The choices.

    def _answers_to(self, decision: str) -> Sequence[str]:
        if decision == "optimizer":
            return list(self._optimizers)
        return [schedule for schedules in self._schedules.values() for schedule in schedules]

    def _add_variants(self) -> None:
        """Adds the choice of an optimizer, a choice of schedule for each, and each pair's knobs."""
        optimizers = self._add_decision(
            (), "optimizer", list(self._optimizers), self._default_optimizers()
        )
        for optimizer in optimizers:
            self._require_in_trainer(self._key_for("optimizer", ()), optimizer, "learning_rate")
            schedules = self._add_decision(
                (optimizer,), "schedule", self._schedules_for(optimizer), self._default_schedules()
            )
            for schedule in schedules:
                self.knobs[optimizer, schedule] = self._knobs_of(optimizer, schedule)
        self._leave_out({name for name in optimizers if (name,) not in self.decisions})

    def _default_optimizers(self) -> list[str]:
        """The optimizers that the user's trainer runs, and that differ on this model."""
        specs = self.dialect.optimizers
        base_optimizer = self.baseline["optimizer"]
        has_special_build = specs[base_optimizer].needs_special_build
        names = []
        for name in self._optimizers:
            can_run = has_special_build or not specs[name].needs_special_build
            is_redundant = specs[name].needs_embeddings and self._embeddings is False
            if name == base_optimizer or (can_run and self._trainer_has(name) and not is_redundant):
                names.append(name)
        return names

    def _trainer_has(self, optimizer: str, field: str = "learning_rate") -> bool:
        """Whether the user's release of the trainer has a field, as far as that is known."""
        known = self._file.optimizer_fields
        return known is None or field in known.get(self._optimizers[optimizer].name, ())

    def _require_in_trainer(self, key: str | None, optimizer: str, field: str) -> None:
        """Refuses an entry of `search` that asks for what the user's trainer does not have."""
        if key and not self._trainer_has(optimizer, field):
            lacking = f"{optimizer}.{field}" if self._trainer_has(optimizer) else optimizer
            with self._file.at("search", key):
                raise InputError(f"your release of the trainer has no {lacking}. Leave it out.")

    def _schedules_for(self, optimizer: str) -> list[str]:
        """The optimizer's schedules, less those that it avoids unless `search` lists both."""
        lists_both = self.decisions[()].knob.is_given and self._key_for("schedule", [optimizer])
        avoided = () if lists_both else self.dialect.optimizers[optimizer].avoided_schedules
        return [name for name in self._schedules[optimizer] if name not in avoided]

    def _default_schedules(self) -> list[str]:
        """The schedules that are searched where `search` lists none."""
        names = []
        for optimizer, schedules in self._schedules.items():
            for name in schedules:
                spec = self.dialect.schedules[name]
                has_setting = spec.needs_setting and self._key_for(spec.needs_setting, [optimizer])
                if not spec.on_request or has_setting or name == self.baseline["schedule"]:
                    names.append(name)
        return names

    def _leave_out(self, optimizers: set[str]) -> None:
        """Takes out optimizers that have none of the schedules that are searched."""
        name, knob = self.decisions[()]
        assert isinstance(knob.domain, Choice)
        if optimizers and (knob.is_given or not self.knobs):
            first = min(optimizers)
            schedules = ", ".join(self._schedules[first])
            with self._file.at("search"):
                raise InputError(f"{first} has none of these schedules. It has {schedules}.")
        domain = Choice(tuple(value for value in knob.domain.values if value not in optimizers))
        narrowed = replace(knob, domain=domain, usual=domain.nearest(knob.usual))
        self.decisions[()] = Decision(name, narrowed)

    # The knobs.

    def _schedule_builder(
        self, optimizer: str, schedule: str, setting: Callable[[str], Value], steps: int
    ) -> shapes.ScheduleBuilder:
        spec = self.dialect.schedules[schedule]

        def is_searched(field: str) -> bool:
            if field not in spec.searchable_fields:
                return False
            return self._key_for(field, (optimizer, schedule)) is not None

        needs_positive_rate = self.dialect.optimizers[optimizer].needs_positive_rate
        return shapes.ScheduleBuilder(spec.recipe, steps, setting, is_searched, needs_positive_rate)

    def _knobs_of(self, optimizer: str, schedule: str) -> dict[str, Knob]:
        """The knobs of a variant: the schedule's, then the optimizer's, then the block's."""
        knobs: dict[str, Knob] = {}

        def add_knob(name: str) -> Value:
            knobs[name] = self._knob(self._setting(name, optimizer, schedule))
            return knobs[name].usual

        # Building the schedule once shows which settings its recipe asks for.
        self._schedule_builder(optimizer, schedule, add_knob, self._steps).fields()
        for name in _scalars(self._optimizers[optimizer].message_type):
            has_role = self.dialect.role(optimizer, name, self._steps) is not None
            key = self._key_for(name, (optimizer, schedule))
            self._require_in_trainer(key, optimizer, name)
            if key or (has_role and self._trainer_has(optimizer, name)):
                add_knob(name)
        for name in self._block_fields:
            if self._searches_block_field(name, optimizer, schedule):
                add_knob(name)
        return knobs

    def _searches_block_field(self, name: str, optimizer: str, schedule: str) -> bool:
        """Whether a field that stands beside the optimizer, such as a clipping, is searched."""
        is_named = self._key_for(name, (optimizer, schedule)) is not None
        if name != self.dialect.embedding_multiplier:
            return is_named
        # Adam divides the multiplier out again, and a block that has the embeddings to itself has
        # a rate for them.
        is_adam = self.dialect.optimizers[optimizer].family is roles.ADAM
        if self._embeddings and not is_adam and not self.prefix:
            return True
        return is_named and self._is_first_block and self._embeddings is not False

    def _setting(self, name: str, optimizer: str, schedule: str) -> Setting:
        """Describes one setting of a variant.

        An optimizer's rate and numbers have a knob for each family. Any other setting has one knob
        for all optimizers.
        """
        key = self._key_for(name, (optimizer, schedule))
        optimizer_fields = self._optimizers[optimizer].message_type.fields_by_name
        is_per_family = name in optimizer_fields or name == self.dialect.embedding_multiplier
        if is_per_family:
            role = self.dialect.role(optimizer, name, self._steps)
            follows_base = self._is_like_base(optimizer, name, role)
        else:
            role = roles.SHAPE_ROLES.get(name)
            follows_base = schedule == self.baseline["schedule"]

        derived: Domain | None = role.domain if role else None
        usual = role.usual if role else 0
        if follows_base and name in self.baseline:
            usual = self.baseline[name]
            derived = _holding(derived, name, usual)
        if not key and not derived:
            with self._file.at("search"):
                raise InputError(f"{schedule} needs {name}. Add it to search, as {name}: N.")

        family = self.dialect.optimizers[optimizer].family if is_per_family else None
        field = self._field_of(name, optimizer, schedule)
        return Setting(
            name,
            key,
            owner=optimizer if is_per_family else "",
            group=(family, role),
            derived=derived,
            usual=usual,
            read_entry=partial(_entry_domain, name, field, derived),
        )

    def _is_like_base(self, optimizer: str, name: str, role: Role | None) -> bool:
        """Whether a setting means the same under this optimizer as under the base config's."""
        base_optimizer = self.baseline["optimizer"]
        specs = self.dialect.optimizers
        if specs[optimizer].family is not specs[base_optimizer].family:
            return False
        return role == self.dialect.role(base_optimizer, name, self._steps)

    def _field_of(self, name: str, optimizer: str, schedule: str) -> FieldDescriptor | None:
        """The field that a setting is written to. The peak and the shares of a shape have none."""
        if name == "learning_rate" or name in shapes.LIMITS:
            return None
        optimizer_type = self._optimizers[optimizer].message_type
        schedule_type = self._schedules[optimizer][schedule].message_type
        for descriptor in (optimizer_type, schedule_type, self._base.DESCRIPTOR):
            if name in descriptor.fields_by_name:
                return descriptor.fields_by_name[name]
        return None


def _holding(derived: Domain | None, name: str, base_value: Value) -> Domain:
    """A derived domain that takes in the base config's value. With none, that value is pinned."""
    if derived is None:
        return Choice((base_value,))
    # The shares of a shape are measured and not written, so the base config's do not widen them.
    if isinstance(derived, Range) and name not in shapes.LIMITS:
        return derived.holding(base_value)
    return derived


def _entry_domain(
    name: str, field: FieldDescriptor | None, derived: Domain | None, entry: Any
) -> Domain:
    """What an entry of `search` allows for a setting, checked against what makes sense for it."""
    if field and field.type == field.TYPE_BOOL:
        values = domains.listed(entry)
        if not all(isinstance(value, bool) for value in values):
            raise InputError("give true, false, or [true, false].")
        return Choice(tuple(dict.fromkeys(values)))
    is_whole = domains.is_whole(field) if field else name == "drops"
    domain = domains.number_domain(entry, derived if isinstance(derived, Range) else None, is_whole)
    values = list(domain.values) if isinstance(domain, Choice) else [domain.low, domain.high]
    if name == "learning_rate" and min(values) <= 0:
        raise InputError("a rate must be above 0.")
    if is_whole and not isinstance(values[0], int):
        raise InputError("it takes whole numbers.")
    low, high = _limits(name, is_whole)
    if min(values) < low or max(values) > high:
        message = f"it must lie between {low:g} and {high:g}."
        if name in ("warmup", "hold"):
            message += " It is a share of the run, not a number of steps."
        raise InputError(message)
    return domain


def _limits(name: str, is_whole: bool) -> tuple[float, float]:
    if name in shapes.LIMITS:
        return shapes.LIMITS[name]
    if is_whole:
        return 0, LARGEST_COUNT
    return -domains.LARGEST_NUMBER, domains.LARGEST_NUMBER


def _ends(domain: Domain) -> list[Value]:
    """The lowest and the highest value, or the only one."""
    if isinstance(domain, Choice):
        return sorted({min(domain.values), max(domain.values)})
    return [0 if domain.off else domain.low, domain.high]


def _set_or_clear(message: Message, name: str, value: Value) -> None:
    """Sets a field. One that has no default is off when it is unset, so 0 clears it."""
    if value or message.DESCRIPTOR.fields_by_name[name].has_default_value:
        setattr(message, name, value)
    else:
        message.SetInParent()
        message.ClearField(name)


def _oneof_members(descriptor: Descriptor) -> dict[str, FieldDescriptor]:
    return {short_name(field.name): field for field in descriptor.oneofs[0].fields}


def _scalars(descriptor: Descriptor) -> list[str]:
    """The names of a message's single numbers and switches."""
    return [
        field.name
        for field in descriptor.fields
        if field.message_type is None and not field.is_repeated
    ]
