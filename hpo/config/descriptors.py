"""Loads a `.proto`, a descriptor set or a generated `_pb2.py` as descriptors. A `_pb2.py` is read, and never run."""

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

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from hpo.errors import InputError
from hpo.files import read_bytes

MAX_MB = 64
ABSENT = "hpo_absent"
"""The package of the empty types that stand in for those of an import that was not found."""

_LITERAL = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_EMBEDDED = re.compile(
    rf"""(?:serialized_pb\s*=|AddSerializedFile\()[^'"]{{0,80}}((?:(?:{_LITERAL})[\s\\]*b?)+)"""
)


def load(path: Path, include: Sequence[Path] = ()) -> bytes:
    """A serialized descriptor set, in which each file follows those that it imports, and the named one is last."""
    content = read_bytes(path, MAX_MB)
    if path.suffix == ".proto":
        return _compiled(path.resolve(), content, include)
    try:
        if embedded := _embedded(content):
            files = [
                *_imported(embedded, [*include, *path.resolve().parents], {embedded.name}),
                embedded,
            ]
        else:
            files = list(FileDescriptorSet.FromString(content).file)
    except DecodeError, SyntaxError:
        files = []
    if not files:
        raise InputError(
            f"{path} holds no schema. Give a .proto file, a descriptor set or a generated _pb2.py."
        )
    return FileDescriptorSet(file=_completed(files)).SerializeToString()


def _compiled(path: Path, content: bytes, include: Sequence[Path]) -> bytes:
    imports = re.findall(
        r'^\s*import\s+(?:\w+\s+)?"([^"]+)"', content.decode("latin-1"), re.MULTILINE
    )
    # An import names its file from the project's root, which is some folder above this file.
    homes = [
        next((root for root in path.parents if (root / name).is_file()), None) for name in imports
    ]
    roots = [*(folder.resolve() for folder in include), *filter(None, homes), path.parent]
    with tempfile.TemporaryDirectory() as folder:
        compiled = Path(folder) / "descriptors"
        # In a process of its own: protoc and TensorFlow each bring their own build of protobuf's C++ library.
        protoc = [
            sys.executable,
            "-P",
            "-m",
            "grpc_tools.protoc",
            "--include_imports",
            f"-o{compiled}",
        ]
        done = subprocess.run(
            [*protoc, *(f"-I{root}" for root in dict.fromkeys(roots)), path],
            capture_output=True,
            check=False,
        )
        if done.returncode:
            faults = [
                line
                for line in done.stderr.decode(errors="replace").splitlines()
                if "warning" not in line
            ]
            hint = " Name the folder that its imports start from in include." * (
                "not found" in str(faults)
            )
            raise InputError(f"{path} does not compile: {' '.join(faults[:3])}{hint}")
        return compiled.read_bytes()


def _embedded(content: bytes) -> FileDescriptorProto | None:
    found = _EMBEDDED.search(content.decode("latin-1")) if b"\0" not in content else None
    if found is None:
        return None
    with warnings.catch_warnings(action="ignore"):
        parts = [ast.literal_eval(f"b{literal}") for literal in re.findall(_LITERAL, found[1])]
    return FileDescriptorProto.FromString(b"".join(parts))


def _imported(
    file: FileDescriptorProto, roots: Sequence[Path], seen: set[str]
) -> Iterator[FileDescriptorProto]:
    protobuf = importlib.util.find_spec("google.protobuf")
    assert protobuf and protobuf.origin
    for name in file.dependency:
        generated = Path(name.removesuffix(".proto") + "_pb2.py")
        places = [root / generated for root in (*roots, Path(protobuf.origin).parents[2])]
        places += [root / generated.name for root in roots]
        for place in filter(Path.is_file, places):
            if (
                name not in seen
                and (found := _embedded(read_bytes(place, MAX_MB)))
                and found.name == name
            ):
                seen.add(name)
                yield from _imported(found, roots, seen)
                yield found


def _completed(files: list[FileDescriptorProto]) -> list[FileDescriptorProto]:
    """With stand-ins for whatever the files use and do not hold."""
    absent = FileDescriptorProto(name=f"{ABSENT}.proto", package=ABSENT, syntax="proto3")
    absent.message_type.add(name="Message")
    absent.enum_type.add(name="Enum").value.add(name="UNKNOWN", number=0)
    scopes = [
        scope
        for file in files
        for scope in _scopes(f".{file.package}".rstrip("."), file, file.message_type)
    ]
    known = {name for name, _ in scopes} | {
        f"{name}.{enum.name}" for name, scope in scopes for enum in scope.enum_type
    }
    for _, scope in scopes:
        scope.ClearField("extension")
        for field in getattr(scope, "field", ()):
            if field.type_name and field.type_name not in known:
                field.type_name = (
                    f".{ABSENT}.{'Enum' if field.type == field.TYPE_ENUM else 'Message'}"
                )
                field.ClearField("default_value")
    for index, file in enumerate(files):
        for name in ("service", "dependency", "public_dependency", "weak_dependency"):
            file.ClearField(name)
        file.dependency.extend(earlier.name for earlier in (absent, *files[:index]))
    return [absent, *files]


def _scopes(name: str, scope: Any, messages: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    yield name, scope
    for message in messages:
        yield from _scopes(f"{name}.{message.name}", message, message.nested_type)
