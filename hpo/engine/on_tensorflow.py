"""What the engine needs from TensorFlow. `on_jax` has the same functions."""

import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from hpo.engine.tensors import Gradient, SparseGradient, Tensor

NAME = f"TensorFlow {tf.__version__}"
INSTALL_GPU = 'pip install "tensorflow[and-cuda]"'
HAS_PLAIN_GRAPHS = True
"""Whether a traced function can run without XLA."""

_ALREADY_STARTED_MESSAGE = "cannot be modified after"
_XLA_MESSAGE = re.compile("XLA|tf2xla|compile")
# Recurrent layers keep their steps in tensors of the dtype `variant`, which cannot always be
# batched. The other phrases are those of `pfor`, the converter behind `tf.vectorized_map`.
_VECTORIZATION_MESSAGE = re.compile(
    r"dtype: 'variant'|variant-dtype|DT_VARIANT|loop[ -](in)?variant|\bpfor\b|While loop conversion"
)


def use_cores(cores: int) -> None:
    """Sets the size of the thread pools, and lets GPU memory grow as it is needed.

    XLA runs on the intra-op threads, which all trials share. Once the process has made a tensor,
    TensorFlow's settings are fixed, and this leaves them as they are.

    One thread for each operation would speed up small plain graphs. But the setting holds for the
    whole process, and it makes the XLA loop take half as long again.
    """
    try:
        tf.config.threading.set_inter_op_parallelism_threads(cores)
        tf.config.threading.set_intra_op_parallelism_threads(cores)
        for device in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(device, True)
    except RuntimeError as error:
        if _ALREADY_STARTED_MESSAGE not in str(error):
            raise


def gpu() -> str | None:
    """The name of the first GPU that TensorFlow sees, or None."""
    devices = tf.config.list_physical_devices("GPU")
    if not devices:
        return None
    details = tf.config.experimental.get_device_details(devices[0])
    return str(details.get("device_name", devices[0].name))


def gradient(
    loss: Callable[[Sequence[Tensor]], tuple[Tensor, Any]],
    weights: Sequence[Tensor],
    model: keras.Model,
) -> tuple[Tensor, Any, list[Gradient]]:
    """The two results of `loss`, and the gradient of the first by each weight.

    The gradient of a table that was only looked up is sparse. Only JAX needs the `model` for that.
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(weights)
        value, auxiliary = loss(weights)
    native_gradients = tape.gradient(value, weights)
    gradients = [
        as_gradient(native, weight)
        for native, weight in zip(native_gradients, weights, strict=True)
    ]
    return value, auxiliary, gradients


def as_gradient(native: Any, weight: Tensor) -> Gradient:
    """TensorFlow's gradient of a weight, with `IndexedSlices` turned into a `SparseGradient`."""
    if not isinstance(native, tf.IndexedSlices):
        return native
    values = tf.ensure_shape(native.values, (None, *weight.shape[1:]))
    return SparseGradient(tf.cast(native.indices, "int32"), values, weight.shape[0])


def compiled(
    function: Callable[..., Any], xla: bool | None = None, any_shape: bool = False
) -> Callable[..., Any]:
    """The function, traced once for each shape of its arguments, or for all with `any_shape`.

    With `xla=None`, it becomes part of whichever compiled function calls it.
    """
    traced: Callable[..., Any] = tf.function(
        function, jit_compile=xla, autograph=False, reduce_retracing=any_shape
    )
    return traced


def while_loop(
    condition: Callable[..., Tensor], body: Callable[..., Any], start: tuple[Any, ...]
) -> Any:
    """Applies `body` to the values of `start` for as long as `condition` holds."""
    return tf.while_loop(condition, body, start, parallel_iterations=1)


def take(rows: Tensor, positions: Tensor) -> Tensor:
    """The rows at these positions."""
    return tf.gather(rows, positions)


def observe(callback: Callable[[Any], None], value: Tensor) -> None:
    """Has a plain graph hand a value to Python each time that it runs."""
    tf.numpy_function(callback, [value], [])


def vectorized(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The function, mapped over the leading axis of every tensor in its argument."""
    return lambda stacked: tf.vectorized_map(function, stacked, warn=False)


def listing(function: Any, *arguments: Any) -> str:
    """The operations of a traced function as sorted text, with a checksum of each constant."""
    graph = function.get_concrete_function(*arguments).graph.as_graph_def()
    nodes = list(graph.node)
    for inner_function in graph.library.function:
        nodes.extend(inner_function.node_def)
    return " ".join(sorted(_node_text(node) for node in nodes))


def _node_text(node: Any) -> str:
    if node.op == "Const":
        return f"Const{zlib.crc32(node.attr['value'].SerializeToString())}"
    return str(node.op)


def is_beyond_xla(error: Exception) -> bool:
    """Whether the error says that XLA cannot compile a function, which a plain graph may run."""
    classes = (
        tf.errors.InvalidArgumentError,
        tf.errors.UnimplementedError,
        tf.errors.InternalError,
    )
    return isinstance(error, classes) and bool(_XLA_MESSAGE.search(str(error)))


def is_out_of_memory(error: Exception) -> bool:
    """Whether the error says that the device's memory ran out."""
    return isinstance(error, tf.errors.ResourceExhaustedError)


def cannot_vectorize(error: Exception) -> bool:
    """Whether the error says that a model cannot be stacked, though it may train singly."""
    classes = (TypeError, ValueError, NotImplementedError, tf.errors.InvalidArgumentError)
    return isinstance(error, classes) and bool(_VECTORIZATION_MESSAGE.search(str(error)))
