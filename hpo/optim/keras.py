"""Lowers the messages of Keras 3 and of OptimizerV2 to a `Plan`. Their equal names do not mean equal maths."""

from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from hpo.config.messages import chosen
from hpo.config.schema import Message, schema_name
from hpo.errors import InputError
from hpo.optim import reading
from hpo.optim.keras_schedules import FORMULAS
from hpo.optim.plan import Idle, Plan, Update
from hpo.optim.schedules import Schedule

CLIPS = ("clipvalue", "clipnorm", "global_clipnorm")


def schedule_of(block: Message, steps: int = 0) -> Schedule:
    name, optimizer = chosen(block)
    schedule = reading.schedule_of(optimizer.learning_rate, FORMULAS, _faults, steps)
    if "warmup_target" in schedule.numbers and not optimizer.learning_rate.cosine_decay.HasField(
        "warmup_target"
    ):
        schedule = replace(schedule, numbers={**schedule.numbers, "warmup_target": None})
    return schedule if name == "nadam" else replace(schedule, decay=getattr(block, "decay", 0.0))


def lower(block: Message, steps: int = 0) -> Plan:
    is_keras_3 = schema_name(block) == "keras"
    reading.refuse("", reading.numbers_of(block), _faults)
    clips = {name: getattr(block, name) for name in CLIPS if block.HasField(name)}
    if len(clips.keys() if is_keras_3 else clips.keys() - {"clipvalue"}) > 1:
        raise InputError(f"{' and '.join(list(clips)[-2:])} exclude each other. Keep one.")
    name, numbers = reading.optimizer_of(block, _faults)
    schedule = schedule_of(block, steps)
    if is_keras_3:
        rule, idle = _keras_3(name, numbers)
        update = Update(
            rule,
            numbers,
            schedule,
            idle,
            decays_by_rate=idle == "full" or numbers["weight_decay"] > 0,
        )
        return Plan(
            (update,),
            clips={name: value for name, value in clips.items() if value},
            is_keras_3=True,
        )
    if name == "ftrl":
        reading.require_positive(schedule, steps)
    numbers["epsilon"] = numbers.get("epsilon") or 1e-7
    rule, idle = _optimizer_v2(name, numbers)
    return Plan((Update(rule, numbers, schedule, idle),), clips=clips)


def _keras_3(name: str, numbers: dict[str, float]) -> tuple[str, Idle]:
    if name == "lion" and not numbers["beta1"]:
        raise InputError("lion: beta_1 is 0. It must be above 0.")
    if name == "nadam":
        numbers["schedule_decay"] = 1.0
    if name == "adagrad":
        return "adagrad_epsilon_inside", "lazy"
    if name == "rmsprop":
        return "rmsprop_centered" if numbers["centered"] else "rmsprop", "full"
    return "amsgrad" if numbers.get("amsgrad") else name.replace("adamw", "adam"), "full"


def _optimizer_v2(name: str, numbers: dict[str, float]) -> tuple[str, Idle]:
    match name:
        case "adam":
            return "amsgrad" if numbers["amsgrad"] else "adam", "full"
        case "nadam":
            return name, "state"
        case "rmsprop":
            rule = "rmsprop_centered" if numbers["centered"] else "rmsprop"
            return (rule, "lazy") if numbers["momentum"] else (f"{rule}_epsilon_outside", "state")
        case "ftrl" if numbers["learning_rate_power"] != -0.5:
            return "ftrl_any_power", "lazy"
    return name, "lazy"


def _faults(name: str, n: SimpleNamespace) -> Iterator[str]:
    match name:
        case "piecewise_constant_decay" if (
            not n.boundaries or len(n.values) != len(n.boundaries) + 1
        ):
            yield f"{len(n.boundaries)} boundaries and {len(n.values)} values. Give 1 or more, and one value more."
        case "piecewise_constant_decay" if (np.diff(n.boundaries) <= 0).any():
            yield f"the boundaries are {n.boundaries}. They must rise."
        case "cosine_decay_restarts" if n.t_mul == 0:
            yield "t_mul is 0. It must be above 0."
