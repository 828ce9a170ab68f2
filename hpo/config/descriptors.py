"""Loads a `.proto`, a descriptor set or a generated `_pb2.py` as descriptors.

A `_pb2.py` is only read, and never run.
"""

import ast
import importlib.util
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from hpo.errors import InputError
from hpo.files import read_bytes

MAX_MB = 64
ABSENT = "hpo_absent"
"""The package of the empty types that stand in for those of an import that was not found."""

_SHOWN_FAULTS = 3
_IMPORT = re.compile(r'^\s*import\s+(?:\w+\s+)?"([^"]+)"', re.MULTILINE)
_LITERAL = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_EMBEDDED = re.compile(
    rf"""
    (?: serialized_pb \s* = | AddSerializedFile\( )     # as old and new releases of protoc write it
    [^'"]{{0,80}}                                       # a prefix such as b or _b(
    ( (?: (?:{_LITERAL}) [\s\\]* b? )+ )                # the descriptor, in one or more literals
    """,
    re.VERBOSE,
)


def load(path: Path, include: Sequence[Path] = ()) -> bytes:
    """A serialized descriptor set for a schema file.

    Each file in it follows those that it imports, so the named one is last. `include` has further
    folders to look for imports in.
    """
    content = read_bytes(path, MAX_MB)
    if path.suffix == ".proto":
        return _compiled(path.resolve(), content, include)
    try:
        files = _files_in(path, content, include)
    except DecodeError, SyntaxError:
        files = []
    if not files:
        raise InputError(
            f"{path} holds no schema. Give a .proto file, a descriptor set or a generated _pb2.py."
        )
    return FileDescriptorSet(file=_completed(files)).SerializeToString()


def _compiled(path: Path, content: bytes, include: Sequence[Path]) -> bytes:
    """Compiles a `.proto` file, with its imports."""
    roots = [*(folder.resolve() for folder in include), *_import_roots(path, content), path.parent]
    root_options = [f"-I{root}" for root in dict.fromkeys(roots)]
    # In a process of its own: protoc and TensorFlow each bring a build of protobuf's C++ library.
    protoc = [sys.executable, "-P", "-m", "grpc_tools.protoc"]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "descriptors"
        command = [*protoc, "--include_imports", f"-o{output}", *root_options, str(path)]
        done = subprocess.run(command, capture_output=True, check=False)
        if done.returncode:
            raise _compile_error(path, done.stderr.decode(errors="replace"))
        return output.read_bytes()


def _import_roots(path: Path, content: bytes) -> Iterator[Path]:
    """For each import, the nearest folder above the file from which it can be found.

    An import names its file from the root of its project.
    """
    for name in _IMPORT.findall(content.decode("latin-1")):
        for folder in path.parents:
            if (folder / name).is_file():
                yield folder
                break


def _compile_error(path: Path, stderr: str) -> InputError:
    faults = [line for line in stderr.splitlines() if "warning" not in line]
    message = f"{path} does not compile: {' '.join(faults[:_SHOWN_FAULTS])}"
    if any("not found" in fault for fault in faults):
        message += " Name the folder that its imports start from in include."
    return InputError(message)


def _files_in(path: Path, content: bytes, include: Sequence[Path]) -> list[FileDescriptorProto]:
    """The files of a descriptor set; or that of a `_pb2.py`, after the imports that are found."""
    embedded = _embedded(content)
    if embedded is None:
        return list(FileDescriptorSet.FromString(content).file)
    roots = [*include, *path.resolve().parents]
    return [*_imported(embedded, roots, seen={embedded.name}), embedded]


def _embedded(content: bytes) -> FileDescriptorProto | None:
    """The descriptor in the text of a `_pb2.py`, or None if the content is something else."""
    is_binary = b"\0" in content
    if is_binary:
        return None
    found = _EMBEDDED.search(content.decode("latin-1"))
    if found is None:
        return None
    # Old generated files have escapes that Python now warns of.
    with warnings.catch_warnings(action="ignore"):
        parts = [ast.literal_eval(f"b{literal}") for literal in re.findall(_LITERAL, found[1])]
    return FileDescriptorProto.FromString(b"".join(parts))


def _imported(
    file: FileDescriptorProto, roots: Sequence[Path], seen: set[str]
) -> Iterator[FileDescriptorProto]:
    """What a file imports, at any depth, each after its own imports. Adds their names to `seen`."""
    for name in file.dependency:
        if name in seen:
            continue
        dependency = _find_generated(name, roots)
        if dependency is not None:
            seen.add(name)
            yield from _imported(dependency, roots, seen)
            yield dependency


def _find_generated(name: str, roots: Sequence[Path]) -> FileDescriptorProto | None:
    """The descriptor of the `.proto` with this name, from the `_pb2.py` that was made of it."""
    protobuf = importlib.util.find_spec("google.protobuf")
    assert protobuf and protobuf.origin
    site_packages = Path(protobuf.origin).parents[2]
    generated = Path(name.removesuffix(".proto") + "_pb2.py")
    places = [root / generated for root in (*roots, site_packages)]
    # Users also copy generated files into one folder, without their packages.
    places += [root / generated.name for root in roots]
    for place in filter(Path.is_file, places):
        found = _embedded(read_bytes(place, MAX_MB))
        if found is not None and found.name == name:
            return found
    return None


def _completed(files: list[FileDescriptorProto]) -> list[FileDescriptorProto]:
    """The files, changed in place so that they load even where an import was not found."""
    _replace_unknown_types(files)
    completed = [_stand_ins()]
    for file in files:
        file.ClearField("service")
        file.ClearField("public_dependency")
        file.ClearField("weak_dependency")
        file.dependency[:] = [earlier.name for earlier in completed]
        completed.append(file)
    return completed


def _stand_ins() -> FileDescriptorProto:
    """A file with an empty message and an empty enum."""
    file = FileDescriptorProto(name=f"{ABSENT}.proto", package=ABSENT, syntax="proto3")
    file.message_type.add(name="Message")
    file.enum_type.add(name="Enum").value.add(name="UNKNOWN", number=0)
    return file


def _replace_unknown_types(files: list[FileDescriptorProto]) -> None:
    """Gives a stand-in to each field whose type none of the files defines, and drops extensions."""
    scopes: list[tuple[str, Any]] = []
    for file in files:
        package = f".{file.package}" if file.package else ""
        scopes += [(package, file), *_messages(package, file.message_type)]
    known = {name for name, _ in scopes}
    known |= {f"{name}.{enum.name}" for name, scope in scopes for enum in scope.enum_type}
    for _, scope in scopes:
        scope.ClearField("extension")
        if isinstance(scope, FileDescriptorProto):
            continue
        for field in scope.field:
            if field.type_name and field.type_name not in known:
                stand_in = "Enum" if field.type == field.TYPE_ENUM else "Message"
                field.type_name = f".{ABSENT}.{stand_in}"
                field.ClearField("default_value")


def _messages(
    prefix: str, messages: Iterable[DescriptorProto]
) -> Iterator[tuple[str, DescriptorProto]]:
    """The messages and those nested in them, each with its full name."""
    for message in messages:
        name = f"{prefix}.{message.name}"
        yield name, message
        yield from _messages(name, message.nested_type)
