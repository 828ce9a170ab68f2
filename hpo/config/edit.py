"""Splices changes into a text-proto. Every byte outside the changed fields stays."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hpo.config.paths import Address, nodes_at
from hpo.config.scanner import Node, Tree

Fields = Sequence[tuple[str, "str | Fields"]]
"""A message to write: names with literals or further messages."""

_Splice = tuple[int, int, str]


class Change(NamedTuple):
    """A new value for one field. It needs no schema to apply, and survives JSON."""

    address: Address
    value: str | Fields | None
    """A literal (a `[list]` too), a whole message, or None to remove the field."""
    rename: str | None = None
    """The field's new name, when one member of a oneof takes the place of another."""

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> Change:
        return cls(tuple((name, index) for name, index in stored[0]), *stored[1:])


def apply(tree: Tree, changes: Iterable[Change]) -> str:
    """The text with the changes made. A field that is absent is added at the end of its parent."""
    editor = _Editor(tree)
    splices = [splice for change in changes for splice in editor.splices(change)]
    pieces, position = [], 0
    for start, end, text in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [tree.text[position:start], text]
        position = max(position, end)
    return "".join(pieces) + tree.text[position:]


class _Editor:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.text = tree, tree.text
        line_end = re.search(r"\r?\n", self.text)
        self.newline = line_end[0] if line_end else "\n"

    def splices(self, change: Change) -> list[_Splice]:
        nodes = nodes_at(self.tree.root, change.address)
        name = change.rename or change.address[-1][0]
        if change.value is None:
            return [self._remove(node) for node in nodes]
        parents = nodes_at(self.tree.root, change.address[:-1])
        if not nodes:
            return [self._append(parents[-1], name, change.value)]
        last = nodes[-1]
        if isinstance(change.value, str) and not change.value.startswith("["):
            return [(last.value_start, last.value_end, change.value)]
        colon = ":" in self.text[last.start : last.value_start]
        written = self._write(
            name, change.value, self._indent(last), self._unit(parents[-1], last), colon
        )
        earlier = {node.start: node for node in nodes if node.start != last.start}
        return [*map(self._remove, earlier.values()), (last.start, last.end, written)]

    def _line_start(self, position: int) -> int:
        return self.text.rfind("\n", 0, position) + 1

    def _indent(self, node: Node) -> str | None:
        """The white space before a field that starts its line; None for one that does not."""
        before = self.text[self._line_start(node.start) : node.start].lstrip("\ufeff")
        return None if before.strip() else before

    def _unit(self, parent: Node, node: Node) -> str | None:
        """One level of indentation, as used around this field; None where messages are written on one line."""
        if node.children and "\n" not in self.tree.literal(node):
            return None
        for outer, inner in ((node, (node.children or [node])[0]), (parent, node)):
            small, large = self._indent(outer), self._indent(inner)
            if (
                small is not None
                and large is not None
                and large.startswith(small)
                and large != small
            ):
                return large[len(small) :]
        return "  "

    def _write(
        self, name: str, value: str | Fields, indent: str | None, unit: str | None, colon: bool
    ) -> str:
        if isinstance(value, str):
            return f"{name}: {value}"
        head = f"{name}: {{" if colon else f"{name} {{"
        if indent is None or unit is None:
            return " ".join(
                [head, *(self._write(*field, None, None, colon) for field in value), "}"]
            )
        lines = [indent + unit + self._write(*field, indent + unit, unit, colon) for field in value]
        return self.newline.join([head, *lines, indent + "}"])

    def _append(self, parent: Node, name: str, value: str | Fields) -> _Splice:
        if not parent.children:
            inside = parent.value_start + (parent is not self.tree.root)
            return inside, inside, f" {self._write(name, value, None, None, False)} "
        last = parent.children[-1]
        indent = self._indent(last)
        rest = re.compile(r"[ \t]*[,;]?[ \t]*(#[^\n]*?)?(?=\r?\n|\Z)").match(self.text, last.end)
        if indent is None or rest is None:
            return last.end, last.end, " " + self._write(name, value, None, None, False)
        written = self._write(name, value, indent, self._unit(parent, last), False)
        return rest.end(), rest.end(), self.newline + indent + written

    def _remove(self, node: Node) -> _Splice:
        separator = re.compile(r"\s*[,;]").match(self.text, node.end)
        end = separator.end() if separator else node.end
        blank = re.compile(r"[ \t]*(?=\r?\n)").match(self.text, end)
        line_start = self._line_start(node.start)
        if blank and line_start and self._indent(node) is not None:
            return (
                line_start - (2 if self.text.endswith("\r\n", 0, line_start) else 1),
                blank.end(),
                "",
            )
        return node.start, end, ""
