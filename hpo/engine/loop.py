"""The compiled training loop. One is built for each combination of update rules, and serves all its trials."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from hpo.engine.backend import backend
from hpo.engine.batches import Batch, Segment
from hpo.engine.loss_scale import LossScale
from hpo.engine.network import Network, Weights
from hpo.engine.rules import Moved, Tensor
from hpo.engine.update import SMALLEST_SCALE, Dials, Notes, Rows, Stepper
from hpo.optim.plan import Plan


class Mode(enum.Enum):
    LOOP = "the whole loop in XLA"
    STEP = "each step in XLA"
    PLAIN = "a plain graph"


class State(NamedTuple):
    trained: list[Moved]
    """Each weight with its slots. Tables are flat: XLA vectorises a pass over short rows badly."""
    untrained: list[Tensor]
    notes: dict[int, Notes]
    loss_scale: list[LossScale]
    """One item for a model whose loss is scaled, and none for any other."""
    loss: Tensor
    stray: Tensor
    """Whether an id fell outside its table, which XLA would let pass."""


class Loop:
    """With `stacked`, the state, dials and rates have a leading axis of trials, which share each batch."""

    def __init__(
        self, network: Network, plan: Plan, mode: Mode, stacked: bool, any_shape: bool
    ) -> None:
        self._network, self._stacked = network, stacked
        self._variables = network.model.trainable_variables
        self._stepper = Stepper(plan, network.kinds)
        self._step = backend.compiled(self._steps, True) if mode is Mode.STEP else self._steps
        self.run = backend.compiled(self._loop, mode is Mode.LOOP, any_shape)

    def start(self, weights: Weights, plans: Sequence[Plan]) -> tuple[State, Dials]:
        starts = [self._start(weights, Dials.of(plan)) for plan in plans]
        joined = (
            tree.map_structure(lambda *leaves: np.stack(leaves), *starts)
            if self._stacked
            else starts[0]
        )
        state, dials = tree.map_structure(ops.convert_to_tensor, joined)
        return state, dials

    def advance(
        self, state: State, dials: Dials, plans: Sequence[Plan], segment: Segment, done: int
    ) -> tuple[State, int]:
        """Makes the segment's steps, or fewer if every trial has diverged. Gives the new state and the steps made."""
        made, state = self.run(*self.arguments(state, dials, plans, segment, done))
        return state, int(made)

    def arguments(
        self, state: State, dials: Dials, plans: Sequence[Plan], segment: Segment, done: int
    ) -> Any:
        steps = done + np.minimum(np.arange(len(segment.order)), segment.steps - 1)
        # A step that loss scaling skips does not move the schedule on, as under `fit`.
        skipped = (
            np.atleast_1d(state.loss_scale[0].skipped) if state.loss_scale else [0] * len(plans)
        )
        rates = np.array(
            [
                [update.schedule.rates(steps - behind) for update in plan.updates]
                for plan, behind in zip(plans, skipped, strict=True)
            ]
        )
        rates = np.moveaxis(rates if self._stacked else rates[0], -1, 0)
        span = np.array([done, segment.steps], "int32")
        return state, dials, segment.data, segment.order, *map(ops.convert_to_tensor, (rates, span))

    def weights(self, state: State, trial: int) -> Weights:
        weights = [moved[0] for moved in state.trained], state.untrained
        trained, untrained = (
            tree.map_structure(lambda leaf: leaf[trial], weights) if self._stacked else weights
        )
        return self._unflattened(trained), untrained

    def _unflattened(self, trained: Sequence[Tensor]) -> list[Tensor]:
        tables = self._network.tables
        return [
            ops.reshape(w, self._variables[i].shape) if i in tables else w
            for i, w in enumerate(trained)
        ]

    def _start(self, weights: Weights, dials: Dials) -> tuple[State, Dials]:
        tables = self._network.tables
        trained = []
        for i, (weight, starts) in enumerate(
            zip(weights[0], self._stepper.starts(dials), strict=True)
        ):
            weight = ops.reshape(weight, (-1,)) if i in tables else weight
            trained.append(
                (
                    weight,
                    *(np.full(weight.shape, start, self._variables[i].dtype) for start in starts),
                )
            )
        notes = {
            i: own
            for i in tables
            if (own := self._stepper.notes(i, self._variables[i].shape[0], tables[i]))
        }
        scaler = self._network.loss_scaler
        state = State(
            trained, weights[1], notes, [scaler.start()] if scaler else [], np.float32(0), np.False_
        )
        return state, tree.map_structure(np.float32, dials)

    def _loop(
        self, state: State, dials: Dials, data: Batch, index: Tensor, rates: Tensor, span: Tensor
    ) -> Any:
        def going(i: Tensor, state: State) -> Tensor:
            return (i < span[1]) & ops.any(ops.isfinite(state.loss))

        first_scale = state.loss_scale

        def body(i: Tensor, state: State) -> tuple[Tensor, State]:
            batch = tree.map_structure(lambda rows: backend.take(rows, index[i]), data)
            if first_scale:
                updates_made = i - (state.loss_scale[0].skipped - first_scale[0].skipped)
                now = self._rates_at(rates, updates_made)
            else:
                now = rates[i]
            return i + 1, self._step(
                _rescaled(state), dials, now, batch, ops.cast(span[0] + i + 1, "float32")
            )

        return backend.while_loop(going, body, (ops.zeros((), "int32"), state))

    def _rates_at(self, rates: Tensor, position: Tensor) -> Tensor:
        """The row of the table of rates at a position. Stacked trials each have a position of their own."""
        if not self._stacked:
            return rates[position]
        return ops.take_along_axis(rates, position[None, :, None], axis=0)[0]

    def _steps(self, state: State, dials: Dials, rates: Tensor, batch: Batch, t: Tensor) -> State:
        def step(trial: tuple[State, Dials, Tensor]) -> State:
            return self._one_step(*trial, batch, t)

        stepped: State = (backend.vectorized(step) if self._stacked else step)(
            (state, dials, rates)
        )
        return stepped

    def _one_step(
        self, state: State, dials: Dials, rates: Tensor, batch: Batch, t: Tensor
    ) -> State:
        weights = self._unflattened([moved[0] for moved in state.trained]), state.untrained
        scale = None
        if state.loss_scale:
            scale = state.loss_scale[0].scale
            t = t - ops.cast(state.loss_scale[0].skipped, "float32")
        loss, untrained, gradients, sparse = self._network.gradient(weights, batch, scale)
        stray = state.stray
        for i, (ids, values) in sparse.items():
            gradients[i] = Rows(ids, values, self._variables[i].shape[0])
            stray |= ops.max(ids) >= gradients[i].size
        listed = [gradients.get(i) for i in range(len(state.trained))]
        trained, notes = self._stepper.step(
            state.trained, listed, dials, ops.unstack(rates), t, state.notes
        )
        for i, variable in enumerate(self._variables):
            if variable.constraint is not None:
                weight, *slots = trained[i]
                trained[i] = (
                    ops.reshape(
                        variable.constraint(ops.reshape(weight, variable.shape)), weight.shape
                    ),
                    *slots,
                )
        # A stacked trial goes on after it has diverged, so its loss must stay what shows that.
        loss = ops.cast(ops.mean(loss), "float32") + 0.0 * state.loss
        stepped = State(trained, untrained, notes, state.loss_scale, loss, stray)
        return self._unless_overflowed(state, stepped, listed) if state.loss_scale else stepped

    def _unless_overflowed(
        self, before: State, after: State, gradients: Sequence[Tensor | Rows | None]
    ) -> State:
        """The state after a step with a scaled loss. If a gradient overflowed, the update is taken back."""
        assert self._network.loss_scaler
        values = [
            each.values if isinstance(each, Rows) else each
            for each in gradients
            if each is not None
        ]
        is_finite = ops.all(ops.stack([ops.all(ops.isfinite(each)) for each in values]))
        trained, notes = tree.map_structure(
            lambda new, old: ops.where(is_finite, new, old),
            (after.trained, after.notes),
            (before.trained, before.notes),
        )
        loss_scale = self._network.loss_scaler.next(before.loss_scale[0], is_finite)
        return after._replace(trained=trained, notes=notes, loss_scale=[loss_scale])


def _rescaled(state: State) -> State:
    """Once a scale has grown too small, multiplies each into its moment."""
    scaled = [i for i, notes in state.notes.items() if notes.scales]
    if not scaled:
        return state

    def is_due(moments: list[Tensor], scales: list[Tensor]) -> Tensor:
        return ops.min(ops.stack(tree.flatten(scales))) < SMALLEST_SCALE

    def rescale(moments: list[Tensor], scales: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        whole = tree.map_structure(lambda moment, scale: moment * scale[..., None], moments, scales)
        return whole, tree.map_structure(ops.ones_like, scales)

    # A loop that runs once at most. A conditional would copy the tables at every step.
    start = [state.trained[i][1:] for i in scaled], [state.notes[i].scales for i in scaled]
    trained, notes = list(state.trained), dict(state.notes)
    for i, moments, scales in zip(scaled, *backend.while_loop(is_due, rescale, start), strict=True):
        trained[i], notes[i] = (trained[i][0], *moments), notes[i]._replace(scales=tuple(scales))
    return state._replace(trained=trained, notes=notes)
