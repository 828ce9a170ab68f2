"""The model side of a captured graph, and what can be told from its structure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

type Node = Any
"""A `NodeDef` of TensorFlow."""

VARIABLE_OPS = ("VarHandleOp", "VariableV2")
GATHER_OPS = ("ResourceGather", "GatherV2")
SPARSE_SEGMENT_OPS = ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")


class Use(NamedTuple):
    """A node that takes a tensor, and as which of its inputs."""

    node: Node
    position: int


def inputs_of(node: Node) -> list[str]:
    """The full names of the tensors that a node takes. Control dependencies are left out."""
    names = [name for name in node.input if not name.startswith("^")]
    return [name if ":" in name else f"{name}:0" for name in names]


def producer_of(tensor: str) -> str:
    """The name of the node that makes a tensor."""
    return tensor.partition(":")[0]


class Graph:
    """Nodes in the order in which EasyRec made them. Tensors that no node makes are inputs.

    Attributes:
        nodes: By name.
        functions: The bodies of its conditionals and loops, by name.
    """

    def __init__(self, path: Path) -> None:
        graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
        self.nodes: dict[str, Node] = {node.name: node for node in graph_def.node}
        self.functions = {each.signature.name: each for each in graph_def.library.function}
        self._uses: dict[str, list[Use]] = defaultdict(list)
        for node in graph_def.node:
            for position, tensor in enumerate(inputs_of(node)):
                self._uses[tensor].append(Use(node, position))

    def is_input(self, tensor: str) -> bool:
        return producer_of(tensor) not in self.nodes

    def uses(self, tensor: str) -> Iterator[Use]:
        """What takes a tensor, directly or through `Identity` nodes."""
        for use in self._uses[tensor]:
            if use.node.op == "Identity":
                yield from self.uses(f"{use.node.name}:0")
            else:
                yield use

    def needed_for(self, tensors: Iterable[str], given: Collection[str]) -> list[Node]:
        """The nodes that must run, in order, to make some tensors when others are given."""
        needed = set()
        waiting = list(tensors)
        while waiting:
            tensor = waiting.pop()
            name = producer_of(tensor)
            if tensor not in given and name not in needed:
                needed.add(name)
                waiting += inputs_of(self.nodes[name])
        return [node for name, node in self.nodes.items() if name in needed]

    def lookups_of(self, variable: str) -> list[Node] | None:
        """The nodes that look up rows of a variable by ids from the data.

        It is None if the variable is read in any other way as well.
        """
        uses = list(self.uses(f"{variable}:0"))
        if all(self._gathers_rows(use) and self.is_input(inputs_of(use.node)[1]) for use in uses):
            return [use.node for use in uses]
        return None

    def bears_padding(self, tensor: str) -> bool:
        """Whether extra rows at the end of a tensor would change no result.

        That holds for looked-up rows that are only ever picked by position, and for the two lists
        of a sparse segment reduction, whose padding the interpreter leaves out.
        """
        uses = list(self.uses(tensor))
        if self.is_input(tensor):
            return bool(uses) and all(self._is_list_of_reduction(use) for use in uses)
        return all(self._gathers_rows(use) or _is_data_of_reduction(use) for use in uses)

    def _is_list_of_reduction(self, use: Use) -> bool:
        lists = inputs_of(use.node)[1:]
        return (
            use.node.op in SPARSE_SEGMENT_OPS
            and use.position > 0
            and all(self.is_input(name) and len(self._uses[name]) == 1 for name in lists)
        )

    def _gathers_rows(self, use: Use) -> bool:
        node = use.node
        if node.op not in GATHER_OPS or use.position != 0:
            return False
        if "batch_dims" in node.attr and node.attr["batch_dims"].i:
            return False
        if node.op == "ResourceGather":
            return True
        axis = self.nodes.get(producer_of(inputs_of(node)[2]))
        if axis is None or axis.op != "Const":
            return False
        return bool(tf.make_ndarray(axis.attr["value"].tensor) == 0)


def _is_data_of_reduction(use: Use) -> bool:
    return use.node.op in SPARSE_SEGMENT_OPS and use.position == 0
