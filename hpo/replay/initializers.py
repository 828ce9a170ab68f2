"""Draws a model's first weights from the initializers of its own graph."""

from collections.abc import Mapping

import tensorflow as tf

from hpo.engine.tensors import Tensor
from hpo.replay.graph import Graph, inputs_of, producer_of
from hpo.replay.interpreter import DISTRIBUTIONS, Interpreter
from hpo.replay.recording import Recording

_ELEMENTWISE_OPS = ("Add", "AddV2", "Mul")


def drawn_variables(recording: Recording, seed: Tensor) -> Mapping[str, Tensor]:
    """Traces the variables that start at random, by name. Tables have their named rows only."""
    graph = recording.initializers
    interpreter = Interpreter(graph, {}, seed, redraws_seeded=True)
    drawn = {}
    for variable in (variable for pack in recording.packs for variable in pack.variables):
        tensor = variable.initial_value
        if tensor is None:
            continue
        named_rows = recording.named_rows.get(variable.name)
        shape_tensor = _shape_of_independent_draws(graph, tensor)
        if named_rows is None:
            (value,) = interpreter.run([tensor], given={})
        elif shape_tensor:
            # A hashed table may have gigabytes of rows that the data never names.
            shape = tf.constant([len(named_rows), *variable.shape[1:]])
            (value,) = interpreter.run([tensor], given={shape_tensor: shape})
        else:
            value = tf.gather(interpreter.run([tensor], given={})[0], named_rows)
        drawn[variable.name] = value
    return drawn


def _shape_of_independent_draws(graph: Graph, tensor: str) -> str | None:
    """The tensor that gives an initializer its shape, if all its elements are drawn alike."""
    node = graph.nodes[producer_of(tensor)]
    if node.op in DISTRIBUTIONS:
        return inputs_of(node)[0]
    if node.op not in _ELEMENTWISE_OPS:
        return None
    arrays = [name for name in inputs_of(node) if not _is_scalar(graph, name)]
    return _shape_of_independent_draws(graph, arrays[0]) if len(arrays) == 1 else None


def _is_scalar(graph: Graph, tensor: str) -> bool:
    node = graph.nodes[producer_of(tensor)]
    if node.op == "Sub":
        return all(_is_scalar(graph, name) for name in inputs_of(node))
    return bool(node.op == "Const" and not node.attr["value"].tensor.tensor_shape.dim)
