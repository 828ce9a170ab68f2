"""A user's config file: its text, and the optimizer blocks in it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hpo.config import paths
from hpo.config.edit import Change, apply
from hpo.config.messages import merge
from hpo.config.paths import Address
from hpo.config.scanner import Tree
from hpo.config.schema import Message, message_class
from hpo.errors import InputError

MAX_MB = 32

DEFAULT = """\
adam_optimizer {
  learning_rate {
    constant_learning_rate {
      learning_rate: 0.001
    }
  }
}
"""


class Config:
    """A whole pipeline file, the inside of a `train_config`, or one bare optimizer block.

    Attributes:
        text: The whole file.
        blocks: Each `optimizer_config` entry, as a message.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = Tree(text)
        top = {node.name for node in self.tree.root.children or ()}
        self.is_bare = not top & {"train_config", "optimizer_config", "model_config", "data_config"}
        self.train_address: Address = (("train_config", None),) if "train_config" in top else ()
        self._train = message_class("TrainConfig")()
        if self.is_bare:
            merge(self.tree, self.tree.root, self._train.optimizer_config.add())
        else:
            for node in paths.nodes_at(self.tree.root, self.train_address):
                merge(self.tree, node, self._train, partial=True)
        self.blocks: list[Message] = list(self._train.optimizer_config)
        if not self.blocks:
            raise InputError("no optimizer block. Add optimizer_config { adam_optimizer { ... } } to train_config.")

    def __reduce__(self) -> tuple[type["Config"], tuple[str]]:
        return Config, (self.text,)

    def __repr__(self) -> str:
        return f"Config({self.text!r})"

    @property
    def message(self) -> Message:
        """The first block."""
        return self.blocks[0]

    @property
    def steps(self) -> int:
        """`num_steps`, or 0 where the file does not say."""
        return int(self._train.num_steps)

    @property
    def clip_norm(self) -> float:
        return float(self._train.gradient_clipping_by_norm)

    @cached_property
    def model_class(self) -> str | None:
        """The model that the file defines, if it defines one."""
        if not paths.nodes_at(self.tree.root, (("model_config", None),)):
            return None
        return str(self.get("model_config.model_class", "unnamed"))

    @property
    def addresses(self) -> list[Address]:
        """Where each block stands."""
        if self.is_bare:
            return [()]
        return [(*self.train_address, ("optimizer_config", index)) for index in range(len(self.blocks))]

    def get(self, path: str, default: Any = ...) -> Any:
        """The value of any field, such as `data_config.batch_size`; a list where the path names several values."""
        try:
            nodes = [node for at in paths.resolve(self.tree, path) for node in paths.nodes_at(self.tree.root, at)]
        except InputError:
            if default is ...:
                raise
            return default
        values = [self.tree.content(node) for node in nodes]
        return values[0] if len(values) == 1 else values

    def changed(self, changes: Sequence[Change]) -> "Config":
        return Config(apply(self.tree, changes)) if changes else self
