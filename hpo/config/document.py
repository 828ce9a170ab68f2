"""A user's config file: its text, and the optimizer blocks in it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from hpo import dialects
from hpo.config import blocks, paths
from hpo.config.edit import Change, apply
from hpo.config.messages import merge
from hpo.config.paths import Address
from hpo.config.scanner import Tree
from hpo.config.schema import Message, Schema, named, new
from hpo.errors import InputError

MAX_MB = 32


class Contents(NamedTuple):
    """What a dialect reads in a config. `Config` explains the fields."""

    addresses: list[Address]
    blocks: list[Message]
    steps: int
    clip_norm: float = 0.0

    @classmethod
    def at(cls, addresses: list[Address], tree: Tree, schema: Schema) -> Contents:
        """The contents of a config whose optimizer blocks stand at these addresses."""
        steps = blocks.count_at(tree, blocks.length_address(tree))
        if not schema.files:
            return cls(addresses, [], steps)
        return cls(addresses, [_message_at(address, tree, schema) for address in addresses], steps)


def _message_at(address: Address, tree: Tree, schema: Schema) -> Message:
    message = new(blocks.type_at(schema, tree, address))
    for node in paths.nodes_at(tree.root, address):
        merge(tree, node, message)
    return message


class Config:
    """A whole pipeline file, or one bare optimizer block.

    Attributes:
        text: The whole file.
        schema: The message types that it is read against.
        dialect: All else that is known of that schema.
        is_trainable: Whether its maths are known, so that the engine can train it.
        blocks: Each optimizer block, as a message. With `schema: text` there are none: use `get`.
        addresses: Where each block stands. The empty address is the whole file.
        steps: The run's length, or 0 where the file does not say.
        clip_norm: The gradient clipping that is set outside the blocks, or 0.
    """

    def __init__(self, text: str, schema: str | Schema = dialects.DEFAULT) -> None:
        self.text = text
        self.tree = Tree(text)
        self.schema = named(schema) if isinstance(schema, str) else schema
        self.dialect = self.schema.dialect
        self.is_trainable = self.dialect.knows_maths
        contents = self.dialect.read(self.tree, self.schema)
        self.addresses = contents.addresses
        self.blocks = contents.blocks
        self.steps = contents.steps
        self.clip_norm = contents.clip_norm

    def __reduce__(self) -> tuple[type[Config], tuple[str, Schema]]:
        return Config, (self.text, self.schema)

    def __repr__(self) -> str:
        return f"Config({self.text!r})"

    @staticmethod
    def is_valid(text: str, schema: str | Schema) -> bool:
        """Whether a text can be read against a schema."""
        try:
            Config(text, schema)
        except InputError:
            return False
        return True

    @property
    def message(self) -> Message:
        """The first block."""
        if not self.blocks:
            raise InputError(
                "with schema: text a config has no messages. Read a field with config.get(path)."
            )
        return self.blocks[0]

    @property
    def is_bare(self) -> bool:
        """Whether the whole file is one optimizer block."""
        return self.addresses == [()]

    @cached_property
    def train_address(self) -> Address:
        """Where the settings of training stand."""
        return blocks.train_address(self.tree)

    @cached_property
    def steps_address(self) -> Address | None:
        """Where the file says how many steps a run has, if it does."""
        return blocks.length_address(self.tree)

    @cached_property
    def epochs(self) -> int:
        """How many passes a run makes over its data, or 0 where the file does not say."""
        return blocks.count_at(self.tree, blocks.epochs_address(self.tree))

    @cached_property
    def model_class(self) -> str | None:
        """The model that the file defines, if it defines one."""
        if "model_config" not in blocks.top_names(self.tree):
            return None
        return str(self.get("model_config.model_class", "unnamed", last=True))

    def get(self, path: str, default: Any = ..., *, last: bool = False) -> Any:
        """The value of any field, such as `data_config.batch_size`.

        Several values come as a list, unless `last` asks for the last one only. A field that the
        text lacks gives `default`, or raises `InputError` where there is none.
        """
        try:
            addresses = paths.resolve(self.tree, path)
        except InputError:
            if default is ...:
                raise
            return default
        values = [
            self.tree.content(node)
            for address in addresses
            for node in paths.nodes_at(self.tree.root, address)
        ]
        return values[-1] if last or len(values) == 1 else values

    def changed(self, changes: Sequence[Change]) -> Config:
        """The config with these changes made to its text."""
        return Config(apply(self.tree, changes), self.schema) if changes else self
