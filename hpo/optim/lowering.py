"""From text, a message or a whole config to its maths: the public `parse` and `learning_rates`."""

import numpy as np
from numpy.typing import NDArray

from hpo.config.document import Config
from hpo.config.schema import Message, require_known
from hpo.errors import InputError
from hpo.optim import easyrec
from hpo.optim.plan import Plan


def plan_of(config: Config | Message, steps: int = 0) -> Plan:
    """The maths of a config or of one block. Raises `InputError` for one that could not train."""
    if isinstance(config, Config):
        wide_and_deep = config.model_class == "WideAndDeep"
        return easyrec.lower(config.blocks, config.clip_norm, wide_and_deep, steps or config.steps)
    if not hasattr(config, "DESCRIPTOR"):
        raise TypeError(f"Expected a Config or an optimizer block from hpo.parse, not a {type(config).__name__}.")
    return easyrec.lower([config], steps=steps)


def parse(text: str, schema: str = "easyrec") -> Message:
    """One optimizer block as a message. Raises `InputError` where its trainer would reject it, or give NaN."""
    require_known(schema)
    config = Config(text)
    if len(config.blocks) > 1:
        raise InputError(f"the text holds {len(config.blocks)} optimizer blocks. Read it with hpo.Config(text).")
    plan_of(config)
    return config.message


def learning_rates(message: Config | Message, steps: int) -> NDArray[np.float32]:
    """The rate at steps 0 to `steps - 1`, of a block or of a config's first block."""
    block = message.message if isinstance(message, Config) else message
    rates: NDArray[np.float32] = easyrec.schedule_of(block, steps).rates(np.arange(steps))
    return rates
