"""Finds the names of the local files that a trainer may read, without running it."""

import ast
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from hpo.config import outputs, paths
from hpo.config.document import Config
from hpo.config.scanner import Node, Tree

_CODE_SUFFIXES = (".py", ".sh")
_TEXT_PROTO_SUFFIXES = (".prototxt", ".pbtxt")

_PATH_FIELD = re.compile(r"path|file|dir|folder|input|source|checkpoint|weights|net$")
"""Found in the name of a config's field that may hold a path."""

_DATA_OF_A_NET = re.compile(r'(?:source|_file) *: *"(.*?)"')

_OUTPUT_OPTION = re.compile(
    r"--?([\w-]*[_-])?(o|out|outputs?|log|logs|save|results?|report|export|dump)([_-][\w-]*)?"
)
_OUTPUT_SHELL_WORDS = (">", ">>", "2>", "tee")

_WORD_OF_A_SCRIPT = re.compile(r"[\w./*-]+")

_FILE_OR_FOLDER_NAME = re.compile(r"[\w./*? -]*\w\.\w+|\w[\w./-]*")
_MORE_THAN_A_WORD = re.compile(r"[./]|data")


class Discovery:
    """The names of a trainer's possible inputs, relative to the folder that it runs in.

    A name may stand for a file, a folder or a pattern, or for nothing that exists.

    Attributes:
        named: What the user named, in the command's arguments or the config's path fields.
        code: The scripts that run, and the local modules that they import.
        mentioned: The strings in that code that look like paths. These are the least certain.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.named: set[str] = set()
        self.code: set[str] = set()
        self.mentioned: set[str] = set()

    def add_command(self, command: Sequence[str]) -> None:
        """Adds what a command's arguments name, except where they name an output."""
        words: list[str] = []
        for argument in command:
            # An argument may be a whole line for `sh -c`, or one path with a space in it.
            words += dict.fromkeys([*argument.split(), argument])
        previous = ""
        for word in words:
            self._add_word(word, previous)
            previous = word

    def add_config(self, config: Config) -> None:
        """Adds the paths in a config, except those that the trainer writes to."""
        tree = config.tree
        output_addresses = {address for address, _ in outputs.outputs_of(tree)}
        for address, node, _ in paths.walk(tree.root):
            if _may_hold_paths(tree, node) and address not in output_addresses:
                for name in str(tree.value(node)).split(","):
                    self._add_path_of_config(node.name, name)

    def add_code(self, path: Path) -> None:
        """Adds a Python or shell script, with all that it imports or mentions."""
        name = os.path.relpath(path, self._folder)
        if name in self.code or not path.is_file():
            return
        self.code.add(name)
        if path.suffix == ".sh":
            self._scan_shell_script(path)
        else:
            self._scan_python(path, Path(name).parent)

    def _add_word(self, word: str, previous: str) -> None:
        own_option, equals_sign, value = word.rpartition("=")
        option = own_option if equals_sign else previous
        if previous == "-m":
            self._add_module(word, self._folder)
        elif previous in _OUTPUT_SHELL_WORDS or _OUTPUT_OPTION.fullmatch(option):
            return
        elif value.endswith(_CODE_SUFFIXES):
            self.add_code(self._folder / value)
        else:
            self.named.add(value)
            self.named.update(value.split(","))

    def _add_path_of_config(self, field_name: str, name: str) -> None:
        self.named.add(name)
        if "checkpoint" in field_name:
            # A checkpoint is named by what its files start with.
            self.named.add(f"{name}.*")
        path = self._folder / name
        if name.endswith(_TEXT_PROTO_SUFFIXES) and path.is_file():
            # A Caffe solver names its net, which names its data.
            for data_name in _DATA_OF_A_NET.findall(path.read_text(errors="replace")):
                self._add_mention(data_name)

    def _scan_shell_script(self, path: Path) -> None:
        for word in _WORD_OF_A_SCRIPT.findall(path.read_text(errors="replace")):
            if word.endswith(_CODE_SUFFIXES):
                self.add_code(self._folder / word)
            else:
                self._add_mention(word)

    def _scan_python(self, path: Path, relative_folder: Path) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(path.read_bytes())
        except SyntaxError:
            # It may be for another version of Python. The file itself still counts.
            return
        for node in ast.walk(module):
            match node:
                case ast.Import():
                    for alias in node.names:
                        self._add_module(alias.name, path.parent)
                case ast.ImportFrom():
                    self._add_import_from(node, path)
                case ast.Constant(value=str(text)):
                    # The path may start from the working folder, or from the script's own.
                    self._add_mention(text)
                    self._add_mention(str(relative_folder / text))

    def _add_import_from(self, statement: ast.ImportFrom, script: Path) -> None:
        """Adds the package of `from package import name`, and each name that is a module."""
        search_folder = script.parent
        for _ in range(1, statement.level):
            search_folder = search_folder.parent
        package = statement.module or ""
        self._add_module(package, search_folder)
        for alias in statement.names:
            self._add_module(f"{package}.{alias.name}", search_folder)

    def _add_module(self, module: str, search_folder: Path) -> None:
        """Adds a module's file, if that lies in the given folder or in the working folder."""
        stem = module.strip(".").replace(".", "/")
        if not stem:
            return
        for root in (search_folder, self._folder):
            for name in (f"{stem}.py", f"{stem}/__init__.py", f"{stem}/__main__.py"):
                self.add_code(root / name)

    def _add_mention(self, text: str) -> None:
        """Adds a text that looks like the name of a file or a data folder, and not like a word."""
        is_path = _FILE_OR_FOLDER_NAME.fullmatch(text) and _MORE_THAN_A_WORD.search(text)
        if is_path and not text.endswith(_CODE_SUFFIXES):
            self.mentioned.add(os.path.normpath(text))


def _may_hold_paths(tree: Tree, node: Node) -> bool:
    is_string = node.children is None and tree.literal(node).startswith(('"', "'"))
    # A feature's `input_names` are columns of the data.
    return is_string and node.name != "input_names" and _PATH_FIELD.search(node.name) is not None
