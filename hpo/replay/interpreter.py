"""Rebuilds a captured graph inside a traced function, with no state of its own.

Most nodes are copied as they are. Variables become values that are handed in, random operations
take a seed, and conditionals and loops are built anew from their bodies.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from hpo.easyrec.manifest import NotReplayableError
from hpo.engine.tensors import Tensor
from hpo.replay import noise
from hpo.replay.graph import SPARSE_SEGMENT_OPS, VARIABLE_OPS, Graph, Node, inputs_of


class Handle(NamedTuple):
    """Stands for a variable among the values of a graph."""

    variable: str


@dataclass(frozen=True)
class PaddedList:
    """The positions or the segment ids of a sparse segment reduction, padded to a fixed length.

    Attributes:
        values: The list and its padding.
        length: How many of the values are real.
        last: The last real value, where that is the same in all batches.
    """

    values: Tensor
    length: Tensor
    last: int


type Value = Tensor | Handle | PaddedList

DISTRIBUTIONS: dict[str, Callable[..., Tensor]] = {
    "RandomUniform": tf.random.stateless_uniform,
    "RandomStandardNormal": tf.random.stateless_normal,
    "TruncatedNormal": tf.random.stateless_truncated_normal,
}
_SEEDED_DISTRIBUTIONS = {
    "StatelessRandomUniform": "RandomUniform",
    "StatelessRandomNormal": "RandomStandardNormal",
    "StatelessTruncatedNormal": "TruncatedNormal",
}
_ASSIGNMENTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Assign": lambda old, value: value,
    "AssignAdd": lambda old, value: old + value,
    "AssignSub": lambda old, value: old - value,
}
_WITHOUT_EFFECT = ("Assert", "NoOp", "PrintV2")


@dataclass
class Interpreter:
    """One pass through a graph.

    Attributes:
        graph: What to rebuild.
        variables: The value of each variable, by name, as the step begins. Every read gives that.
        seed: Two int64 numbers, from which every random operation draws its own stream.
        redraws_seeded: Whether operations with a fixed seed of their own follow `seed` too. Keras
            fixes those of its initializers at random, as it builds a model.
        assigned: The new values of the variables that have been assigned to.
    """

    graph: Graph
    variables: dict[str, Tensor]
    seed: Tensor
    redraws_seeded: bool = False
    assigned: dict[str, Tensor] = field(default_factory=dict, init=False)
    _depth: int = field(default=0, init=False)

    def run(
        self, outputs: Sequence[str], given: Mapping[str, Value], effects: Iterable[str] = ()
    ) -> list[Tensor]:
        """The tensors with these names. The nodes named in `effects` run as well."""
        values = dict(given)
        wanted = [*outputs, *(f"{name}:0" for name in effects)]
        for node in self.graph.needed_for(wanted, given):
            results = self._apply(node, [values[name] for name in inputs_of(node)])
            values |= {f"{node.name}:{index}": result for index, result in enumerate(results)}
        return [self._read(values[name]) for name in outputs]

    def _read(self, value: Value) -> Tensor:
        return self.variables[value.variable] if isinstance(value, Handle) else value

    def _apply(self, node: Node, inputs: list[Value]) -> list[Value]:
        """The outputs of a node. Those that may pass a variable on are dealt with first."""
        kind = node.op
        if kind in VARIABLE_OPS:
            return [Handle(node.name)]
        if kind == "Identity":
            return inputs
        if kind in _WITHOUT_EFFECT:
            return []
        if kind.removesuffix("VariableOp") in _ASSIGNMENTS:
            return self._assign(node, *inputs)
        if kind in ("If", "StatelessIf"):
            return self._branch(node, inputs)
        if kind in ("While", "StatelessWhile"):
            return self._loop(node, inputs)
        if kind in ("PartitionedCall", "StatefulPartitionedCall"):
            return self._call(node.attr["f"].func.name, inputs)
        return self._compute(node, [self._read(value) for value in inputs])

    def _compute(self, node: Node, inputs: list[Any]) -> list[Tensor]:
        kind = node.op
        if self.redraws_seeded:
            kind = _SEEDED_DISTRIBUTIONS.get(kind.removesuffix("V2"), kind)
        if kind == "ReadVariableOp":
            return inputs
        if kind == "ResourceGather":
            return [tf.gather(*inputs, batch_dims=node.attr["batch_dims"].i)]
        if kind == "VariableShape":
            return [tf.shape(inputs[0], tf.as_dtype(node.attr["out_type"].type))]
        if kind in DISTRIBUTIONS:
            dtype = tf.as_dtype(node.attr["dtype"].type)
            if kind == "RandomUniform" and dtype == tf.float32:
                return [noise.uniform(inputs[0], self._seed_of(node))]
            return [DISTRIBUTIONS[kind](inputs[0], self._seed_of(node), dtype=dtype)]
        if kind == "RandomUniformInt":
            shape, low, high = inputs
            return [tf.random.stateless_uniform(shape, self._seed_of(node), low, high, low.dtype)]
        if kind == "RandomShuffle":
            keys = tf.random.stateless_uniform(tf.shape(inputs[0])[:1], self._seed_of(node))
            return [tf.stop_gradient(tf.gather(inputs[0], tf.argsort(keys)))]
        if kind in SPARSE_SEGMENT_OPS and isinstance(inputs[1], PaddedList):
            return [_reduce_padded(kind, *inputs)]
        if kind == "SegmentSum" and tf.get_static_value(inputs[1]) is not None:
            return [_sum_known_segments(inputs[0], tf.get_static_value(inputs[1]))]
        if kind == "Slice":
            # TensorFlow infers a wrong shape from a size that it knows only in part: it takes each
            # unknown for a -1. Adding 0 hides those parts from it.
            return _copy(node, [*inputs[:2], inputs[2] + 0])
        return _copy(node, inputs)

    def _seed_of(self, node: Node) -> Tensor:
        stream = zlib.crc32(node.name.encode())
        return self.seed + tf.constant([stream << 31, 0], "int64")

    def _assign(self, node: Node, handle: Value, value: Value) -> list[Value]:
        if self._depth:
            raise NotReplayableError(f"{node.name} changes a variable in a conditional or a loop")
        assert isinstance(handle, Handle)
        change = _ASSIGNMENTS[node.op.removesuffix("VariableOp")]
        old_value = self.assigned.get(handle.variable, self._read(handle))
        self.assigned[handle.variable] = change(old_value, self._read(value))
        return [self.assigned[handle.variable]]

    def _branch(self, node: Node, inputs: list[Value]) -> list[Value]:
        condition, *arguments = inputs

        def branch(attribute: str) -> Callable[[], list[Tensor]]:
            return lambda: self._call_inside(node.attr[attribute].func.name, arguments)

        known = _known_value(condition)
        if known is not None:
            return branch("then_branch" if known else "else_branch")()
        return list(tf.cond(condition, branch("then_branch"), branch("else_branch")))

    def _loop(self, node: Node, inputs: list[Value]) -> list[Value]:
        """A loop over those of its inputs that are tensors. Variables stay outside, to be read."""
        carried = [index for index, value in enumerate(inputs) if not isinstance(value, Handle)]

        def with_variables(tensors: Sequence[Tensor]) -> list[Value]:
            by_index = dict(zip(carried, tensors, strict=True))
            return [by_index.get(index, value) for index, value in enumerate(inputs)]

        def keeps_going(*tensors: Tensor) -> Tensor:
            return self._call_inside(node.attr["cond"].func.name, with_variables(tensors))[0]

        def body(*tensors: Tensor) -> list[Tensor]:
            results = self._call_inside(node.attr["body"].func.name, with_variables(tensors))
            return [results[index] for index in carried]

        start = [inputs[index] for index in carried]
        shapes = [tf.TensorShape(node.attr["output_shapes"].list.shape[index]) for index in carried]
        return with_variables(tf.while_loop(keeps_going, body, start, shape_invariants=shapes))

    def _call_inside(self, function_name: str, arguments: Sequence[Value]) -> list[Tensor]:
        """Calls the body of a conditional or of a loop."""
        self._depth += 1
        results = self._call(function_name, arguments)
        self._depth -= 1
        return [self._read(result) for result in results]

    def _call(self, function_name: str, arguments: Sequence[Value]) -> list[Value]:
        """The results of a function. Inside one, a tensor is named `node:output:index`."""
        function = self.graph.functions[function_name]
        parameters = [parameter.name for parameter in function.signature.input_arg]
        values: dict[str, Value] = dict(zip(parameters, arguments, strict=True))
        for node in function.node_def:
            inputs = [values[name] for name in node.input if not name.startswith("^")]
            values.update(zip(_output_names(node), self._apply(node, inputs), strict=False))
        return [values[function.ret[result.name]] for result in function.signature.output_arg]


def _known_value(tensor: Tensor) -> Any:
    """The value of a condition on shapes, if those are fixed, and else None.

    The branch that such a condition never takes may not even be valid for these shapes.
    """
    value = tf.get_static_value(tensor)
    if value is not None or tensor.dtype.is_floating or not tensor.op.inputs:
        return value
    inputs = []
    for operand in tensor.op.inputs:
        inputs.append(_known_value(operand))
        if inputs[-1] is None:
            return None
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        outputs = _copy(tensor.op.node_def, [tf.constant(each) for each in inputs])
        return session.run(outputs[tensor.value_index])


def _definition_of(node: Node) -> Any:
    try:
        return tf.compat.v1.get_default_graph().op_def_for_type(node.op)
    except tf.errors.NotFoundError:
        raise NotReplayableError(
            f"its model uses {node.op}, an operation that stock TensorFlow does not have"
        ) from None


def _output_names(node: Node) -> list[str]:
    names = []
    for output in _definition_of(node).output_arg:
        count = 1
        if output.number_attr:
            count = node.attr[output.number_attr].i
        elif output.type_list_attr:
            count = len(node.attr[output.type_list_attr].list.type)
        names += [f"{node.name}:{output.name}:{index}" for index in range(count)]
    return names


def _copy(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """The same operation in the graph that is being traced."""
    definition = _definition_of(node)
    if definition.is_stateful:
        raise NotReplayableError(f"its model uses {node.op}, an operation that keeps a state")
    if node.op == "Const":
        # Made this way, TensorFlow knows the value as it works out shapes.
        return [tf.constant(tf.make_ndarray(node.attr["value"].tensor))]
    attributes = {
        each.name: node.attr[each.name] for each in definition.attr if each.name in node.attr
    }
    graph = tf.compat.v1.get_default_graph()
    return list(graph.create_op(node.op, inputs, attrs=attributes).outputs)


def _reduce_padded(kind: str, rows: Tensor, positions: PaddedList, segments: PaddedList) -> Tensor:
    """A sparse segment reduction in fixed shapes, which XLA can compile."""
    picked = tf.gather(rows, positions.values)
    segment_count = segments.last + 1
    known_ids = tf.get_static_value(segments.values)
    if known_ids is not None and np.array_equal(known_ids, np.arange(segment_count)):
        return picked
    is_real = tf.range(segments.values.shape[0]) < segments.length
    # An unsorted segment sum drops the rows whose id is negative.
    ids = tf.where(is_real, segments.values, -1)
    sums = tf.math.unsorted_segment_sum(picked, ids, segment_count)
    if kind == "SparseSegmentSum":
        return sums
    counts = tf.math.unsorted_segment_sum(tf.ones_like(ids, picked.dtype), ids, segment_count)
    counts = tf.reshape(tf.maximum(counts, 1), [-1] + [1] * (picked.shape.rank - 1))
    return sums / (counts if kind == "SparseSegmentMean" else tf.sqrt(counts))


def _sum_known_segments(rows: Tensor, ids: Any) -> Tensor:
    """A segment sum whose ids are the same in all batches, in a form that XLA can compile."""
    if np.array_equal(ids, np.arange(len(ids))):
        return rows
    return tf.math.unsorted_segment_sum(rows, ids, int(ids[-1]) + 1)
