"""The same config for a run of another length."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from hpo.config import paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.messages import chosen, differences
from hpo.config.paths import Address
from hpo.config.scanner import Node, Tree
from hpo.config.schema import Message, schema_name

_LENGTH = re.compile(
    r"\w+_steps|steps_per_epoch|total|step|stepsize|stepvalue|(decay|warmup|schedule)_sizes?|T_(max|0)"
)


def rescaled(config: Config, steps: int, new_steps: int) -> Config:
    """Schedules keep their shape over the run; and weight decay its total, where the schema's maths are known."""
    if new_steps == steps:
        return config
    changes: list[Change] = []
    for index, address in enumerate(config.addresses):
        if config.is_trainable:
            block = config.blocks[index]
            changes += differences(config.tree, address, block, _block(block, new_steps / steps))
        else:
            changes += _lengths(config.tree, paths.nodes_at(config.tree.root, address), address, new_steps / steps)
    if config.steps and config.steps_address:
        changes.append(Change(config.steps_address, str(new_steps)))
    return config.changed(list({_nodes(config, change): change for change in changes}.values()))


def _nodes(config: Config, change: Change) -> object:
    """Two addresses can name one field."""
    return tuple(map(id, paths.nodes_at(config.tree.root, change.address))) or change.address


def _lengths(tree: Tree, parents: list[Node], address: Address, factor: float) -> Iterator[Change]:
    children, seen = [node for parent in parents for node in parent.children or ()], Counter[str]()
    if any(node.name == "by_epoch" and tree.content(node) for node in children):
        return
    for node in children:
        here = (*address, (node.name, seen[node.name]))
        seen[node.name] += 1
        if node.children is not None:
            yield from _lengths(tree, [node], here, factor)
        elif _LENGTH.fullmatch(node.name) and type(value := tree.value(node)) is int and value > 0:
            yield Change(here, str(math.ceil(value * factor)))


def _block(block: Message, factor: float) -> Message:
    scaled = type(block)()
    scaled.CopyFrom(block)
    kind, optimizer = chosen(scaled)
    if decay := getattr(optimizer, "weight_decay", 0):
        if schema_name(block) == "easyrec":
            optimizer.weight_decay = 1 - (1 - decay) ** (1 / factor)
        elif (schema_name(block), kind) != ("zoo", "adam"):
            optimizer.weight_decay = decay / factor
    name, schedule = chosen(optimizer.learning_rate)
    for field in schedule.DESCRIPTOR.fields_by_name:
        if _LENGTH.fullmatch(field) and getattr(schedule, field) > 0:
            setattr(schedule, field, math.ceil(getattr(schedule, field) * factor))
    if name == "cosine_decay_learning_rate":
        schedule.warmup_steps = min(schedule.warmup_steps, schedule.total_steps - 1)
    for message, field in ((schedule, "step_scaling_rate"), (schedule, "decay"), (scaled, "decay")):
        if getattr(message, field, 0):
            setattr(message, field, getattr(message, field) / factor)
    step = 0
    for entry in getattr(schedule, "schedule", ()):
        entry.step = step = max(step + 1, round(entry.step * factor))
    for index, boundary in enumerate(getattr(schedule, "boundaries", ())):
        schedule.boundaries[index] = step = max(step + 1, round(boundary * factor))
    return scaled
