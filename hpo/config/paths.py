"""Paths to the fields of a config, with EasyRec's selectors.

a.b[0].c, a.b[-1].c     by index
a.b[:].c, a.b[1:3].c    by slice
a.b[name=x].c           by a test of a field inside, which may be a path: [names[0]>=c]
a.b;a.c                 several paths at once
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hpo.config.scanner import Node, Tree
from hpo.errors import InputError, suggest

Address = tuple[tuple[str, int | None], ...]
"""One place in a config: a name at each level, with an index where the field is repeated."""

type _Comparison = Callable[[Any, Any], bool]

_COMPARISONS: dict[str, _Comparison] = {
    # Those of two characters come first, so that ">=" is not read as ">".
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_STEP = re.compile(
    r"""
    \s* (?P<name>\w+)
    (?: \[ (?P<selector> (?: [^\[\]] | \[[^\[\]]*\] )+ ) \] )?      # it may hold brackets itself
    \s* (?: \.(?=.) | $ )                                           # a dot with more, or the end
    """,
    re.VERBOSE,
)
_INDEX = re.compile(r"\s*-?\d+\s*")
_SLICE = re.compile(r"\s*(-?\d+)?\s*:\s*(-?\d+)?\s*")
_TEST = re.compile(rf"(?P<path>.+?)(?P<comparison>{'|'.join(_COMPARISONS)})(?P<wanted>.*)")


class _Place(NamedTuple):
    """An address, and every node that is written at it."""

    address: Address
    nodes: list[Node]


def spell(address: Address) -> str:
    """An address as a path."""
    return ".".join(name if index is None else f"{name}[{index}]" for name, index in address)


def dotted(address: Address) -> str:
    """The names of an address, without its indices."""
    return ".".join(name for name, _ in address)


def nodes_at(root: Node, address: Address) -> list[Node]:
    """Every occurrence of the field at an address.

    A message that is written twice counts as one, merged, as protobuf reads it.
    """
    nodes = [root]
    for name, index in address:
        nodes = [child for node in nodes for child in node.children or () if child.name == name]
        if index is not None:
            nodes = nodes[index : index + 1]
    return nodes


def walk(parent: Node, address: Address = ()) -> Iterator[tuple[Address, Node, Node]]:
    """Every field of a config, in the order of the text: its address, its node and its parent."""
    seen: Counter[str] = Counter()
    for node in parent.children or ():
        here = (*address, (node.name, seen[node.name]))
        seen[node.name] += 1
        yield here, node, parent
        if node.children:
            yield from walk(node, here)


def resolve(tree: Tree, path: str) -> list[Address]:
    """The places that a path names. Raises `InputError` if any of its `;` parts names none."""
    return [place.address for part in path.split(";") for place in _places(tree, tree.root, part)]


def _places(tree: Tree, root: Node, path: str) -> list[_Place]:
    """The places that one path leads to from a node. There is at least one."""
    places = [_Place((), [root])]
    for name, selector in _steps(path):
        inner = [each for place in places for each in _step_into(tree, place, name, selector)]
        if not inner:
            raise _nothing_matches(places, name, selector)
        places = inner
    return places


def _steps(path: str) -> list[tuple[str, str | None]]:
    """The name and the selector of each step of a path."""
    steps: list[tuple[str, str | None]] = []
    position = 0
    while position < len(path) or not steps:
        step = _STEP.match(path, position)
        if step is None:
            raise InputError(
                f"cannot read the path at {path[position:]!r}. "
                "Write it like a.b[0].c or a.b[name=x].c."
            )
        steps.append((step["name"], step["selector"]))
        position = step.end()
    return steps


def _children(place: _Place) -> list[Node]:
    return [child for node in place.nodes for child in node.children or ()]


def _step_into(tree: Tree, place: _Place, name: str, selector: str | None) -> list[_Place]:
    """The places that one step leads to."""
    nodes = [child for child in _children(place) if child.name == name]
    if not nodes:
        return []
    if selector is None:
        return [_Place((*place.address, (name, None)), nodes)]
    return [
        _Place((*place.address, (name, index)), [nodes[index]])
        for index in _selected(tree, nodes, selector)
    ]


def _nothing_matches(places: list[_Place], name: str, selector: str | None) -> InputError:
    names = [child.name for place in places for child in _children(place)]
    if name in names:
        return InputError(
            f"[{selector}] matches none of the {names.count(name)} {name} in the config."
        )
    where = spell(places[0].address) or "the top level"
    return InputError(
        f"the config has no {name} in {where}. {suggest(name, names, 'Fields there')} "
        "To tune a field that is left at its default, write it into the config."
    )


def _selected(tree: Tree, nodes: list[Node], selector: str) -> list[int]:
    """The indices of the nodes that a selector picks."""
    indices = range(len(nodes))
    if _INDEX.fullmatch(selector):
        index = int(selector)
        is_in_range = -len(nodes) <= index < len(nodes)
        return [indices[index]] if is_in_range else []

    bounds = _SLICE.fullmatch(selector)
    if bounds:
        start, stop = (None if bound is None else int(bound) for bound in bounds.groups())
        return list(indices[start:stop])

    test = _TEST.fullmatch(selector)
    if test is None:
        raise InputError(
            f"cannot read the selector [{selector}]. "
            "Use an index, a slice, or a test such as name=x."
        )
    compare = _COMPARISONS[test["comparison"]]
    wanted = test["wanted"].strip().strip("\"'")
    return [
        index for index in indices if _passes(tree, nodes[index], test["path"], compare, wanted)
    ]


def _passes(tree: Tree, node: Node, path: str, compare: _Comparison, wanted: str) -> bool:
    """Whether the scalar at a path inside a node passes a test. One that is absent does not."""
    try:
        first_place = _places(tree, node, path)[0]
    except InputError:
        return False
    tested = first_place.nodes[-1]
    if tested.children is not None:
        return False
    value = tree.value(tested)
    if isinstance(value, bool):
        return compare(str(value).lower(), wanted.lower())
    if isinstance(value, str):
        return compare(value, wanted)
    try:
        return compare(value, float(wanted))
    except ValueError:
        raise InputError(f"{path} is a number, and cannot be compared with {wanted!r}.") from None
