"""A constructor call, which a dialect pastes as Python or as JSON, or carries out."""

import importlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from hpo.config.messages import shortest
from hpo.config.schema import Message

INDENT = "    "


class Variable(NamedTuple):
    """An argument that only the calling code has, such as a model's parameters."""

    code: str


class Call(NamedTuple):
    """A call of a class with keyword arguments, which may be calls too.

    Attributes:
        module: What stands before the class's name, if anything does.
        names_module_in_json: Whether the library's deserializer wants the module as well.
    """

    class_name: str
    arguments: dict[str, Any]
    module: str = ""
    names_module_in_json: bool = False

    def written(self, form: str) -> str:
        """The call as `python` or as `json`, with a newline at its end."""
        if form == "python":
            return self.as_python() + "\n"
        return json.dumps(self.as_data(), indent=2) + "\n"

    def as_python(self, indent: str = "") -> str:
        """The call as an expression, for a line that has this indent."""
        callee = f"{self.module}.{self.class_name}" if self.module else self.class_name
        inner = indent + INDENT
        arguments = self.arguments.items()
        lines = [f"{inner}{name}={_as_python(item, inner)}," for name, item in arguments]
        return "\n".join([f"{callee}(", *lines, f"{indent})"])

    def as_data(self) -> dict[str, Any]:
        """The call as data for JSON, without its variables."""
        data: dict[str, Any] = {"module": self.module} if self.names_module_in_json else {}
        data["class_name"] = self.class_name
        data["config"] = {
            name: _as_data(item)
            for name, item in self.arguments.items()
            if not isinstance(item, Variable)
        }
        return data

    def result(self, values: Mapping[Variable, Any]) -> Any:
        """Imports the class and calls it, with these values for the variables."""
        constructor = getattr(importlib.import_module(self.module), self.class_name)
        arguments = {name: _evaluated(item, values) for name, item in self.arguments.items()}
        return constructor(**arguments)


def arguments_of(message: Message) -> dict[str, Any]:
    """A message's scalars and lists as arguments, less those that are unset with no default."""
    arguments = {}
    for field in message.DESCRIPTOR.fields:
        if field.message_type:
            continue
        value = getattr(message, field.name)
        if field.is_repeated:
            arguments[field.name] = [shortest(field, item) for item in value]
        elif field.has_default_value or message.HasField(field.name):
            arguments[field.name] = shortest(field, value)
    return arguments


def _as_python(value: Any, indent: str) -> str:
    if isinstance(value, Call):
        return value.as_python(indent)
    if isinstance(value, Variable):
        return value.code
    if isinstance(value, list) and any(isinstance(item, Call) for item in value):
        inner = indent + INDENT
        lines = [f"{inner}{_as_python(item, inner)}," for item in value]
        return "\n".join(["[", *lines, f"{indent}]"])
    return repr(value)


def _as_data(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_data(item) for item in value]
    return value.as_data() if isinstance(value, Call) else value


def _evaluated(value: Any, values: Mapping[Variable, Any]) -> Any:
    if isinstance(value, Call):
        return value.result(values)
    if isinstance(value, Variable):
        return values[value]
    if isinstance(value, list):
        return [_evaluated(item, values) for item in value]
    return value
