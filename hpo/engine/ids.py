"""The checks that each id fits its `Embedding`.

`fit` stops at an id that is too large, but XLA reads another row in silence. The training loop
checks the ids that it finds in sparse gradients, and `IdCheck` covers all others.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops

from hpo.engine.backend import backend
from hpo.engine.batches import Batch, Segment
from hpo.engine.folding import Fold
from hpo.engine.mode import Mode
from hpo.engine.network import Network
from hpo.engine.tensors import Tensor, Weights
from hpo.errors import InputError

ID_OUT_OF_RANGE = (
    "an id in the data is too large for its Embedding. Make input_dim larger than the largest id."
)

_TENSORFLOW_GATHER_MESSAGE = re.compile(r"indices\[[\d,]+\] = \d+ is not in \[0,")


@contextmanager
def explaining_id_errors() -> Iterator[None]:
    """Turns the error that TensorFlow raises outside XLA for too large an id into advice."""
    try:
        yield
    except Exception as error:
        if _TENSORFLOW_GATHER_MESSAGE.search(str(error)):
            raise InputError(ID_OUT_OF_RANGE) from error
        raise


class IdCheck:
    """Finds ids that are too large, by running a model only as far as its lookups.

    Nothing uses the results of the rest of the model, so the compiler leaves it out.
    """

    def __init__(self, network: Network, weights: Weights, any_shape: bool) -> None:
        self._network = network
        self._weights = weights
        self._layers = network.embedding_layers()
        mode = Mode.PLAIN if backend.HAS_PLAIN_GRAPHS else Mode.LOOP
        self._fold = Fold(self._look_up, mode, any_shape)
        self._problem = ""

    def has_tables_without_sparse_gradients(self) -> bool:
        """Whether the training loop misses some ids, such as those of a frozen table."""
        variables = self._network.model.trainable_variables
        checked = {id(variables[index]) for index in self._network.sparse_tables}
        return any(id(layer.embeddings) not in checked for layer in self._layers)

    def require_in_range(self, segments: Sequence[Segment]) -> None:
        """Raises `InputError` if any id in these segments is too large for its table."""
        if not self._layers:
            return
        for segment in segments:
            batch_count = self._fold(self._weights, segment, ops.zeros((), "int32"))
            # Reading the result waits for the loop, and so for its callbacks, to end.
            int(batch_count)
        if self._problem:
            raise InputError(self._problem)

    def _look_up(self, weights: Weights, batch: Batch, batch_count: Tensor) -> Tensor:
        def watch(layer: keras.Layer, ids: Tensor) -> None:
            largest_id = ops.max(ids, initial=0)
            backend.observe(functools.partial(self._check_id, layer), largest_id)

        with self._network.watching_lookups(watch):
            self._network.evaluate(weights, batch, metric_state=[])
        return batch_count + 1

    def _check_id(self, layer: keras.Layer, largest_id: Any) -> None:
        """Records a problem. Raised from inside a graph, it would lose its type."""
        if largest_id >= layer.input_dim:
            self._problem = (
                f"the id {int(largest_id)} is too large for its Embedding, {layer.name}, which has "
                f"{layer.input_dim} rows. Make input_dim larger than the largest id."
            )
