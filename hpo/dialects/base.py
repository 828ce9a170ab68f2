"""The interface of a dialect. It imports nothing heavy, so that the table stays cheap to load."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpo.config.document import Config, Contents
    from hpo.config.edit import Change
    from hpo.config.paths import Address
    from hpo.config.scanner import Tree
    from hpo.config.schema import Message, Schema


class InexpressibleError(Exception):
    """A Keras optimizer has something that a schema has no field for. The text names it."""


class Dialect(ABC):
    """All that opt-hpo knows of one schema.

    Subclass `KnownDialect` for a schema whose maths you can write down, and `GenericDialect` for
    any other. Wherever a method takes `index`, that is the place of an optimizer block in
    `config.addresses`.
    """

    name: str
    """What a space file gives as its `schema`, and what a study stores."""
    block_type: str | None = None
    """The message of an optimizer block. With None, the config's fields tell."""
    default_config: str = ""
    """The baseline of a space file that names no config."""

    knows_maths: bool = False
    """Whether this is a `KnownDialect`, whose schedules are searched by shape."""
    runs_on_engine: bool = False
    """Whether the engine has a rule for each of its optimizers, and so can train its configs."""
    can_paste: bool = False
    """Whether `paste` works. It is for trainers that take code, and read no config file."""
    pasted_pattern: str = r"[\w.]+\(\n( .*\n)*\)\n"
    """A regular expression for all that `paste` gives as Python. Usually that is one call."""
    is_native_to_keras: bool = False
    """Whether its maths are those of Keras's own optimizers, and `from_keras` works."""
    tunes_step_time: bool = False
    """Whether its configs change how fast a step runs, and not what it computes."""
    needs_config: bool = False
    """Whether a space file must name a config."""

    default_steps: int | None = None
    """The run's length, for a schema whose configs never give one."""
    default_batch_size: int = 0
    """The trainer's batch size where the config gives none, or 0 if that is not known."""
    clipping_field: str | None = None
    """The field outside the blocks that clips gradients. `search` may name it where it is unset."""
    embedding_multiplier: str | None = None
    """The field of the first block that scales the gradient of the embeddings."""

    schema_remark: str = ""
    """What `opt-hpo init` writes as a comment beside the schema's name."""
    train_example: str = ""
    """What `opt-hpo init` suggests as `train`, where a command is not the usual way."""

    # The schema, and reading a config.

    @abstractmethod
    def descriptors(self) -> bytes:
        """The schema as a serialized descriptor set. It is empty where there is none."""

    @abstractmethod
    def read(self, tree: Tree, schema: Schema) -> Contents:
        """Finds and reads a config's optimizer blocks. Raises `InputError` for an invalid one."""

    def default_config_for(self, schema: Schema) -> str:
        """The baseline of a space file that names no config."""
        return self.default_config

    def is_pipeline(self, tree: Tree) -> bool:
        """Whether a text is unmistakably a whole config of this dialect's trainer."""
        return False

    def may_be_block(self, tree: Tree) -> bool:
        """Whether a text is worth reading as one bare block. This is told without the schema."""
        return False

    def has_own_names(self, tree: Tree) -> bool:
        """Whether a text has names that show this dialect, where a Keras config is expected."""
        return False

    # The run's length.

    def count_rows(self, config: Config, folder: Path, enough: float) -> int | None:
        """The rows of one epoch, or None where they cannot be counted here.

        Paths are relative to `folder`. Counting may stop once there are `enough`.
        """
        return None

    def steps_for_epochs(self, config: Config, steps: int) -> list[Change]:
        """The changes that end an epoch-bound run after `steps`; none if only epochs can."""
        return []

    # Judging and changing a config.

    @abstractmethod
    def dead_settings(self, config: Config, index: int, steps: int) -> Iterable[str]:
        """A sentence on each setting of a block that does not do what it seems to."""

    @abstractmethod
    def rescaling_changes(
        self, config: Config, index: int, steps: int, new_steps: int
    ) -> Iterable[Change]:
        """The changes that fit a block to a run of `new_steps` in place of `steps`."""

    @abstractmethod
    def nudging_changes(
        self, config: Config, factor: float, changed: Sequence[Address]
    ) -> list[Change]:
        """The changes that multiply a config's rates by a factor that is close to 1."""

    @abstractmethod
    def nudged_part(self, config: Config, changed: Sequence[Address]) -> object:
        """What `nudging_changes` would move, in a form that can be compared between configs."""

    # To and from code.

    def paste(self, block: Message, form: str) -> str:
        """A block as its trainer's user writes it. `form` is `python` or `json`."""
        raise NotImplementedError(f"{self.name} has no form as code.")

    def from_keras(self, class_name: str, arguments: Mapping[str, Any]) -> str:
        """The text of a block for a Keras optimizer. Raises `InexpressibleError` if none fits."""
        raise InexpressibleError(class_name)
