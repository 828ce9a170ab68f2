"""Field paths, with EasyRec's selectors: `a.b[0]`, `[-1]`, `[:]`, `[1:3]`, `[name=x]`, `[names[0]>=c]`, `p1;p2`."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from hpo.config.scanner import Node, Tree
from hpo.errors import InputError, suggest

Address = tuple[tuple[str, int | None], ...]
"""One place in a config: a name at each level, with an index where the field is repeated."""

_STEP = re.compile(r"\s*(\w+)(?:\[((?:[^\[\]]|\[[^\[\]]*\])+)\])?\s*(?:\.(?=.)|$)")
_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}


def spell(address: Address) -> str:
    return ".".join(name if index is None else f"{name}[{index}]" for name, index in address)


def nodes_at(root: Node, address: Address) -> list[Node]:
    """Every occurrence of the field. A message that is written twice counts as one, merged, as protobuf reads it."""
    nodes = [root]
    for name, index in address:
        nodes = [child for node in nodes for child in node.children or () if child.name == name]
        if index is not None:
            nodes = nodes[index : index + 1]
    return nodes


def walk(parent: Node, address: Address = ()) -> Iterator[tuple[Address, Node, Node]]:
    """Every field of a config with its address and its parent, in the order of the text."""
    seen: Counter[str] = Counter()
    for node in parent.children or ():
        here = (*address, (node.name, seen[node.name]))
        seen[node.name] += 1
        yield here, node, parent
        if node.children:
            yield from walk(node, here)


def dotted(address: Address) -> str:
    """The names of an address, without its indices."""
    return ".".join(name for name, _ in address)


def resolve(tree: Tree, path: str) -> list[Address]:
    """The places that a path names. Raises when it, or one of its `;` parts, names none."""
    return [address for part in path.split(";") for address in _resolve(tree, tree.root, part)]


def _resolve(tree: Tree, root: Node, path: str) -> list[Address]:
    found: list[tuple[Address, list[Node]]] = [((), [root])]
    for name, selector in _steps(path):
        inner: list[tuple[Address, list[Node]]] = []
        seen: list[str] = []
        for address, parents in found:
            children = [child for parent in parents for child in parent.children or ()]
            seen += [child.name for child in children]
            nodes = [child for child in children if child.name == name]
            if nodes and selector is None:
                inner.append(((*address, (name, None)), nodes))
            elif nodes and selector is not None:
                inner += [
                    ((*address, (name, i)), [nodes[i]]) for i in _select(tree, nodes, selector)
                ]
        if not inner and name in seen:
            raise InputError(
                f"[{selector}] matches none of the {seen.count(name)} {name} in the config."
            )
        if not inner:
            where = spell(found[0][0]) or "the top level"
            raise InputError(
                f"the config has no {name} in {where}. {suggest(name, seen, 'Fields there')} "
                "To tune a field that is left at its default, write it into the config."
            )
        found = inner
    return [address for address, _ in found]


def _steps(path: str) -> list[tuple[str, str | None]]:
    steps: list[tuple[str, str | None]] = []
    position = 0
    while position < len(path) or not steps:
        step = _STEP.match(path, position)
        if step is None:
            raise InputError(
                f"cannot read the path at {path[position:]!r}. Write it like a.b[0].c or a.b[name=x].c."
            )
        steps.append((step[1], step[2]))
        position = step.end()
    return steps


def _select(tree: Tree, nodes: list[Node], selector: str) -> list[int]:
    indices = range(len(nodes))
    if re.fullmatch(r"\s*-?\d+\s*", selector):
        return [indices[int(selector)]] if -len(nodes) <= int(selector) < len(nodes) else []
    if bounds := re.fullmatch(r"\s*(-?\d+)?\s*:\s*(-?\d+)?\s*", selector):
        return list(
            indices[slice(*(None if bound is None else int(bound) for bound in bounds.groups()))]
        )
    test = re.fullmatch(rf"(.+?)({'|'.join(_TESTS)})(.*)", selector)
    if test is None:
        raise InputError(
            f"cannot read the selector [{selector}]. Use an index, a slice, or a test such as name=x."
        )
    return [
        i
        for i in indices
        if _passes(tree, nodes[i], test[1], _TESTS[test[2]], test[3].strip().strip("\"'"))
    ]


def _passes(
    tree: Tree, node: Node, path: str, test: Callable[[Any, Any], bool], wanted: str
) -> bool:
    try:
        held = nodes_at(node, _resolve(tree, node, path)[0])[-1]
    except InputError:
        return False
    if held.children is not None:
        return False
    value = tree.value(held)
    if isinstance(value, bool):
        return test(str(value).lower(), wanted.lower())
    if isinstance(value, str):
        return test(value, wanted)
    try:
        return test(value, float(wanted))
    except ValueError:
        raise InputError(f"{path} is a number, and cannot be compared with {wanted!r}.") from None
