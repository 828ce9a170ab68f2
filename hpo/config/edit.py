"""Splices changes into a text-proto. Every byte outside the changed fields stays."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hpo.config.paths import Address, nodes_at
from hpo.config.scanner import Node, Tree

type Fields = Sequence[tuple[str, str | Fields]]
"""A message to write: names with literals or further messages."""

DEFAULT_INDENT_UNIT = "  "

_LINE_END = re.compile(r"\r?\n")
_SEPARATOR = re.compile(r"\s*[,;]")
_BLANK_TO_LINE_END = re.compile(r"[ \t]*(?=\r?\n)")
_REST_OF_LINE = re.compile(
    r"""
    [ \t]* [,;]? [ \t]* (?:\#[^\n]*?)?      # at most a separator and a comment
    (?= \r?\n | \Z )
    """,
    re.VERBOSE,
)


class Change(NamedTuple):
    """A new value for one field. It needs no schema to apply, and survives JSON."""

    address: Address
    value: str | Fields | None
    """A literal (a `[list]` too), a whole message, or None to remove the field."""
    rename: str | None = None
    """The field's new name, when one member of a oneof takes the place of another."""

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> Change:
        """Restores a change from JSON, which has turned its tuples into lists."""
        steps, *rest = stored
        address = tuple((name, index) for name, index in steps)
        return cls(address, *rest)


class _Splice(NamedTuple):
    """Text that takes the place of a span."""

    start: int
    end: int
    text: str


class _Layout(NamedTuple):
    """How to write a message so that it looks like the text around it."""

    indent: str | None = None
    """The white space before its first line; None if it does not start a line."""
    unit: str | None = None
    """One further level of indentation; None where messages are written on one line."""
    has_colon: bool = False
    """Whether to write `name: {` or `name {`."""


def apply(tree: Tree, changes: Iterable[Change]) -> str:
    """The text with the changes made. A field that is absent is added at the end of its parent."""
    editor = _Editor(tree)
    splices = [splice for change in changes for splice in editor.splices(change)]
    # The sort is stable, so fields that are added at one place keep their order.
    splices.sort(key=lambda splice: (splice.start, splice.end))
    pieces = []
    position = 0
    for splice in splices:
        pieces += [tree.text[position : splice.start], splice.text]
        position = max(position, splice.end)
    pieces.append(tree.text[position:])
    return "".join(pieces)


class _Editor:
    """Turns changes into splices, in the style of the text that they go into."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._text = tree.text
        line_end = _LINE_END.search(tree.text)
        self._newline = line_end[0] if line_end else "\n"

    def splices(self, change: Change) -> list[_Splice]:
        """The splices that make one change."""
        nodes = nodes_at(self._tree.root, change.address)
        if change.value is None:
            return [self._remove(node) for node in nodes]
        old_name, _ = change.address[-1]
        name = change.rename or old_name
        parent = nodes_at(self._tree.root, change.address[:-1])[-1]
        if not nodes:
            return [self._append(parent, name, change.value)]

        # Where a field is written more than once, protobuf takes the last scalar.
        last = nodes[-1]
        if isinstance(change.value, str) and not change.value.startswith("["):
            return [_Splice(last.value_start, last.value_end, change.value)]

        # Lists and messages would be merged with the earlier ones, so those must go.
        has_colon = ":" in self._text[last.start : last.value_start]
        layout = _Layout(self._indent(last), self._unit(parent, last), has_colon)
        replacement = _Splice(last.start, last.end, self._written(name, change.value, layout))
        earlier = {node.start: node for node in nodes if node.start != last.start}
        return [*map(self._remove, earlier.values()), replacement]

    def _append(self, parent: Node, name: str, value: str | Fields) -> _Splice:
        """Adds a field after the parent's last one, on a line of its own if that has one."""
        if not parent.children:
            is_top_level = parent is self._tree.root
            inside = parent.value_start if is_top_level else parent.value_start + 1
            return _Splice(inside, inside, f" {self._written(name, value, _Layout())} ")
        last = parent.children[-1]
        indent = self._indent(last)
        rest_of_line = _REST_OF_LINE.match(self._text, last.end)
        if indent is None or rest_of_line is None:
            return _Splice(last.end, last.end, f" {self._written(name, value, _Layout())}")
        written = self._written(name, value, _Layout(indent, self._unit(parent, last)))
        line_end = rest_of_line.end()
        return _Splice(line_end, line_end, self._newline + indent + written)

    def _remove(self, node: Node) -> _Splice:
        """Removes a field with its separator, and its line if nothing else is on it."""
        separator = _SEPARATOR.match(self._text, node.end)
        end = separator.end() if separator else node.end
        blank = _BLANK_TO_LINE_END.match(self._text, end)
        line_start = self._line_start(node.start)
        if blank is None or line_start == 0 or self._indent(node) is None:
            return _Splice(node.start, end, "")
        # The line end before it goes, and its own stays for any field that is added there.
        previous_end = "\r\n" if self._text.endswith("\r\n", 0, line_start) else "\n"
        return _Splice(line_start - len(previous_end), blank.end(), "")

    def _written(self, name: str, value: str | Fields, layout: _Layout) -> str:
        """A field as text."""
        if isinstance(value, str):
            return f"{name}: {value}"
        head = f"{name}: {{" if layout.has_colon else f"{name} {{"
        if layout.indent is None or layout.unit is None:
            fields = [self._written(*field, layout) for field in value]
            return " ".join([head, *fields, "}"])
        deeper = layout.indent + layout.unit
        inner_layout = _Layout(deeper, layout.unit, layout.has_colon)
        lines = [deeper + self._written(*field, inner_layout) for field in value]
        return self._newline.join([head, *lines, layout.indent + "}"])

    def _line_start(self, position: int) -> int:
        return self._text.rfind("\n", 0, position) + 1

    def _indent(self, node: Node) -> str | None:
        """The white space before a field that starts its line; None for one that does not."""
        before = self._text[self._line_start(node.start) : node.start].lstrip("\ufeff")
        return None if before.strip() else before

    def _unit(self, parent: Node, node: Node) -> str | None:
        """One level of indentation around this field; None if it is a message on one line."""
        if not node.children:
            return self._step_in(parent, node) or DEFAULT_INDENT_UNIT
        if "\n" not in self._tree.literal(node):
            return None
        own_step = self._step_in(node, node.children[0])
        return own_step or self._step_in(parent, node) or DEFAULT_INDENT_UNIT

    def _step_in(self, outer: Node, inner: Node) -> str:
        """How much further in one field starts than another; nothing, if that cannot be told."""
        outer_indent = self._indent(outer)
        inner_indent = self._indent(inner)
        if outer_indent is None or inner_indent is None:
            return ""
        if not inner_indent.startswith(outer_indent):
            return ""
        return inner_indent.removeprefix(outer_indent)
