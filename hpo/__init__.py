"""opt-hpo tunes the optimizer block of a text-proto config, and writes the winner back."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpo.api import Result, run
    from hpo.config.document import Config
    from hpo.dialects.torch_objects import torch_optimizer
    from hpo.engine.optimizer import keras_optimizer
    from hpo.errors import InputError, RunError
    from hpo.optim.lowering import learning_rates, parse
    from hpo.space.space import Space
    from hpo.trainers.function import Trial
    from hpo.workload import Workload

__all__ = [
    "Config",
    "InputError",
    "Result",
    "RunError",
    "Space",
    "Trial",
    "Workload",
    "keras_optimizer",
    "learning_rates",
    "parse",
    "run",
    "torch_optimizer",
]

# Each name is imported on first use, since only training needs TensorFlow and `--help` needs none.
_MODULES = {
    "Config": "config.document",
    "InputError": "errors",
    "Result": "api",
    "RunError": "errors",
    "Space": "space.space",
    "Trial": "trainers.function",
    "Workload": "workload",
    "keras_optimizer": "engine.optimizer",
    "learning_rates": "optim.lowering",
    "parse": "optim.lowering",
    "run": "api",
    "torch_optimizer": "dialects.torch_objects",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hpo' has no attribute {name!r}")
    module = importlib.import_module(f"hpo.{_MODULES[name]}")
    return getattr(module, name)
