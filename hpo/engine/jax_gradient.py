"""Gradients on JAX, with sparse ones for embedding tables.

JAX's own gradients are dense, which costs a pass over a whole table at every step. So the result
of each lookup gets a tensor of zeros added, and the loss is differentiated by those zeros. That
gives a row of the gradient for each id that was looked up.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras

from hpo.engine import internals
from hpo.engine.tensors import Gradient, SparseGradient, Tensor

type Loss = Callable[[Sequence[Tensor]], tuple[Tensor, Any]]
"""A function from the trainable weights to the loss and an auxiliary result."""
type Tables = dict[keras.Layer, int]
"""For each `Embedding`, the index of its table among the trainable weights."""


class _Lookup(NamedTuple):
    """One call of an `Embedding`."""

    table: int
    result_shape: tuple[int, ...]


def gradient(
    loss: Loss, weights: Sequence[Tensor], model: keras.Model
) -> tuple[Tensor, Any, list[Gradient]]:
    """The two results of `loss`, and the gradient of the first by each weight.

    The gradient of a table that was only looked up is sparse.
    """
    tables = _trainable_tables(model)
    lookups, read_whole = _survey(loss, weights, tables)
    # A table that is also read whole, by tied weights or a regularizer, has a dense gradient.
    tables = {layer: table for layer, table in tables.items() if table not in read_whole}
    lookups = [lookup for lookup in lookups if lookup.table not in read_whole]

    def loss_with_zeros(values: Sequence[Tensor], zeros: Sequence[Tensor]) -> tuple[Tensor, Any]:
        seen_ids: list[Tensor] = []

        def look_up(table: int, ids: Tensor) -> Tensor:
            own_zeros = zeros[len(seen_ids)]
            seen_ids.append(ids.reshape(-1))
            return jnp.take(weights[table], ids, axis=0, mode="clip") + own_zeros

        with _replacing_lookups(look_up, tables):
            value, auxiliary = loss(values)
        return value, (auxiliary, seen_ids)

    differentiate = jax.value_and_grad(loss_with_zeros, argnums=(0, 1), has_aux=True)
    zeros = [jnp.zeros(lookup.result_shape) for lookup in lookups]
    results, (by_weight, by_lookup) = differentiate(list(weights), zeros)
    value, (auxiliary, ids_by_lookup) = results

    gradients = [dense if index in read_whole else None for index, dense in enumerate(by_weight)]
    for table in {lookup.table for lookup in lookups}:
        table_rows, width = weights[table].shape
        uses = [use for use, lookup in enumerate(lookups) if lookup.table == table]
        values = jnp.concatenate([by_lookup[use].reshape(-1, width) for use in uses])
        ids = jnp.concatenate([ids_by_lookup[use] for use in uses])
        gradients[table] = SparseGradient(ids, values, table_rows)
    return value, auxiliary, gradients


def _trainable_tables(model: keras.Model) -> Tables:
    """The trainable layers that look up ids with Keras's own `Embedding.call`."""
    indices = {id(variable): index for index, variable in enumerate(model.trainable_variables)}
    return {
        layer: indices[id(layer.embeddings)]
        for layer in internals.all_layers(model)
        if type(layer).call is keras.layers.Embedding.call and id(layer.embeddings) in indices
    }


def _survey(
    loss: Loss, weights: Sequence[Tensor], tables: Tables
) -> tuple[list[_Lookup], set[int]]:
    """Traces the loss with each lookup replaced by zeros.

    Returns the lookups in order, and the indices of the weights that the loss reads all the same.
    """
    lookups = []

    def record(table: int, ids: Tensor) -> Tensor:
        result_shape = (*ids.shape, weights[table].shape[1])
        lookups.append(_Lookup(table, result_shape))
        return jnp.zeros(result_shape)

    with _replacing_lookups(record, tables):
        jaxpr = jax.make_jaxpr(lambda values: loss(values)[0])(list(weights)).jaxpr
    operands = {id(operand) for equation in jaxpr.eqns for operand in equation.invars}
    read_whole = {index for index, weight in enumerate(jaxpr.invars) if id(weight) in operands}
    return lookups, read_whole


@contextmanager
def _replacing_lookups(look_up: Callable[[int, Tensor], Tensor], tables: Tables) -> Iterator[None]:
    """While this lasts, each of the layers calls `look_up` with its table's index and its ids."""

    def call(layer: keras.Layer, inputs: Tensor) -> Tensor:
        return look_up(tables[layer], inputs.astype("int32")).astype(layer.compute_dtype)

    for layer in tables:
        vars(layer)["call"] = partial(call, layer)
    try:
        yield
    finally:
        for layer in tables:
            del vars(layer)["call"]
