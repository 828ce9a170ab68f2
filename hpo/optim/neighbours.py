"""Close neighbours of a config: the same, with its rates moved by a fraction of a percent.

A trainer that seeds itself gives the same result on every run of one config, which says nothing
about noise. Training amplifies a tiny change of the rate, so runs of neighbours differ much as runs
on other seeds do.
"""

import random
from collections.abc import Sequence

from hpo.config.document import Config
from hpo.config.paths import Address

NUDGE = (0.0005, 0.005)
"""The least and the most that a number moves, as a share of it."""


def factor_for(seed: int) -> float:
    """What the numbers are multiplied by in the pair of runs that has this seed. It is never 1."""
    rng = random.Random(seed)
    direction = rng.choice((-1, 1))
    return 1 + direction * rng.uniform(*NUDGE)


def neighbour(config: Config, factor: float, changed: Sequence[Address]) -> Config:
    """A neighbour of a config. If it has no rate, the fractions at `changed` move instead."""
    return config.changed(config.dialect.nudging_changes(config, factor, changed))


def differ_in_what_moves(one: Config, other: Config, changed: Sequence[Address]) -> bool:
    """Whether two configs of one schema differ in a number that their neighbours move."""
    return one.dialect.nudged_part(one, changed) != other.dialect.nudged_part(other, changed)
