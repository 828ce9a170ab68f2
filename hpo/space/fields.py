"""Entries of `search` that name any other field of the config by its path."""

import re
from dataclasses import dataclass
from typing import Any

from hpo.config import blocks, outputs, paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.length import TrainingData
from hpo.config.paths import Address
from hpo.config.scanner import quoted, scalar
from hpo.config.schema import FieldDescriptor
from hpo.errors import InputError, suggest
from hpo.space.domains import Choice, Domain, Knob, Value, is_whole, listed, number_domain

BATCH_SIZE = "batch_size"
"""The key of `search` for the batch size of a trainer that holds the rows."""

_WORD = re.compile(r"[A-Za-z_]\w*")
_UNQUOTED = re.compile(r"[\w.+-]+")


@dataclass(frozen=True)
class Field:
    """A searched field outside the optimizer blocks.

    Attributes:
        addresses: The places that its path names. All get the same value.
        baseline: Its value in the base config.
        is_quoted: Whether it holds strings.
        is_list: Whether the search chooses between whole lists, which are then held as their text.
    """

    knob: Knob
    addresses: list[Address]
    baseline: Value
    is_quoted: bool = False
    is_list: bool = False

    def changes(self, value: Value) -> list[Change]:
        """The changes to the base config that give the field this value."""
        if value == self.baseline and len(self.addresses) == 1:
            return []
        written = value if self.is_list else literal(value, self.is_quoted)
        return [Change(address, written) for address in self.addresses]


def field_of(
    path: str, entry: Any, config: Config, tuned: list[Address], is_config_read: bool
) -> Field:
    """The field that a key of `search` names, with the domain that its entry gives.

    `tuned` are the optimizer blocks that are searched. `is_config_read` says whether the trainer
    reads the whole config, and not only its maths.
    """
    clipping_address = _clipping_address(path, config)
    if clipping_address:
        _require_tunable(clipping_address, config, tuned)
        knob = _knob(path, number_domain(entry, None, whole=False), config.clip_norm)
        return Field(knob, [clipping_address], config.clip_norm)
    addresses = paths.resolve(config.tree, path)
    for address in addresses:
        _require_tunable(address, config, tuned)
    if not is_config_read:
        raise InputError(
            "the engine would ignore this field. "
            "Other fields go with train.command or train.python."
        )
    return _written_field(path, entry, config, addresses)


def batch_size_field(entry: Any, config: Config, data: TrainingData | None) -> Field:
    """The batch size of a trainer that holds the rows. It is written if the config has one.

    `data` is None until the trainer has read its data.
    """
    domain = number_domain(entry, None, whole=True)
    smallest = domain.nearest(0)
    if not isinstance(smallest, int) or smallest < 1:
        raise InputError(f"a batch cannot have {smallest} rows. Use whole numbers from 1 up.")
    if data and not data.rows:
        raise InputError(
            "the training data comes in batches of its own. Give Workload.train as arrays."
        )
    baseline = data.batch_size if data else smallest
    address = blocks.batch_size_address(config.tree)
    return Field(_knob(BATCH_SIZE, domain, baseline), [address] if address else [], baseline)


def _clipping_address(path: str, config: Config) -> Address | None:
    """Where the dialect's gradient clipping goes, if the path names that. It need not be set."""
    name = config.dialect.clipping_field
    if not name:
        return None
    address = (*config.train_address, (name, None))
    if path not in (name, paths.spell(address)):
        return None
    if config.is_bare:
        raise InputError(
            "a bare optimizer block has no place for it. Wrap the block in optimizer_config { }."
        )
    return address


