"""Close neighbours of a config: the same, with its rates moved by a fraction of a percent.

A trainer that seeds itself gives the same result on every run of one config, which says nothing about noise. Training
amplifies a tiny change of the rate, so runs of neighbours differ much as runs on other seeds do.
"""

import random
import re
from collections.abc import Iterator, Sequence

from hpo.config import paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.messages import chosen, differences
from hpo.config.paths import Address
from hpo.config.schema import Message

NUDGE = (0.0005, 0.005)
"""The least and the most that a number moves, as a share of it."""

_RATE = re.compile(r"(\w+_)?(learning_rate|lr)(_base|_max)?|(learning_)?rates|values|warmup_target")


def factor_for(seed: int) -> float:
    """What the numbers are multiplied by in the pair of runs that has this seed. It is never 1."""
    rng = random.Random(seed)
    return 1 + rng.choice((-1, 1)) * rng.uniform(*NUDGE)


def neighbour(config: Config, factor: float, changed: Sequence[Address]) -> Config:
    """A neighbour of a config. In one that has no rate, the fractions at the `changed` addresses move instead."""
    if not config.is_trainable:
        moved = _movable(config, changed)
        return config.changed(
            [Change(at, repr(_moved(value, factor, at))) for at, value in moved.items()]
        )
    changes = []
    for address, block in zip(config.addresses, config.blocks, strict=True):
        copy = type(block)()
        copy.CopyFrom(block)
        _scale_rates(_schedule(copy), factor)
        changes += differences(config.tree, address, block, copy)
    return config.changed(changes)


def differ_in_what_moves(one: Config, other: Config, changed: Sequence[Address]) -> bool:
    """Whether two configs differ in a number that their neighbours move."""
    if one.is_trainable:
        return [*map(_schedule, one.blocks)] != [*map(_schedule, other.blocks)]
    return _movable(one, changed) != _movable(other, changed)


def _schedule(block: Message) -> Message:
    _, optimizer = chosen(block)
    return chosen(optimizer.learning_rate)[1]


def _scale_rates(message: Message, factor: float) -> None:
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type:
            for entry in value:
                _scale_rates(entry, factor)
        elif _RATE.fullmatch(field.name) and field.is_repeated:
            value[:] = [rate * factor for rate in value]
        elif _RATE.fullmatch(field.name) and value:
            setattr(message, field.name, value * factor)


def _movable(config: Config, changed: Sequence[Address]) -> dict[Address, float]:
    """The rates of a config whose maths are not known; or, where it has none, its changed fractions."""
    numbers = dict(_fractions(config))
    rates = {address: value for address, value in numbers.items() if _is_rate(address)}
    names = {paths.dotted(address) for address in changed}
    return rates or {
        address: value for address, value in numbers.items() if paths.dotted(address) in names
    }


def _fractions(config: Config) -> Iterator[tuple[Address, float]]:
    for address, node, _ in paths.walk(config.tree.root):
        if node.children is None and config.tree.literal(node)[0] not in "\"'":
            value = config.tree.value(node)
            if isinstance(value, float) and value:
                yield address, value


def _is_rate(address: Address) -> bool:
    name, _ = address[-1]
    return name != "values" and bool(_RATE.fullmatch(name))


def _moved(value: float, factor: float, address: Address) -> float:
    """A number such as a momentum moves by a share of its distance from 1, and so never passes it."""
    if 0.5 < value <= 1 and not _is_rate(address):
        return round(1 - (1 - value) * factor, 12)
    return float(f"{value * factor:.7g}")
