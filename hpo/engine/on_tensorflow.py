"""The engine's seam to TensorFlow. `on_jax` is its twin."""

import contextlib
import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from hpo.engine.rules import Tensor
from hpo.engine.update import Rows

NAME = f"TensorFlow {tf.__version__}"
INSTALL_GPU = 'pip install "tensorflow[and-cuda]"'
HAS_PLAIN_GRAPHS = True

# Recurrent layers keep their steps in tensors of the dtype `variant`, which cannot always be
# batched. The other phrases are those of `pfor`, the converter behind `tf.vectorized_map`.
_VECTORIZATION_MESSAGE = re.compile(
    r"dtype: 'variant'|variant-dtype|DT_VARIANT|loop[ -](in)?variant|\bpfor\b|While loop conversion"
)


def use_cores(cores: int) -> None:
    """Has no effect after the first tensor. XLA runs on the intra-op threads, which all trials share."""
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_inter_op_parallelism_threads(cores)
        tf.config.threading.set_intra_op_parallelism_threads(cores)
        for device in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(device, True)


def gpu() -> str | None:
    for device in tf.config.list_physical_devices("GPU"):
        return str(
            tf.config.experimental.get_device_details(device).get("device_name", device.name)
        )
    return None


def gradient(
    loss: Callable[[Sequence[Tensor]], tuple[Tensor, Any]], weights: Sequence[Tensor], model: Any
) -> Any:
    """The loss, its side result, and a gradient for each weight: `Rows` where it was only looked up."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(weights)
        value, extra = loss(weights)
    return (
        value,
        extra,
        [as_rows(g, w) for g, w in zip(tape.gradient(value, weights), weights, strict=True)],
    )


def as_rows(gradient: Any, weight: Tensor) -> Tensor | Rows | None:
    if isinstance(gradient, tf.IndexedSlices):
        values = tf.ensure_shape(gradient.values, (None, *weight.shape[1:]))
        return Rows(tf.cast(gradient.indices, "int32"), values, weight.shape[0])
    return gradient


def compiled(
    function: Callable[..., Any], xla: bool | None = None, any_shape: bool = False
) -> Callable[..., Any]:
    """Traces once a shape. `xla=None` makes it part of whichever compiled function calls it."""
    traced: Callable[..., Any] = tf.function(
        function, jit_compile=xla, autograph=False, reduce_retracing=any_shape
    )
    return traced


def while_loop(
    going: Callable[..., Tensor], body: Callable[..., Any], start: tuple[Any, ...]
) -> Any:
    return tf.while_loop(going, body, start, parallel_iterations=1)


def take(rows: Tensor, index: Tensor) -> Tensor:
    return tf.gather(rows, index)


def observe(callback: Callable[[Any], None], value: Tensor) -> None:
    """Has a plain graph hand a value to Python each time that it runs."""
    tf.numpy_function(callback, [value], [])


def vectorized(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda stacked: tf.vectorized_map(function, stacked, warn=False)


def listing(function: Any, *arguments: Any) -> str:
    """The operations and constants of a traced function, as text."""
    graph = function.get_concrete_function(*arguments).graph.as_graph_def()
    nodes = [
        node
        for nodes in (graph.node, *(f.node_def for f in graph.library.function))
        for node in nodes
    ]
    constants = (
        zlib.crc32(node.attr["value"].SerializeToString()) if node.op == "Const" else ""
        for node in nodes
    )
    return " ".join(
        sorted(f"{node.op}{constant}" for node, constant in zip(nodes, constants, strict=True))
    )


def is_beyond_xla(error: Exception) -> bool:
    refusals = tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, tf.errors.InternalError
    return isinstance(error, refusals) and bool(re.search("XLA|tf2xla|compile", str(error)))


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, tf.errors.ResourceExhaustedError)


def cannot_vectorize(error: Exception) -> bool:
    """Whether the error says that a model cannot be stacked, though it may train singly."""
    classes = (TypeError, ValueError, NotImplementedError, tf.errors.InvalidArgumentError)
    return isinstance(error, classes) and bool(_VECTORIZATION_MESSAGE.search(str(error)))
