"""A schema: proto descriptors, in a private pool so that they never collide with the user's."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from hpo import dialects
from hpo.config import descriptors
from hpo.errors import InputError, suggest

Message = Any
"""An instance of a class made at run time, whose fields no type checker can know."""
Descriptor = Any
"""The descriptor of a message's type."""
FieldDescriptor = Any
"""The descriptor of one field."""


@dataclass(frozen=True)
class Schema:
    """The message types that a config is read against. It can be pickled and sent to a worker.

    Attributes:
        name: The name of its dialect.
        files: A serialized descriptor set. It is empty for a config that is read as text alone.
        message: The type of the config, or of its blocks. With None, the config's fields tell.
        dialect_reference: The dialect's row of the table, for a process whose table lacks it.
    """

    name: str
    files: bytes = field(default=b"", repr=False)
    message: str | None = None
    dialect_reference: str = field(default="", repr=False, compare=False)

    @classmethod
    def load(cls, path: Path, message: str | None = None, include: Sequence[Path] = ()) -> Schema:
        """The user's own schema, from a `.proto`, a descriptor set or a generated `_pb2.py`."""
        schema = cls(dialects.OWN, descriptors.load(path, include), message)
        try:
            schema.types()
        except TypeError as error:
            raise InputError(f"{path} is not a valid schema: {error}.") from None
        if message:
            schema.type(message)
        return schema

    @property
    def dialect(self) -> dialects.Dialect:
        """All else that is known of this schema."""
        if self.dialect_reference:
            dialects.register(self.name, self.dialect_reference)
        return dialects.named(self.name)

    def types(self) -> dict[str, Descriptor]:
        """Every message type by its full name. Those of the file that was named come first."""
        return _types_in(self.files)

    def type(self, name: str) -> Descriptor:
        """The message type that has this full name, or whose full name ends so."""
        ending = f".{name.lstrip('.')}"
        for full_name, descriptor in self.types().items():
            if f".{full_name}".endswith(ending):
                return descriptor
        names = [descriptor.name for descriptor in self.types().values()]
        raise InputError(
            f"the schema has no message called {name}. {suggest(name, names, 'Messages')}"
        )


def new(descriptor: Descriptor) -> Message:
    """An empty message of this type."""
    return message_factory.GetMessageClass(descriptor)()


def named(name: str) -> Schema:
    """The schema that a space file calls by this name. Raises `InputError` if there is none."""
    if name not in dialects.names():
        raise dialects.no_such_schema(name)
    return _schema_of(dialects.named(name))


@functools.cache
def bundled(name: str) -> Schema:
    """The messages of one of the protos that ship with opt-hpo."""
    proto = resources.files("hpo.protos") / f"{name}.proto"
    return Schema(name, descriptors.load(Path(str(proto))))


@functools.cache
def _schema_of(dialect: dialects.Dialect) -> Schema:
    reference = dialects.reference_of(dialect.name)
    return Schema(dialect.name, dialect.descriptors(), dialect.block_type, reference)


@functools.cache
def _types_in(descriptor_set: bytes) -> dict[str, Descriptor]:
    pool = descriptor_pool.DescriptorPool()
    protos = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file
    files = [pool.AddSerializedFile(proto.SerializeToString()) for proto in protos]
    return {
        descriptor.full_name: descriptor
        for file in reversed(files)
        for descriptor in _with_nested(file.message_types_by_name.values())
    }


def _with_nested(types: Iterable[Descriptor]) -> Iterator[Descriptor]:
    for descriptor in types:
        yield descriptor
        yield from _with_nested(descriptor.nested_types)
