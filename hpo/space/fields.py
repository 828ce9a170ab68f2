"""Entries of `search` that name any other field of the config by its path."""

import re
from dataclasses import dataclass
from typing import Any

from hpo.config import outputs, paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.paths import Address
from hpo.config.scanner import quoted, scalar
from hpo.errors import InputError, suggest
from hpo.space.domains import Choice, Domain, Knob, Value, listed, number_domain

CLIPPING = "gradient_clipping_by_norm"


@dataclass(frozen=True)
class Field:
    knob: Knob
    addresses: list[Address]
    baseline: Value
    is_quoted: bool
    is_list: bool

    def changes(self, value: Value) -> list[Change]:
        if value == self.baseline and len(self.addresses) == 1:
            return []
        written = value if self.is_list else literal(value, self.is_quoted)
        return [Change(address, written) for address in self.addresses]


def field_of(
    path: str, entry: Any, config: Config, tuned: list[Address], is_config_read: bool
) -> Field:
    """`tuned` are the optimizer blocks that are searched."""
    clipping = (*config.train_address, (CLIPPING, None))
    is_clipping = config.schema.name == "easyrec" and path in (CLIPPING, paths.spell(clipping))
    if is_clipping and config.is_bare:
        raise InputError(
            "a bare optimizer block has no place for it. Wrap the block in optimizer_config { }."
        )
    addresses = [clipping] if is_clipping else paths.resolve(config.tree, path)
    for address in addresses:
        _require_tunable(address, config, tuned)
    if not is_config_read and not is_clipping:
        raise InputError(
            "the engine would ignore this field. Other fields go with train.command or train.python."
        )
    if is_clipping:
        return _field(
            path, number_domain(entry, None, False), addresses, config.clip_norm, False, False
        )
    nodes = [paths.nodes_at(config.tree.root, address) for address in addresses]
    if any(node.children is not None for group in nodes for node in group):
        raise InputError("it names a message. Name one of the fields inside it.")
    present = config.tree.value(nodes[0][-1])
    is_quoted = config.tree.literal(nodes[0][-1])[0] in "\"'"
    if isinstance(entry, list) and entry and all(isinstance(item, list) and item for item in entry):
        if any(address[-1][1] is not None for address in addresses):
            raise InputError("a list cannot take the place of one value. Leave out the last index.")
        domain: Domain = Choice(tuple(dict.fromkeys(_list(item, is_quoted) for item in entry)))
        return _field(
            path,
            domain,
            addresses,
            _list([*map(config.tree.value, nodes[0])], is_quoted),
            is_quoted,
            True,
        )
    if any(len(group) > 1 for group in nodes):
        raise InputError(
            f"it holds several values. Name one, as {path}[0], or give whole lists, as [[1, 2], [3]]."
        )
    return _field(path, domain_of(entry, present, is_quoted), addresses, present, is_quoted, False)


def _field(
    path: str, domain: Domain, at: list[Address], present: Value, is_quoted: bool, is_list: bool
) -> Field:
    return Field(Knob(path, domain, domain.nearest(present), True), at, present, is_quoted, is_list)


def _require_tunable(address: Address, config: Config, tuned: list[Address]) -> None:
    if address == config.steps_address:
        raise InputError("the run's length cannot be searched: every schedule is fitted to it.")
    if any(
        len(at) == len(address) and overlap(at, address)
        for at, _ in outputs.outputs_of(config.tree)
    ):
        raise InputError("each trial is given a folder of its own.")
    if any(overlap(address, block) for block in tuned):
        raise InputError(
            "it lies inside an optimizer block that is tuned. Use the short name, such as learning_rate or adam.beta1."
        )


def overlap(one: Address, other: Address) -> bool:
    """Whether one lies inside the other."""
    return all(
        a[0] == b[0] and (a[1] == b[1] or None in (a[1], b[1]))
        for a, b in zip(one, other, strict=False)
    )


def domain_of(entry: Any, present: Value, is_quoted: bool, field: Any = None) -> Domain:
    """What an entry allows for a field, going by its descriptor, or else by the value that it has."""
    if isinstance(present, str | bool):
        values = listed(entry)
        for value in values if field and field.enum_type else ():
            if value not in (names := field.enum_type.values_by_name):
                raise InputError(f"the enum has no {value}. {suggest(str(value), names, 'Values')}")
        kind = (
            "text"
            if is_quoted
            else "true or false"
            if isinstance(present, bool)
            else "names of an enum"
        )
        for value in values:
            is_word = isinstance(value, type(present)) and re.fullmatch(r"[A-Za-z_]\w*", str(value))
            if not (isinstance(value, str | int | float) if is_quoted else is_word):
                raise InputError(
                    f"the field holds {kind}, so it takes a list of those, not {value!r}."
                )
        return Choice(tuple(dict.fromkeys(map(str, values) if is_quoted else values)))
    given = [entry.get("low"), entry.get("high")] if isinstance(entry, dict) else listed(entry)
    whole = isinstance(present, int) and all(
        isinstance(value, int | float) and value % 1 == 0 for value in given
    )
    return number_domain(
        entry, None, field.type not in (field.TYPE_FLOAT, field.TYPE_DOUBLE) if field else whole
    )


def _list(values: list[Any], is_quoted: bool) -> str:
    return f"[{', '.join(literal(value, is_quoted) for value in values)}]"


def literal(value: Any, is_quoted: bool) -> str:
    if is_quoted:
        return quoted(str(value))
    written = str(value).lower() if isinstance(value, bool) else str(value)
    if not re.fullmatch(r"[\w.+-]+", written) or scalar(written) != value:
        raise InputError(f"{value!r} cannot be written as a value of this field.")
    return written
