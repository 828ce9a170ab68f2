"""From text, a message or a whole config to its maths: the public `parse` and `learning_rates`."""

import numpy as np
from numpy.typing import NDArray

from hpo import dialects
from hpo.config.document import Config
from hpo.config.schema import Message
from hpo.errors import InputError
from hpo.optim.plan import Plan
from hpo.optim.schedules import Schedule


def plan_of(config: Config | Message, steps: int = 0) -> Plan:
    """The maths of a config or of one block, for a run of `steps` steps, or 0 if that is unknown.

    Raises:
        InputError: If the config could not train, or its maths are not known.
    """
    if isinstance(config, Config) and config.is_trainable:
        return dialects.with_maths(config.dialect).lower_config(config, steps)
    block = _first_block(config)
    return dialects.of_message(block).lower(block, steps)


def schedule_of(block: Message, steps: int = 0) -> Schedule:
    """The schedule of one optimizer block."""
    return dialects.of_message(block).schedule_of(block, steps)


def parse(text: str, schema: str = dialects.DEFAULT) -> Message:
    """One optimizer block as a message.

    Raises:
        InputError: If its trainer would reject it, or would give NaN.
    """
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
    schedule = schedule_of(_first_block(message), steps)
    rates: NDArray[np.float32] = schedule.rates(np.arange(steps))
    return rates


def _first_block(config: Config | Message) -> Message:
    return config.message if isinstance(config, Config) else config
