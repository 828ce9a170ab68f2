"""The compiled training loop.

One loop is built for each combination of update rules, and it serves all trials that use them.
Hyperparameters and learning rates reach it as tensors, so a new trial compiles nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops, tree

from hpo.engine.backend import backend
from hpo.engine.batches import Batch, Segment
from hpo.engine.loss_scale import LossScale
from hpo.engine.mode import Mode
from hpo.engine.model import BackwardPass, Model
from hpo.engine.rules import VariableState
from hpo.engine.tensors import Gradient, SparseGradient, Tensor, Weights, values_of
from hpo.engine.update import Hyperparameters, Updater
from hpo.engine.variable_update import SMALLEST_MOMENT_SCALE, TableState
from hpo.optim.plan import Plan


class TrainState(NamedTuple):
    """All that changes while a trial trains."""

    trainable: list[VariableState]
    """Each weight with its slots. Tables are flat, since XLA is slow over many short rows."""
    non_trainable: list[Tensor]
    table_states: dict[int, TableState]
    loss_scale: list[LossScale]
    """One item for a model whose loss is scaled, and none for any other.

    It is a list because the state of a compiled loop cannot hold None.
    """
    loss: Tensor
    """The training loss of the last step. Once it is not finite, it stays so."""
    saw_id_out_of_range: Tensor
    """Whether an id fell outside its table, which XLA would let pass."""


class LoopArguments(NamedTuple):
    """The arguments of one call of `Loop.run`, which trains on one segment."""

    state: TrainState
    hyperparameters: Hyperparameters
    data: Batch
    order: Tensor
    rates: Tensor
    """Learning rates, indexed by step, then by trial if they are stacked, and then by update."""
    span: Tensor
    """Two numbers: the steps made before this call, and the steps to make in it."""


class Loop:
    """Trains a network under plans that share the structure of the given one.

    A `stacked` loop trains several trials at once on the same batches. Its state and its
    hyperparameters then have a leading axis of trials.

    Attributes:
        run: The compiled loop. It takes the fields of `LoopArguments`, and returns the number of
            steps made and the new state.
    """

    def __init__(
        self, network: Model, plan: Plan, mode: Mode, stacked: bool, any_shape: bool
    ) -> None:
        self._network = network
        self._stacked = stacked
        self._variables = network.variables
        self._updater = Updater(plan, network.kinds, network.multiplied)
        self._step = self._step_all_trials
        if mode is Mode.STEP:
            self._step = backend.compiled(self._step_all_trials, xla=True)
        self.run = backend.compiled(self._run, xla=mode is Mode.LOOP, any_shape=any_shape)

    def start(self, weights: Weights, plans: Sequence[Plan]) -> tuple[TrainState, Hyperparameters]:
        """The first state and the hyperparameters of one trial for each plan, as tensors."""
        trials = [self._start_trial(weights, Hyperparameters.of(plan)) for plan in plans]
        if self._stacked:
            start = tree.map_structure(lambda *leaves: np.stack(leaves), *trials)
        else:
            start = trials[0]
        state, hyperparameters = tree.map_structure(ops.convert_to_tensor, start)
        return state, hyperparameters

    def advance(
        self,
        state: TrainState,
        hyperparameters: Hyperparameters,
        plans: Sequence[Plan],
        segment: Segment,
        steps_done: int,
    ) -> tuple[TrainState, int]:
        """Trains on a segment, and returns the new state and the number of steps made.

        It makes fewer steps than the segment has only if every trial has diverged.
        """
        arguments = self.arguments(state, hyperparameters, plans, segment, steps_done)
        steps_made, state = self.run(*arguments)
        return state, int(steps_made)

    def arguments(
        self,
        state: TrainState,
        hyperparameters: Hyperparameters,
        plans: Sequence[Plan],
        segment: Segment,
        steps_done: int,
    ) -> LoopArguments:
        """What `run` needs to train on a segment. The schedules are evaluated here, in NumPy."""
        # The segment's padding repeats the rate of its last real step.
        steps = steps_done + np.minimum(np.arange(len(segment.order)), segment.steps - 1)
        # As under `fit`, a step that loss scaling skips does not move the schedule on.
        skipped_steps = np.zeros(len(plans), "int32")
        if state.loss_scale:
            skipped_steps = np.atleast_1d(state.loss_scale[0].skipped_steps)
        rates_by_trial = [
            [update.schedule.rates(steps - skipped) for update in plan.updates]
            for plan, skipped in zip(plans, skipped_steps, strict=True)
        ]
        rates = np.array(rates_by_trial if self._stacked else rates_by_trial[0])
        return LoopArguments(
            state,
            hyperparameters,
            segment.data,
            segment.order,
            rates=ops.convert_to_tensor(np.moveaxis(rates, -1, 0)),
            span=ops.convert_to_tensor(np.array([steps_done, segment.steps], "int32")),
        )

    def weights(self, state: TrainState, trial: int) -> Weights:
        """The weights of one trial, in the shapes of the model's variables."""
        weights = _weights_in(state)
        if self._stacked:
            weights = tree.map_structure(lambda leaf: leaf[trial], weights)
        return self._unflattened(weights)

    def _unflattened(self, weights: Weights) -> Weights:
        trainable = list(weights.trainable)
        for index in self._network.sparse_tables:
            trainable[index] = ops.reshape(trainable[index], self._variables[index].shape)
        return Weights(trainable, weights.non_trainable)

    def _start_trial(
        self, weights: Weights, hyperparameters: Hyperparameters
    ) -> tuple[TrainState, Hyperparameters]:
        trainable = []
        table_states = {}
        for index, weight in enumerate(weights.trainable):
            variable = self._variables[index]
            if index in self._network.sparse_tables:
                weight = ops.reshape(weight, (-1,))
                table_state = self._updater.initial_table_state(
                    index, variable.shape[0], self._network.sparse_tables[index]
                )
                if table_state is not None:
                    table_states[index] = table_state
            slots = [
                np.full(weight.shape, value, variable.dtype)
                for value in self._updater.initial_slots(index, hyperparameters)
            ]
            trainable.append((weight, *slots))
        scaler = self._network.loss_scaler
        state = TrainState(
            trainable,
            weights.non_trainable,
            table_states,
            loss_scale=[scaler.start()] if scaler else [],
            loss=np.float32(0),
            saw_id_out_of_range=np.False_,
        )
        return state, tree.map_structure(np.float32, hyperparameters)

    def _run(
        self,
        start: TrainState,
        hyperparameters: Hyperparameters,
        data: Batch,
        order: Tensor,
        rates: Tensor,
        span: Tensor,
    ) -> tuple[Tensor, TrainState]:
        def keeps_going(step: Tensor, state: TrainState) -> Tensor:
            return (step < span[1]) & ops.any(ops.isfinite(state.loss))

        def train_step(step: Tensor, state: TrainState) -> tuple[Tensor, TrainState]:
            batch = tree.map_structure(lambda rows: backend.take(rows, order[step]), data)
            if start.loss_scale:
                skipped = state.loss_scale[0].skipped_steps - start.loss_scale[0].skipped_steps
                step_rates = self._rates_at(rates, step - skipped)
            else:
                step_rates = rates[step]
            count = ops.cast(span[0] + step + 1, "float32")
            state = rescale_moments_if_due(state)
            return step + 1, self._step(state, hyperparameters, step_rates, batch, count)

        first_step = ops.zeros((), "int32")
        steps_made, end = backend.while_loop(keeps_going, train_step, (first_step, start))
        return steps_made, end

    def _rates_at(self, rates: Tensor, position: Tensor) -> Tensor:
        """The rates of the step at a position. Stacked trials each have a position of their own."""
        if not self._stacked:
            return rates[position]
        return ops.take_along_axis(rates, position[None, :, None], axis=0)[0]

    def _step_all_trials(
        self,
        state: TrainState,
        hyperparameters: Hyperparameters,
        rates: Tensor,
        batch: Batch,
        count: Tensor,
    ) -> TrainState:
        if not self._stacked:
            return self._step_trial(state, hyperparameters, rates, batch, count)

        def step_trial(trial: tuple[TrainState, Hyperparameters, Tensor]) -> TrainState:
            return self._step_trial(*trial, batch, count)

        new_state: TrainState = backend.vectorized(step_trial)((state, hyperparameters, rates))
        return new_state

    def _step_trial(
        self,
        state: TrainState,
        hyperparameters: Hyperparameters,
        rates: Tensor,
        batch: Batch,
        count: Tensor,
    ) -> TrainState:
        """One training step of one trial. `count` is the number of the step, counted from 1."""
        scale = None
        if state.loss_scale:
            scale = state.loss_scale[0].scale
            count = count - ops.cast(state.loss_scale[0].skipped_steps, "float32")
        weights = self._unflattened(_weights_in(state))
        result = self._network.gradient(weights, batch, scale)

        gradients = self._gradients_in(result)
        saw_id_out_of_range = state.saw_id_out_of_range
        for index, (ids, _) in result.sparse.items():
            saw_id_out_of_range |= ops.max(ids) >= self._variables[index].shape[0]

        trainable, table_states = self._updater.step(
            state.trainable,
            gradients,
            hyperparameters,
            ops.unstack(rates),
            count,
            state.table_states,
        )
        # A stacked trial goes on after it has diverged. Adding 0 times the last loss keeps a NaN.
        loss = ops.cast(ops.mean(result.loss), "float32") + 0.0 * state.loss
        new_state = TrainState(
            self._constrained(trainable),
            result.non_trainable,
            table_states,
            state.loss_scale,
            loss,
            saw_id_out_of_range,
        )
        if state.loss_scale:
            return self._undo_on_overflow(state, new_state, gradients)
        return new_state

    def _gradients_in(self, result: BackwardPass) -> list[Gradient]:
        """The gradient of each trainable variable."""
        gradients = [result.dense.get(index) for index in range(len(self._variables))]
        for index, (ids, values) in result.sparse.items():
            gradients[index] = SparseGradient(ids, values, self._variables[index].shape[0])
        return gradients

    def _constrained(self, states: list[VariableState]) -> list[VariableState]:
        """The states after each variable's Keras constraint, if it has one."""
        constrained = []
        for variable, (weight, *slots) in zip(self._variables, states, strict=True):
            if variable.constraint is not None:
                projected = variable.constraint(ops.reshape(weight, variable.shape))
                weight = ops.reshape(projected, weight.shape)
            constrained.append((weight, *slots))
        return constrained

    def _undo_on_overflow(
        self, before: TrainState, after: TrainState, gradients: list[Gradient]
    ) -> TrainState:
        """The state after a step with a scaled loss, which is taken back if it overflowed."""
        assert self._network.loss_scaler
        finite_flags = [ops.all(ops.isfinite(values)) for values in values_of(gradients)]
        is_finite = ops.all(ops.stack(finite_flags))
        trainable, table_states = tree.map_structure(
            lambda new, old: ops.where(is_finite, new, old),
            (after.trainable, after.table_states),
            (before.trainable, before.table_states),
        )
        loss_scale = self._network.loss_scaler.next(before.loss_scale[0], is_finite)
        return after._replace(
            trainable=trainable, table_states=table_states, loss_scale=[loss_scale]
        )


