"""Finds the optimizer blocks and the run's length in any trainer's config, by their usual names."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from hpo.config.paths import Address, nodes_at, walk
from hpo.config.scanner import Node, Tree
from hpo.config.schema import Descriptor, Schema
from hpo.errors import InputError

_FAMILY_PATTERNS = {
    "adam": "adam|lamb",
    "lion": "lion",
    "adadelta": "adadelta",
    "adagrad": "adagrad",
    "ftrl": "ftrl",
    "rms_prop": "rms",
    "momentum": "sgd|momentum|nesterov",
}
_BLOCK = re.compile(r"(^|_)(optimizers?(_config)?|optim)$")
_RATES = re.compile(r"(\w+_)?(learning_rate|lr)(_base|_max)?|(learning_)?rates|warmup_target")
_SCHEDULE_STEPS = re.compile(
    r"(?!\w*(accum|time|eval|test|val_|seq))\w+_steps|steps_per_epoch|total|step|stepsize|stepvalue"
    r"|(decay|warmup|schedule)_sizes?|T_(max|0)"
)
_LENGTHS = ("num_steps", "max_iter", "max_steps", "train_steps", "steps")
_EPOCHS = ("num_epochs", "max_epochs", "epochs")
_INPUT_MESSAGES = ("data_config", "train_config", "train_input_reader")


# What a name or a literal says.


def family(optimizer: str) -> str | None:
    """The name of the family that an optimizer's name suggests, or None if it is no optimizer's."""
    for name, pattern in _FAMILY_PATTERNS.items():
        if re.search(pattern, optimizer.lower()):
            return name
    return None


def short_name(member: str) -> str:
    """A oneof's member as a space file calls it: `adam_optimizer` is `adam`."""
    return member.removesuffix("_optimizer").removesuffix("_learning_rate")


def is_block(name: str) -> bool:
    """Whether a message of this name holds an optimizer, rather than being one."""
    return bool(_BLOCK.search(name)) and not family(name)


def holds_rates(name: str) -> bool:
    """Whether a field of this name is a learning rate, or a list of them."""
    return bool(_RATES.fullmatch(name))


def counts_schedule_steps(name: str) -> bool:
    """Whether a field of an optimizer block is a number of training steps."""
    return bool(_SCHEDULE_STEPS.fullmatch(name))


def is_quoted(literal: str) -> bool:
    """Whether a value is written as a string."""
    return literal.startswith(('"', "'"))


# Where things stand.


def top_names(tree: Tree) -> set[str]:
    """The names of the fields at the top level."""
    return {node.name for node in tree.root.children or ()}


def train_address(tree: Tree) -> Address:
    """Where the settings of training stand: in `train_config`, or else at the top level."""
    return (("train_config", None),) if "train_config" in top_names(tree) else ()


def find(tree: Tree) -> list[Address]:
    """Where the optimizer blocks stand. A file with none is one itself, as a Caffe solver is."""
    return list(_blocks_in(tree.root, ())) or [()]


def _blocks_in(parent: Node, address: Address) -> Iterator[Address]:
    messages = [node for node in parent.children or () if node.children is not None]
    for node, index in with_indices(messages):
        here = (*address, (node.name, index))
        if is_block(node.name):
            yield here
        yield from _blocks_in(node, here)


def with_indices(siblings: Sequence[Node]) -> Iterator[tuple[Node, int | None]]:
    """Each node with its place among those of its name, or with None if it is the only one."""
    counts = Counter(node.name for node in siblings)
    seen: Counter[str] = Counter()
    for node in siblings:
        yield node, seen[node.name] if counts[node.name] > 1 else None
        seen[node.name] += 1


def length_address(tree: Tree) -> Address | None:
    """Where the config says how many steps a run has."""
    return _first_count(tree, ("train_config",), _LENGTHS)


def epochs_address(tree: Tree) -> Address | None:
    """Where the config says how many passes a run makes over its data."""
    return _first_count(tree, _INPUT_MESSAGES, _EPOCHS)


def batch_size_address(tree: Tree) -> Address | None:
    """Where the config gives the size of a training batch."""
    return _first_count(tree, _INPUT_MESSAGES, ("batch_size",))


def length_addresses(tree: Tree) -> list[Address]:
    """The fields that decide how long a run is. Where epochs bound it, the batch size is one."""
    addresses = [length_address(tree)]
    if count_at(tree, epochs_address(tree)):
        addresses += [epochs_address(tree), batch_size_address(tree)]
    return [address for address in addresses if address]


def count_at(tree: Tree, address: Address | None) -> int:
    """The whole number at one of those addresses, or 0 where there is none."""
    if not address:
        return 0
    value = tree.content(nodes_at(tree.root, address)[-1])
    return max(value, 0) if isinstance(value, int) else 0


def counts_in(tree: Tree, message: Node, address: Address) -> Iterator[tuple[Address, Node, int]]:
    """The positive whole numbers inside a message, each after its address and its parent."""
    for inner_address, node, parent in walk(message, address):
        if node.children is None:
            value = tree.value(node)
            if type(value) is int and value > 0:
                yield inner_address, parent, value


def _first_count(tree: Tree, messages: Sequence[str], names: Sequence[str]) -> Address | None:
    """The first of these names that holds a whole number, in these messages or at the top level."""
    parents: list[Address] = [((message, None),) for message in messages]
    for parent, name in itertools.product([*parents, ()], names):
        address = (*parent, (name, None))
        if any(type(tree.content(node)) is int for node in nodes_at(tree.root, address)):
            return address
    return None


# What type a block has.


def type_at(schema: Schema, tree: Tree, address: Address) -> Descriptor | None:
    """The type of a message in the config, or None where the schema has no descriptors.

    The schema may describe the whole file, or only that message.
    """
    if not schema.files:
        return None
    if schema.message and not address:
        return schema.type(schema.message)
    candidates = [schema.type(schema.message)] if schema.message else [*schema.types().values()]
    descriptor = _best_type(candidates, tree, outer=(), inner=address)
    if not descriptor and address:
        descriptor = _best_type(candidates, tree, outer=address, inner=())
    if descriptor:
        return descriptor
    what = f"{schema.message} has none" if schema.message else "no message of the schema has any"
    raise InputError(f"{what} of the config's fields. Check the schema, and its message.")


def _best_type(
    candidates: Sequence[Descriptor], tree: Tree, outer: Address, inner: Address
) -> Descriptor | None:
    """The type at `inner`, within the candidate that has most fields of the message at `outer`."""
    names = {child.name for node in nodes_at(tree.root, outer) for child in node.children or ()}

    def shared_fields(candidate: Descriptor) -> int:
        return len(names & set(candidate.fields_by_name))

    for candidate in sorted(candidates, key=shared_fields, reverse=True):
        descriptor = _type_within(candidate, inner)
        if descriptor and (shared_fields(candidate) or not names):
            return descriptor
    return None


def _type_within(outer: Descriptor, address: Address) -> Descriptor | None:
    descriptor = outer
    for name, _ in address:
        field = descriptor.fields_by_name.get(name)
        if not field or not field.message_type:
            return None
        descriptor = field.message_type
    return descriptor
