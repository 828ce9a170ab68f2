"""Compiles a `.proto` into message classes in a private pool, so that it never collides with the user's own."""

import functools
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from hpo.errors import InputError, suggest

SCHEMAS = ("easyrec",)

Message = Any
"""An instance of a class made at run time, whose fields no type checker can know."""


def require_known(schema: str) -> None:
    if schema not in SCHEMAS:
        raise InputError(f"no schema is called {schema}. {suggest(schema, SCHEMAS, 'Schemas')}")


@functools.cache
def message_class(name: str, file: str = "easyrec.proto") -> Any:
    """The class of a bundled message, such as `Optimizer`."""
    return message_factory.GetMessageClass(_pool(file).FindMessageTypeByName(f"protos.{name}"))


@functools.cache
def _pool(file: str) -> descriptor_pool.DescriptorPool:
    proto = Path(str(resources.files("hpo.protos") / file))
    with tempfile.TemporaryDirectory() as folder:
        compiled = Path(folder) / "descriptors"
        # In a process of its own: protoc and TensorFlow each bring their own build of protobuf's C++ library.
        protoc = [sys.executable, "-P", "-m", "grpc_tools.protoc"]
        subprocess.run([*protoc, "-I.", f"--descriptor_set_out={compiled}", file], cwd=proto.parent, check=True)
        descriptors = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for descriptor in descriptors.file:
        pool.Add(descriptor)
    return pool
