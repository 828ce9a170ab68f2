"""The search space of one optimizer block: choices that lead to settings, each with its knob.

All knobs are built here. A subclass says which settings a block has, what their default ranges
are, and how they change the config.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hpo.config.blocks import short_name
from hpo.config.edit import Change
from hpo.config.paths import Address
from hpo.errors import InputError, suggest
from hpo.space.domains import Choice, Domain, Knob, Value, listed
from hpo.space.file import SpaceFile

type Variant = tuple[str, ...]
"""The answers to a block's choices: its optimizer and then its schedule, where it has them."""


class Decision(NamedTuple):
    """A choice of the `optimizer` or of the `schedule`, with the knob that makes it."""

    name: str
    knob: Knob


class Setting(NamedTuple):
    """What a knob is built from.

    Attributes:
        name: The setting's name in a trial.
        key: The key of `search` that applies to it, if one does.
        owner: The optimizer or schedule that the knob is named after. It is empty for none.
        group: Settings with equal names, keys and groups share the knob that is built first.
        derived: Its domain where no key applies.
        usual: Its value where it is not varied.
        read_entry: Gives its domain from the entry of `search`.
    """

    name: str
    key: str | None
    owner: str
    group: Hashable
    derived: Domain | None
    usual: Value
    read_entry: Callable[[Any], Domain]


class BlockSpace(ABC):
    """The part of a search space that belongs to one optimizer block.

    Attributes:
        address: Where the block stands in the config.
        prefix: What its settings' names start with, where the config has several blocks.
        decisions: For the answers so far, the next choice.
        knobs: For each variant, the knobs of its settings.
        baseline: The settings of the base config.
        used_keys: The keys of `search` that apply to it.
        candidates: The fields that have no known role. They are searched if `search` names them.
    """

    def __init__(self, file: SpaceFile, address: Address, prefix: str) -> None:
        self._file = file
        self.address = address
        self.prefix = prefix
        self.decisions: dict[Variant, Decision] = {}
        self.knobs: dict[Variant, dict[str, Knob]] = {}
        self.baseline: dict[str, Value] = {}
        self.used_keys: set[str] = set()
        self.candidates: list[str] = []
        self._built: dict[Hashable, Knob] = {}

    @abstractmethod
    def changes(self, settings: Mapping[str, Value], steps: int) -> list[Change]:
        """The changes to the base config that give the block these settings, for so many steps."""

    @abstractmethod
    def names(self) -> list[str]:
        """What an entry of `search` could be called, for error messages."""

    @abstractmethod
    def _answers_to(self, decision: str) -> Sequence[str]:
        """Every answer that the schema has for a choice."""

    def check_entries(self) -> None:  # noqa: B027
        """Raises `InputError` if it can be told that `search` allows a config that cannot train."""

    def draw(self, choose: Callable[[str, Knob], Value]) -> dict[str, Value]:
        """Asks for each choice, and then for the settings that the answers call for."""
        settings: dict[str, Value] = {}
        variant: Variant = ()
        while variant in self.decisions:
            name, knob = self.decisions[variant]
            answer = choose(self.prefix + name, knob)
            settings[self.prefix + name] = answer
            variant = (*variant, answer)
        for name, knob in self.knobs[variant].items():
            settings[self.prefix + name] = choose(self.prefix + name, knob)
        return settings

    def own(self, settings: Mapping[str, Value]) -> Mapping[str, Value]:
        """Its settings among a trial's, without the prefix."""
        return {
            name.removeprefix(self.prefix): value
            for name, value in settings.items()
            if name.startswith(self.prefix)
        }

    def variant(self, own: Mapping[str, Value]) -> Variant:
        """The answers that its own settings give to its choices."""
        return tuple(own[name] for name in self.decision_names())

    def decision_names(self) -> list[str]:
        """The names of its choices, in the order in which they are made."""
        return list(dict.fromkeys(decision.name for decision in self.decisions.values()))

    def every_knob(self) -> Iterator[tuple[str, Knob]]:
        """Each knob once, with the name of its setting."""
        named_knobs: list[tuple[str, Knob]] = list(self.decisions.values())
        for knobs in self.knobs.values():
            named_knobs += knobs.items()
        return ((self.prefix + name, knob) for name, knob in dict.fromkeys(named_knobs))

    def _key_for(self, name: str, variant: Sequence[str] = ()) -> str | None:
        """The most specific key of `search` that applies to a setting of a variant."""
        single_scopes = [f"{answer}." for answer in variant]
        scopes = ["".join(single_scopes), *single_scopes, ""]
        for prefix in (self.prefix, ""):
            for scope in scopes:
                key = prefix + scope + name
                if key in self._file.spec.search:
                    return key
        return None

    def _knob(self, setting: Setting) -> Knob:
        """The knob of a setting. It is built once for all the variants that share it."""
        identity = (setting.name, setting.key, setting.group)
        if identity not in self._built:
            domain = self._domain_of(setting)
            usual = domain.nearest(setting.usual)
            is_given = setting.key is not None
            self._built[identity] = Knob(self._knob_name(setting), domain, usual, is_given)
        return self._built[identity]

    def _domain_of(self, setting: Setting) -> Domain:
        if setting.key is None:
            assert setting.derived
            return setting.derived
        self.used_keys.add(setting.key)
        with self._file.at("search", setting.key):
            return setting.read_entry(self._file.spec.search[setting.key])

    def _knob_name(self, setting: Setting) -> str:
        name = setting.key.removeprefix(self.prefix) if setting.key else setting.name
        if setting.owner and not name.startswith(f"{setting.owner}."):
            name = f"{setting.owner}.{name}"
        return self.prefix + name

    def _add_decision(
        self, variant: Variant, name: str, members: Sequence[str], by_default: Sequence[str]
    ) -> Sequence[str]:
        """Adds a choice among `members`, and gives the answers that are searched.

        Those are the ones that `search` lists, or else the ones in `by_default`.
        """
        key = self._key_for(name, variant)
        wanted = self._listed_answers(key, name) if key else by_default
        domain = Choice(tuple(member for member in members if member in wanted))
        if not domain.values:
            return ()
        # Optuna needs one list of choices for one name, so another list needs another name.
        is_name_taken = any(
            other.knob.name == self.prefix + name and other.knob.domain != domain
            for other in self.decisions.values()
        )
        knob_name = ".".join([*variant, name]) if is_name_taken else name
        usual = domain.nearest(self.baseline[name])
        knob = Knob(self.prefix + knob_name, domain, usual, is_given=key is not None)
        self.decisions[variant] = Decision(name, knob)
        return domain.values

    def _listed_answers(self, key: str, decision: str) -> list[str]:
        """The optimizers or schedules that an entry of `search` lists."""
        self.used_keys.add(key)
        known = self._answers_to(decision)
        with self._file.at("search", key):
            answers = [short_name(str(value)) for value in listed(self._file.spec.search[key])]
            for answer in answers:
                if answer not in known:
                    raise InputError(f"no {decision} is called {answer}. {suggest(answer, known)}")
        return answers
