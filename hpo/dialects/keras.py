"""Keras 3's optimizers and schedules. `keras_common` has what it shares with OptimizerV2."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from google.protobuf import text_format

from hpo.config import schema
from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.dialects import keras_common as common
from hpo.dialects.base import InexpressibleError
from hpo.dialects.specs import OptimizerSpec, ScheduleSpec, by_name, by_rule
from hpo.optim import roles, shapes
from hpo.optim.checks import Numbers
from hpo.optim.plan import Plan, Update
from hpo.optim.schedules import Schedule
from hpo.optim.shapes import ScheduleBuilder

INERT_ARGUMENTS = ("name", "ema_momentum", "ema_overwrite_frequency", "loss_scale_factor")
"""The arguments of a Keras optimizer that change nothing by themselves."""


def _lower_adam(numbers: Numbers, schedule: Schedule) -> Update:
    return Update(common.adam_rule(numbers), numbers, schedule, "full", decays_by_rate=True)


def _lower_rmsprop(numbers: Numbers, schedule: Schedule) -> Update:
    return Update(common.rmsprop_rule(numbers), numbers, schedule, "full", decays_by_rate=True)


def _lower_adagrad(numbers: Numbers, schedule: Schedule) -> Update:
    """Adagrad leaves idle rows alone, so only weight decay makes a step reach every row."""
    decays = numbers["weight_decay"] > 0
    return Update("adagrad_epsilon_inside", numbers, schedule, "lazy", decays_by_rate=decays)


def _lion_faults(numbers: Numbers) -> Iterator[str]:
    if not numbers["beta_1"]:
        yield "beta_1 is 0. It must be above 0."


OPTIMIZERS = {
    "sgd": OptimizerSpec(roles.MOMENTUM, by_rule("sgd", "full", decays_by_rate=True)),
    "adam": OptimizerSpec(roles.ADAM, _lower_adam),
    "adamw": OptimizerSpec(roles.ADAM, _lower_adam, always_decays=True),
    "adagrad": OptimizerSpec(roles.ADAGRAD, _lower_adagrad),
    "rmsprop": OptimizerSpec(roles.RMS_PROP, _lower_rmsprop),
    "nadam": OptimizerSpec(
        roles.ADAM, by_rule("nadam", "full", decays_by_rate=True, schedule_decay=1.0)
    ),
    "lion": OptimizerSpec(roles.LION, by_rule("lion", "full", decays_by_rate=True), _lion_faults),
}


def _cosine_first_rate(builder: ScheduleBuilder) -> float:
    return shapes.warmup_rate(builder) if builder["warmup_steps"] else builder.peak


_COSINE = ScheduleSpec(
    common.cosine_decay,
    shapes.cosine_curve,
    {
        "initial_learning_rate": _cosine_first_rate,
        "decay_steps": lambda builder: max(builder.steps - builder["warmup_steps"], 1),
        "alpha": common.cosine_floor,
        "warmup_target": lambda builder: builder.peak if builder["warmup_steps"] else None,
        "warmup_steps": shapes.warmup_steps,
    },
)

SCHEDULES = by_name(
    common.CONSTANT,
    common.EXPONENTIAL,
    common.INVERSE_TIME,
    common.PIECEWISE,
    common.POLYNOMIAL,
    _COSINE,
    common.RESTARTS,
)


class KerasDialect(common.KerasLikeDialect):
    """One optimizer of `keras.optimizers`."""

    name = "keras"
    package = "hpo.keras"
    optimizers = OPTIMIZERS
    schedules = SCHEDULES
    is_native_to_keras = True

    optimizers_module = "keras.optimizers"
    schedules_module = "keras.optimizers.schedules"
    names_module_in_json = True
    exclusive_clips = common.CLIPS

    def lower(self, block: Message, steps: int) -> Plan:
        # In Keras 3, clipping at 0 is off.
        clips = {name: limit for name, limit in self.clips_of(block).items() if limit}
        return Plan((self.update_of(block, steps),), clips=clips, is_keras_3=True)

    def schedule_in(self, learning_rate: Message, steps: int) -> Schedule:
        """A cosine with no `warmup_target` has no warm-up, whereas a target of 0 is a target."""
        schedule = super().schedule_in(learning_rate, steps)
        name, member = chosen(learning_rate)
        if name == "cosine_decay" and not member.HasField("warmup_target"):
            return replace(schedule, numbers={**schedule.numbers, "warmup_target": None})
        return schedule

    def dead_in_block(self, block: Message, index: int, plan: Plan) -> Iterator[str]:
        numbers = plan.updates[index].schedule.numbers
        if numbers.get("warmup_steps") and numbers["warmup_target"] is None:
            yield "warmup_steps is ignored without warmup_target"

    def from_keras(self, class_name: str, arguments: Mapping[str, Any]) -> str:
        """The reverse of `paste`. `arguments` are what the optimizer's `get_config` gives."""
        arguments = dict(arguments)
        if class_name == "Adam" and arguments["weight_decay"]:
            class_name = "AdamW"
        block = schema.new(schema.named(self.name).type("Optimizer"))
        optimizer = _choose_member(block, class_name)
        rate = arguments.pop("learning_rate")
        if isinstance(rate, Mapping):
            schedule = _choose_member(optimizer.learning_rate, rate["class_name"])
            _set_arguments([schedule], rate["config"], rate["class_name"])
        else:
            optimizer.learning_rate.constant.learning_rate = rate
        _set_arguments([optimizer, block], arguments, class_name)
        return text_format.MessageToString(block)


DIALECT = KerasDialect()


def _choose_member(message: Message, class_name: str) -> Message:
    """Sets and gives the member of a message's oneof that stands for a Keras class."""
    for field in message.DESCRIPTOR.oneofs[0].fields:
        if field.message_type.name == class_name:
            member = getattr(message, field.name)
            member.SetInParent()
            return member
    raise InexpressibleError(class_name)


def _set_arguments(messages: list[Message], arguments: Mapping[str, Any], class_name: str) -> None:
    """Sets each argument on the first of the messages that has a field for it."""
    for name, value in arguments.items():
        if value is None or name in INERT_ARGUMENTS:
            continue
        holders = [message for message in messages if name in message.DESCRIPTOR.fields_by_name]
        if holders:
            _set_field(holders[0], name, value)
        elif value:
            raise InexpressibleError(f"{class_name} with {name}")


def _set_field(message: Message, name: str, value: Any) -> None:
    """Sets a field, as its type. Keras takes a count of steps as a float too."""
    field = message.DESCRIPTOR.fields_by_name[name]
    converters: dict[int, Callable[[Any], Any]] = {field.TYPE_FLOAT: float, field.TYPE_BOOL: bool}
    convert = converters.get(field.type, round)
    if field.is_repeated:
        getattr(message, name).extend(map(convert, value))
    else:
        setattr(message, name, convert(value))
