"""Weight decay and an update rule, applied to one variable.

For a dense gradient that is one call of the rule. For an embedding table with a sparse gradient,
optimizers differ on the idle rows, which the batch did not look up: see `hpo.optim.plan.Idle`.
A table and its slots may be held flat, as vectors.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from hpo.engine.rules import RULES, Numbers, Slots, Step, VariableState
from hpo.engine.tensors import SparseGradient, Tensor
from hpo.optim.plan import Update

SMALLEST_MOMENT_SCALE = 1e-10
"""Stored moments grow as their scale shrinks. Below this, the scale is multiplied into them."""

type SumRepeats = Callable[[Tensor], Tensor]
"""Takes a gradient's values and adds up those that belong to the same id."""
type WriteRows = Callable[[Tensor, SparseGradient, Tensor], Tensor]
"""Takes a table, its gradient and new rows for the gradient's ids, and returns the new table."""


class TableState(NamedTuple):
    """What a loop keeps beside a table, so that a step need not write all of its rows."""

    batch_positions: Tensor
    """Scratch space with an integer for each row: where in a batch its id last appeared."""
    moment_scales: tuple[Tensor, ...] = ()
    """For `VariableUpdate.scaled_adam`, the factor from each stored moment to the true one."""


class VariableUpdate(NamedTuple):
    """One update of one variable. Each public method is a way to apply it."""

    update: Update
    rate: Tensor
    count: Tensor
    """The number of this update, counted from 1."""
    numbers: Numbers
    squares_each_repeat: bool
    """Whether g**2 for a repeated id is the sum of the squares, and not the square of the sum."""

    def dense(self, state: VariableState, gradient: Tensor) -> VariableState:
        """Applies a dense gradient."""
        weight, *slots = state
        return self._apply_rule(self._decayed(weight), slots, gradient, lambda values: values)

    def all_rows(self, state: VariableState, gradient: SparseGradient) -> VariableState:
        """Applies a sparse gradient to the whole table, with zeros for the idle rows."""

        def to_dense(values: Tensor) -> Tensor:
            return ops.segment_sum(values, gradient.ids, gradient.table_rows)

        table, *slots = state
        table = self._decayed_table(table, gradient, _write_rows)
        new_table, *new_slots = self._apply_rule(table, slots, gradient.values, to_dense)
        if self.update.idle == "state":
            # The slots of the idle rows move, but their weights stay.
            new_table = _write_rows(table, gradient, _read_rows(new_table, gradient))
        return new_table, *new_slots

    def lazy(
        self, state: VariableState, gradient: SparseGradient, table_state: TableState
    ) -> tuple[VariableState, TableState]:
        """Applies a sparse gradient to the rows that it names, and to no others."""
        sum_repeats, table_state = _repeat_summer(gradient, table_state)
        table, *slots = state
        if self.update.decays_by_rate:
            table = self._decayed(table)
        weight_rows = _read_rows(table, gradient)
        slot_rows = [_read_rows(slot, gradient) for slot in slots]
        if not self.update.decays_by_rate:
            weight_rows = self._decayed(weight_rows)
        new_rows = self._apply_rule(weight_rows, slot_rows, gradient.values, sum_repeats)
        new_state = tuple(
            _write_rows(whole, gradient, rows)
            for whole, rows in zip((table, *slots), new_rows, strict=True)
        )
        return new_state, table_state

    def scaled_adam(
        self, state: VariableState, gradient: SparseGradient, table_state: TableState
    ) -> tuple[VariableState, TableState]:
        """Gives the weights that `all_rows` gives for Adam, but writes few rows of the moments.

        The moments of all idle rows shrink by the same factor, beta. So each moment is stored
        divided by a scale, and only that scale shrinks. On a table of 75,000 rows, a step then
        takes about 0.4 of the time. Merely avoiding the dense gradient gains nothing.
        """
        # A beta of 0 would take a scale to 0, by which nothing can be divided.
        beta1 = ops.maximum(self.numbers["beta1"], SMALLEST_MOMENT_SCALE)
        beta2 = ops.maximum(self.numbers["beta2"], SMALLEST_MOMENT_SCALE)
        numbers = {**self.numbers, "beta1": beta1, "beta2": beta2}
        old_scales = table_state.moment_scales
        new_scales = (old_scales[0] * beta1, old_scales[1] * beta2)
        sum_repeats, table_state = _repeat_summer(gradient, table_state)
        table, *stored_moments = state

        # First, the moments of the rows that were looked up. The weights are not needed yet.
        old_rows = [
            _read_rows(moment, gradient) * scale
            for moment, scale in zip(stored_moments, old_scales, strict=True)
        ]
        _, *new_rows = self._replace(numbers=numbers)._apply_rule(
            ops.zeros_like(gradient.values), old_rows, gradient.values, sum_repeats
        )
        stored_moments = [
            _write_rows(moment, gradient, rows / scale)
            for moment, rows, scale in zip(stored_moments, new_rows, new_scales, strict=True)
        ]

        # Under the old scales, these are the new moments divided by beta. From there, a step with
        # no gradient arrives at the new moments in every row, and so at the new weights.
        moments = [moment * scale for moment, scale in zip(stored_moments, old_scales, strict=True)]
        idle_step = Step(0.0, 0.0, self.rate, self.count, numbers)
        table = self._decayed_table(table, gradient, _write_elements)
        new_table, *_ = RULES[self.update.rule].apply(table, moments, idle_step)
        return (new_table, *stored_moments), table_state._replace(moment_scales=new_scales)

    def _apply_rule(
        self, weight: Tensor, slots: Slots, values: Tensor, sum_repeats: SumRepeats
    ) -> VariableState:
        gradient = ops.reshape(sum_repeats(values), ops.shape(weight))
        if self.squares_each_repeat:
            squared_gradient = ops.reshape(sum_repeats(values * values), ops.shape(weight))
        else:
            squared_gradient = gradient * gradient
        step = Step(gradient, squared_gradient, self.rate, self.count, self.numbers)
        return RULES[self.update.rule].apply(weight, slots, step)

    def _decayed(self, weight: Tensor) -> Tensor:
        """The weight after decoupled weight decay, which only some schemas multiply by the rate."""
        rate = self.rate if self.update.decays_by_rate else 1.0
        return weight - self.numbers["weight_decay"] * rate * weight

    def _decayed_table(self, table: Tensor, gradient: SparseGradient, write: WriteRows) -> Tensor:
        """The table after weight decay. Decay that ignores the rate spares the idle rows."""
        if self.update.decays_by_rate:
            return self._decayed(table)
        rows = self._decayed(_read_rows(table, gradient))
        # The zero makes the write wait for the gradient. Otherwise XLA copies the table, so that
        # both can read it.
        return write(table, gradient, rows + 0.0 * gradient.values)


