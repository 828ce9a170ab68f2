"""One optimizer step over all variables. The engine and `hpo.keras_optimizer` both take it from here.

The order is EasyRec's: embedding multiplier, clipping, summing repeated ids, weight decay, rule.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import ops

from hpo.engine.rules import RULES, Moved, Numbers, Rule, Tensor
from hpo.optim.plan import Plan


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
    clip_norm: Tensor

    @classmethod
    def of(cls, plan: Plan) -> "Dials":
        return cls([dict(update.numbers) for update in plan.updates], plan.embedding_multiplier, plan.clip_norm)


def kind_of(variable: Any) -> str:
    """Which `optimizer_config` entry owns a variable, and whether the multiplier reaches it, depend on this."""
    if "embedding" not in variable.name:
        return "dense"
    return "wide" if "wide" in variable.path else "embedding"


class Stepper:
    """Applies plans of one structure to variables of given kinds."""

    def __init__(self, plan: Plan, kinds: Sequence[str]) -> None:
        self.kinds = kinds
        self.clips = plan.clip_norm > 0
        self.owners = [next(i for i, update in enumerate(plan.updates) if kind in update.owns) for kind in kinds]
        self.rules = [RULES[plan.updates[owner].rule] for owner in self.owners]

    def starts(self, dials: Dials) -> list[list[Tensor]]:
        """For each variable, the number that fills each of its slots at first."""
        return [
            [dials.numbers[owner][start] if isinstance(start, str) else start for start in rule.starts]
            for owner, rule in zip(self.owners, self.rules, strict=True)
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
        if self.clips:
            listed = [g.values if isinstance(g, Rows) else g for g in gradients if g is not None]
            norm = ops.sqrt(sum(ops.sum(values * values) for values in listed))
            scale = dials.clip_norm / ops.maximum(dials.clip_norm, norm)
            gradients = [_mapped(lambda values: values * scale, gradient) for gradient in gradients]
        moved, marks = list(states), list(marks)
        for i, (gradient, rule, owner) in enumerate(zip(gradients, self.rules, self.owners, strict=True)):
            mover = _Mover(rule, rates[owner], t, dials.numbers[owner])
            if isinstance(gradient, Rows) and rule.lazy:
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


class _Mover(NamedTuple):
    rule: Rule
    rate: Tensor
    t: Tensor
    numbers: Numbers

    def decayed(self, weight: Tensor) -> Tensor:
        """Weight decay is not multiplied by the rate."""
        return weight - self.numbers["weight_decay"] * weight

    def moved(self, weight: Tensor, slots: Sequence[Tensor], gradient: Tensor) -> Moved:
        return self.rule.move(weight, ops.reshape(gradient, weight.shape), slots, self.rate, self.t, self.numbers)

    def dense(self, state: Moved, gradient: Tensor) -> Moved:
        return self.moved(self.decayed(state[0]), state[1:], gradient)

    def full(self, state: Moved, rows: Rows) -> Moved:
        """Only the named rows decay, but all take the step."""
        # The zero makes the write wait for the gradient. Otherwise XLA copies the table, to let both read it.
        weight = _put(state[0], rows, self.decayed(_take(state[0], rows)) + 0.0 * rows.values)
        return self.moved(weight, state[1:], ops.segment_sum(rows.values, rows.ids, rows.size))

    def lazy(self, state: Moved, rows: Rows, marks: Tensor | None) -> tuple[Moved, Tensor]:
        """Repeats of an id all get the summed gradient, so each writes the same new row."""
        count = ops.shape(rows.ids)[0]
        marks = ops.zeros((rows.size,), "int32") if marks is None else marks
        # Whichever repeat writes its position last stands for them all. That finds them with no sort.
        marks = ops.scatter_update(marks, rows.ids[:, None], ops.arange(count, dtype="int32"))
        leader = ops.take(marks, rows.ids, axis=0)
        summed = ops.take(ops.segment_sum(rows.values, leader, count), leader, axis=0)
        weight, *slots = (_take(table, rows) for table in state)
        moved = self.rule.move(self.decayed(weight), summed, slots, self.rate, self.t, self.numbers)
        return tuple(_put(table, rows, new) for table, new in zip(state, moved, strict=True)), marks


def _as_rows(table: Tensor, rows: Rows) -> Tensor:
    return ops.reshape(table, (rows.size, *rows.values.shape[1:]))


def _take(table: Tensor, rows: Rows) -> Tensor:
    return ops.take(_as_rows(table, rows), rows.ids, axis=0)


def _put(table: Tensor, rows: Rows, values: Tensor) -> Tensor:
    return ops.reshape(ops.scatter_update(_as_rows(table, rows), rows.ids[:, None], values), table.shape)
