"""The small form that every config is lowered to before it trains."""

from collections.abc import Mapping
from dataclasses import dataclass

from hpo.optim.schedules import Schedule


@dataclass(frozen=True)
class Update:
    """How one share of the variables moves."""

    rule: str
    """A name in `hpo.engine.rules.RULES`."""
    numbers: Mapping[str, float]
    """The rule's numbers, and `weight_decay`."""
    schedule: Schedule
    owns: tuple[str, ...]
    """The kinds of variable that it moves, of `wide`, `embedding` and `dense`."""


@dataclass(frozen=True)
class Plan:
    updates: tuple[Update, ...]
    embedding_multiplier: float = 1.0
    clip_norm: float = 0.0
    """Off unless positive."""

    @property
    def structure(self) -> tuple[object, ...]:
        """What compiled code depends on. Everything else reaches it as tensors."""
        return (*((update.rule, update.owns) for update in self.updates), self.clip_norm > 0)
