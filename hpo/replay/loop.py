"""The training loop of a replayed model, which keeps the weights and their slots in variables.

The engine's usual loop is compiled as a whole, once for each update rule. For a captured model
that would take many seconds each time, and some cannot be compiled at all. So here a plain loop
calls the model, which all rules share, and then a small compiled update. That update would copy
every table at every step if it returned new tensors. It assigns to variables instead, in place.
"""

from collections.abc import Sequence

import tensorflow as tf
from keras import tree

from hpo.engine.batches import Batch, Segment
from hpo.engine.loop import Loop, TrainState, rescale_moments_if_due
from hpo.engine.mode import Mode
from hpo.engine.model import Model
from hpo.engine.tensors import Gradient, Tensor
from hpo.engine.update import Hyperparameters
from hpo.optim.plan import Plan

type Progress = tuple[Tensor, list[Tensor], Tensor]
"""What a step changes besides variables: the steps made, the non-trainable values and the loss."""


def in_variables(state: TrainState) -> TrainState:
    """A trial's first state, with a variable for each array that the optimizer writes."""
    trainable, table_states = tree.map_structure(_variable, (state.trainable, state.table_states))
    return state._replace(trainable=trainable, table_states=table_states)


def _variable(value: Tensor) -> tf.Variable:
    # TensorFlow keeps an int32 variable on the host, where XLA on a GPU cannot reach it.
    return tf.Variable(tf.cast(value, "int64") if value.dtype == tf.int32 else value)


class InPlaceLoop(Loop):
    """Trains one trial at a time, from a state that `in_variables` has made."""

    def __init__(self, network: Model, plan: Plan) -> None:
        super().__init__(network, plan, Mode.PLAIN, stacked=False, any_shape=False)
        self._train = tf.function(self._train_segment, autograph=False)
        self._update = tf.function(self._assign_update, jit_compile=True, autograph=False)

    def advance(
        self,
        state: TrainState,
        hyperparameters: Hyperparameters,
        plans: Sequence[Plan],
        segment: Segment,
        steps_done: int,
    ) -> tuple[TrainState, int]:
        arguments = self.arguments(state, hyperparameters, plans, segment, steps_done)
        steps_made, non_trainable, loss = self._train(*arguments)
        return state._replace(non_trainable=non_trainable, loss=loss), int(steps_made)

    def _train_segment(
        self,
        state: TrainState,
        hyperparameters: Hyperparameters,
        data: Batch,
        order: Tensor,
        rates: Tensor,
        span: Tensor,
    ) -> Progress:
        def keeps_going(step: Tensor, non_trainable: list[Tensor], loss: Tensor) -> Tensor:
            return (step < span[1]) & tf.math.is_finite(loss)

        def train_step(step: Tensor, non_trainable: list[Tensor], loss: Tensor) -> Progress:
            batch = {storage: rows[order[step]] for storage, rows in data.items()}
            weights = self.weights(state._replace(non_trainable=non_trainable), trial=0)
            result = self._network.gradient(weights, batch, None)
            count = tf.cast(span[0] + step + 1, "float32")
            # The update has no use for frozen weights, so it is not handed them.
            variables = state._replace(non_trainable=[])
            self._update(variables, self._gradients_in(result), hyperparameters, rates[step], count)
            return step + 1, result.non_trainable, result.loss

        start = (tf.constant(0), state.non_trainable, state.loss)
        end: Progress = tf.while_loop(keeps_going, train_step, start, parallel_iterations=1)
        return end

    def _assign_update(
        self,
        variables: TrainState,
        gradients: list[Gradient],
        hyperparameters: Hyperparameters,
        rates: Tensor,
        count: Tensor,
    ) -> None:
        """Reads the variables, makes one optimizer step, and writes the results back to them."""
        state = rescale_moments_if_due(tree.map_structure(tf.convert_to_tensor, variables))
        new_values = self._updater.step(
            state.trainable,
            gradients,
            hyperparameters,
            tf.unstack(rates),
            count,
            state.table_states,
        )
        written = tree.flatten((variables.trainable, variables.table_states))
        for variable, value in zip(written, tree.flatten(new_values), strict=True):
            variable.assign(value, read_value=False)
