"""A Keras optimizer as a config of the `keras` schema. This is the reverse of `paste`."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import text_format

from hpo.config.schema import Message, bundled, new
from hpo.errors import InputError

_WITHOUT_EFFECT = ("name", "ema_momentum", "ema_overwrite_frequency", "loss_scale_factor")
"""Arguments that change nothing by themselves."""


def config_text(optimizer: Mapping[str, Any], schema: str) -> str:
    """The text-proto for what `hpo.engine.compiled.described` gave. Raises `InputError` where there is none."""
    if "unsupported" in optimizer:
        raise _unsupported(optimizer["unsupported"])
    class_name, arguments = optimizer["class_name"], dict(optimizer["config"])
    own_schema = arguments["schema"] if class_name == "ConfigOptimizer" else "keras"
    if own_schema != schema:
        raise InputError(
            f"the model is compiled with an optimizer of the schema {own_schema}, which cannot be the baseline of a "
            f"study of {schema}. Write schema: {own_schema}, or name the baseline in config."
        )
    if class_name == "ConfigOptimizer":
        return str(arguments["text"])
    if class_name == "Adam" and arguments["weight_decay"]:
        class_name = "AdamW"
    block = new(bundled("keras").type("Optimizer"))
    member = _member(block, class_name)
    rate = arguments.pop("learning_rate")
    if isinstance(rate, Mapping):
        _fill(
            [_member(member.learning_rate, rate["class_name"])], rate["config"], rate["class_name"]
        )
    else:
        member.learning_rate.constant.learning_rate = rate
    _fill([member, block], arguments, class_name)
    return text_format.MessageToString(block)


def _member(message: Message, class_name: str) -> Message:
    """Chooses the member of a message's oneof that stands for a Keras class."""
    for field in message.DESCRIPTOR.oneofs[0].fields:
        if field.message_type.name == class_name:
            member = getattr(message, field.name)
            member.SetInParent()
            return member
    raise _unsupported(class_name)


def _fill(messages: list[Message], arguments: Mapping[str, Any], class_name: str) -> None:
    """Sets each argument on the first of the messages that has a field for it."""
    for name, value in arguments.items():
        if value is None or name in _WITHOUT_EFFECT:
            continue
        message = next((each for each in messages if name in each.DESCRIPTOR.fields_by_name), None)
        if message is None:
            if value:
                raise _unsupported(f"{class_name} with {name}")
            continue
        field = message.DESCRIPTOR.fields_by_name[name]
        kind = {field.TYPE_FLOAT: float, field.TYPE_BOOL: bool}.get(field.type, round)
        if field.is_repeated:
            getattr(message, name).extend(map(kind, value))
        else:
            setattr(message, name, kind(value))


def _unsupported(what: str) -> InputError:
    return InputError(
        f"the model is compiled with {what}, and the keras schema cannot express that as the baseline. "
        "Name another baseline in config, or tune your own training loop through train.python."
    )
