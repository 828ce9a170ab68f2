"""One optimizer step over all variables. The engine and `hpo.keras_optimizer` both take it from here.

The order is EasyRec's: embedding multiplier, clipping, summing repeated ids, weight decay, rule.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from hpo.engine.rules import RULES, Moved, Numbers, Step, Tensor
from hpo.optim.plan import Plan, Update

SMALLEST_SCALE = 1e-10
"""Moments that are held scaled grow as their scale shrinks. Below this, the scale is multiplied into them."""


class Rows(NamedTuple):
    """A sparse gradient: a row of values for each id that the batch looked up, repeats included."""

    ids: Tensor
    values: Tensor
    size: int
    """How many rows the table has."""


class Notes(NamedTuple):
    """What a loop keeps beside a table, so that a step need not write all of it."""

    marks: Tensor
    """Scratch space: an int32 a row."""
    scales: tuple[Tensor, ...] = ()
    """Where Adam's moments are held scaled, the number that each must be multiplied by."""


class Dials(NamedTuple):
    """All of a plan that compiled code takes as tensors, but for the rates."""

    numbers: Sequence[Numbers]
    embedding_multiplier: Tensor
    clips: Numbers

    @classmethod
    def of(cls, plan: Plan) -> Dials:
        return cls(
            [dict(update.numbers) for update in plan.updates],
            plan.embedding_multiplier,
            dict(plan.clips),
        )


def kind_of(variable: Any) -> str:
    """Which `optimizer_config` entry owns a variable, and whether the multiplier reaches it, depend on this."""
    if "embedding" not in variable.name:
        return "dense"
    return "wide" if "wide" in variable.path else "embedding"


class Stepper:
    """Applies plans of one structure to variables of given kinds."""

    def __init__(self, plan: Plan, kinds: Sequence[str]) -> None:
        self.kinds = kinds
        on_tensorflow = keras.backend.backend() == "tensorflow"
        # Keras 3 squares each repeat of an id apart, while its gradient is sparse. A global clip ends that.
        self._squares_first = (
            plan.is_keras_3 and on_tensorflow and "global_clipnorm" not in plan.clips
        )
        self._sums_first = plan.is_keras_3 and not on_tensorflow
        self.owners = [
            next(i for i, update in enumerate(plan.updates) if kind in update.owns)
            for kind in kinds
        ]
        self.updates = [plan.updates[owner] for owner in self.owners]

    def starts(self, dials: Dials) -> list[list[Tensor]]:
        """For each variable, the number that fills each of its slots at first."""
        return [
            [
                dials.numbers[owner][start] if isinstance(start, str) else start
                for start in RULES[update.rule].starts
            ]
            for owner, update in zip(self.owners, self.updates, strict=True)
        ]

    def notes(self, index: int, size: int, looked_up: int) -> Notes | None:
        """The first, for a table of `size` rows. Scaled moments pay only where a step names few of them."""
        update, marks = self.updates[index], np.zeros(size, "int32")
        if update.idle == "lazy":
            return Notes(marks)
        is_scaled = (update.rule, update.idle) == ("adam", "full") and size > 8 * looked_up
        return Notes(marks, (np.float32(1), np.float32(1))) if is_scaled else None

    def step(
        self,
        states: Sequence[Moved],
        gradients: Sequence[Tensor | Rows | None],
        dials: Dials,
        rates: Sequence[Tensor],
        t: Tensor,
        notes: Mapping[int, Notes],
    ) -> tuple[list[Moved], dict[int, Notes]]:
        """The next state, a weight and its slots, of each variable. A table may be held flat.

        `notes` may be left empty. A loop that hands them back each step is spared work that grows with the tables.
        """
        gradients = [
            gradient
            if kind == "dense"
            else mapped(lambda values: values * dials.embedding_multiplier, gradient)
            for gradient, kind in zip(gradients, self.kinds, strict=True)
        ]
        if self._sums_first:
            gradients = [
                ops.segment_sum(g.values, g.ids, g.size) if isinstance(g, Rows) else g
                for g in gradients
            ]
        moved, notes = list(states), dict(notes)
        for i, gradient in enumerate(_clipped(gradients, dials.clips)):
            owner, update = self.owners[i], self.updates[i]
            mover = _Mover(update, rates[owner], t, dials.numbers[owner], self._squares_first)
            if isinstance(gradient, Rows) and update.idle == "lazy":
                own = notes.get(i) or Notes(ops.zeros((gradient.size,), "int32"))
                moved[i], notes[i] = mover.lazy(states[i], gradient, own)
            elif isinstance(gradient, Rows) and i in notes:
                moved[i], notes[i] = mover.scaled(states[i], gradient, notes[i])
            elif isinstance(gradient, Rows):
                moved[i] = mover.full(states[i], gradient)
            elif gradient is not None:
                moved[i] = mover.dense(states[i], gradient)
        return moved, notes


def mapped(
    change: Callable[[Tensor], Tensor], gradient: Tensor | Rows | None
) -> Tensor | Rows | None:
    """A gradient with a function applied to its values, whether it is dense, sparse or absent."""
    if isinstance(gradient, Rows):
        return gradient._replace(values=change(gradient.values))
    return None if gradient is None else change(gradient)


def _clipped(
    gradients: Sequence[Tensor | Rows | None], clips: Numbers
) -> Sequence[Tensor | Rows | None]:
    """Sparse values count as they are listed, before the repeats of an id are summed."""

    def scale(listed: Sequence[Tensor], limit: Tensor) -> Tensor:
        norm = ops.sqrt(sum(ops.sum(values * values) for values in listed))
        return limit / ops.maximum(limit, ops.maximum(norm, 1e-30))

    if "clipvalue" in clips:
        high = clips["clipvalue"]
        gradients = [
            mapped(lambda values: ops.minimum(ops.maximum(values, -high), high), g)
            for g in gradients
        ]
    if "clipnorm" in clips:
        gradients = [
            mapped(lambda values: values * scale([values], clips["clipnorm"]), g) for g in gradients
        ]
    if "global_clipnorm" in clips:
        listed = [g.values if isinstance(g, Rows) else g for g in gradients if g is not None]
        shared = scale(listed, clips["global_clipnorm"])
        gradients = [mapped(lambda values: values * shared, g) for g in gradients]
    return gradients


