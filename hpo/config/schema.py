"""A schema: descriptors in a private pool, so that they never collide with the user's own generated code."""

import functools
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from hpo.config import descriptors
from hpo.errors import InputError, suggest

TRAINABLE = ("easyrec", "keras", "keras_v2", "zoo")
"""The schemas whose maths the engine knows."""
SCHEMAS = (*TRAINABLE, "rewriter", "text")

Message = Any
"""An instance of a class made at run time, whose fields no type checker can know."""
Descriptor = Any


@dataclass(frozen=True)
class Schema:
    name: str
    """One of `SCHEMAS`, or `own`. `text` has no descriptors: it knows what the config's text shows."""
    files: bytes = field(default=b"", repr=False)
    message: str | None = None
    """The type of the config, or of its blocks. Where it is left out, the config's fields tell."""

    @classmethod
    def load(cls, path: Path, message: str | None = None, include: Sequence[Path] = ()) -> Schema:
        schema = cls("own", descriptors.load(path, include), message)
        try:
            schema.types()
        except TypeError as error:
            raise InputError(f"{path} is not a valid schema: {error}.") from None
        if message:
            schema.type(message)
        return schema

    def types(self) -> dict[str, Descriptor]:
        """Every message by its full name, those of the file that was named first."""
        return _types(self.files)

    def type(self, name: str) -> Descriptor:
        """By its full name, or the end of it."""
        for full, descriptor in self.types().items():
            if f".{full}".endswith(f".{name.lstrip('.')}"):
                return descriptor
        names = [descriptor.name for descriptor in self.types().values()]
        raise InputError(
            f"the schema has no message called {name}. {suggest(name, names, 'Messages')}"
        )


def new(descriptor: Descriptor) -> Message:
    return message_factory.GetMessageClass(descriptor)()


def schema_name(message: Message) -> str:
    """Which bundled schema a message comes from. EasyRec's own generated classes count as `easyrec`."""
    package = message.DESCRIPTOR.file.package
    return "easyrec" if package == "protos" else str(package).removeprefix("hpo.")


def named(name: str) -> Schema:
    if name not in SCHEMAS:
        raise InputError(f"no schema is called {name}. {suggest(name, SCHEMAS, 'Schemas')}")
    return Schema(name) if name == "text" else _rewriter() if name == "rewriter" else bundled(name)


@functools.cache
def bundled(name: str) -> Schema:
    return Schema(
        name,
        descriptors.load(Path(str(resources.files("hpo.protos") / f"{name}.proto"))),
        "Optimizer",
    )


@functools.cache
def _rewriter() -> Schema:
    """Of the TensorFlow that is installed, which is not imported for it."""
    found = importlib.util.find_spec("tensorflow")
    if not found or not found.origin:
        raise InputError("rewriter needs TensorFlow. Install it.")
    generated = Path(found.origin).parent / "core/protobuf/rewriter_config_pb2.py"
    return Schema("rewriter", descriptors.load(generated), "RewriterConfig")


@functools.cache
def _types(files: bytes) -> dict[str, Descriptor]:
    def within(messages: Any) -> Iterator[Descriptor]:
        for message in messages:
            yield message
            yield from within(message.nested_types)

    pool = descriptor_pool.DescriptorPool()
    added = [
        pool.AddSerializedFile(file.SerializeToString())
        for file in descriptor_pb2.FileDescriptorSet.FromString(files).file
    ]
    return {
        each.full_name: each
        for file in reversed(added)
        for each in within(file.message_types_by_name.values())
    }
