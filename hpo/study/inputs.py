"""The local files that a trainer reads, so that a study notices when one of them has changed.

They are those that the command or the config names, the local modules that the code imports, and the files that the
code mentions. Some of those are outputs. They give themselves away by changing while the trainer runs.
"""

import ast
import glob
import hashlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hpo.config import outputs, paths
from hpo.config.document import Config
from hpo.space.file import SpaceFile

END_BYTES = 32 << 20
"""Of a file over twice this size, only both ends are read. Its time of change stands in for the middle."""
MOST_BYTES = 256 << 20
MOST_FILES = 2000
"""Of a folder or a pattern, only this many files and bytes are read. The rest count by name, size and time."""
LONGEST_NAME = 255

_CODE = (".py", ".sh")
_TEXT_PROTOS = (".prototxt", ".pbtxt")
"""A Caffe solver names its net, which names its data."""
_PATH_FIELD = re.compile(r"path|file|dir|folder|input|source|checkpoint|weights|net$")
_OUTPUT_OPTION = re.compile(
    r"--?([\w-]*[_-])?(o|out|outputs?|log|logs|save|results?|report|export|dump)([_-][\w-]*)?"
)


class Inputs:
    """The inputs of a study, each by the name or pattern that it was found under."""

    def __init__(self, file: SpaceFile, studies: Path) -> None:
        self._folder, self._studies = file.folder, studies.resolve()
        self._own = {path.resolve() for path in (file.path, file.config_path) if path}
        self._named: set[str] = set()
        self._mentioned: set[str] = set()
        self._code: set[str] = set()
        train = file.spec.train
        assert train
        if train.command:
            self._add_command(train.command)
        if reference := train.python or train.keras:
            self._add_code(self._folder / reference.rpartition(":")[0])
        if train.can.fingerprints_model:
            self._code.clear()
        if train.can.reads_whole_config:
            self._add_config(file.config)

    def digests(self) -> dict[str, str]:
        """A hash of each input that exists now."""
        names = sorted(self._named | self._mentioned | self._code)
        return {
            name: _digest(files, self._folder) for name in names if (files := self._files(name))
        }

    def changed(self, digests: dict[str, str]) -> list[str]:
        """The inputs whose hashes are no longer these. One that is gone is for the trainer to complain of."""
        now = {name: self._files(name) for name in digests}
        return [
            name
            for name, files in now.items()
            if files and _digest(files, self._folder) != digests[name]
        ]

    def without_outputs(self, digests: dict[str, str], after_baseline: bool) -> dict[str, str]:
        """Leaves out what the trainer has written to since these hashes were taken.

        A file that the user named and that changes only after the baseline is more likely the user's own edit.
        """
        suspects = (
            self._mentioned | self._named if after_baseline else self._mentioned - self._named
        )
        written = self.changed(
            {name: digests[name] for name in digests.keys() & suspects - self._code}
        )
        return {name: digest for name, digest in digests.items() if name not in written}

    def _add_command(self, command: Sequence[str]) -> None:
        # An argument may be a whole line for `sh -c`, or one path with a space in it.
        words = [
            word for argument in command for word in dict.fromkeys([*argument.split(), argument])
        ]
        for previous, word in zip(["", *words], words, strict=False):
            option, equals, value = word.rpartition("=")
            if previous == "-m":
                self._add_module(word, self._folder)
            elif previous in (">", ">>", "2>", "tee") or _OUTPUT_OPTION.fullmatch(
                option if equals else previous
            ):
                continue
            elif value.endswith(_CODE):
                self._add_code(self._folder / value)
            else:
                self._named.update(value.split(","), [value])

    def _add_config(self, config: Config) -> None:
        written = {address for address, _ in outputs.outputs_of(config.tree)}
        for address, node, _ in paths.walk(config.tree.root):
            is_text = node.children is None and config.tree.literal(node)[0] in "\"'"
            if (
                not is_text
                or address in written
                or not _PATH_FIELD.search(node.name)
                or node.name == "input_names"
            ):
                continue
            for name in str(config.tree.value(node)).split(","):
                # A checkpoint is named by what its files start with.
                self._named.update([name, f"{name}.*"] if "checkpoint" in node.name else [name])
                if name.endswith(_TEXT_PROTOS):
                    self._mention(
                        re.findall(r'(?:source|_file) *: *"(.*?)"', self._text(self._folder / name))
                    )

    def _add_code(self, path: Path) -> None:
        name = os.path.relpath(path, self._folder)
        if name in self._code or not path.is_file():
            return
        self._code.add(name)
        if path.suffix == ".sh":
            self._add_script(self._text(path))
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
        except SyntaxError:
            # It may be for another version of Python. The file itself still counts.
            return
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name, path.parent)
            elif isinstance(node, ast.ImportFrom):
                home = path.parents[min(max(node.level - 1, 0), len(path.parents) - 1)]
                for module in (
                    node.module or "",
                    *(f"{node.module or ''}.{alias.name}" for alias in node.names),
                ):
                    self._add_module(module, home)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                self._mention([node.value, str(Path(name).parent / node.value)])

    def _add_script(self, text: str) -> None:
        for word in re.findall(r"[\w./*-]+", text):
            if word.endswith(_CODE):
                self._add_code(self._folder / word)
            else:
                self._mention([word])

    def _add_module(self, module: str, home: Path) -> None:
        stem = module.strip(".").replace(".", "/")
        for root in dict.fromkeys([home, self._folder]) if stem else ():
            for name in (f"{stem}.py", f"{stem}/__init__.py", f"{stem}/__main__.py"):
                self._add_code(root / name)

    def _mention(self, texts: Iterable[str]) -> None:
        """Notes the texts that look like the name of a file or of a data folder, rather than like a word."""
        for text in texts:
            is_path = re.fullmatch(r"[\w./*? -]*\w\.\w+|\w[\w./-]*", text) and re.search(
                r"[./]|data", text
            )
            if is_path and not text.endswith(_CODE):
                self._mentioned.add(os.path.normpath(text))

    def _files(self, name: str) -> list[Path]:
        """The files that a name, a pattern or a folder stands for."""
        if not name or len(os.fsencode(name)) > LONGEST_NAME or "\0" in name:
            return []
        path = self._folder / name
        matches = [name] if os.path.lexists(path) else glob.glob(name, root_dir=self._folder)  # noqa: PTH207
        files = [file for match in matches for file in self._inside(self._folder / match)]
        return sorted(file for file in files if os.access(file, os.R_OK))

    def _inside(self, path: Path) -> Iterator[Path]:
        real = path.resolve()
        if (
            real in self._own
            or real.is_relative_to(self._studies)
            or self._folder.is_relative_to(real)
        ):
            return
        if path.is_file():
            yield path
        for parent, subfolders, names in path.walk(follow_symlinks=False) if path.is_dir() else ():
            subfolders[:] = [
                name for name in subfolders if _is_visible(name) and parent / name != self._studies
            ]
            yield from (
                parent / name for name in names if _is_visible(name) and (parent / name).is_file()
            )

    @staticmethod
    def _text(path: Path) -> str:
        return path.read_text(errors="replace") if path.is_file() else ""


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"


def _digest(files: Sequence[Path], folder: Path) -> str:
    hashed = hashlib.sha256()
    bytes_read = 0
    for count, path in enumerate(files):
        status = path.stat()
        hashed.update(os.fsencode(f"{os.path.relpath(path, folder)} {status.st_size}"))
        content = ends_of(path) if count < MOST_FILES and bytes_read < MOST_BYTES else b""
        bytes_read += len(content)
        hashed.update(content)
        if len(content) < status.st_size:
            hashed.update(str(status.st_mtime_ns).encode())
    return hashed.hexdigest()[:16]


def ends_of(path: Path) -> bytes:
    """The content of a file, or the first and the last `END_BYTES` of a larger one."""
    with path.open("rb") as file:
        start = file.read(END_BYTES)
        file.seek(max(path.stat().st_size - END_BYTES, file.tell()))
        return start + file.read()
