"""One optimizer step over all variables. The engine and `hpo.keras_optimizer` both take it from here.

The order is EasyRec's: embedding multiplier, clipping, summing repeated ids, weight decay, rule.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from hpo.engine.rules import RULES, Moved, Numbers, Step, Tensor
from hpo.optim.plan import Plan, Update


class Rows(NamedTuple):
    """A sparse gradient: a row of values for each id that the batch looked up, repeats included."""

    ids: Tensor
    values: Tensor
    size: int
    """How many rows the table has."""


class Dials(NamedTuple):
    """All of a plan that compiled code takes as tensors, but for the rates."""

    numbers: Sequence[Numbers]
    embedding_multiplier: Tensor
    clips: Numbers

    @classmethod
    def of(cls, plan: Plan) -> "Dials":
        return cls([dict(update.numbers) for update in plan.updates], plan.embedding_multiplier, dict(plan.clips))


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
        self._squares_first = plan.is_keras_3 and on_tensorflow and "global_clipnorm" not in plan.clips
        self._sums_first = plan.is_keras_3 and not on_tensorflow
        self.owners = [next(i for i, update in enumerate(plan.updates) if kind in update.owns) for kind in kinds]
        self.updates = [plan.updates[owner] for owner in self.owners]

    def starts(self, dials: Dials) -> list[list[Tensor]]:
        """For each variable, the number that fills each of its slots at first."""
        return [
            [dials.numbers[owner][start] if isinstance(start, str) else start for start in RULES[update.rule].starts]
            for owner, update in zip(self.owners, self.updates, strict=True)
        ]

    def step(
        self,
        states: Sequence[Moved],
        gradients: Sequence[Tensor | Rows | None],
        dials: Dials,
        rates: Sequence[Tensor],
        t: Tensor,
        marks: Sequence[Tensor | None],
    ) -> tuple[list[Moved], list[Tensor | None]]:
        """The next state, a weight and its slots, of each variable. A table may be held flat.

        `marks` is scratch space: for each table an int32 a row, or None to have it made here. A loop that hands it
        back each step does no work that grows with the table.
        """
        gradients = [
            gradient if kind == "dense" else _mapped(lambda values: values * dials.embedding_multiplier, gradient)
            for gradient, kind in zip(gradients, self.kinds, strict=True)
        ]
        if self._sums_first:
            gradients = [ops.segment_sum(g.values, g.ids, g.size) if isinstance(g, Rows) else g for g in gradients]
        moved, marks = list(states), list(marks)
        for i, gradient in enumerate(_clipped(gradients, dials.clips)):
            owner, update = self.owners[i], self.updates[i]
            mover = _Mover(update, rates[owner], t, dials.numbers[owner], self._squares_first)
            if isinstance(gradient, Rows) and update.idle == "lazy":
                moved[i], marks[i] = mover.lazy(states[i], gradient, marks[i])
            elif isinstance(gradient, Rows):
                moved[i] = mover.full(states[i], gradient)
            elif gradient is not None:
                moved[i] = mover.dense(states[i], gradient)
        return moved, marks


def _mapped(change: Callable[[Tensor], Tensor], gradient: Tensor | Rows | None) -> Tensor | Rows | None:
    if isinstance(gradient, Rows):
        return gradient._replace(values=change(gradient.values))
    return None if gradient is None else change(gradient)


def _clipped(gradients: Sequence[Tensor | Rows | None], clips: Numbers) -> Sequence[Tensor | Rows | None]:
    """Sparse values count as they are listed, before the repeats of an id are summed."""

    def scale(listed: Sequence[Tensor], limit: Tensor) -> Tensor:
        norm = ops.sqrt(sum(ops.sum(values * values) for values in listed))
        return limit / ops.maximum(limit, ops.maximum(norm, 1e-30))

    if "clipvalue" in clips:
        high = clips["clipvalue"]
        gradients = [_mapped(lambda values: ops.minimum(ops.maximum(values, -high), high), g) for g in gradients]
    if "clipnorm" in clips:
        gradients = [_mapped(lambda values: values * scale([values], clips["clipnorm"]), g) for g in gradients]
    if "global_clipnorm" in clips:
        listed = [g.values if isinstance(g, Rows) else g for g in gradients if g is not None]
        shared = scale(listed, clips["global_clipnorm"])
        gradients = [_mapped(lambda values: values * shared, g) for g in gradients]
    return gradients


class _Mover(NamedTuple):
    update: Update
    rate: Tensor
    t: Tensor
    numbers: Numbers
    squares_first: bool

    def decayed(self, weight: Tensor) -> Tensor:
        return weight - self.numbers["weight_decay"] * (self.rate if self.update.decays_by_rate else 1.0) * weight

    def moved(
        self, weight: Tensor, slots: Sequence[Tensor], values: Tensor, summed: Callable[[Tensor], Tensor]
    ) -> Moved:
        gradient = ops.reshape(summed(values), ops.shape(weight))
        square = ops.reshape(summed(values * values), ops.shape(weight)) if self.squares_first else gradient * gradient
        return RULES[self.update.rule].move(weight, slots, Step(gradient, square, self.rate, self.t, self.numbers))

    def dense(self, state: Moved, gradient: Tensor) -> Moved:
        return self.moved(self.decayed(state[0]), state[1:], gradient, lambda values: values)

    def full(self, state: Moved, rows: Rows) -> Moved:
        if self.update.decays_by_rate:
            weight = self.decayed(state[0])
        else:
            # The zero makes the write wait for the gradient. Otherwise XLA copies the table, to let both read it.
            weight = _put(state[0], rows, self.decayed(_take(state[0], rows)) + 0.0 * rows.values)
        new, *slots = self.moved(weight, state[1:], rows.values, lambda v: ops.segment_sum(v, rows.ids, rows.size))
        return _put(weight, rows, _take(new, rows)) if self.update.idle == "state" else new, *slots

    def lazy(self, state: Moved, rows: Rows, marks: Tensor | None) -> tuple[Moved, Tensor]:
        """Repeats of an id all get the summed gradient, so each writes the same new row."""
        count = ops.shape(rows.ids)[0]
        marks = ops.zeros((rows.size,), "int32") if marks is None else marks
        # Whichever repeat writes its position last stands for them all. That finds them with no sort.
        marks = ops.scatter_update(marks, rows.ids[:, None], ops.arange(count, dtype="int32"))
        leader = ops.take(marks, rows.ids, axis=0)
        if self.update.decays_by_rate:
            state = (self.decayed(state[0]), *state[1:])
        weight, *slots = (_take(table, rows) for table in state)
        weight = weight if self.update.decays_by_rate else self.decayed(weight)
        moved = self.moved(weight, slots, rows.values, lambda v: ops.take(ops.segment_sum(v, leader, count), leader, 0))
        return tuple(_put(table, rows, new) for table, new in zip(state, moved, strict=True)), marks


def _as_rows(table: Tensor, rows: Rows) -> Tensor:
    return ops.reshape(table, (rows.size, *rows.values.shape[1:]))


def _take(table: Tensor, rows: Rows) -> Tensor:
    return ops.take(_as_rows(table, rows), rows.ids, axis=0)


def _put(table: Tensor, rows: Rows, values: Tensor) -> Tensor:
    return ops.reshape(ops.scatter_update(_as_rows(table, rows), rows.ids[:, None], values), table.shape)