def _weights_in(state: TrainState) -> Weights:
    """The state's weights without their slots. Tables are still flat."""
    return Weights([weight for weight, *_ in state.trainable], state.non_trainable)


def rescale_moments_if_due(state: TrainState) -> TrainState:
    """Once any scale of Adam's moments is too small, multiplies each scale into its moment."""
    indices = [index for index, table in state.table_states.items() if table.moment_scales]
    if not indices:
        return state

    def is_due(moments: list[Tensor], scales: list[Tensor]) -> Tensor:
        return ops.min(ops.stack(tree.flatten(scales))) < SMALLEST_MOMENT_SCALE

    def rescale(moments: list[Tensor], scales: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        true_moments = tree.map_structure(
            lambda moment, scale: moment * scale[..., None], moments, scales
        )
        return true_moments, tree.map_structure(ops.ones_like, scales)

    all_moments = [state.trainable[index][1:] for index in indices]
    all_scales = [state.table_states[index].moment_scales for index in indices]
    # This loop runs once at most. A conditional would copy the tables at every step.
    all_moments, all_scales = backend.while_loop(is_due, rescale, (all_moments, all_scales))

    trainable = list(state.trainable)
    table_states = dict(state.table_states)
    for index, moments, scales in zip(indices, all_moments, all_scales, strict=True):
        table = trainable[index][0]
        trainable[index] = (table, *moments)
        table_states[index] = table_states[index]._replace(moment_scales=tuple(scales))
    return state._replace(trainable=trainable, table_states=table_states)
