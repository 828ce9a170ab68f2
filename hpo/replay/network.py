"""A captured EasyRec model as pure functions of its weights."""

import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from hpo.engine.model import BackwardPass, VariableSpec
from hpo.engine.tensors import Tensor, Weights
from hpo.replay.initializers import drawn_variables
from hpo.replay.interpreter import Interpreter, Value
from hpo.replay.layout import INTEGERS, IS_REGULAR, Row
from hpo.replay.recording import Phase, Recording

CACHED_SEEDS = 4


class Step(NamedTuple):
    """What the model computes from one training batch. Its lists follow the order of the packs."""

    loss: Tensor
    gradients: list[Tensor]
    """Of each trained pack. That of a pack of tables has a row for each id of the batch."""
    state: list[Tensor]
    """The new value of each pack that the model itself changes."""


class ReplayedNetwork:
    """A recording's model. Its weights are its packs, followed by the seed of its noise.

    The attributes are those of `hpo.engine.model.Model`.
    """

    loss_scaler = None

    def __init__(self, recording: Recording, kinds_by_block: Sequence[str]) -> None:
        """`kinds_by_block` has a kind of variable for each optimizer block, which only it owns."""
        self._recording = recording
        self._packs = recording.packs
        self._trained = [pack for pack in self._packs if pack.key.role == "trained"]
        self.variables = [
            VariableSpec(pack.shape(recording.named_rows), pack.key.dtype) for pack in self._trained
        ]
        self.kinds = [kinds_by_block[pack.key.block or 0] for pack in self._trained]
        self.multiplied = [pack.key.is_multiplied for pack in self._trained]
        lookups = recording.training.layout.lookups
        self.sparse_tables = {
            index: sum(slot.capacity for slot in lookups[index])
            for index, pack in enumerate(self._trained)
            if pack.is_table
        }
        self._lock = threading.Lock()
        self._cached_weights = functools.lru_cache(maxsize=CACHED_SEEDS)(self._drawn_weights)
        self._draw = tf.function(functools.partial(drawn_variables, recording), autograph=False)
        self.use_xla(False)

    def use_xla(self, xla: bool) -> None:
        """Says whether XLA is to compile the step for regular batches."""
        self._regular_step = _shared(functools.partial(self._step, is_regular=True), xla)
        self._any_step = _shared(functools.partial(self._step, is_regular=False))

    def initial_weights(self, seed: int) -> Weights:
        """The weights that the graph's own initializers give under a seed."""
        with self._lock:
            return self._cached_weights(seed)

    def first_weights(self) -> Weights:
        """The weights that EasyRec started from in the capture."""
        return self._weights_from({}, seed=0)

    def first_steps(self, noise: Mapping[str, np.ndarray]) -> Iterator[Step]:
        """The capture's first step, by each form of the model that training will use.

        `noise` holds the results of EasyRec's random operations, by the names of their tensors.
        """
        phase = self._recording.training
        weights = self.first_weights()
        *packs, seed = [*weights.trainable, *weights.non_trainable]
        batch = {storage: tf.constant(row) for storage, row in phase.row(0).items()}
        forms = {}
        if phase.layout.regular_batches:
            forms[True] = self._regular_step
        if phase.layout.regular_batches < phase.layout.batches:
            forms[False] = self._any_step
        for is_regular, step in forms.items():
            if noise:
                step = _shared(functools.partial(self._step, is_regular=is_regular, noise=noise))
            # Called from a graph, as the loop will call it, it is compiled once for both.
            caller = tf.function(lambda *arguments, step=step: step(*arguments), autograph=False)
            yield caller(self._looked_up(phase, packs, batch), batch, seed)

    def gradient(self, weights: Weights, batch: Row, scale: Tensor | None) -> BackwardPass:
        layout = self._recording.training.layout
        arrays = [*weights.trainable, *weights.non_trainable]
        *packs, seed = arrays
        arguments = (self._looked_up(self._recording.training, packs, batch), batch, seed)
        if layout.regular_batches == layout.batches:
            step = self._regular_step(*arguments)
        elif layout.regular_batches:
            step = tf.cond(
                batch[INTEGERS][IS_REGULAR] > 0,
                lambda: self._regular_step(*arguments),
                lambda: self._any_step(*arguments),
            )
        else:
            step = self._any_step(*arguments)

        new_state = iter(step.state)
        untrained = list(zip(self._packs, packs, strict=True))[len(self._trained) :]
        non_trainable = [
            next(new_state) if pack.key.role == "state" else array for pack, array in untrained
        ]
        dense, sparse = {}, {}
        for index, gradient in enumerate(step.gradients):
            if index in self.sparse_tables:
                sparse[index] = (layout.ids(index, batch), gradient)
            else:
                dense[index] = gradient
        next_seed = seed + tf.constant([0, 1], "int64")
        return BackwardPass(step.loss, [*non_trainable, next_seed], dense, sparse)

    def _looked_up(self, phase: Phase, packs: Sequence[Tensor], batch: Row) -> list[Tensor]:
        """The packs, with each pack of tables replaced by its rows for the batch's ids."""
        return [
            tf.gather(array, phase.layout.ids(index, batch))
            if index in phase.layout.lookups
            else array
            for index, array in enumerate(packs)
        ]

    def _step(
        self,
        arrays: Sequence[Tensor],
        batch: Row,
        seed: Tensor,
        is_regular: bool,
        noise: Mapping[str, Tensor] | None = None,
    ) -> Step:
        """Traces one training step, on what `_looked_up` gives."""
        manifest = self._recording.manifest
        interpreter, given = self._prepared(
            self._recording.training, arrays, batch, seed, is_regular
        )
        given |= noise or {}
        (loss,) = interpreter.run([manifest.loss], given, effects=manifest.assignments)
        trained = list(arrays[: len(self._trained)])
        gradients = [
            tf.ensure_shape(tf.convert_to_tensor(gradient), array.shape)
            for gradient, array in zip(
                tf.gradients(loss, trained, unconnected_gradients="zero"), trained, strict=True
            )
        ]
        variables = interpreter.variables | interpreter.assigned
        if manifest.global_step in variables:
            variables[manifest.global_step] += 1
        state = [
            tf.ensure_shape(pack.joined(variables), array.shape)
            for pack, array in zip(self._packs, arrays, strict=True)
            if pack.key.role == "state"
        ]
        return Step(tf.reduce_sum(loss), gradients, state)

    def metric_arguments(self, weights: Weights, batch: Row) -> dict[str, Tensor]:
        """Traces the model for evaluation. It gives what the metric takes, such as predictions."""
        phase = self._recording.evaluation
        *packs, seed = [*weights.trainable, *weights.non_trainable]
        arrays = self._looked_up(phase, packs, batch)
        interpreter, given = self._prepared(phase, arrays, batch, seed, is_regular=False)
        tensors = self._recording.manifest.metric.tensors
        return dict(zip(tensors, interpreter.run(list(tensors.values()), given), strict=True))

    def _prepared(
        self, phase: Phase, arrays: Sequence[Tensor], batch: Row, seed: Tensor, is_regular: bool
    ) -> tuple[Interpreter, dict[str, Value]]:
        """An interpreter that holds the variables, and the tensors that it is to be given."""
        variables: dict[str, Tensor] = {}
        for pack, array in zip(self._packs, arrays, strict=True):
            if not pack.is_table:
                variables |= pack.split(array)
        first_row = phase.row(0) if is_regular else None
        given = phase.layout.tensors(batch, dict(enumerate(arrays)), first_row)
        return Interpreter(phase.graph, variables, seed), given

    def _drawn_weights(self, seed: int) -> Weights:
        # The steps count up from 0, so this stream is apart from theirs.
        return self._weights_from(self._draw(tf.constant([seed, -1], "int64")), seed)

    def _weights_from(self, drawn: Mapping[str, Tensor], seed: int) -> Weights:
        """Weights with these values. Other variables start as they did in the capture."""
        arrays = []
        for pack in self._packs:
            names = [variable.name for variable in pack.variables if variable.name not in drawn]
            fixed = {name: self._recording.first_value(name) for name in names}
            arrays.append(pack.joined({**drawn, **fixed}))
        count = len(self._trained)
        return Weights(arrays[:count], [*arrays[count:], tf.constant([seed, 0], "int64")])


def _shared(function: Callable[..., Step], xla: bool = False) -> Callable[..., Step]:
    """A traced function that the loops of all update rules call, and none takes a copy of."""
    traced: Callable[..., Step] = tf.function(
        function, jit_compile=xla, autograph=False, experimental_attributes={"_noinline": True}
    )
    return traced