def _written_field(path: str, entry: Any, config: Config, addresses: list[Address]) -> Field:
    """A field that the text has. The value there shows its type."""
    tree = config.tree
    occurrences = [paths.nodes_at(tree.root, address) for address in addresses]
    if any(node.children is not None for nodes in occurrences for node in nodes):
        raise InputError("it names a message. Name one of the fields inside it.")
    nodes = occurrences[0]
    is_quoted = blocks.is_quoted(tree.literal(nodes[-1]))
    if _is_list_of_lists(entry):
        if any(index is not None for *_, (_, index) in addresses):
            raise InputError("a list cannot take the place of one value. Leave out the last index.")
        lists = Choice(tuple(dict.fromkeys(_list_literal(item, is_quoted) for item in entry)))
        base_list = _list_literal([tree.value(node) for node in nodes], is_quoted)
        return Field(_knob(path, lists, base_list), addresses, base_list, is_quoted, is_list=True)
    if any(len(nodes) > 1 for nodes in occurrences):
        raise InputError(
            f"it holds several values. Name one, as {path}[0], "
            "or give whole lists, as [[1, 2], [3]]."
        )
    baseline = tree.value(nodes[-1])
    knob = _knob(path, domain_of(entry, baseline, is_quoted), baseline)
    return Field(knob, addresses, baseline, is_quoted)


def _knob(path: str, domain: Domain, baseline: Value) -> Knob:
    return Knob(path, domain, domain.nearest(baseline), is_given=True)


def _is_list_of_lists(entry: Any) -> bool:
    if not isinstance(entry, list) or not entry:
        return False
    return all(isinstance(item, list) and item for item in entry)


def _require_tunable(address: Address, config: Config, tuned: list[Address]) -> None:
    if address == config.steps_address:
        raise InputError("the run's length cannot be searched: every schedule is fitted to it.")
    if any(is_same(output.address, address) for output in outputs.outputs_of(config.tree)):
        raise InputError("each trial is given a folder of its own.")
    if any(overlap(address, block) for block in tuned):
        raise InputError(
            "it lies inside an optimizer block that is tuned. "
            "Use the short name, such as learning_rate or adam.beta1."
        )


def overlap(one: Address, other: Address) -> bool:
    """Whether one place lies inside the other. A step with no index matches any index."""
    for (name, index), (other_name, other_index) in zip(one, other, strict=False):
        indices_differ = None not in (index, other_index) and index != other_index
        if name != other_name or indices_differ:
            return False
    return True


def is_same(one: Address, other: Address) -> bool:
    """Whether two addresses can name the same field."""
    return len(one) == len(other) and overlap(one, other)


def domain_of(
    entry: Any, present: Value, is_quoted: bool, field: FieldDescriptor | None = None
) -> Domain:
    """What an entry allows for a field, going by its descriptor, or else by its present value."""
    if isinstance(present, str | bool):
        return _choice_of_words(listed(entry), present, is_quoted, field)
    if field:
        return number_domain(entry, None, is_whole(field))
    numbers = [entry.get("low"), entry.get("high")] if isinstance(entry, dict) else listed(entry)
    are_whole = all(isinstance(number, int | float) and number % 1 == 0 for number in numbers)
    return number_domain(entry, None, whole=isinstance(present, int) and are_whole)


def _choice_of_words(
    values: list[Any], present: str | bool, is_quoted: bool, field: FieldDescriptor | None
) -> Choice:
    """The choice for a string, a switch or an enum."""
    if field and field.enum_type:
        names = field.enum_type.values_by_name
        for value in values:
            if value not in names:
                raise InputError(f"the enum has no {value}. {suggest(str(value), names, 'Values')}")
    for value in values:
        if is_quoted:
            held, fits = "text", isinstance(value, str | int | float)
        elif isinstance(present, bool):
            held, fits = "true or false", isinstance(value, bool)
        else:
            held, fits = "names of an enum", isinstance(value, str) and bool(_WORD.fullmatch(value))
        if not fits:
            raise InputError(f"the field holds {held}, so it takes a list of those, not {value!r}.")
    return Choice(tuple(dict.fromkeys(map(str, values) if is_quoted else values)))


def _list_literal(values: list[Any], is_quoted: bool) -> str:
    return f"[{', '.join(literal(value, is_quoted) for value in values)}]"


def literal(value: Any, is_quoted: bool) -> str:
    """A value as a text-proto has it. Raises `InputError` unless it reads back the same."""
    if is_quoted:
        return quoted(str(value))
    written = str(value).lower() if isinstance(value, bool) else str(value)
    if not _UNQUOTED.fullmatch(written) or scalar(written) != value:
        raise InputError(f"{value!r} cannot be written as a value of this field.")
    return written
