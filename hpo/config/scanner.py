"""Finds where each field of a text-proto starts and ends.

It needs no schema. Protobuf's own parser cannot serve, because it gives no positions.
"""

import re
from dataclasses import dataclass, field

from google.protobuf import text_encoding

from hpo.errors import InputError

MAX_DEPTH = 100

Scalar = str | int | float | bool

_COMMENT = r"\#[^\n]*"
_GAP = rf"(?:[\s\ufeff]+|{_COMMENT})*+"
_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""

_SKIP = re.compile(_GAP)
_NAME = re.compile(
    r"""
      [A-Za-z_]\w*          # a field
    | \[ [\w\s./-]+ \]      # an extension, or the type of an Any
    """,
    re.ASCII | re.VERBOSE,
)
_SCALAR = re.compile(
    rf"""
      (?:{_STRING}) (?: {_GAP} (?:{_STRING}) )*     # strings that follow each other are one
    | (?:-\s*)? [\w.+] [\w.+-]*                     # a number, a boolean or an enum
    """,
    re.ASCII | re.VERBOSE,
)
_CLOSERS = {"{": "}", "<": ">"}
_SHOWN_CHARACTERS = 20

_STRING_OR_COMMENT = re.compile(rf"({_STRING})|{_COMMENT}")
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}
_GAP_AFTER_MINUS = re.compile(r"^-\s+")
_DECIMAL_OR_HEX = re.compile(r"[-+]?(0|[1-9]\d*|0[xX][0-9a-fA-F]+)")
_OCTAL = re.compile(r"-?0[0-7]+")
_LEADING_ZERO = re.compile(r"-?0\d")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?[fF]?")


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
    """A text and the positions of its fields. Raises `InputError` for text that is no text-proto.

    Attributes:
        root: A node with no name that spans the text. Its children are the top-level fields.
    """

    def __init__(self, text: str) -> None:
        if "\r" in text and "\n" not in text and "#" in text:
            raise InputError(
                "its lines end in CR alone, so a comment hides all that follows. "
                "Save it with LF or CRLF."
            )
        self.text = text
        children, _ = self._fields(0, opener=None, depth=0)
        self.root = Node("", 0, 0, len(text), len(text), children)

    def line(self, position: int) -> int:
        """The number of the line that a position is on, counted from 1."""
        return self.text.count("\n", 0, position) + 1

    def literal(self, node: Node) -> str:
        """A node's value as it is written."""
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

    def _fields(self, position: int, opener: int | None, depth: int) -> tuple[list[Node], int]:
        """Scans the fields of a message, and gives them with the position after its end.

        `opener` is the position of the message's bracket, or None at the top level.
        """
        if depth > MAX_DEPTH:
            raise InputError(
                f"line {self.line(position)}: "
                f"messages are nested deeper than the limit of {MAX_DEPTH}."
            )
        closer = "" if opener is None else _CLOSERS[self.text[opener]]
        nodes: list[Node] = []
        position = self._skip(position)
        while self._at(position) != closer:
            name = _NAME.match(self.text, position)
            if name is None:
                wanted = "a field name"
                if opener is not None:
                    wanted += f", or the {closer} that closes line {self.line(opener)}"
                raise self._expected(wanted, position)
            values, position = self._field(name, depth)
            nodes += values
            position = self._skip(position)
            if self._at(position) in (",", ";"):
                position = self._skip(position + 1)
        return nodes, position + len(closer)

    def _field(self, name: re.Match[str], depth: int) -> tuple[list[Node], int]:
        """Scans what follows a field's name, and gives its values with the position after them."""
        position = self._skip(name.end())
        if self._at(position) == ":":
            position = self._skip(position + 1)
        elif self._at(position) not in ("{", "<", "["):
            raise self._expected(f": or {{ after {name[0]}", position)
        if self._at(position) == "[":
            return self._list(name, position, depth)
        node = self._value(name, position, depth)
        return [node], node.end

    def _list(self, name: re.Match[str], opener: int, depth: int) -> tuple[list[Node], int]:
        """Scans `[a, b]`, and gives its values with the position after the bracket."""
        nodes: list[Node] = []
        position = self._skip(opener + 1)
        while self._at(position) != "]":
            if nodes:
                if self._at(position) != ",":
                    raise self._expected(f", or ] in the list of {name[0]}", position)
                position = self._skip(position + 1)
            node = self._value(name, position, depth)
            nodes.append(node)
            position = self._skip(node.end)
        end = position + 1
        for node in nodes:
            node.end = end
        return nodes, end

    def _value(self, name: re.Match[str], position: int, depth: int) -> Node:
        """Scans one message or scalar."""
        if self._at(position) in _CLOSERS:
            children, end = self._fields(position + 1, position, depth + 1)
            return Node(name[0], name.start(), position, end, end, children)
        found = _SCALAR.match(self.text, position)
        if found is None:
            raise self._expected(f"a value for {name[0]}", position)
        return Node(name[0], name.start(), position, found.end(), found.end())

    def _skip(self, position: int) -> int:
        """The next position that is neither white space nor in a comment."""
        gap = _SKIP.match(self.text, position)
        assert gap
        return gap.end()

    def _at(self, position: int) -> str:
        """The character at a position, or nothing at the end of the text."""
        return self.text[position : position + 1]

    def _expected(self, what: str, position: int) -> InputError:
        next_lines = self.text[position : position + _SHOWN_CHARACTERS].splitlines()
        found = repr(next_lines[0]) if next_lines else "the end of the file"
        return InputError(f"line {self.line(position)}: expected {what}, found {found}.")


def scalar(literal: str) -> Scalar:
    """The value of a literal, by its spelling alone."""
    if literal[0] in "\"'":
        return _unquoted(literal)
    if literal in _BOOLEANS:
        return _BOOLEANS[literal]
    # Protobuf's C++ parser allows a gap after a minus sign.
    literal = _GAP_AFTER_MINUS.sub("-", literal)
    if _DECIMAL_OR_HEX.fullmatch(literal):
        return int(literal, 0)
    if _OCTAL.fullmatch(literal):
        return int(literal, 8)
    if _LEADING_ZERO.match(literal):
        raise InputError(
            f"protobuf reads a number that starts with 0 as octal, and {literal} is not. "
            "Remove the 0."
        )
    if _FLOAT.fullmatch(literal):
        return float(literal.rstrip("fF"))
    return literal


def quoted(text: str) -> str:
    """A string as a literal."""
    return f'"{text_encoding.CEscape(text, as_utf8=True)}"'  # type: ignore[arg-type]


def _unquoted(literal: str) -> str:
    """The text of one or more strings in a row, which may have comments between them."""
    strings = [string for string in _STRING_OR_COMMENT.findall(literal) if string]
    content = b"".join(text_encoding.CUnescape(string[1:-1]) for string in strings)
    return content.decode(errors="replace")