class _Mover(NamedTuple):
    update: Update
    rate: Tensor
    t: Tensor
    numbers: Numbers
    squares_first: bool

    def decayed(self, weight: Tensor) -> Tensor:
        return (
            weight
            - self.numbers["weight_decay"]
            * (self.rate if self.update.decays_by_rate else 1.0)
            * weight
        )

    def moved(
        self,
        weight: Tensor,
        slots: Sequence[Tensor],
        values: Tensor,
        summed: Callable[[Tensor], Tensor],
    ) -> Moved:
        gradient = ops.reshape(summed(values), ops.shape(weight))
        square = (
            ops.reshape(summed(values * values), ops.shape(weight))
            if self.squares_first
            else gradient * gradient
        )
        return RULES[self.update.rule].move(
            weight, slots, Step(gradient, square, self.rate, self.t, self.numbers)
        )

    def dense(self, state: Moved, gradient: Tensor) -> Moved:
        return self.moved(self.decayed(state[0]), state[1:], gradient, lambda values: values)

    def table_decayed(
        self, table: Tensor, rows: Rows, put: Callable[[Tensor, Rows, Tensor], Tensor]
    ) -> Tensor:
        if self.update.decays_by_rate:
            return self.decayed(table)
        # The zero makes the write wait for the gradient. Otherwise XLA copies the table, to let both read it.
        return put(table, rows, self.decayed(_take(table, rows)) + 0.0 * rows.values)

    def full(self, state: Moved, rows: Rows) -> Moved:
        weight = self.table_decayed(state[0], rows, _put)
        new, *slots = self.moved(
            weight, state[1:], rows.values, lambda v: ops.segment_sum(v, rows.ids, rows.size)
        )
        return _put(weight, rows, _take(new, rows)) if self.update.idle == "state" else new, *slots

    def lazy(self, state: Moved, rows: Rows, notes: Notes) -> tuple[Moved, Notes]:
        summed, notes = _summing_repeats(rows, notes)
        if self.update.decays_by_rate:
            state = (self.decayed(state[0]), *state[1:])
        weight, *slots = (_take(table, rows) for table in state)
        moved = self.moved(
            weight if self.update.decays_by_rate else self.decayed(weight),
            slots,
            rows.values,
            summed,
        )
        return tuple(_put(table, rows, new) for table, new in zip(state, moved, strict=True)), notes

    def scaled(self, state: Moved, rows: Rows, notes: Notes) -> tuple[Moved, Notes]:
        """Adam, as `full` makes it. An idle row's moments only shrink, all alike, so their scale shrinks instead."""
        betas = {
            name: ops.maximum(self.numbers[name], SMALLEST_SCALE) for name in ("beta1", "beta2")
        }
        mover, before = self._replace(numbers={**self.numbers, **betas}), notes.scales
        after = tuple(scale * beta for scale, beta in zip(before, betas.values(), strict=True))
        summed, notes = _summing_repeats(rows, notes)
        old = [_take(table, rows) * scale for table, scale in zip(state[1:], before, strict=True)]
        _, *new = mover.moved(ops.zeros_like(rows.values), old, rows.values, summed)
        held = [
            _put(table, rows, part / scale)
            for table, part, scale in zip(state[1:], new, after, strict=True)
        ]
        # From these, a step with no gradient arrives at the new moments in every row, and so at the new weights.
        moments = [table * scale for table, scale in zip(held, before, strict=True)]
        idle = Step(0.0, 0.0, self.rate, self.t, mover.numbers)
        weight = RULES[self.update.rule].move(
            self.table_decayed(state[0], rows, _put_flat), moments, idle
        )[0]
        return (weight, *held), notes._replace(scales=after)


def _summing_repeats(rows: Rows, notes: Notes) -> tuple[Callable[[Tensor], Tensor], Notes]:
    """A function that gives every repeat of an id the sum of their values, so that each writes the same new row."""
    count = ops.shape(rows.ids)[0]
    # Whichever repeat writes its position last stands for them all. That finds them with no sort.
    marks = ops.scatter_update(notes.marks, rows.ids[:, None], ops.arange(count, dtype="int32"))
    leader = ops.take(marks, rows.ids, axis=0)
    return lambda values: ops.take(
        ops.segment_sum(values, leader, count), leader, 0
    ), notes._replace(marks=marks)


def _as_rows(table: Tensor, rows: Rows) -> Tensor:
    return ops.reshape(table, (rows.size, *rows.values.shape[1:]))


def _take(table: Tensor, rows: Rows) -> Tensor:
    return ops.take(_as_rows(table, rows), rows.ids, axis=0)


def _put(table: Tensor, rows: Rows, values: Tensor) -> Tensor:
    return ops.reshape(
        ops.scatter_update(_as_rows(table, rows), rows.ids[:, None], values), table.shape
    )


def _put_flat(table: Tensor, rows: Rows, values: Tensor) -> Tensor:
    """Number by number. That is slower than `_put`, but a pass over the flat table can then follow with no copy."""
    width = math.prod(values.shape[1:])
    places = rows.ids[:, None] * width + ops.arange(width, dtype="int32")
    return ops.scatter_update(table, ops.reshape(places, (-1, 1)), ops.reshape(values, (-1,)))
