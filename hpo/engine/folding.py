"""A compiled loop that carries a state through the batches of a segment."""

from collections.abc import Callable
from typing import Any

from keras import ops, tree

from hpo.engine.backend import backend
from hpo.engine.batches import Batch, Segment
from hpo.engine.loop import Mode
from hpo.engine.network import Weights
from hpo.engine.rules import Tensor

type Step = Callable[[Weights, Batch, Any], Any]
"""From the weights, a batch and the state so far, to the next state."""


class Fold:
    """Applies a step to each batch of a segment in one call, since a call costs more than a small batch does."""

    def __init__(self, step: Step, mode: Mode, any_shape: bool) -> None:
        self._step = backend.compiled(step, True) if mode is Mode.STEP else step
        self._compiled = backend.compiled(self._loop, mode is Mode.LOOP, any_shape)

    def __call__(self, weights: Weights, segment: Segment, state: Any) -> Any:
        steps = ops.convert_to_tensor(segment.steps, "int32")
        return self._compiled(weights, segment.data, segment.order, steps, state)

    def _loop(self, weights: Weights, data: Batch, order: Tensor, steps: Tensor, state: Any) -> Any:
        def going(i: Tensor, state: Any) -> Tensor:
            return i < steps

        def body(i: Tensor, state: Any) -> tuple[Tensor, Any]:
            batch = tree.map_structure(lambda rows: backend.take(rows, order[i]), data)
            return i + 1, self._step(weights, batch, state)

        _, state = backend.while_loop(going, body, (ops.zeros((), "int32"), state))
        return state
