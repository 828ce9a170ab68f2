"""The boundary between text and messages: reading a scanned block, and turning two messages into changes."""

from typing import Any

import numpy as np
from google.protobuf import text_format

from hpo.config.edit import Change, Fields
from hpo.config.paths import Address, nodes_at
from hpo.config.scanner import Node, Tree
from hpo.config.schema import Message
from hpo.errors import InputError, suggest


def float32(value: float) -> float:
    """The shortest decimal that a proto `float` stores exactly as it stores `value`."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))


def chosen(message: Message) -> tuple[str, Message]:
    """The name and value of the member of the message's oneof that is set."""
    oneof = message.DESCRIPTOR.oneofs[0]
    name = message.WhichOneof(oneof.name)
    if name is None:
        members = ", ".join(field.name for field in oneof.fields)
        raise InputError(f"no {oneof.name} is chosen. Add one of: {members}.")
    return name, getattr(message, name)


def merge(tree: Tree, node: Node, message: Message, *, partial: bool = False) -> None:
    """Reads a node's fields as EasyRec does: the last of a duplicate wins. `partial` skips what the schema lacks."""
    fields = message.DESCRIPTOR.fields_by_name
    for child in node.children or ():
        field = fields.get(child.name)
        if field is None and partial:
            continue
        if field is None:
            hint = suggest(child.name, fields, f"Fields of {message.DESCRIPTOR.name}")
            raise InputError(f"line {tree.line(child.start)}: {child.name}: no such field. {hint}")
        if field.message_type is None:
            _merge_scalar(tree, child, message, field)
        elif child.children is None:
            inside = ", ".join(field.message_type.fields_by_name)
            raise InputError(
                f"line {tree.line(child.start)}: {child.name} is a message, not a single value. "
                f"Write {child.name} {{ ... }} with: {inside}."
            )
        else:
            inner = getattr(message, child.name).add() if field.is_repeated else getattr(message, child.name)
            inner.SetInParent()
            merge(tree, child, inner)


def _merge_scalar(tree: Tree, node: Node, message: Message, field: Any) -> None:
    written = tree.text[node.start : node.end]
    try:
        text_format.Merge(written, message)
    except text_format.ParseError:
        wanted = {
            field.TYPE_FLOAT: "a number",
            field.TYPE_BOOL: "true or false",
            field.TYPE_UINT32: "a whole number from 0 to 4294967295, with no decimal point",
        }.get(field.type, "a whole number, with no decimal point")
        raise InputError(f"line {tree.line(node.start)}: {written[:60]}: write {wanted}.") from None


def literal(value: bool | int | float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return repr(float32(value) if isinstance(value, float) else value)


def fields_of(message: Message) -> Fields:
    """The message for writing, with its defaults spelled out, so that a change of schema cannot alter it."""
    fields: list[tuple[str, str | Fields]] = []
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            fields += [(field.name, fields_of(item)) for item in value]
        elif field.message_type is None and (field.has_default_value or message.HasField(field.name)):
            fields.append((field.name, literal(value)))
        elif message.HasField(field.name):
            fields.append((field.name, fields_of(value)))
    return fields


def differences(tree: Tree, address: Address, old: Message, new: Message) -> list[Change]:
    """The fewest changes that make the text of `old`, which stands at `address`, read as `new`."""
    changes = []
    for field in old.DESCRIPTOR.fields:
        here = (*address, (field.name, None))
        before, after = getattr(old, field.name), getattr(new, field.name)
        if field.is_repeated:
            for index, pair in enumerate(zip(before, after, strict=True)):
                changes += differences(tree, (*address, (field.name, index)), *pair)
        elif field.message_type is None:
            appeared = new.HasField(field.name) and not old.HasField(field.name) and not field.has_default_value
            if before != after or appeared:
                changes.append(Change(here, literal(after)))
        elif field.containing_oneof is not None and old.HasField(field.name):
            changes += _oneof_differences(tree, address, old, new)
        elif old.HasField(field.name):
            changes += differences(tree, here, before, after)
    return changes


def _oneof_differences(tree: Tree, address: Address, old: Message, new: Message) -> list[Change]:
    (old_name, before), (new_name, after) = chosen(old), chosen(new)
    here = (*address, (old_name, None))
    if (old_name, fields_of(before)) == (new_name, fields_of(after)):
        return []
    # Members that the text sets and then overrides. Left in, they could clear a field that we write.
    overridden = [
        Change((*address, (field.name, None)), None)
        for field in old.DESCRIPTOR.oneofs[0].fields
        if field.name != old_name and nodes_at(tree.root, (*address, (field.name, None)))
    ]
    lists = [field.name for field in before.DESCRIPTOR.fields if field.is_repeated]
    same_shape = old_name == new_name and all(len(getattr(before, n)) == len(getattr(after, n)) for n in lists)
    if same_shape and not overridden:
        return differences(tree, here, before, after)
    return [*overridden, Change(here, fields_of(after), new_name)]
