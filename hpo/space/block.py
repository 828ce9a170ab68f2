"""The space of one optimizer block, derived by walking its descriptor."""

from collections.abc import Callable, Mapping
from typing import Any

from hpo.config.messages import chosen, float32
from hpo.config.schema import Message
from hpo.errors import InputError, suggest
from hpo.optim.easyrec import schedule_of, short
from hpo.space import roles, shapes
from hpo.space.domains import Choice, Domain, Knob, Range, Value, listed, number_domain
from hpo.space.file import SpaceFile

MULTIPLIER = "embedding_learning_rate_multiplier"


class Block:
    """
    Attributes:
        prefix: What its settings' names start with, where the config has several blocks.
        knobs: For each optimizer and schedule, the settings that they have.
        baseline: The settings of the base config.
        used: The keys of `search` that apply to it.
    """

    def __init__(self, file: SpaceFile, base: Message, steps: int, prefix: str, embeddings: bool | None) -> None:
        """`embeddings` says whether the model has any, or None where that is not known."""
        self._file, self._base, self._steps, self.prefix = file, base, steps, prefix
        self._embeddings = embeddings
        self._optimizers = _members(base.DESCRIPTOR)
        self._schedules = _members(chosen(base)[1].learning_rate.DESCRIPTOR)
        self.used: set[str] = set()
        self._made: dict[object, Knob] = {}
        self.baseline = self._settings_of_base()
        self.optimizer = self._choice("optimizer", self._optimizers, self._usual_optimizers())
        self.schedule = self._choice("schedule", self._schedules, list(self._schedules))
        self.knobs = {
            (optimizer, schedule): self._knobs(optimizer, schedule)
            for optimizer in _values(self.optimizer)
            for schedule in _values(self.schedule)
        }

    def names(self) -> list[str]:
        """What an entry of `search` could be called, for error messages."""
        own = [(name, field) for name, member in self._optimizers.items() for field in _numbers(member.message_type)]
        own += [(name, field) for name in self._schedules for field in sorted(shapes.own_fields(name))]
        bare = ["optimizer", "schedule", "learning_rate", *roles.SHARES, MULTIPLIER, *(field for _, field in own)]
        rates = [f"{name}.learning_rate" for name in self._optimizers]
        return [*bare, *rates, *(f"{name}.{field}" for name, field in own)]

    def message(self, settings: Mapping[str, Value]) -> Message:
        """The block with these settings. What they do not name stays as it is in the base config."""
        optimizer, schedule = settings["optimizer"], settings["schedule"]
        knobs = self.knobs[optimizer, schedule]
        message = type(self._base)()
        message.CopyFrom(self._base)
        member = getattr(message, self._optimizers[optimizer].name)
        for name in knobs.keys() & set(_numbers(member.DESCRIPTOR)):
            setattr(member, name, settings[name])
        if MULTIPLIER in knobs:
            setattr(message, MULTIPLIER, settings[MULTIPLIER])
        fields = self._shape(optimizer, schedule, settings.__getitem__).fields()
        member.learning_rate.CopyFrom(type(member.learning_rate)(**{self._schedules[schedule].name: fields}))
        return message

    def _settings_of_base(self) -> dict[str, Value]:
        name, member = chosen(self._base)
        schedule = schedule_of(self._base, self._steps)
        settings = {field: getattr(member, field) for field in _numbers(member.DESCRIPTOR)}
        settings[MULTIPLIER] = getattr(self._base, MULTIPLIER) if self._base.HasField(MULTIPLIER) else 1.0
        settings |= shapes.settings_of(schedule, self._steps)
        numbers = {key: float32(value) if isinstance(value, float) else value for key, value in settings.items()}
        return {"optimizer": short(name), "schedule": schedule.name} | numbers

    def _usual_optimizers(self) -> list[str]:
        """Those that stock EasyRec runs, and that differ from each other on this model."""
        own = self.baseline["optimizer"]
        left_out = set() if "async" in own else {"adam_async", "adam_asyncw"}
        if self._embeddings is False:
            left_out |= {"lazy_adam"} - {own}
        return [name for name in self._optimizers if name not in left_out]

    def _entry(self, name: str, optimizer: str = "", schedule: str = "") -> str | None:
        """The most specific key of `search` that applies."""
        for block in dict.fromkeys([self.prefix, ""]):
            for scope in (f"{optimizer}.{schedule}.", f"{optimizer}.", f"{schedule}.", ""):
                if (key := block + scope + name) in self._file.spec.search:
                    return key
        return None

    def _choice(self, name: str, members: Mapping[str, Any], usual: list[str]) -> Knob:
        if key := self._entry(name):
            self.used.add(key)
            with self._file.at("search", key):
                usual = [short(str(value)) for value in listed(self._file.spec.search[key])]
                for value in set(usual) - members.keys():
                    raise InputError(f"no {name} is called {value}. {suggest(value, members)}")
        domain = Choice(tuple(member for member in members if member in usual))
        return Knob(self.prefix + name, domain, domain.nearest(self.baseline[name]), key is not None)

    def _shape(self, optimizer: str, schedule: str, setting: Callable[[str], Value]) -> shapes.Shape:
        def is_given(field: str) -> bool:
            return field in shapes.own_fields(schedule) and self._entry(field, optimizer, schedule) is not None

        return shapes.Shape(schedule, self._steps, setting, is_given, positive=optimizer == "ftrl")

    def _knobs(self, optimizer: str, schedule: str) -> dict[str, Knob]:
        knobs: dict[str, Knob] = {}
        own = self._optimizers[optimizer].message_type
        fields = {**self._schedules[schedule].message_type.fields_by_name, **own.fields_by_name}

        def setting(name: str) -> Value:
            shared = name not in own.fields_by_name and name != MULTIPLIER
            field = None if name in ("learning_rate", *roles.SHARES) else fields.get(name)
            knobs[name] = self._knob(name, optimizer, schedule, field, shared)
            return knobs[name].usual

        self._shape(optimizer, schedule, setting).fields()
        for name in _numbers(own):
            if roles.role(optimizer, name, self._steps) or self._entry(name, optimizer, schedule):
                setting(name)
        # Adam divides the multiplier out again, and a block that has the embeddings to itself has a rate for them.
        matters = roles.family(optimizer) != "adam" and self._embeddings and not self.prefix
        is_read = self.prefix in ("", "optimizer_config[0].") and self._embeddings is not False
        if matters or (is_read and self._entry(MULTIPLIER, optimizer, schedule)):
            setting(MULTIPLIER)
        return knobs

    def _knob(self, name: str, optimizer: str, schedule: str, field: Any, shared: bool) -> Knob:
        """`shared` settings serve all optimizers; the others serve one family."""
        key = self._entry(name, optimizer, schedule)
        identity = name, key, shared or roles.family(optimizer)
        if identity not in self._made:
            role = roles.role(optimizer, name, self._steps)
            owner = self.baseline["schedule"] == schedule if shared else None
            is_own = owner or (not shared and roles.family(optimizer) == roles.family(self.baseline["optimizer"]))
            usual = self.baseline[name] if is_own and name in self.baseline else role.usual if role else 0
            derived = role.range if role else None
            if derived and is_own and name not in roles.SHARES:
                derived = derived.holding(usual)
            domain = self._given(key, name, field, derived) if key else derived
            assert domain is not None
            label = key.removeprefix(self.prefix) if key else name
            label = label if shared or label.startswith(f"{optimizer}.") else f"{optimizer}.{label}"
            self._made[identity] = Knob(self.prefix + label, domain, domain.nearest(usual), key is not None)
        return self._made[identity]

    def _given(self, key: str, name: str, field: Any, derived: Range | None) -> Domain:
        self.used.add(key)
        entry = self._file.spec.search[key]
        with self._file.at("search", key):
            if field is not None and field.type == field.TYPE_BOOL:
                if not all(isinstance(value, bool) for value in listed(entry)):
                    raise InputError("give true, false, or [true, false].")
                return Choice(tuple(dict.fromkeys(listed(entry))))
            domain = number_domain(entry, derived, name == "drops" or bool(field and field.type != field.TYPE_FLOAT))
            ends = domain.values if isinstance(domain, Choice) else (domain.low, domain.high)
            if name == "learning_rate" and min(ends) <= 0:
                raise InputError("a rate must be above 0.")
            low, high = roles.SHARES.get(name, (0, 2**31 - 1) if isinstance(ends[0], int) else (-1e38, 1e38))
            if not low <= min(ends) <= max(ends) <= high:
                share = " It is a share of the run, not a number of steps." if name in ("warmup", "hold") else ""
                raise InputError(f"it must lie between {low:g} and {high:g}.{share}")
            return domain


def _members(descriptor: Any) -> dict[str, Any]:
    return {short(field.name): field for field in descriptor.oneofs[0].fields}


def _numbers(descriptor: Any) -> list[str]:
    return [field.name for field in descriptor.fields if field.message_type is None]


def _values(knob: Knob) -> tuple[str, ...]:
    assert isinstance(knob.domain, Choice)
    return knob.domain.values
