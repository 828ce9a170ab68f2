"""A compiled loop that carries a state through the batches of a segment, for inference."""

from collections.abc import Callable
from typing import Any

from keras import ops, tree

from hpo.engine.backend import backend
from hpo.engine.batches import Batch, Segment
from hpo.engine.mode import Mode
from hpo.engine.tensors import Tensor, Weights

type FoldStep = Callable[[Weights, Batch, Any], Any]
"""A function from the weights, a batch and the state so far to the next state."""


class Fold:
    """Like `functools.reduce` over the batches of a segment, but in one compiled call."""

    def __init__(self, step: FoldStep, mode: Mode, any_shape: bool) -> None:
        self._step = backend.compiled(step, xla=True) if mode is Mode.STEP else step
        self._compiled = backend.compiled(self._run, xla=mode is Mode.LOOP, any_shape=any_shape)

    def __call__(self, weights: Weights, segment: Segment, state: Any) -> Any:
        """The state after the last batch of the segment."""
        steps = ops.convert_to_tensor(segment.steps, "int32")
        return self._compiled(weights, segment.data, segment.order, steps, state)

    def _run(self, weights: Weights, data: Batch, order: Tensor, steps: Tensor, start: Any) -> Any:
        def keeps_going(step: Tensor, state: Any) -> Tensor:
            return step < steps

        def add_batch(step: Tensor, state: Any) -> tuple[Tensor, Any]:
            batch = tree.map_structure(lambda rows: backend.take(rows, order[step]), data)
            return step + 1, self._step(weights, batch, state)

        first_step = ops.zeros((), "int32")
        _, end = backend.while_loop(keeps_going, add_batch, (first_step, start))
        return end
