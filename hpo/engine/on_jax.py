"""The engine's seam to JAX. `on_tensorflow` is its twin."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import keras

from hpo.engine.rules import Tensor
from hpo.engine.update import Rows

NAME = f"JAX {jax.__version__}"
INSTALL_GPU = 'pip install "jax[cuda12]"'
HAS_PLAIN_GRAPHS = False

# What `jax.vmap` says of a primitive that has no batching rule, and of a callback to Python.
_VECTORIZATION_MESSAGE = re.compile(r"Batching rule for|vmap is only supported|Cannot `vmap`")


def use_cores(cores: int) -> None:
    """JAX has no setting for this."""


def gpu() -> str | None:
    return next(
        (str(device.device_kind) for device in jax.devices() if device.platform == "gpu"), None
    )


def gradient(
    loss: Callable[[Sequence[Tensor]], tuple[Tensor, Any]], weights: Sequence[Tensor], model: Any
) -> Any:
    """The loss, its side result, and a gradient for each weight: `Rows` where it was only looked up.

    JAX's gradients are dense. So each lookup gets a zero added, and the gradient is taken by that zero.
    """
    places = {id(variable): index for index, variable in enumerate(model.trainable_variables)}
    layers = [
        layer
        for layer in model._flatten_layers()
        if type(layer).call is keras.layers.Embedding.call
    ]
    tables = {
        layer: places[id(layer.embeddings)] for layer in layers if id(layer.embeddings) in places
    }
    shapes: list[tuple[int, tuple[int, ...]]] = []

    def note(table: int, ids: Tensor) -> Tensor:
        shapes.append((table, (*ids.shape, weights[table].shape[1])))
        return jnp.zeros(shapes[-1][1])

    with _lookups_through(note, tables):
        survey = jax.make_jaxpr(lambda values: loss(values)[0])(list(weights)).jaxpr
    read = {id(value) for equation in survey.eqns for value in equation.invars}
    # A table that is also read whole, by tied weights or a regularizer, has a dense gradient.
    tables = {
        layer: table for layer, table in tables.items() if id(survey.invars[table]) not in read
    }
    shapes = [(table, shape) for table, shape in shapes if table in tables.values()]

    def probed(values: Sequence[Tensor], zeros: Sequence[Tensor]) -> tuple[Tensor, Any]:
        named: list[Tensor] = []

        def look_up(table: int, ids: Tensor) -> Tensor:
            named.append(ids.reshape(-1))
            return jnp.take(weights[table], ids, axis=0, mode="clip") + zeros[len(named) - 1]

        with _lookups_through(look_up, tables):
            value, extra = loss(values)
        return value, (extra, named)

    differentiate = jax.value_and_grad(probed, argnums=(0, 1), has_aux=True)
    (value, (extra, named)), (dense, rows) = differentiate(
        list(weights), [jnp.zeros(shape) for _, shape in shapes]
    )
    gradients = [
        g if id(variable) in read else None
        for g, variable in zip(dense, survey.invars, strict=True)
    ]
    for table in {table for table, _ in shapes}:
        uses = [use for use, (used, _) in enumerate(shapes) if used == table]
        values = jnp.concatenate([rows[use].reshape(-1, weights[table].shape[1]) for use in uses])
        gradients[table] = Rows(
            jnp.concatenate([named[use] for use in uses]), values, len(weights[table])
        )
    return value, extra, gradients


@contextmanager
def _lookups_through(
    look_up: Callable[[int, Tensor], Tensor], tables: dict[Any, int]
) -> Iterator[None]:
    def call(layer: Any, inputs: Tensor) -> Tensor:
        return look_up(tables[layer], inputs.astype("int32")).astype(layer.compute_dtype)

    for layer in tables:
        vars(layer)["call"] = partial(call, layer)
    try:
        yield
    finally:
        for layer in tables:
            del vars(layer)["call"]


def as_rows(gradient: Any, weight: Tensor) -> Tensor | Rows | None:
    return gradient


def compiled(
    function: Callable[..., Any], xla: bool | None = None, any_shape: bool = False
) -> Callable[..., Any]:
    """Traces once a shape. `xla=False` leaves it to Python."""
    traced: Callable[..., Any] = function if xla is False else jax.jit(function)
    return traced


def while_loop(
    going: Callable[..., Tensor], body: Callable[..., Any], start: tuple[Any, ...]
) -> Any:
    """Runs in Python unless it is being traced."""
    if isinstance(jax.tree.leaves(start)[-1], jax.core.Tracer):
        return jax.lax.while_loop(lambda state: going(*state), lambda state: body(*state), start)
    while going(*start):
        start = body(*start)
    return start


def take(rows: Tensor, index: Tensor) -> Tensor:
    return jnp.take(rows, index, axis=0, mode="clip")


def observe(callback: Callable[[Any], None], value: Tensor) -> None:
    """Has compiled code hand a value to Python each time that it runs."""
    jax.debug.callback(callback, value)


def vectorized(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    mapped: Callable[[Any], Any] = jax.vmap(function)
    return mapped


def listing(function: Any, *arguments: Any) -> str:
    """The operations and constants of a traced function, as text."""
    return re.sub(r"0x\w+", "", str(jax.make_jaxpr(function)(*arguments)))


def is_beyond_xla(error: Exception) -> bool:
    return False


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


def cannot_vectorize(error: Exception) -> bool:
    """Whether the error says that a model cannot be stacked, though it may train singly."""
    classes = (NotImplementedError, ValueError)
    return isinstance(error, classes) and bool(_VECTORIZATION_MESSAGE.search(str(error)))
