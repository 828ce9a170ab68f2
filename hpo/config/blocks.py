"""Finds the optimizer blocks and the run's length in any trainer's config, by their usual names."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from hpo.config.paths import Address, nodes_at
from hpo.config.scanner import Node, Tree
from hpo.config.schema import Descriptor, Schema
from hpo.errors import InputError

_FAMILIES = {
    "adam": "adam|lamb",
    "lion": "lion",
    "adadelta": "adadelta",
    "adagrad": "adagrad",
    "ftrl": "ftrl",
    "rms_prop": "rms",
    "momentum": "sgd|momentum|nesterov",
}
_BLOCK = re.compile(r"(^|_)(optimizers?(_config)?|optim)$")
_LENGTHS = ("num_steps", "max_iter", "max_steps", "train_steps", "steps")
_EPOCHS = ("num_epochs", "max_epochs", "epochs")
_INPUT_MESSAGES = ("data_config", "train_config", "train_input_reader")


def family(optimizer: str) -> str | None:
    """Optimizers of one family want about the same rate. None for a name that is no optimizer's."""
    return next(
        (name for name, pattern in _FAMILIES.items() if re.search(pattern, optimizer.lower())), None
    )


def is_block(name: str) -> bool:
    return bool(_BLOCK.search(name)) and not family(name)


def find(tree: Tree) -> list[Address]:
    """A file with no such block is one itself, as a Caffe solver is."""
    return list(_blocks(tree.root, ())) or [()]


def _blocks(parent: Node, address: Address) -> Iterator[Address]:
    messages = [node for node in parent.children or () if node.children is not None]
    counts, seen = Counter(node.name for node in messages), Counter[str]()
    for node in messages:
        here = (*address, (node.name, seen[node.name] if counts[node.name] > 1 else None))
        seen[node.name] += 1
        if is_block(node.name):
            yield here
        yield from _blocks(node, here)


def length_address(tree: Tree) -> Address | None:
    """Where the config says how many steps a run has."""
    return _first_count(tree, ("train_config",), _LENGTHS)


def epochs_address(tree: Tree) -> Address | None:
    """Where the config says how many passes a run makes over its data."""
    return _first_count(tree, _INPUT_MESSAGES, _EPOCHS)


def batch_size_address(tree: Tree) -> Address | None:
    return _first_count(tree, _INPUT_MESSAGES, ("batch_size",))


def length_addresses(tree: Tree) -> list[Address]:
    """The fields that decide how long a run is. The batch size is among them where epochs bound the run."""
    addresses = [length_address(tree)]
    if count_at(tree, epochs_address(tree)):
        addresses += [epochs_address(tree), batch_size_address(tree)]
    return [address for address in addresses if address]


def count_at(tree: Tree, address: Address | None) -> int:
    """The whole number at one of those addresses, or 0 where there is none."""
    value = tree.content(nodes_at(tree.root, address)[-1]) if address else 0
    return max(value, 0) if isinstance(value, int) else 0


def _first_count(tree: Tree, messages: Sequence[str], names: Sequence[str]) -> Address | None:
    """The first of these names that holds a whole number, in one of these messages or else at the top level."""
    parents: list[Address] = [*(((message, None),) for message in messages), ()]
    for parent, name in itertools.product(parents, names):
        address = (*parent, (name, None))
        if any(type(tree.content(node)) is int for node in nodes_at(tree.root, address)):
            return address
    return None


def type_at(schema: Schema, tree: Tree, address: Address) -> Descriptor | None:
    """The type of a message in the config. The schema may describe the whole file, or only that message."""
    if not schema.files:
        return None
    types = [schema.type(schema.message)] if schema.message else list(schema.types().values())
    for start in dict.fromkeys([0, len(address)]):
        names = {
            child.name
            for node in nodes_at(tree.root, address[:start])
            for child in node.children or ()
        }
        for candidate in sorted(types, key=lambda each: -len(names & set(each.fields_by_name))):
            inner = candidate
            for name, _ in address[start:]:
                inner = (
                    inner.fields_by_name[name].message_type
                    if inner and name in inner.fields_by_name
                    else None
                )
            if inner and (
                not names
                or names & set(candidate.fields_by_name)
                or (schema.message and not address)
            ):
                return inner
    what = f"{schema.message} has none" if schema.message else "no message of the schema has any"
    raise InputError(f"{what} of the config's fields. Check the schema, and its message.")
