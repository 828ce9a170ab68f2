"""`hpo.torch_optimizer`: a config as PyTorch's own optimizer and scheduler.

PyTorch is no dependency of opt-hpo. It is imported by name on the first call, so its types are
`Any` here.
"""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hpo import dialects
from hpo.config.document import MAX_MB, Config
from hpo.config.schema import Message
from hpo.dialects import torch_calls
from hpo.dialects.torch import DIALECT
from hpo.errors import InputError, located
from hpo.files import read_text
from hpo.optim.lowering import parse, plan_of


def torch_optimizer(
    config: Config | Message | str | os.PathLike[str], params: Iterable[Any]
) -> tuple[Any, Any]:
    """A stock optimizer and scheduler of PyTorch for a config. Step both after each batch.

    Args:
        config: A trial's config, a block from `hpo.parse`, or the path of a config file.
        params: What any optimizer takes: parameters, named parameters, or groups of them. A group
            keeps its own options, such as `weight_decay`. It gives its rate as `lr_scale`, a
            multiple of the config's.

    Raises:
        InputError: If the config is not a valid one of the `torch` schema, or a group sets `lr`.
    """
    block = _block_of(config)
    values: dict[Any, Any] = {torch_calls.PARAMETERS: _checked_copy(params)}
    optimizer = torch_calls.optimizer_call(block).result(values)
    for group in optimizer.param_groups:
        group["lr"] *= group.get("lr_scale", 1.0)
    values[torch_calls.OPTIMIZER] = optimizer
    values[torch_calls.GROUP_RATES] = [group["lr"] for group in optimizer.param_groups]
    return optimizer, torch_calls.scheduler_call(block).result(values)


def _block_of(config: Config | Message | str | os.PathLike[str]) -> Message:
    """The valid `torch` block that the first argument of `torch_optimizer` stands for."""
    if isinstance(config, str) and "{" in config:
        raise InputError(
            'a string is taken for a path. Read the text of a config with hpo.parse(text, "torch").'
        )
    if isinstance(config, str | os.PathLike):
        path = Path(config)
        text = read_text(path, MAX_MB)
        with located(path):
            return parse(text, DIALECT.name)
    dialect = config.dialect if isinstance(config, Config) else dialects.of_message(config)
    if dialect is not DIALECT:
        raise InputError(
            f"this config has the schema {dialect.name}, whose maths are not PyTorch's. "
            "Put schema: torch in the space file."
        )
    plan_of(config)
    return config.message if isinstance(config, Config) else config


def _checked_copy(params: Iterable[Any]) -> list[Any]:
    """The parameters as a list. Groups are copied, since PyTorch writes its options into them."""
    if hasattr(params, "parameters") or hasattr(params, "requires_grad"):
        given = type(params).__name__
        raise InputError(f"params is a {given}. Give model.parameters(), or a list of tensors.")
    entries = list(params)
    for index, entry in enumerate(entries):
        if isinstance(entry, Mapping):
            with located(f"parameter group {index}"):
                _require_tunable_rate(entry)
            entries[index] = dict(entry)
    return entries


def _require_tunable_rate(group: Mapping[str, Any]) -> None:
    if "lr" in group:
        raise InputError(
            "it sets lr, so the config's rate would not reach it. "
            'Give a multiple of that rate in its place, such as "lr_scale": 0.1.'
        )
    scale = group.get("lr_scale", 1.0)
    if not isinstance(scale, int | float) or not 0 <= scale < math.inf:
        raise InputError(f"lr_scale is {scale!r}. It must be a number that is 0 or above.")