def _repeat_summer(
    gradient: SparseGradient, table_state: TableState
) -> tuple[SumRepeats, TableState]:
    """A function that gives every repeat of an id the sum of all their values.

    Each repeat then computes the same new row, so the order of their writes does not matter.
    """
    id_count = ops.shape(gradient.ids)[0]
    # Every repeat writes its position to the row of its id, and whichever writes last stands for
    # them all. That finds the repeats with no sort.
    positions = ops.arange(id_count, dtype=table_state.batch_positions.dtype)
    batch_positions = ops.scatter_update(
        table_state.batch_positions, gradient.ids[:, None], positions
    )
    representatives = ops.take(batch_positions, gradient.ids, axis=0)

    def sum_repeats(values: Tensor) -> Tensor:
        sums = ops.segment_sum(values, representatives, id_count)
        return ops.take(sums, representatives, axis=0)

    return sum_repeats, table_state._replace(batch_positions=batch_positions)


def _as_matrix(table: Tensor, gradient: SparseGradient) -> Tensor:
    return ops.reshape(table, (gradient.table_rows, *gradient.values.shape[1:]))


def _read_rows(table: Tensor, gradient: SparseGradient) -> Tensor:
    """The table's row for each of the gradient's ids."""
    return ops.take(_as_matrix(table, gradient), gradient.ids, axis=0)


def _write_rows(table: Tensor, gradient: SparseGradient, rows: Tensor) -> Tensor:
    """The table with new rows at the gradient's ids."""
    matrix = ops.scatter_update(_as_matrix(table, gradient), gradient.ids[:, None], rows)
    return ops.reshape(matrix, table.shape)


def _write_elements(table: Tensor, gradient: SparseGradient, rows: Tensor) -> Tensor:
    """Does what `_write_rows` does, element by element, on a flat table.

    That is slower, but a pass over the flat table can then follow with no copy.
    """
    width = math.prod(rows.shape[1:])
    positions = gradient.ids[:, None] * width + ops.arange(width, dtype="int32")
    return ops.scatter_update(table, ops.reshape(positions, (-1, 1)), ops.reshape(rows, (-1,)))
