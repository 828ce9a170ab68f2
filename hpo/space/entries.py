"""A block's fields as a tree that can be edited with no knowledge of its maths."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from hpo.config import blocks
from hpo.config.edit import Change, Fields
from hpo.config.messages import shortest
from hpo.config.paths import Address
from hpo.config.scanner import Node, Tree
from hpo.config.schema import Descriptor, FieldDescriptor
from hpo.space.domains import Value


@dataclass(frozen=True, eq=False)
class Entry:
    """One field, which is in the text or only in the schema.

    Attributes:
        value: A scalar, or for a message a list of entries.
        field: Its descriptor, where there is a schema.
        place: Its name and index in the text. A new member of a oneof has those of the member
            that it replaces.
        literal: How it is written. It is None for a default, which is written once it changes.
    """

    name: str
    value: Value
    field: FieldDescriptor = None
    place: tuple[str, int | None] | None = None
    literal: str | None = None
    is_repeated: bool = False

    @property
    def is_message(self) -> bool:
        """Whether it holds further entries."""
        return isinstance(self.value, list)

    @property
    def is_quoted(self) -> bool:
        """Whether its value is a string."""
        if self.literal:
            return blocks.is_quoted(self.literal)
        return bool(self.field.type == self.field.TYPE_STRING)

    @property
    def enum_names(self) -> tuple[str, ...]:
        """The values of its enum, where the schema says that it has one."""
        if self.field and self.field.enum_type:
            return tuple(self.field.enum_type.values_by_name)
        return ()


def entries_of(tree: Tree, messages: list[Node], descriptor: Descriptor | None) -> list[Entry]:
    """The fields that a message has in the text, and then the scalars left at their defaults.

    `messages` are all the places where the text writes that message.
    """
    nodes = [node for message in messages for node in message.children or ()]
    fields = descriptor.fields_by_name if descriptor else {}
    entries = []
    for node, index in blocks.with_indices(nodes):
        field = fields.get(node.name)
        value: Value
        if node.children is None:
            value = tree.value(node)
        else:
            value = entries_of(tree, [node], field.message_type if field else None)
        is_in_list = node.end > node.value_end
        is_repeated = index is not None or is_in_list or bool(field and field.is_repeated)
        place = (node.name, index)
        entries.append(Entry(node.name, value, field, place, tree.literal(node), is_repeated))
    written = {node.name for node in nodes}
    for name, field in fields.items():
        is_plain_scalar = not (field.is_repeated or field.message_type or field.containing_oneof)
        if is_plain_scalar and name not in written:
            entries.append(default_of(field))
    return entries


def default_of(field: FieldDescriptor) -> Entry:
    """A scalar field that is left at its default."""
    if field.enum_type:
        return Entry(field.name, field.enum_type.values_by_number[field.default_value].name, field)
    return Entry(field.name, shortest(field, field.default_value), field)


def replaced(entries: list[Entry], old: Entry, new: Entry) -> list[Entry]:
    """A copy of a tree of entries, with one of them replaced."""
    copied = []
    for entry in entries:
        if entry is old:
            copied.append(new)
        elif entry.is_message:
            copied.append(replace(entry, value=replaced(entry.value, old, new)))
        else:
            copied.append(entry)
    return copied


def changes_of(
    entries: list[Entry], address: Address, literals: Mapping[Entry, str]
) -> Iterator[Change]:
    """The changes that make the text at `address` read as these entries, with these new values."""
    for entry in entries:
        here = (*address, entry.place or (entry.name, None))
        name_in_text, _ = here[-1]
        if entry.is_message and name_in_text != entry.name:
            yield Change(here, _fields(entry.value, literals), entry.name)
        elif entry.is_message:
            yield from changes_of(entry.value, here, literals)
        elif entry in literals:
            yield Change(here, literals[entry])


def _fields(entries: list[Entry], literals: Mapping[Entry, str]) -> Fields:
    """A whole message for writing. Defaults that have not changed are left out."""
    fields: list[tuple[str, str | Fields]] = []
    for entry in entries:
        literal = literals.get(entry, entry.literal)
        if entry.is_message:
            fields.append((entry.name, _fields(entry.value, literals)))
        elif literal is not None:
            fields.append((entry.name, literal))
    return fields
