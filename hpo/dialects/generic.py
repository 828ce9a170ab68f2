"""The dialect of a schema whose maths are not known. It goes by the usual names of fields."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from hpo import dialects
from hpo.config import blocks, paths
from hpo.config.document import Config, Contents
from hpo.config.edit import Change
from hpo.config.paths import Address
from hpo.config.scanner import Node, Tree
from hpo.config.schema import Schema
from hpo.dialects.base import Dialect
from hpo.errors import InputError
from hpo.optim import checks


class GenericDialect(Dialect):
    """Reads, checks and rescales any text-proto, with its descriptors or without."""

    def descriptors(self) -> bytes:
        return b""

    def read(self, tree: Tree, schema: Schema) -> Contents:
        return Contents.at(blocks.find(tree), tree, schema)

    def steps_for_epochs(self, config: Config, steps: int) -> list[Change]:
        """TorchEasyRec takes `num_steps` in place of its epochs, and refuses to have both."""
        epochs_address = blocks.epochs_address(config.tree)
        is_torcheasyrec = config.get("train_config.sparse_optimizer", None) is not None
        if not is_torcheasyrec or not epochs_address:
            return []
        steps_address = (*config.train_address, ("num_steps", None))
        return [Change(steps_address, str(steps)), Change(epochs_address, None)]

    def dead_settings(self, config: Config, index: int, steps: int) -> Iterator[str]:
        numbers: dict[str, Any] = {}
        for block in paths.nodes_at(config.tree.root, config.addresses[index]):
            _gather_numbers(config.tree, block, numbers)
        return checks.dead_in_schedule(numbers, steps)

    def rescaling_changes(
        self, config: Config, index: int, steps: int, new_steps: int
    ) -> Iterator[Change]:
        block_address = config.addresses[index]
        for block in paths.nodes_at(config.tree.root, block_address):
            for address, parent, count in blocks.counts_in(config.tree, block, block_address):
                if not blocks.counts_schedule_steps(_name_at(address)):
                    continue
                factor = new_steps / steps
                if _is_by_epoch(config.tree, parent) and not self._ends_by_epochs(config):
                    # The short run may end within its first epoch, so its schedule counts steps.
                    factor = new_steps / _required_epochs(config)
                    yield Change((*address[:-1], ("by_epoch", None)), "false")
                yield Change(address, str(math.ceil(count * factor)))

    def nudging_changes(
        self, config: Config, factor: float, changed: Sequence[Address]
    ) -> list[Change]:
        return [
            Change(address, repr(_nudged(value, factor, address)))
            for address, value in self.nudged_part(config, changed).items()
        ]

    def nudged_part(self, config: Config, changed: Sequence[Address]) -> dict[Address, float]:
        """The config's rates. Where it has none, its fractions at the `changed` addresses."""
        fractions = dict(_fractions(config.tree))
        rates = {address: value for address, value in fractions.items() if _is_rate(address)}
        if rates:
            return rates
        changed_paths = {paths.dotted(address) for address in changed}
        return {
            address: value
            for address, value in fractions.items()
            if paths.dotted(address) in changed_paths
        }

    def _ends_by_epochs(self, config: Config) -> bool:
        """Whether a shorter run has to be given to the trainer in epochs."""
        if config.steps or not config.epochs:
            return False
        return not self.steps_for_epochs(config, steps=1)


class TextDialect(GenericDialect):
    """A config with no schema. All that is known of it is what its text shows."""

    name = dialects.TEXT
    needs_config = True
    schema_remark = "no schema: the fields in the text, around their values"


class OwnDialect(GenericDialect):
    """A config whose descriptors come from the user's own proto."""

    name = dialects.OWN

    def default_config_for(self, schema: Schema) -> str:
        """The default schema's baseline where this schema can read it, and else an empty one."""
        borrowed = dialects.named(dialects.DEFAULT).default_config
        return borrowed if Config.is_valid(borrowed, schema) else ""


TEXT = TextDialect()
OWN = OwnDialect()


def _name_at(address: Address) -> str:
    name, _ = address[-1]
    return name


def _gather_numbers(tree: Tree, block: Node, numbers: dict[str, Any]) -> None:
    """Adds a block's numbers by name, wherever they stand in it. Steps of drops make a list."""
    for _, node, _ in paths.walk(block):
        if node.children is not None:
            continue
        value = tree.value(node)
        if isinstance(value, str):
            continue
        if node.name in checks.DROP_FIELDS:
            numbers.setdefault(node.name, []).append(value)
        else:
            numbers[node.name] = value


def _is_by_epoch(tree: Tree, schedule: Node) -> bool:
    return any(node.name == "by_epoch" and tree.content(node) for node in schedule.children or ())


def _required_epochs(config: Config) -> int:
    if not config.epochs:
        raise InputError(
            "the schedule counts epochs, and the config does not say how many a run has."
        )
    return config.epochs


def _fractions(tree: Tree) -> Iterator[tuple[Address, float]]:
    """Every number that is written with a fraction or an exponent, and is not 0."""
    for address, node, _ in paths.walk(tree.root):
        if node.children is None and not blocks.is_quoted(tree.literal(node)):
            value = tree.value(node)
            if isinstance(value, float) and value:
                yield address, value


def _is_rate(address: Address) -> bool:
    return blocks.holds_rates(_name_at(address))


def _nudged(value: float, factor: float, address: Address) -> float:
    """A number such as a momentum moves by a share of its distance from 1, so never passes it."""
    if 0.5 < value <= 1 and not _is_rate(address):
        return round(1 - (1 - value) * factor, 12)
    return float(f"{value * factor:.7g}")
