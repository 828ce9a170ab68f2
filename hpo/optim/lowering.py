"""From text, a message or a whole config to its maths: the public `parse` and `learning_rates`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpo.config.document import Config
from hpo.config.schema import TRAINABLE, Message, schema_name
from hpo.errors import InputError
from hpo.optim import easyrec, keras, zoo
from hpo.optim.plan import Plan
from hpo.optim.schedules import Schedule

_LOWERINGS = {"easyrec": easyrec, "keras": keras, "keras_v2": keras, "zoo": zoo}


def _lowering(block: Message) -> Any:
    if not hasattr(block, "DESCRIPTOR"):
        raise TypeError(
            f"Expected a Config or an optimizer block from hpo.parse, not a {type(block).__name__}."
        )
    if schema_name(block) not in _LOWERINGS:
        raise InputError(
            f"only the maths of {', '.join(TRAINABLE)} are known, and not {block.DESCRIPTOR.full_name}'s."
        )
    return _LOWERINGS[schema_name(block)]


def plan_of(config: Config | Message, steps: int = 0) -> Plan:
    """The maths of a config or of one block. Raises `InputError` for one that could not train."""
    if isinstance(config, Config) and config.schema.name == "easyrec":
        wide_and_deep = config.model_class == "WideAndDeep"
        return easyrec.lower_all(
            config.blocks, config.clip_norm, wide_and_deep, steps or config.steps
        )
    block = config.message if isinstance(config, Config) else config
    plan: Plan = _lowering(block).lower(block, steps)
    return plan


def schedule_of(block: Message, steps: int = 0) -> Schedule:
    schedule: Schedule = _lowering(block).schedule_of(block, steps)
    return schedule


def parse(text: str, schema: str = "easyrec") -> Message:
    """One optimizer block as a message. Raises `InputError` where its trainer would reject it, or give NaN."""
    config = Config(text, schema)
    if len(config.blocks) > 1:
        raise InputError(
            f"the text holds {len(config.blocks)} optimizer blocks. Read it with hpo.Config(text)."
        )
    if config.is_trainable:
        plan_of(config)
    return config.message


def learning_rates(message: Config | Message, steps: int) -> NDArray[np.float32]:
    """The rate at steps 0 to `steps - 1`, of a block or of a config's first block."""
    block = message.message if isinstance(message, Config) else message
    rates: NDArray[np.float32] = schedule_of(block, steps).rates(np.arange(steps))
    return rates
