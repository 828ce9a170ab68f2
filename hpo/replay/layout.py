"""How a batch lies in memory: as one row of numbers for each type, in which each input has a slot.

Inputs change their shapes from batch to batch, but rows do not, so a compiled loop can index them.
The row of int32 starts with a flag, and holds each input's shape too.

Most batches are *regular*: like the first, they are full, and differ only in lists that bear
padding. For them the model is built with fixed shapes, which XLA can compile. Any other batch,
such as a short last one, goes through a plain graph that reads the shapes from its row.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from pydantic import BaseModel

from hpo.engine.tensors import Tensor
from hpo.replay.interpreter import PaddedList, Value

type Row = Mapping[str, Any]
"""One batch: a vector for each type in which values are stored."""

INTEGERS = "int32"
IS_REGULAR = 0
"""The position of the flag in the row of integers."""


class Slot(BaseModel):
    """The place of one tensor in a row.

    Attributes:
        tensor: The input that it holds, or else the result of the lookup whose ids it holds.
        source: The index of the captured input that fills it.
        dtype: That input's type.
        storage: The type in which it is stored.
        start: Where its values start, in the row of that type.
        capacity: The most values that any batch has.
        shape_start: Where its shape starts, in the row of integers.
        first_shape: Its shape in the first batch.
        bears_padding: Whether regular batches may differ in its length.
        table: For the ids of a lookup, the variable that they index.
        is_constant: Whether all regular batches have the same values.
    """

    tensor: str
    source: int
    dtype: str
    storage: str
    start: int
    capacity: int
    shape_start: int
    first_shape: tuple[int, ...]
    bears_padding: bool
    table: str | None = None
    is_constant: bool = False

    @property
    def values(self) -> slice:
        return slice(self.start, self.start + self.capacity)

    @property
    def dimensions(self) -> slice:
        return slice(self.shape_start, self.shape_start + len(self.first_shape))

    def of_any_batch(self, flat: Tensor, row: Row) -> Tensor:
        """The tensor, from the slot's values or from the rows that its ids have looked up."""
        shape = row[INTEGERS][self.dimensions]
        known_shape = [None] * len(self.first_shape) + flat.shape[1:].as_list()
        real = flat[: tf.reduce_prod(shape)]
        if len(self.first_shape) != 1:
            real = tf.reshape(real, tf.concat([shape, tf.shape(flat)[1:]], axis=0))
        return tf.ensure_shape(real, known_shape)

    def of_regular_batch(self, flat: Tensor) -> Tensor:
        """The same, in a shape that is fixed."""
        if self.bears_padding:
            return flat
        return tf.reshape(flat[: math.prod(self.first_shape)], (*self.first_shape, *flat.shape[1:]))


class Layout(BaseModel):
    """The slots of the batches of training or of evaluation.

    Attributes:
        inputs: The slots of the inputs.
        lookups: The slots of ids, by the index of their pack. Those of a pack lie side by side.
        widths: The length of the row of each type.
        batches: How many batches there are.
        regular_batches: How many of them are regular.
    """

    inputs: list[Slot]
    lookups: dict[int, list[Slot]]
    widths: dict[str, int]
    batches: int
    regular_batches: int = 0

    def ids(self, pack: int, row: Row) -> Tensor:
        """All ids that a batch looks up in a pack of tables, with their padding."""
        slots = self.lookups[pack]
        return row[INTEGERS][slots[0].start : slots[-1].values.stop]

    def tensors(
        self, row: Row, looked_up: Mapping[int, Tensor], first_row: Row | None
    ) -> dict[str, Value]:
        """What the model is given, by name: the inputs, and the result of each lookup.

        Args:
            row: The batch.
            looked_up: For each pack of tables, its rows for the batch's `ids`.
            first_row: The first batch, if this one is to be read as regular.
        """
        tensors: dict[str, Value] = {}
        for slot in self.inputs:
            if first_row is None:
                flat = tf.cast(row[slot.storage][slot.values], slot.dtype)
                tensors[slot.tensor] = slot.of_any_batch(flat, row)
            else:
                tensors[slot.tensor] = _regular_input(slot, row, first_row)
        for pack, slots in self.lookups.items():
            parts = tf.split(looked_up[pack], [slot.capacity for slot in slots])
            for slot, part in zip(slots, parts, strict=True):
                if first_row is None:
                    tensors[slot.tensor] = slot.of_any_batch(part, row)
                else:
                    tensors[slot.tensor] = slot.of_regular_batch(part)
        return tensors


def _regular_input(slot: Slot, row: Row, first_row: Row) -> Value:
    """An input of a regular batch. One that never changes is a constant, which shapes can use."""
    first_values = np.asarray(first_row[slot.storage][slot.values]).astype(slot.dtype)
    first_size = math.prod(slot.first_shape)
    if slot.is_constant and not slot.bears_padding:
        return tf.constant(first_values[:first_size].reshape(slot.first_shape))
    if slot.is_constant:
        flat = tf.constant(first_values)
    else:
        flat = tf.cast(row[slot.storage][slot.values], slot.dtype)
    if not slot.bears_padding:
        return slot.of_regular_batch(flat)
    last = int(first_values[first_size - 1]) if first_size else -1
    return PaddedList(flat, length=row[INTEGERS][slot.shape_start], last=last)
