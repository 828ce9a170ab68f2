"""A constructor call, which a dialect pastes as a Python expression or as JSON."""

import json
from typing import Any, NamedTuple

from hpo.config.messages import shortest
from hpo.config.schema import Message

INDENT = "    "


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
            return _as_python(self, "") + "\n"
        return json.dumps(_as_data(self), indent=2) + "\n"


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
    if not isinstance(value, Call):
        return repr(value)
    callee = f"{value.module}.{value.class_name}" if value.module else value.class_name
    inner = indent + INDENT
    lines = [f"{inner}{name}={_as_python(item, inner)}," for name, item in value.arguments.items()]
    return "\n".join([f"{callee}(", *lines, f"{indent})"])


def _as_data(value: Any) -> Any:
    if not isinstance(value, Call):
        return value
    data: dict[str, Any] = {"module": value.module} if value.names_module_in_json else {}
    data["class_name"] = value.class_name
    data["config"] = {name: _as_data(item) for name, item in value.arguments.items()}
    return data
