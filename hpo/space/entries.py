"""A block's text as a tree that can be edited with no knowledge of its maths, and the changes that come of it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hpo.config.edit import Change, Fields
from hpo.config.messages import shortest
from hpo.config.paths import Address
from hpo.config.scanner import Node, Tree
from hpo.config.schema import Descriptor
from hpo.space.domains import Value


@dataclass(frozen=True, eq=False)
class Entry:
    """One field: in the text, or only in the schema."""

    name: str
    value: Value
    """A scalar, or a list of entries."""
    field: Any = None
    """Its descriptor, where there is a schema."""
    step: tuple[str, int | None] | None = None
    """Its name and index in the text. For a new member of a oneof, those of the member that it replaces."""
    literal: str | None = None
    """As it is written. None for a default, which is written only once it changes."""
    is_repeated: bool = False

    @property
    def is_message(self) -> bool:
        return isinstance(self.value, list)


def entries_of(tree: Tree, parents: list[Node], descriptor: Descriptor | None) -> list[Entry]:
    nodes = [node for parent in parents for node in parent.children or ()]
    fields = descriptor.fields_by_name if descriptor else {}
    counts, seen, entries = Counter(node.name for node in nodes), Counter[str](), []
    for node in nodes:
        field, step = (
            fields.get(node.name),
            (node.name, seen[node.name] if counts[node.name] > 1 else None),
        )
        seen[node.name] += 1
        value = (
            tree.value(node)
            if node.children is None
            else entries_of(tree, [node], field and field.message_type)
        )
        is_repeated = (
            counts[node.name] > 1 or node.end > node.value_end or bool(field and field.is_repeated)
        )
        entries.append(Entry(node.name, value, field, step, tree.literal(node), is_repeated))
    absent = [
        field for name, field in fields.items() if name not in counts and not field.is_repeated
    ]
    return entries + [
        default_of(field)
        for field in absent
        if not field.message_type and not field.containing_oneof
    ]


def default_of(field: Any) -> Entry:
    value = field.default_value
    return Entry(
        field.name,
        field.enum_type.values_by_number[value].name if field.enum_type else shortest(field, value),
        field,
    )


def changes_of(
    entries: list[Entry], address: Address, literals: Mapping[Entry, str]
) -> Iterator[Change]:
    """`literals` are the new values."""
    for entry in entries:
        here = (*address, entry.step or (entry.name, None))
        if entry.is_message and entry.step and entry.step[0] != entry.name:
            yield Change(here, _fields(entry.value, literals), entry.name)
        elif entry.is_message:
            yield from changes_of(entry.value, here, literals)
        elif entry in literals:
            yield Change(here, literals[entry])


def _fields(entries: list[Entry], literals: Mapping[Entry, str]) -> Fields:
    values = [
        _fields(e.value, literals) if e.is_message else literals.get(e, e.literal) for e in entries
    ]
    return [
        (entry.name, value)
        for entry, value in zip(entries, values, strict=True)
        if value is not None
    ]
