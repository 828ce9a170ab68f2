"""The changes that make a message of one text say what a message of another text says."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hpo.config.edit import Change, Fields
from hpo.config.paths import Address, nodes_at
from hpo.config.scanner import Node, Tree


def grafted(tree: Tree, address: Address, other: Tree, others: Sequence[Node]) -> Iterator[Change]:
    """The changes that give the message at `address` the fields of the messages `others`.

    It needs no schema. A field that says the same in both is left as it is written.
    """
    own_fields = _by_name(nodes_at(tree.root, address))
    other_fields = _by_name(others)
    for name in own_fields | other_fields:
        here = (*address, (name, None))
        own, wanted = own_fields[name], other_fields[name]
        if list(map(tree.content, own)) == list(map(other.content, wanted)):
            continue
        if not wanted:
            yield Change(here, None)
        elif len(wanted) > 1:
            items = [_on_one_line(_value_of(other, node)) for node in wanted]
            yield Change(here, f"[{', '.join(items)}]")
        elif len(own) == 1 and own[0].children is not None:
            yield from grafted(tree, here, other, wanted)
        elif len(own) > 1 and wanted[0].children is None:
            yield Change(here, f"[{other.literal(wanted[0])}]")
        else:
            yield Change(here, _value_of(other, wanted[0]))


def _by_name(messages: Sequence[Node]) -> defaultdict[str, list[Node]]:
    fields = defaultdict(list)
    for message in messages:
        for child in message.children or ():
            fields[child.name].append(child)
    return fields


def _value_of(tree: Tree, node: Node) -> str | Fields:
    if node.children is None:
        return tree.literal(node)
    return [(child.name, _value_of(tree, child)) for child in node.children]


def _on_one_line(value: str | Fields) -> str:
    if isinstance(value, str):
        return value
    fields = [f"{name}: {_on_one_line(inner)}" for name, inner in value]
    return " ".join(["{", *fields, "}"])
