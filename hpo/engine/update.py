"""One optimizer step over all variables, for both the engine and `hpo.keras_optimizer`.

The order is EasyRec's: the embedding multiplier, clipping, summing the repeats of an id, weight
decay, and then the rule.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from hpo.engine.clipping import clipped
from hpo.engine.rules import RULES, Numbers, VariableState
from hpo.engine.tensors import Gradient, SparseGradient, Tensor, map_values
from hpo.engine.variable_update import TableState, VariableUpdate
from hpo.optim.plan import Plan

ROWS_PER_LOOKUP_TO_SCALE = 8
"""Scaled moments pay only where a table has over this many rows for each id that a step reads."""


class Hyperparameters(NamedTuple):
    """The numbers of a plan, but for its learning rates.

    Compiled code takes them as tensors, so new values need no new compilation.
    """

    numbers: Sequence[Numbers]
    """Those of the rule, for each of the plan's updates."""
    embedding_multiplier: Tensor
    clips: Numbers

    @classmethod
    def of(cls, plan: Plan) -> Hyperparameters:
        numbers = [
            {name: float(value) for name, value in update.numbers.items()}
            for update in plan.updates
        ]
        return cls(numbers, plan.embedding_multiplier, dict(plan.clips))


def kind_of(variable: keras.Variable) -> str:
    """Whether a variable is `dense`, an `embedding` table, or the `wide` table of a model.

    The kind decides which of a plan's updates owns it, and whether the multiplier reaches it.
    """
    if "embedding" not in variable.name:
        return "dense"
    return "wide" if "wide" in variable.path else "embedding"


class Updater:
    """Updates variables of the given kinds, under any plan with the structure of the given one."""

    def __init__(
        self, plan: Plan, kinds: Sequence[str], multiplied: Sequence[bool] | None = None
    ) -> None:
        """`multiplied` says which variables the multiplier reaches, if not all embeddings."""
        self._updates = plan.updates
        self._multiplied = multiplied or [kind != "dense" for kind in kinds]
        self._owners = [_owner_of(kind, plan) for kind in kinds]
        # On TensorFlow, Keras 3 keeps a table's gradient sparse, and squares each repeat of an id
        # by itself unless a global clip is set. On JAX its gradients are dense from the start.
        on_tensorflow = keras.backend.backend() == "tensorflow"
        self._squares_each_repeat = (
            plan.is_keras_3 and on_tensorflow and "global_clipnorm" not in plan.clips
        )
        self._makes_gradients_dense = plan.is_keras_3 and not on_tensorflow

    def initial_slots(self, index: int, hyperparameters: Hyperparameters) -> list[Tensor]:
        """The number that fills each slot of the variable at `index`, before the first step."""
        owner = self._owners[index]
        numbers = hyperparameters.numbers[owner]
        rule = RULES[self._updates[owner].rule]
        return [numbers[value] if isinstance(value, str) else value for value in rule.initial_slots]

    def initial_table_state(self, index: int, rows: int, ids_per_step: int) -> TableState | None:
        """The first state of the table at `index`, or None if its update needs none."""
        update = self._updates[self._owners[index]]
        batch_positions = np.zeros(rows, "int32")
        if update.idle == "lazy":
            return TableState(batch_positions)
        is_full_adam = update.rule == "adam" and update.idle == "full"
        if is_full_adam and rows > ROWS_PER_LOOKUP_TO_SCALE * ids_per_step:
            return TableState(batch_positions, moment_scales=(np.float32(1), np.float32(1)))
        return None

    def step(
        self,
        states: Sequence[VariableState],
        gradients: Sequence[Gradient],
        hyperparameters: Hyperparameters,
        rates: Sequence[Tensor],
        count: Tensor,
        table_states: Mapping[int, TableState],
    ) -> tuple[list[VariableState], dict[int, TableState]]:
        """The next state of each variable, and of each table.

        Args:
            states: The weight and slots of each variable.
            gradients: The gradient of each variable.
            hyperparameters: The numbers of the plan.
            rates: The learning rate of each of the plan's updates.
            count: The number of this update, counted from 1.
            table_states: By the variable's index. It may be empty, but a loop that hands the
                states back at each step is spared work that grows with the tables.
        """
        new_states = list(states)
        new_table_states = dict(table_states)
        for index, gradient in enumerate(self._prepared(gradients, hyperparameters)):
            if gradient is None:
                continue
            owner = self._owners[index]
            update = VariableUpdate(
                self._updates[owner],
                rates[owner],
                count,
                hyperparameters.numbers[owner],
                self._squares_each_repeat,
            )
            state = states[index]
            table_state = table_states.get(index)
            if not isinstance(gradient, SparseGradient):
                state = update.dense(state, gradient)
            elif self._updates[owner].idle == "lazy":
                if table_state is None:
                    table_state = TableState(ops.zeros((gradient.table_rows,), "int32"))
                state, new_table_states[index] = update.lazy(state, gradient, table_state)
            elif table_state is not None:
                state, new_table_states[index] = update.scaled_adam(state, gradient, table_state)
            else:
                state = update.all_rows(state, gradient)
            new_states[index] = state
        return new_states, new_table_states

    def _prepared(
        self, gradients: Sequence[Gradient], hyperparameters: Hyperparameters
    ) -> list[Gradient]:
        """The gradients after the embedding multiplier and clipping."""

        def multiply(values: Tensor) -> Tensor:
            return values * hyperparameters.embedding_multiplier

        prepared = []
        for gradient, is_multiplied in zip(gradients, self._multiplied, strict=True):
            if is_multiplied:
                gradient = map_values(multiply, gradient)
            if self._makes_gradients_dense and isinstance(gradient, SparseGradient):
                gradient = ops.segment_sum(gradient.values, gradient.ids, gradient.table_rows)
            prepared.append(gradient)
        return clipped(prepared, hyperparameters.clips)


def _owner_of(kind: str, plan: Plan) -> int:
    """The index of the first of the plan's updates that owns variables of this kind."""
    owners = [index for index, update in enumerate(plan.updates) if kind in update.owns]
    return owners[0]
