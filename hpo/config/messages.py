"""The boundary between text and protobuf messages.

`merge` reads a scanned block into a message, and `differences` turns two messages into changes.
"""

from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.descriptor import FieldDescriptor

from hpo.config.descriptors import ABSENT
from hpo.config.edit import Change, Fields
from hpo.config.paths import Address, nodes_at
from hpo.config.scanner import Node, Tree
from hpo.config.schema import Message
from hpo.errors import InputError, suggest

type _Field = Any
"""A `FieldDescriptor`, of whichever of protobuf's implementations is in use."""

_HOW_TO_WRITE = {
    FieldDescriptor.CPPTYPE_FLOAT: "a number",
    FieldDescriptor.CPPTYPE_DOUBLE: "a number",
    FieldDescriptor.CPPTYPE_BOOL: "true or false",
    FieldDescriptor.CPPTYPE_STRING: "text in quotes",
    FieldDescriptor.CPPTYPE_MESSAGE: "{ key: ... value: ... }",
    FieldDescriptor.CPPTYPE_UINT32: "a whole number from 0 to 4294967295, with no decimal point",
}
_SHOWN_CHARACTERS = 60


def float32(value: float) -> float:
    """The shortest decimal that a proto `float` stores exactly as it stores `value`."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))


def shortest(field: _Field, value: Any) -> Any:
    """A field's value as a person would write it: 0.9, and not the 0.89999998 that it holds."""
    return float32(value) if field.type == field.TYPE_FLOAT else value


def chosen(message: Message) -> tuple[str, Message]:
    """The name and value of the member of the message's oneof that is set."""
    oneof = message.DESCRIPTOR.oneofs[0]
    name = message.WhichOneof(oneof.name)
    if name is None:
        members = ", ".join(field.name for field in oneof.fields)
        raise InputError(f"no {oneof.name} is chosen. Add one of: {members}.")
    return name, getattr(message, name)


def merge(tree: Tree, node: Node, message: Message, *, partial: bool = False) -> None:
    """Reads a node's fields into a message. As in EasyRec, the last of a duplicate wins.

    With `partial`, those of the node's own fields that the schema lacks are skipped.
    """
    fields = message.DESCRIPTOR.fields_by_name
    previous_start = None
    for child in node.children or ():
        field = fields.get(child.name)
        if field is None:
            is_extension = child.name.startswith("[")
            if partial or is_extension:
                continue
            hint = suggest(child.name, fields, f"Fields of {message.DESCRIPTOR.name}")
            raise InputError(f"line {tree.line(child.start)}: {child.name}: no such field. {hint}")
        if _is_absent(field):
            continue
        if field.message_type is not None and not _is_map(field):
            _merge_message(tree, child, message, field)
        elif child.start != previous_start:
            # The values of a list share their start, and are all read with the first of them.
            _merge_whole(tree, child, message, field)
        previous_start = child.start


def _is_map(field: _Field) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _is_absent(field: _Field) -> bool:
    """Whether its type, or that of its map's values, is of an import that was not found."""
    if _is_map(field):
        return _is_absent(field.message_type.fields_by_name["value"])
    kind = field.message_type or field.enum_type
    return kind is not None and kind.file.package == ABSENT


def _merge_message(tree: Tree, node: Node, message: Message, field: _Field) -> None:
    """Reads a field that holds a message."""
    if node.children is None:
        inside = ", ".join(field.message_type.fields_by_name)
        raise InputError(
            f"line {tree.line(node.start)}: {node.name} is a message, not a single value. "
            f"Write {node.name} {{ ... }} with: {inside}."
        )
    inner = getattr(message, node.name)
    if field.is_repeated:
        inner = inner.add()
    # An empty message must count as set too: it may choose the member of a oneof.
    inner.SetInParent()
    merge(tree, node, inner)


def _merge_whole(tree: Tree, node: Node, message: Message, field: _Field) -> None:
    """Has protobuf's own parser read a scalar, a list of them, or a map."""
    written = tree.text[node.start : node.end]
    try:
        text_format.Merge(written, message)
    except text_format.ParseError:
        wanted = _how_to_write(field)
        if written.endswith("]") and not field.is_repeated:
            wanted += ", and no list"
        shown = written[:_SHOWN_CHARACTERS]
        raise InputError(f"line {tree.line(node.start)}: {shown}: write {wanted}.") from None


def _how_to_write(field: _Field) -> str:
    if field.enum_type:
        return f"one of {', '.join(field.enum_type.values_by_name)}"
    return _HOW_TO_WRITE.get(field.cpp_type, "a whole number, with no decimal point")


def fields_of(message: Message) -> Fields:
    """A message in the form in which it is written.

    Its defaults are spelled out, so that a later change of the schema cannot alter it.
    """
    fields: list[tuple[str, str | Fields]] = []
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type is None:
            if _has_value(message, field):
                fields.append((field.name, _literal(field, value)))
        elif field.is_repeated:
            fields.extend((field.name, fields_of(item)) for item in value)
        elif message.HasField(field.name):
            fields.append((field.name, fields_of(value)))
    return fields


def _has_value(message: Message, field: _Field) -> bool:
    """Whether a scalar has a value. With no default, unset can mean something else than 0."""
    return bool(field.is_repeated or field.has_default_value or message.HasField(field.name))


def _literal(field: _Field, value: Any) -> str:
    """A number, a boolean or a list of numbers as text."""
    if field.is_repeated:
        return repr([shortest(field, item) for item in value])
    return repr(shortest(field, value)).lower()


def differences(tree: Tree, address: Address, old: Message, new: Message) -> list[Change]:
    """The fewest changes that make the text of `old`, which stands at `address`, read as `new`."""
    changes = []
    for field in old.DESCRIPTOR.fields:
        here = (*address, (field.name, None))
        before = getattr(old, field.name)
        after = getattr(new, field.name)
        if field.message_type is None:
            has_value = _has_value(new, field)
            if before != after or has_value != _has_value(old, field):
                changes.append(Change(here, _literal(field, after) if has_value else None))
        elif field.is_repeated:
            for index, (old_item, new_item) in enumerate(zip(before, after, strict=True)):
                changes += differences(tree, (*address, (field.name, index)), old_item, new_item)
        elif not old.HasField(field.name):
            continue
        elif field.containing_oneof is not None:
            changes += _oneof_differences(tree, address, old, new)
        else:
            changes += differences(tree, here, before, after)
    return changes


def _oneof_differences(tree: Tree, address: Address, old: Message, new: Message) -> list[Change]:
    """The changes to a oneof's member: field by field where that is possible, or else as whole."""
    old_name, before = chosen(old)
    new_name, after = chosen(new)
    if old_name == new_name and fields_of(before) == fields_of(after):
        return []

    # Members that the text sets and then overrides. Left in, they could clear a field we write.
    removals = []
    for member in old.DESCRIPTOR.oneofs[0].fields:
        member_address = (*address, (member.name, None))
        if member.name != old_name and nodes_at(tree.root, member_address):
            removals.append(Change(member_address, None))

    here = (*address, (old_name, None))
    if old_name == new_name and _list_lengths(before) == _list_lengths(after) and not removals:
        return differences(tree, here, before, after)
    return [*removals, Change(here, fields_of(after), new_name)]


def _list_lengths(message: Message) -> list[int]:
    fields = message.DESCRIPTOR.fields
    return [len(getattr(message, field.name)) for field in fields if field.is_repeated]
