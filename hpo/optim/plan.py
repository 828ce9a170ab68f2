"""The small form that every config is lowered to before it trains."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from hpo.optim.schedules import Schedule

EVERYTHING = ("wide", "embedding", "dense")
"""The kinds of variable that a model can have."""

Idle = Literal["lazy", "full", "state"]
"""What becomes of the embedding rows that a batch does not name. With `lazy`, nothing does. With
`full`, they move as with a zero gradient. With `state`, their slots do, and their weights stay."""


@dataclass(frozen=True)
class Update:
    """How one share of the variables moves."""

    rule: str
    """A name in `hpo.engine.rules.RULES`. It is empty where the engine has no such rule."""
    numbers: Mapping[str, float]
    """The rule's numbers, and `weight_decay`."""
    schedule: Schedule
    idle: Idle = "lazy"
    decays_by_rate: bool = False
    """Whether weight decay is multiplied by the rate and reaches every row, named or not."""
    owns: tuple[str, ...] = EVERYTHING
    """The kinds of variable that it moves."""
    optimizer: str = field(default="", compare=False)
    """The schema's name for it. Two optimizers with the same maths keep separate checkpoints."""


@dataclass(frozen=True)
class Plan:
    """The maths of a whole config: an update for each optimizer block, and what comes before."""

    updates: tuple[Update, ...]
    embedding_multiplier: float = 1.0
    clips: Mapping[str, float] = field(default_factory=dict)
    """Those of `clipvalue`, `clipnorm` and `global_clipnorm` that are on."""
    is_keras_3: bool = False
    """Whether an id that a batch names twice is treated as Keras 3 does on this back end."""

    @property
    def structure(self) -> tuple[object, ...]:
        """What compiled code depends on. Everything else reaches it as tensors."""
        updates = [(each.rule, each.idle, each.decays_by_rate, each.owns) for each in self.updates]
        return (*updates, *self.clips)
