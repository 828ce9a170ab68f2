"""A trial's config in other forms: its optimizer blocks, its diff, and merged into a later file."""

import difflib
import io
import re
import textwrap
from collections.abc import Sequence

from hpo.config import blocks, paths
from hpo.config.edit import Change, apply
from hpo.config.paths import Address
from hpo.config.scanner import Node, Tree
from hpo.errors import InputError

_WHOLE_FILE = ""
"""The path of the block in a config that is nothing but an optimizer."""

_NEEDS_QUOTES = re.compile(r'[\x00-\x20"\\]')
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f"\\]')


def blocks_only(text: str, block_paths: Sequence[str]) -> str:
    """The inside of a config's one optimizer block, or each of several with its name."""
    if list(block_paths) == [_WHOLE_FILE]:
        return text
    tree = Tree(text)
    bodies = []
    for path in block_paths:
        # A block that is written twice is one block to protobuf, with the fields of both.
        occurrences = paths.nodes_at(tree.root, _address_of(tree, path))
        body = "".join(_inside(tree, node) for node in occurrences)
        bodies.append((occurrences[0].name, body))
    if len(bodies) == 1:
        _, body = bodies[0]
        return body
    return "".join(f"{name} {{\n{textwrap.indent(body, '  ')}}}\n" for name, body in bodies)


def unified_diff(before: str, after: str, file_name: str) -> str:
    """The differences between two versions of a file, in the form that `patch` takes."""
    diff = []
    name = _name_in_header(file_name)
    for line in difflib.unified_diff(_lines(before), _lines(after), name, name):
        diff.append(line)
        if not line.endswith("\n"):
            diff.append("\n\\ No newline at end of file\n")
    return "".join(diff)


def merged(
    base: Tree, edited_text: str, changes: Sequence[Change], block_paths: Sequence[str]
) -> str:
    """A later version of the base config, with a trial's changes made in it.

    Raises `InputError` where the user has edited what the trial was tuned for: an optimizer block,
    a tuned field, or the run's length. A file that already has the trial's values stays as it is.
    """
    edited = Tree(edited_text)
    tuned_addresses = [_address_of(base, path) for path in block_paths]
    tuned_addresses += [change.address for change in changes]
    watched = [_whole_list(address) for address in tuned_addresses]
    watched += blocks.length_addresses(base) + blocks.length_addresses(edited)

    tuned = Tree(apply(base, changes))
    if not _differing(edited, tuned, watched):
        return edited_text
    conflicts = _differing(edited, base, watched)
    if conflicts:
        place = paths.spell(conflicts[0]) or "the block"
        raise InputError(
            f"{place} has changed since the study, and the winner was tuned for what it was. "
            "Run again, or write the winner to another file with -o."
        )
    return apply(edited, changes)


def _name_in_header(file_name: str) -> str:
    """A file's name as `patch` and `git apply` read it: in C's quotes, unless it is one word."""
    if not _NEEDS_QUOTES.search(file_name):
        return file_name
    escaped = _NEEDS_ESCAPE.sub(lambda found: f"\\{ord(found[0]):03o}", file_name)
    return f'"{escaped}"'


def _address_of(tree: Tree, block_path: str) -> Address:
    if block_path == _WHOLE_FILE:
        return ()
    return paths.resolve(tree, block_path)[0]


def _inside(tree: Tree, message: Node) -> str:
    """The text between a message's braces, moved to the left margin."""
    inside = tree.literal(message)[1:-1].replace("\r\n", "\n")
    return textwrap.dedent(inside).strip() + "\n"


def _lines(text: str) -> list[str]:
    """The lines of a text with their ends, split at line feeds alone, as `patch` splits them."""
    return io.StringIO(text, newline="\n").readlines()


def _whole_list(address: Address) -> Address:
    """The outermost list that an address lies in, or the address itself if it lies in none.

    A new entry shifts the indices of the others, which only a look at the whole list notices.
    """
    for depth, (name, index) in enumerate(address):
        if index is not None:
            return (*address[:depth], (name, None))
    return address


def _differing(first: Tree, second: Tree, addresses: Sequence[Address]) -> list[Address]:
    """The addresses at which two configs hold different values. Layout and comments are ignored."""
    return [
        address
        for address in addresses
        if _values_at(first, address) != _values_at(second, address)
    ]


def _values_at(tree: Tree, address: Address) -> list[object]:
    return [tree.content(node) for node in paths.nodes_at(tree.root, address)]
