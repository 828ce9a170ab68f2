"""The space of one optimizer block whose maths are known, derived by walking its descriptor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hpo.config.blocks import family
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.messages import chosen, differences, shortest
from hpo.config.schema import Descriptor, Message
from hpo.errors import InputError
from hpo.optim.lowering import schedule_of
from hpo.optim.reading import short
from hpo.space import roles, shapes
from hpo.space.domains import Choice, Domain, Knob, Range, Value, listed, number_domain
from hpo.space.file import SpaceFile
from hpo.space.part import Part
from hpo.space.recipes import RECIPES

MULTIPLIER = "embedding_learning_rate_multiplier"

_ON_REQUEST = {
    "natural_exp_decay",
    "linear_cosine_decay",
    "noisy_linear_cosine_decay",
    "bert",
    "poly_epoch_decay",
}
"""Schedules that repeat another, that the schema's trainer may lack, or that need to know the epoch's length."""


class Block(Part):
    def __init__(
        self,
        file: SpaceFile,
        config: Config,
        index: int,
        steps: int,
        prefix: str,
        embeddings: bool | None,
    ) -> None:
        """`embeddings` says whether the model has any, or None where that is not known."""
        super().__init__(file, config.addresses[index], prefix)
        self._tree, self._base, self._steps, self._embeddings = (
            config.tree,
            config.blocks[index],
            steps,
            embeddings,
        )
        self.schema, self._recipes = config.schema.name, RECIPES[config.schema.name]
        self._optimizers = _members(self._base.DESCRIPTOR)
        self._schedules = {
            name: _members(field.message_type.fields_by_name["learning_rate"].message_type)
            for name, field in self._optimizers.items()
        }
        self._outer = [
            name for name in _numbers(self._base.DESCRIPTOR) if "moving_average" not in name
        ]
        self._made: dict[object, Knob] = {}
        self.baseline = self._settings_of_base()
        optimizers = self._fork((), "optimizer", list(self._optimizers), self._usual_optimizers())
        for optimizer in optimizers:
            for schedule in self._fork(
                (optimizer,), "schedule", self._open_to(optimizer), self._usual()
            ):
                self.knobs[optimizer, schedule] = self._knobs(optimizer, schedule)
        self._leave_out({optimizer for optimizer in optimizers if (optimizer,) not in self.forks})

    def names(self) -> list[str]:
        own = [
            (name, field)
            for name, member in self._optimizers.items()
            for field in _numbers(member.message_type)
        ]
        own += [
            (name, field)
            for name, recipe in self._recipes.items()
            for field in shapes.own_fields(recipe)
        ]
        bare = [
            "optimizer",
            "schedule",
            "learning_rate",
            *roles.SHARES,
            *self._outer,
            *(field for _, field in own),
        ]
        rates = [f"{name}.learning_rate" for name in self._optimizers]
        return [*bare, *rates, *(f"{name}.{field}" for name, field in own)]

    def changes(self, settings: Mapping[str, Value], steps: int) -> list[Change]:
        return differences(self._tree, self.address, self._base, self.message(settings, steps))

    def message(self, settings: Mapping[str, Value], steps: int) -> Message:
        """The block with these settings, and with a schedule that is shaped for a run of this length."""
        optimizer, schedule = settings["optimizer"], settings["schedule"]
        message = type(self._base)()
        message.CopyFrom(self._base)
        member = getattr(message, self._optimizers[optimizer].name)
        for name in self.knobs[optimizer, schedule]:
            if name in self._outer:
                if settings[name] != self.baseline[name]:
                    setattr(message, name, settings[name])
            elif name in _numbers(member.DESCRIPTOR):
                setattr(member, name, settings[name])
                if (
                    not settings[name]
                    and not member.DESCRIPTOR.fields_by_name[name].has_default_value
                ):
                    member.ClearField(name)
        fields = self._shape(optimizer, schedule, settings.__getitem__, steps).fields()
        member.learning_rate.CopyFrom(
            type(member.learning_rate)(**{self._schedules[optimizer][schedule].name: fields})
        )
        return message

    def joint(self, schedule: str) -> set[str]:
        """The settings that can contradict each other."""
        return {"learning_rate", "warmup", *shapes.own_fields(self._recipes[schedule])}

    def _settings_of_base(self) -> dict[str, Value]:
        name, member = chosen(self._base)
        schedule = replace(schedule_of(self._base, self._steps), decay=0)
        settings = {"optimizer": short(name), "schedule": schedule.name}
        for message in (self._base, member, chosen(member.learning_rate)[1]):
            fields = message.DESCRIPTOR.fields_by_name
            settings |= {
                key: shortest(fields[key], getattr(message, key))
                for key in _numbers(message.DESCRIPTOR)
            }
        unset = (
            {MULTIPLIER: 1.0}
            if MULTIPLIER in self._outer and not self._base.HasField(MULTIPLIER)
            else {}
        )
        return settings | unset | shapes.settings_of(schedule, self._steps)

    def _choices(self, name: str) -> Sequence[str]:
        return (
            list(self._optimizers)
            if name == "optimizer"
            else [s for each in self._schedules.values() for s in each]
        )

    def _usual_optimizers(self) -> list[str]:
        """Those that the stock trainer runs, and that differ from each other on this model."""
        own = self.baseline["optimizer"]
        left_out = set() if "async" in own else {"adam_async", "adam_asyncw"}
        if self._embeddings is False:
            left_out |= {"lazy_adam"} - {own}
        return [name for name in self._optimizers if name not in left_out]

    def _open_to(self, optimizer: str) -> list[str]:
        """EasyRec's cosine ends at a rate of 0, so FTRL would fail in any run that went on a little longer."""
        is_wanted = self.forks[()][1].is_given and self._entry("schedule", [optimizer])
        ends_at_0 = (
            "cosine_decay"
            if (self.schema, optimizer) == ("easyrec", "ftrl") and not is_wanted
            else ""
        )
        return [name for name in self._schedules[optimizer] if name != ends_at_0]

    def _usual(self) -> list[str]:
        wanted = {
            self.baseline["schedule"],
            "poly_epoch_decay" if self._entry("steps_per_epoch", ["adam"]) else "",
        }
        return [name for name in self._choices("schedule") if name not in _ON_REQUEST - wanted]

    def _leave_out(self, optimizers: set[str]) -> None:
        """Those that have none of the schedules that are searched."""
        name, knob = self.forks[()]
        assert isinstance(knob.domain, Choice)
        if optimizers and (knob.is_given or not self.knobs):
            with self._file.at("search"):
                first = min(optimizers)
                raise InputError(
                    f"{first} has none of these schedules. It has {', '.join(self._schedules[first])}."
                )
        domain = Choice(tuple(value for value in knob.domain.values if value not in optimizers))
        self.forks[()] = name, replace(knob, domain=domain, usual=domain.nearest(knob.usual))

    def _shape(
        self, optimizer: str, schedule: str, setting: Callable[[str], Value], steps: int
    ) -> shapes.Shape:
        recipe = self._recipes[schedule]

        def is_given(field: str) -> bool:
            return (
                field in shapes.own_fields(recipe)
                and self._entry(field, (optimizer, schedule)) is not None
            )

        return shapes.Shape(recipe, steps, setting, is_given, positive=optimizer == "ftrl")

    def _knobs(self, optimizer: str, schedule: str) -> dict[str, Knob]:
        knobs: dict[str, Knob] = {}
        variant, own = (optimizer, schedule), self._optimizers[optimizer].message_type
        types = self._base.DESCRIPTOR, self._schedules[optimizer][schedule].message_type, own
        fields = {name: field for each in types for name, field in each.fields_by_name.items()}

        def setting(name: str) -> Value:
            shared = name not in own.fields_by_name and name != MULTIPLIER
            field = None if name in ("learning_rate", *roles.SHARES) else fields.get(name)
            knobs[name] = self._knob(name, optimizer, schedule, field, shared)
            return knobs[name].usual

        self._shape(optimizer, schedule, setting, self._steps).fields()
        for name in _numbers(own):
            if roles.role(self.schema, optimizer, name, self._steps) or self._entry(name, variant):
                setting(name)
        for name in self._outer:
            # Adam divides the multiplier out again, and a block with the embeddings to itself has a rate for them.
            matters = (
                name == MULTIPLIER
                and family(optimizer) != "adam"
                and self._embeddings
                and not self.prefix
            )
            is_read = name != MULTIPLIER or (
                self.address[-1:] <= (("optimizer_config", 0),) and self._embeddings is not False
            )
            if matters or (is_read and self._entry(name, variant)):
                setting(name)
        return knobs

    def _knob(self, name: str, optimizer: str, schedule: str, field: Any, shared: bool) -> Knob:
        """`shared` settings serve all optimizers; the others serve one family."""
        key = self._entry(name, (optimizer, schedule))
        role = (
            None
            if shared and name not in roles.SHAPE
            else roles.role(self.schema, optimizer, name, self._steps)
        )
        identity = name, key, shared or family(optimizer), role
        if identity not in self._made:
            mine = self.baseline["optimizer"]
            is_kin = family(optimizer) == family(mine) and role == roles.role(
                self.schema, mine, name, self._steps
            )
            is_own = name in self.baseline and (
                self.baseline["schedule"] == schedule if shared else is_kin
            )
            if not (key or role or is_own):
                with self._file.at("search"):
                    raise InputError(f"{schedule} needs {name}. Add it to search, as {name}: N.")
            usual = self.baseline[name] if is_own else role.usual if role else 0
            domain = role.domain if role else Choice((usual,))
            if isinstance(domain, Range) and is_own and name not in roles.SHARES:
                domain = domain.holding(usual)
            if key:
                domain = self._given(
                    key, name, field, domain if isinstance(domain, Range) else None
                )
            label = key.removeprefix(self.prefix) if key else name
            label = label if shared or label.startswith(f"{optimizer}.") else f"{optimizer}.{label}"
            self._made[identity] = Knob(
                self.prefix + label, domain, domain.nearest(usual), key is not None
            )
        return self._made[identity]

    def _given(self, key: str, name: str, field: Any, derived: Range | None) -> Domain:
        self.used.add(key)
        entry = self._file.spec.search[key]
        with self._file.at("search", key):
            if field is not None and field.type == field.TYPE_BOOL:
                if not all(isinstance(value, bool) for value in listed(entry)):
                    raise InputError("give true, false, or [true, false].")
                return Choice(tuple(dict.fromkeys(listed(entry))))
            whole = name == "drops" or bool(
                field and field.type not in (field.TYPE_FLOAT, field.TYPE_DOUBLE)
            )
            domain = number_domain(entry, derived, whole)
            ends = domain.values if isinstance(domain, Choice) else (domain.low, domain.high)
            if name == "learning_rate" and min(ends) <= 0:
                raise InputError("a rate must be above 0.")
            low, high = roles.SHARES.get(name, (0, 2**31 - 1) if whole else (-1e38, 1e38))
            if whole and not isinstance(ends[0], int):
                raise InputError("it takes whole numbers.")
            if not low <= min(ends) <= max(ends) <= high:
                share = (
                    " It is a share of the run, not a number of steps."
                    if name in ("warmup", "hold")
                    else ""
                )
                raise InputError(f"it must lie between {low:g} and {high:g}.{share}")
            return domain


def _members(descriptor: Descriptor) -> dict[str, Any]:
    return {short(field.name): field for field in descriptor.oneofs[0].fields}


def _numbers(descriptor: Descriptor) -> list[str]:
    return [
        field.name
        for field in descriptor.fields
        if field.message_type is None and not field.is_repeated
    ]
