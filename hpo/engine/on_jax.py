"""What the engine needs from JAX. `on_tensorflow` has the same functions."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from hpo.engine import jax_gradient
from hpo.engine.tensors import Gradient, Tensor

NAME = f"JAX {jax.__version__}"
INSTALL_GPU = 'pip install "jax[cuda13]"'
HAS_PLAIN_GRAPHS = False
"""Whether a traced function can run without XLA."""

_MEMORY_ADDRESS = re.compile(r"0x\w+")
# What `jax.vmap` says of a primitive that has no batching rule, and of a callback to Python.
_VECTORIZATION_MESSAGE = re.compile(r"Batching rule for|vmap is only supported|Cannot `vmap`")

gradient = jax_gradient.gradient


def use_cores(cores: int) -> None:
    """Does nothing, since JAX has no setting for the size of its thread pools."""


def gpu() -> str | None:
    """The name of the first GPU that JAX sees, or None."""
    names = [str(device.device_kind) for device in jax.devices() if device.platform == "gpu"]
    return names[0] if names else None


def as_gradient(native: Any, weight: Tensor) -> Gradient:
    """JAX's gradient of a weight, which is dense and needs no change."""
    return native


def compiled(
    function: Callable[..., Any], xla: bool | None = None, any_shape: bool = False
) -> Callable[..., Any]:
    """The function, traced once for each shape of its arguments, whatever `any_shape` says.

    With `xla=False`, it is left to run in Python.
    """
    if xla is False:
        return function
    traced: Callable[..., Any] = jax.jit(function)
    return traced


def while_loop(
    condition: Callable[..., Tensor], body: Callable[..., Any], start: tuple[Any, ...]
) -> Any:
    """Applies `body` to the values of `start` for as long as `condition` holds.

    The loop runs in Python unless it is being traced.
    """
    is_traced = isinstance(jax.tree.leaves(start)[-1], jax.core.Tracer)
    if is_traced:
        return jax.lax.while_loop(
            lambda values: condition(*values), lambda values: body(*values), start
        )
    values = start
    while condition(*values):
        values = body(*values)
    return values


def take(rows: Tensor, positions: Tensor) -> Tensor:
    """The rows at these positions."""
    return jnp.take(rows, positions, axis=0, mode="clip")


def observe(callback: Callable[[Any], None], value: Tensor) -> None:
    """Has compiled code hand a value to Python each time that it runs."""
    jax.debug.callback(callback, value)


def vectorized(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The function, mapped over the leading axis of every tensor in its argument."""
    mapped: Callable[[Any], Any] = jax.vmap(function)
    return mapped


def listing(function: Any, *arguments: Any) -> str:
    """The operations and constants of a traced function, as text that is the same in every run."""
    jaxpr = jax.make_jaxpr(function)(*arguments)
    return _MEMORY_ADDRESS.sub("", str(jaxpr))


def is_beyond_xla(error: Exception) -> bool:
    """Always false, since JAX has no plain graph to fall back on."""
    return False


def is_out_of_memory(error: Exception) -> bool:
    """Whether the error says that the device's memory ran out."""
    return "RESOURCE_EXHAUSTED" in str(error)


def cannot_vectorize(error: Exception) -> bool:
    """Whether the error says that a model cannot be stacked, though it may train singly."""
    classes = (NotImplementedError, ValueError)
    return isinstance(error, classes) and bool(_VECTORIZATION_MESSAGE.search(str(error)))
