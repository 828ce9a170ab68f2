"""A user's config file: its text, and the optimizer blocks in it."""

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hpo import dialects
from hpo.config import blocks, paths
from hpo.config.edit import Change, apply
from hpo.config.messages import merge
from hpo.config.paths import Address
from hpo.config.scanner import Tree
from hpo.config.schema import TRAINABLE, Message, Schema, named, new
from hpo.errors import InputError

MAX_MB = 32

_ADAM = "{} {{\n  learning_rate {{\n    {} {{\n      {}: 0.001\n    }}\n  }}\n}}\n"
DEFAULTS = {
    "easyrec": _ADAM.format("adam_optimizer", "constant_learning_rate", "learning_rate"),
    "keras": _ADAM.format("adam", "constant", "learning_rate"),
    "keras_v2": _ADAM.format("adam", "constant", "learning_rate"),
    "zoo": _ADAM.format("adam", "default", "lr"),
}


def default(schema: Schema) -> str:
    """The baseline where there is no config: Adam at 1e-3 where we can spell that, and else an empty message."""
    if schema.name == "own":
        with contextlib.suppress(InputError):
            return Config(DEFAULTS["easyrec"], schema).text
    return DEFAULTS.get(schema.name, "")


class Config:
    """A whole pipeline file, or one bare optimizer block.

    Attributes:
        text: The whole file.
        blocks: Each optimizer block, as a message. With `schema: text` there are none: use `get`.
        addresses: Where each block stands.
        steps: The run's length, or 0 where the file does not say.
        clip_norm: EasyRec's `gradient_clipping_by_norm`.
    """

    def __init__(self, text: str, schema: str | Schema = "easyrec") -> None:
        self.text, self.tree = text, Tree(text)
        self.schema = named(schema) if isinstance(schema, str) else schema
        self.dialect = dialects.named(self.schema.name)
        self.is_trainable = self.schema.name in TRAINABLE
        top = {node.name for node in self.tree.root.children or ()}
        self.train_address: Address = (("train_config", None),) if "train_config" in top else ()
        self.steps_address = blocks.length_address(self.tree)
        self.blocks: list[Message] = []
        self.clip_norm = 0.0
        if self.schema.name == "easyrec" and top & {
            "train_config",
            "optimizer_config",
            "model_config",
            "data_config",
        }:
            self._read_pipeline()
            return
        self.addresses: list[Address] = [()] if self.is_trainable else blocks.find(self.tree)
        self.steps = (
            max(self.get(paths.spell(self.steps_address), last=True), 0)
            if self.steps_address
            else 0
        )
        for address in self.addresses if self.schema.files else ():
            self.blocks.append(new(blocks.type_at(self.schema, self.tree, address)))
            for node in paths.nodes_at(self.tree.root, address):
                merge(self.tree, node, self.blocks[-1])

    def _read_pipeline(self) -> None:
        train = new(self.schema.type("TrainConfig"))
        for node in paths.nodes_at(self.tree.root, self.train_address):
            merge(self.tree, node, train, partial=True)
        self.blocks = list(train.optimizer_config)
        if not self.blocks and blocks.find(self.tree) != [()]:
            raise InputError(
                "this is no EasyRec config. Let opt-hpo init write its space file, or set schema: text."
            )
        if not self.blocks:
            raise InputError(
                "no optimizer block. Add optimizer_config { adam_optimizer { ... } } to train_config."
            )
        self.addresses = [
            (*self.train_address, ("optimizer_config", index)) for index in range(len(self.blocks))
        ]
        self.steps, self.clip_norm = int(train.num_steps), float(train.gradient_clipping_by_norm)

    def __reduce__(self) -> tuple[type[Config], tuple[str, Schema]]:
        return Config, (self.text, self.schema)

    def __repr__(self) -> str:
        return f"Config({self.text!r})"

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
        return self.addresses == [()]

    @cached_property
    def model_class(self) -> str | None:
        """The model that the file defines, if it defines one."""
        if not paths.nodes_at(self.tree.root, (("model_config", None),)):
            return None
        return str(self.get("model_config.model_class", "unnamed", last=True))

    def get(self, path: str, default: Any = ..., *, last: bool = False) -> Any:
        """The value of any field, such as `data_config.batch_size`. Of several values a list, or the `last`."""
        try:
            nodes = [
                node
                for at in paths.resolve(self.tree, path)
                for node in paths.nodes_at(self.tree.root, at)
            ]
        except InputError:
            if default is ...:
                raise
            return default
        values = [self.tree.content(node) for node in nodes]
        return values[-1] if last or len(values) == 1 else values

    def changed(self, changes: Sequence[Change]) -> Config:
        return Config(apply(self.tree, changes), self.schema) if changes else self
