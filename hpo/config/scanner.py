"""Finds where each field of a text-proto starts and ends. Needs no schema; protobuf's parser gives no positions."""

import re
from dataclasses import dataclass, field

from google.protobuf import text_encoding

from hpo.errors import InputError

MAX_DEPTH = 100

_GAP = r"(?:[\s\ufeff]+|#[^\n]*)*+"
_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_SKIP = re.compile(_GAP)
_NAME = re.compile(r"[A-Za-z_]\w*|\[[\w\s./-]+\]", re.ASCII)
_SCALAR = re.compile(rf"(?:{_STRING})(?:{_GAP}(?:{_STRING}))*|(?:-\s*)?[\w.+][\w.+-]*", re.ASCII)
_CLOSERS = {"{": "}", "<": ">"}

Scalar = str | int | float | bool


@dataclass(slots=True)
class Node:
    """One value of a field. `a: [1, 2]` gives two nodes, which share `start` and `end`."""

    name: str
    start: int
    """Where the field's name starts."""
    value_start: int
    value_end: int = 0
    end: int = 0
    """Where the field ends, before any `,` or `;`."""
    children: list[Node] | None = field(default=None, repr=False)
    """The fields of a message; None for a scalar."""


class Tree:
    """A text and the positions of its fields."""

    def __init__(self, text: str) -> None:
        if "\r" in text and "\n" not in text and "#" in text:
            raise InputError(
                "its lines end in CR alone, so a comment hides all that follows. Save it with LF or CRLF."
            )
        self.text = text
        self.root = Node("", 0, 0, len(text), len(text))
        self.root.children, _ = self._fields(0, None, 0)

    def line(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def literal(self, node: Node) -> str:
        return self.text[node.value_start : node.value_end]

    def value(self, node: Node) -> Scalar:
        """A scalar as Python sees it. An enum gives its name."""
        try:
            return scalar(self.literal(node))
        except UnicodeError:
            cause = "has an escape that is not valid. Write a backslash as \\\\"
            raise InputError(f"line {self.line(node.start)}: {node.name} {cause}.") from None
        except InputError as error:
            raise InputError(f"line {self.line(node.start)}: {node.name}: {error}") from None

    def content(self, node: Node) -> object:
        """What a field says, whatever its layout and comments."""
        if node.children is None:
            return self.value(node)
        return [(child.name, self.content(child)) for child in node.children]

    def _skip(self, position: int) -> int:
        gap = _SKIP.match(self.text, position)
        assert gap
        return gap.end()

    def _at(self, position: int) -> str:
        return self.text[position : position + 1]

    def _expected(self, what: str, position: int) -> InputError:
        found = self.text[position : position + 20].splitlines()
        got = repr(found[0]) if found else "the end of the file"
        return InputError(f"line {self.line(position)}: expected {what}, found {got}.")

    def _fields(self, position: int, opener: int | None, depth: int) -> tuple[list[Node], int]:
        if depth > MAX_DEPTH:
            raise InputError(
                f"line {self.line(position)}: messages are nested deeper than the limit of {MAX_DEPTH}."
            )
        closer = "" if opener is None else _CLOSERS[self.text[opener]]
        nodes: list[Node] = []
        position = self._skip(position)
        while self._at(position) != closer:
            name = _NAME.match(self.text, position)
            if name is None and opener is not None:
                raise self._expected(
                    f"a field name, or the {closer} that closes line {self.line(opener)}", position
                )
            if name is None:
                raise self._expected("a field name", position)
            values, position = self._field(name, depth)
            nodes += values
            position = self._skip(position)
            if self._at(position) in (",", ";"):
                position = self._skip(position + 1)
        return nodes, position + len(closer)

    def _field(self, name: re.Match[str], depth: int) -> tuple[list[Node], int]:
        position = self._skip(name.end())
        if self._at(position) == ":":
            position = self._skip(position + 1)
        elif self._at(position) not in ("{", "<", "["):
            raise self._expected(f": or {{ after {name[0]}", position)
        if self._at(position) != "[":
            node = self._value(name, position, depth)
            return [node], node.end
        nodes: list[Node] = []
        position = self._skip(position + 1)
        while self._at(position) != "]":
            if nodes:
                if self._at(position) != ",":
                    raise self._expected(f", or ] in the list of {name[0]}", position)
                position = self._skip(position + 1)
            nodes.append(self._value(name, position, depth))
            position = self._skip(nodes[-1].end)
        for node in nodes:
            node.end = position + 1
        return nodes, position + 1

    def _value(self, name: re.Match[str], position: int, depth: int) -> Node:
        if self._at(position) in _CLOSERS:
            children, end = self._fields(position + 1, position, depth + 1)
            return Node(name[0], name.start(), position, end, end, children)
        found = _SCALAR.match(self.text, position)
        if found is None:
            raise self._expected(f"a value for {name[0]}", position)
        return Node(name[0], name.start(), position, found.end(), found.end())


def scalar(literal: str) -> Scalar:
    """The value of a literal, by its spelling alone."""
    if literal[0] in "\"'":
        parts = re.findall(rf"({_STRING})|#[^\n]*", literal)
        return b"".join(text_encoding.CUnescape(part[1:-1]) for part in parts).decode(
            errors="replace"
        )
    if literal in ("true", "True", "false", "False"):
        return literal.lower() == "true"
    # C++ allows a gap after a minus sign.
    literal = re.sub(r"^-\s+", "-", literal)
    if re.fullmatch(r"[-+]?(0|[1-9]\d*|0[xX][0-9a-fA-F]+)", literal):
        return int(literal, 0)
    if re.fullmatch(r"-?0[0-7]+", literal):
        return int(literal, 8)
    if re.match(r"-?0\d", literal):
        raise InputError(
            f"protobuf reads a number that starts with 0 as octal, and {literal} is not. Remove the 0."
        )
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?[fF]?", literal):
        return float(literal.rstrip("fF"))
    return literal


def quoted(text: str) -> str:
    """A string as a literal."""
    return f'"{text_encoding.CEscape(text, as_utf8=True)}"'  # type: ignore[arg-type]
