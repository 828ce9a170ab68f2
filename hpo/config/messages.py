"""The boundary between text and messages: reading a scanned block, and turning two messages into changes."""

from typing import Any

import numpy as np
from google.protobuf import text_format

from hpo.config.descriptors import ABSENT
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
    fields, start = message.DESCRIPTOR.fields_by_name, None
    for child in node.children or ():
        field = fields.get(child.name)
        if (
            (field is None and partial)
            or child.name.startswith("[")
            or (field and _is_absent(field))
        ):
            continue
        if field is None:
            hint = suggest(child.name, fields, f"Fields of {message.DESCRIPTOR.name}")
            raise InputError(f"line {tree.line(child.start)}: {child.name}: no such field. {hint}")
        if field.message_type is None or field.message_type.GetOptions().map_entry:
            # The values of a list share their start, and are read together.
            if start != (start := child.start):
                _merge_whole(tree, child, message, field)
        elif child.children is None:
            inside = ", ".join(field.message_type.fields_by_name)
            raise InputError(
                f"line {tree.line(child.start)}: {child.name} is a message, not a single value. "
                f"Write {child.name} {{ ... }} with: {inside}."
            )
        else:
            inner = (
                getattr(message, child.name).add()
                if field.is_repeated
                else getattr(message, child.name)
            )
            inner.SetInParent()
            merge(tree, child, inner)


def _is_absent(field: Any) -> bool:
    """Whether its type, or that of its map's values, is of an import that was not found."""
    kind = field.message_type or field.enum_type
    if field.message_type and kind.GetOptions().map_entry:
        return _is_absent(kind.fields_by_name["value"])
    return kind is not None and kind.file.package == ABSENT


def _merge_whole(tree: Tree, node: Node, message: Message, field: Any) -> None:
    written = tree.text[node.start : node.end]
    try:
        text_format.Merge(written, message)
    except text_format.ParseError:
        wanted = {
            field.CPPTYPE_FLOAT: "a number",
            field.CPPTYPE_DOUBLE: "a number",
            field.CPPTYPE_BOOL: "true or false",
            field.CPPTYPE_STRING: "text in quotes",
            field.CPPTYPE_MESSAGE: "{ key: ... value: ... }",
            field.CPPTYPE_ENUM: f"one of {', '.join(field.enum_type.values_by_name) if field.enum_type else ''}",
            field.CPPTYPE_UINT32: "a whole number from 0 to 4294967295, with no decimal point",
        }.get(field.cpp_type, "a whole number, with no decimal point")
        wanted += ", and no list" * (written.endswith("]") and not field.is_repeated)
        raise InputError(f"line {tree.line(node.start)}: {written[:60]}: write {wanted}.") from None


def shortest(field: Any, value: Any) -> Any:
    return float32(value) if field.type == field.TYPE_FLOAT else value


def _literal(field: Any, value: Any) -> str:
    if field.is_repeated:
        return repr([shortest(field, item) for item in value])
    return repr(shortest(field, value)).lower()


def fields_of(message: Message) -> Fields:
    """The message for writing, with its defaults spelled out, so that a change of schema cannot alter it."""
    fields: list[tuple[str, str | Fields]] = []
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type is None:
            if field.is_repeated or field.has_default_value or message.HasField(field.name):
                fields.append((field.name, _literal(field, value)))
        elif field.is_repeated or message.HasField(field.name):
            fields += [
                (field.name, fields_of(item)) for item in (value if field.is_repeated else [value])
            ]
    return fields


def differences(tree: Tree, address: Address, old: Message, new: Message) -> list[Change]:
    """The fewest changes that make the text of `old`, which stands at `address`, read as `new`."""
    changes = []
    for field in old.DESCRIPTOR.fields:
        here = (*address, (field.name, None))
        before, after = getattr(old, field.name), getattr(new, field.name)
        if field.message_type is None:
            # A field with no default can mean something else when it is unset than when it is 0.
            held = [
                field.is_repeated or field.has_default_value or side.HasField(field.name)
                for side in (old, new)
            ]
            if before != after or held[0] != held[1]:
                changes.append(Change(here, _literal(field, after) if held[1] else None))
        elif field.is_repeated:
            for index, pair in enumerate(zip(before, after, strict=True)):
                changes += differences(tree, (*address, (field.name, index)), *pair)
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
    same_shape = old_name == new_name and all(
        len(getattr(before, n)) == len(getattr(after, n)) for n in lists
    )
    if same_shape and not overridden:
        return differences(tree, here, before, after)
    return [*overridden, Change(here, fields_of(after), new_name)]
