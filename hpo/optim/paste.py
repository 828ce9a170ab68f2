"""A block as what its trainer's user pastes: a Python expression, or the JSON that Keras deserializes."""

import json
import math
from typing import Any, NamedTuple

from hpo.config.messages import chosen, shortest
from hpo.config.schema import Message, schema_name
from hpo.errors import InputError

_MODULES = {
    "keras": ("keras.optimizers", "keras.optimizers.schedules"),
    "keras_v2": ("tf.keras.optimizers.legacy", "tf.keras.optimizers.schedules"),
}


class _Call(NamedTuple):
    module: str
    name: str
    arguments: dict[str, Any]


def as_python(block: Message) -> str:
    return _python(_call(block), "") + "\n"


def as_json(block: Message) -> str:
    return json.dumps(_serialized(_call(block)), indent=2) + "\n"


def _call(block: Message) -> _Call:
    optimizer = chosen(block)[1]
    name, schedule = chosen(optimizer.learning_rate)
    rate = _arguments(schedule)
    if schema_name(block) == "zoo":
        return _Call("", optimizer.DESCRIPTOR.name, _zoo_rate(name, rate) | _arguments(optimizer))
    optimizers, schedules = _MODULES[schema_name(block)]
    call = _Call(
        "tf.keras.experimental" if "linear_cosine" in name else schedules,
        schedule.DESCRIPTOR.name,
        rate,
    )
    if name == "natural_exp_decay":
        same = {"initial_learning_rate": rate.pop("learning_rate")} | rate
        call = _Call(
            schedules, "ExponentialDecay", same | {"decay_rate": math.exp(-rate["decay_rate"])}
        )
    first = rate if name == "constant" else {"learning_rate": call}
    return _Call(
        optimizers, optimizer.DESCRIPTOR.name, first | _arguments(optimizer) | _arguments(block)
    )


def _zoo_rate(name: str, rate: dict[str, Any]) -> dict[str, Any]:
    if name == "bert":
        raise InputError(
            "it was tuned under BERT's published schedule, which Zoo's AdamWeightDecay does not compute."
        )
    if name == "poly_epoch_decay":
        arguments = {key: rate.get(key, 0) for key in ("power", "max_epochs")}
        return {"lr": rate["lr"], "schedule": _Call("", "PolyEpochDecay", arguments)}
    return rate if name == "default" else rate | {"schedule": name}


def _arguments(message: Message) -> dict[str, Any]:
    return {
        field.name: [shortest(field, item) for item in value]
        if field.is_repeated
        else shortest(field, value)
        for field in message.DESCRIPTOR.fields
        if field.message_type is None
        and (field.is_repeated or field.has_default_value or message.HasField(field.name))
        for value in [getattr(message, field.name)]
    }


def _python(value: Any, indent: str) -> str:
    if not isinstance(value, _Call):
        return repr(value)
    lines = "".join(
        f"{indent}    {name}={_python(item, indent + '    ')},\n"
        for name, item in value.arguments.items()
    )
    return f"{value.module}.{value.name}(\n{lines}{indent})".removeprefix(".")


def _serialized(value: Any) -> Any:
    if not isinstance(value, _Call):
        return value
    module = {"module": value.module} if value.module.startswith("keras") else {}
    return module | {
        "class_name": value.name,
        "config": {k: _serialized(v) for k, v in value.arguments.items()},
    }
