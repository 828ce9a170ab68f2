"""The check that each id fits its `Embedding`. `fit` stops at one that does not, but XLA reads another row instead."""

import functools
from collections.abc import Sequence
from typing import Any

from keras import ops

from hpo.engine.backend import backend
from hpo.engine.batches import Batch, Segment
from hpo.engine.folding import Fold
from hpo.engine.loop import Mode
from hpo.engine.network import Network, Weights
from hpo.engine.rules import Tensor
from hpo.errors import InputError


class IdCheck:
    """Runs a model only as far as its lookups. Nothing uses the rest of it, so the compiler leaves that out."""

    def __init__(self, network: Network, weights: Weights, any_shape: bool) -> None:
        self._network, self._weights = network, weights
        self._layers = network.embedding_layers()
        self._fold = Fold(
            self._look_up, Mode.PLAIN if backend.HAS_PLAIN_GRAPHS else Mode.LOOP, any_shape
        )
        self._fault = ""

    def has_tables_without_sparse_gradients(self) -> bool:
        """Whether the training loop misses some ids. It checks those that it finds in sparse gradients."""
        variables = self._network.model.trainable_variables
        checked = {id(variables[index]) for index in self._network.tables}
        return any(id(layer.embeddings) not in checked for layer in self._layers)

    def require_in_range(self, segments: Sequence[Segment]) -> None:
        if not self._layers:
            return
        for segment in segments:
            # Reading the result waits for the loop to end.
            int(self._fold(self._weights, segment, ops.zeros((), "int32")))
        if self._fault:
            raise InputError(self._fault)

    def _look_up(self, weights: Weights, batch: Batch, count: Tensor) -> Tensor:
        def see(layer: Any, ids: Tensor) -> None:
            backend.observe(functools.partial(self._note, layer), ops.max(ids, initial=0))

        with self._network.showing_lookups(see):
            self._network.evaluate(weights, batch, [])
        return count + 1

    def _note(self, layer: Any, largest_id: Any) -> None:
        if largest_id >= layer.input_dim:
            self._fault = (
                f"the id {int(largest_id)} is too large for its Embedding, {layer.name}, which has "
                f"{layer.input_dim} rows. Make input_dim larger than the largest id."
            )
