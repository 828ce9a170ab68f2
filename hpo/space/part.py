"""What the spaces of all optimizer blocks share: choices that lead to settings, and the entries of `search`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence

from hpo.config.edit import Change
from hpo.config.paths import Address
from hpo.errors import InputError, suggest
from hpo.optim.reading import short
from hpo.space.domains import Choice, Knob, Value, listed
from hpo.space.file import SpaceFile

Variant = tuple[str, ...]
"""The answers to a block's choices, such as its optimizer and its schedule."""


class Part(ABC):
    """
    Attributes:
        prefix: What its settings' names start with, where the config has several blocks.
        forks: For the answers so far, the next choice and its name.
        knobs: For each variant, the settings that it has.
        baseline: The settings of the base config.
        used: The keys of `search` that apply to it.
    """

    def __init__(self, file: SpaceFile, address: Address, prefix: str) -> None:
        self._file, self.address, self.prefix = file, address, prefix
        self.forks: dict[Variant, tuple[str, Knob]] = {}
        self.knobs: dict[Variant, dict[str, Knob]] = {}
        self.baseline: dict[str, Value] = {}
        self.used: set[str] = set()

    @abstractmethod
    def changes(self, settings: Mapping[str, Value], steps: int) -> list[Change]:
        """What gives the block these settings, in a run of this length. The rest stays as in the base config."""

    @abstractmethod
    def names(self) -> list[str]:
        """What an entry of `search` could be called, for error messages."""

    def draw(self, choose: Callable[[str, Knob], Value]) -> dict[str, Value]:
        settings: dict[str, Value] = {}
        while (variant := tuple(settings.values())) in self.forks:
            name, knob = self.forks[variant]
            settings[self.prefix + name] = choose(self.prefix + name, knob)
        return settings | {
            self.prefix + name: choose(self.prefix + name, k)
            for name, k in self.knobs[variant].items()
        }

    def own(self, settings: Mapping[str, Value]) -> Mapping[str, Value]:
        """Its settings among a trial's, without the prefix."""
        return {
            name.removeprefix(self.prefix): value
            for name, value in settings.items()
            if name.startswith(self.prefix)
        }

    def variant(self, own: Mapping[str, Value]) -> Variant:
        return tuple(own[name] for name in dict.fromkeys(name for name, _ in self.forks.values()))

    def every_knob(self) -> Iterator[tuple[str, Knob]]:
        pairs = [
            *self.forks.values(),
            *(pair for knobs in self.knobs.values() for pair in knobs.items()),
        ]
        return ((self.prefix + name, knob) for name, knob in dict.fromkeys(pairs))

    def _entry(self, name: str, variant: Sequence[str] = ()) -> str | None:
        """The most specific key of `search` that applies."""
        scopes = [
            "".join(f"{answer}." for answer in variant),
            *(f"{answer}." for answer in variant),
            "",
        ]
        keys = (block + scope + name for block in (self.prefix, "") for scope in scopes)
        return next((key for key in keys if key in self._file.spec.search), None)

    def _fork(
        self, variant: Variant, name: str, members: Sequence[str], usual: Sequence[str]
    ) -> Sequence[str]:
        """Adds a choice among `members`, and gives the answers that are searched."""
        if key := self._entry(name, variant):
            self.used.add(key)
            with self._file.at("search", key):
                usual = [short(str(value)) for value in listed(self._file.spec.search[key])]
                for value in set(usual) - set(self._choices(name)):
                    raise InputError(
                        f"no {name} is called {value}. {suggest(value, self._choices(name))}"
                    )
        domain = Choice(tuple(member for member in members if member in usual))
        if domain.values:
            # Optuna needs one list of choices for one name.
            other = any(
                n == name and knob.name == self.prefix + name and knob.domain != domain
                for n, knob in self.forks.values()
            )
            label = ".".join([*variant, name] if other else [name])
            self.forks[variant] = (
                name,
                Knob(self.prefix + label, domain, domain.nearest(self.baseline[name]), bool(key)),
            )
        return domain.values

    @abstractmethod
    def _choices(self, name: str) -> Sequence[str]:
        """Every answer that the schema has for a choice."""
