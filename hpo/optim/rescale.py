"""The same config for a shorter run."""

import math
import re
from collections.abc import Hashable, Iterator

from hpo.config import blocks, paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.errors import InputError

EPOCH_TOLERANCE = 0.05
"""How far a short run may be from a whole number of epochs, as a share of its length."""

_INTERVAL = re.compile(
    r"(.+\.)?(test_interval|display|snapshot|steps_per_eval|max_check_steps|quantization\.delay"
    r"|(\w+_)?(save|log|logging|summary|checkpoints?|dump)_(\w+_)?steps"
    r"|(eval|test|val|log|save|checkpoint)_(interval|every)(_steps|_n_steps)?)"
)
"""The paths of the fields that say how often, in steps, a trainer evaluates, logs or saves."""


def shortened(config: Config, steps: int, new_steps: int) -> Config:
    """The config for a run of `new_steps` in place of `steps`.

    Schedules keep their shape, and weight decay its total where the schema's maths are known.
    Evaluations, logs and checkpoints come as often within the run as before.

    Raises:
        InputError: If the config cannot say such a length.
    """
    if new_steps == steps:
        return config
    changes: list[Change] = []
    for index in range(len(config.addresses)):
        changes += config.dialect.rescaling_changes(config, index, steps, new_steps)
    changes += _interval_changes(config, steps, new_steps)
    changes += _length_changes(config, steps, new_steps)
    # Two addresses can name one field. The later change of the two holds.
    last_by_field = {_field_identity(config, change): change for change in changes}
    return config.changed(list(last_by_field.values()))


def says_its_length(config: Config) -> bool:
    """Whether `shortened` can tell the trainer the new length through the config."""
    return bool(config.steps or config.epochs)


def _field_identity(config: Config, change: Change) -> Hashable:
    """What is equal for two changes to one field: its nodes, or its address if it is new."""
    nodes = paths.nodes_at(config.tree.root, change.address)
    return tuple(map(id, nodes)) or change.address


def _length_changes(config: Config, steps: int, new_steps: int) -> list[Change]:
    """The changes that make the trainer end after `new_steps`."""
    if config.steps and config.steps_address:
        return [Change(config.steps_address, str(new_steps))]
    epochs_address = blocks.epochs_address(config.tree)
    if not config.epochs or not epochs_address:
        return []
    in_steps = config.dialect.steps_for_epochs(config, new_steps)
    if in_steps:
        return in_steps
    new_epochs = config.epochs * new_steps / steps
    if not math.isclose(new_epochs, round(new_epochs), rel_tol=EPOCH_TOLERANCE):
        epoch_steps = round(steps / config.epochs)
        raise InputError(f"this trainer runs whole epochs. Give a multiple of {epoch_steps} steps.")
    return [Change(epochs_address, str(round(new_epochs)))]


def _interval_changes(config: Config, steps: int, new_steps: int) -> Iterator[Change]:
    """The changes that keep the number of evaluations, logs and checkpoints in a run."""
    for address, _, interval in blocks.counts_in(config.tree, config.tree.root, ()):
        top_message, _ = address[0]
        if top_message == "eval_config" or not _INTERVAL.fullmatch(paths.dotted(address)):
            continue
        scaled = max(interval * new_steps / steps, 1)
        # Caffe tests after the last step only if the interval divides the run.
        divides_run = steps % interval == 0
        new_interval = _nearest_divisor(new_steps, scaled) if divides_run else round(scaled)
        yield Change(address, str(new_interval))


def _nearest_divisor(number: int, wanted: float) -> int:
    """The divisor of a number that is closest in ratio to `wanted`."""
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    large = [number // divisor for divisor in small]
    return min(small + large, key=lambda divisor: abs(math.log(divisor / wanted)))
