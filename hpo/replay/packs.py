"""The model's variables, joined into a few arrays.

An optimizer then makes a few large updates in place of hundreds of small ones, and one lookup
serves all features. Embedding tables keep only the rows that the data names. No optimizer of
EasyRec moves any other row, and no prediction reads one.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

from hpo.easyrec.manifest import Manifest, NotReplayableError, Variable
from hpo.engine.tensors import Tensor
from hpo.replay.graph import Graph, inputs_of, producer_of

type Role = Literal["trained", "frozen", "state"]
"""What changes a variable: an optimizer, nothing, or the model itself, as for moving averages."""


class PackKey(NamedTuple):
    """What variables must share to be joined."""

    role: Role
    block: int | None
    is_multiplied: bool
    dtype: str
    row_shape: tuple[int, ...] | None
    """The shape of a row, for tables that are only looked up. It is None for other variables."""


@dataclass(frozen=True)
class Pack:
    """Variables in one array: tables one below the other, and other variables flat, end to end.

    A pack of tables ends in a spare row, which padding looks up.
    """

    key: PackKey
    variables: list[Variable]

    @property
    def is_table(self) -> bool:
        return self.key.row_shape is not None

    def shape(self, named_rows: Mapping[str, np.ndarray]) -> tuple[int, ...]:
        """Its shape, given the rows that the data names in each table."""
        if self.key.row_shape is None:
            return (sum(math.prod(variable.shape) for variable in self.variables),)
        rows = sum(len(named_rows[variable.name]) for variable in self.variables)
        return (rows + 1, *self.key.row_shape)

    def joined(self, values: Mapping[str, Tensor], spare: float = 0) -> Tensor:
        """The pack of these values. Those of tables must hold the named rows only."""
        parts = [values[variable.name] for variable in self.variables]
        if self.key.row_shape is None:
            return tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0)
        spare_row = np.full((1, *self.key.row_shape), spare, self.key.dtype)
        return tf.concat([*parts, spare_row], axis=0)

    def split(self, array: Tensor) -> dict[str, Tensor]:
        """The variables in a flat pack, by name."""
        parts = tf.split(array, [math.prod(variable.shape) for variable in self.variables])
        return {
            variable.name: tf.reshape(part, variable.shape)
            for variable, part in zip(self.variables, parts, strict=True)
        }

    def first_rows(self, named_rows: Mapping[str, np.ndarray]) -> dict[str, int]:
        """Where each table starts in the pack."""
        starts = np.cumsum([0, *(len(named_rows[each.name]) for each in self.variables)])
        return {each.name: int(start) for each, start in zip(self.variables, starts, strict=False)}


def packs_of(manifest: Manifest, training: Graph, evaluation: Graph) -> list[Pack]:
    """The packs of all variables that either graph reads. The trained ones come first."""
    assigned = {producer_of(inputs_of(training.nodes[name])[0]) for name in manifest.assignments}
    assigned.add(manifest.global_step)
    members: dict[PackKey, list[Variable]] = defaultdict(list)
    for variable in manifest.variables:
        if variable.name in training.nodes or variable.name in evaluation.nodes:
            members[_key_of(variable, [training, evaluation], assigned)].append(variable)
    packs = [Pack(key, variables) for key, variables in members.items()]
    return sorted(packs, key=lambda pack: pack.key.role != "trained")


def _key_of(variable: Variable, graphs: Sequence[Graph], assigned: Collection[str]) -> PackKey:
    name = variable.name
    if variable.dtype == "string":
        raise NotReplayableError(f"its variable {name} holds text, as that of a stream does")
    is_table = all(graph.lookups_of(name) is not None for graph in graphs)
    row_shape = variable.shape[1:] if is_table else None
    if variable.block is None:
        if name in assigned:
            return PackKey("state", None, False, variable.dtype, None)
        return PackKey("frozen", None, False, variable.dtype, row_shape)
    if name in assigned or variable.dtype != "float32":
        raise NotReplayableError(f"{name} is not a plain float32 weight")
    if variable.has_sparse_gradient != is_table:
        raise NotReplayableError(f"{name} is looked up by ids that the model itself computes")
    return PackKey("trained", variable.block, variable.is_multiplied, variable.dtype, row_shape)
