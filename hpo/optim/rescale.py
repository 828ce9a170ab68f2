"""The same config for a shorter run."""

import math
import re
from collections.abc import Iterator

from hpo.config import blocks, paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.messages import chosen, differences
from hpo.config.paths import Address
from hpo.config.scanner import Node
from hpo.config.schema import Message, schema_name
from hpo.errors import InputError

_SCHEDULE_STEPS = re.compile(
    r"(?!\w*(accum|time|eval|test|val_|seq))\w+_steps|steps_per_epoch|total|step|stepsize|stepvalue"
    r"|(decay|warmup|schedule)_sizes?|T_(max|0)"
)
_INTERVAL = re.compile(
    r"(.+\.)?(test_interval|display|snapshot|steps_per_eval|max_check_steps|quantization\.delay"
    r"|(\w+_)?(save|log|logging|summary|checkpoints?|dump)_(\w+_)?steps"
    r"|(eval|test|val|log|save|checkpoint)_(interval|every)(_steps|_n_steps)?)"
)
"""The paths of the fields that say how often, in steps, a trainer evaluates, logs or saves."""


def counts_schedule_steps(name: str) -> bool:
    """Whether a field of an optimizer block is a number of training steps."""
    return bool(_SCHEDULE_STEPS.fullmatch(name))


def shortened(config: Config, steps: int, new_steps: int) -> Config:
    """The config for a run of `new_steps`. Raises `InputError` where it cannot say such a length.

    Schedules keep their shape, and weight decay its total where the schema's maths are known. Evaluations, logs and
    checkpoints come as often within the run as before.
    """
    if new_steps == steps:
        return config
    factor = new_steps / steps
    changes: list[Change] = []
    for index, address in enumerate(config.addresses):
        if config.is_trainable:
            block = config.blocks[index]
            changes += differences(config.tree, address, block, _block(block, factor))
        else:
            changes += _schedule_counts(config, address, steps, new_steps)
    changes += _intervals(config, steps, new_steps)
    changes += _length(config, steps, new_steps)
    # Two addresses can name one field. The later change of the two holds.
    return config.changed(list({_nodes(config, change): change for change in changes}.values()))


def says_its_length(config: Config) -> bool:
    """Whether `shortened` can tell the trainer the new length through the config."""
    return bool(config.steps or _epochs(config))


def _nodes(config: Config, change: Change) -> object:
    return tuple(map(id, paths.nodes_at(config.tree.root, change.address))) or change.address


def _epochs(config: Config) -> int:
    return blocks.count_at(config.tree, blocks.epochs_address(config.tree))


def _ends_by_epochs(config: Config) -> bool:
    """Whether the shorter run has to be given in epochs. EasyRec and TorchEasyRec take steps in their place."""
    takes_steps = (
        config.schema.name == "easyrec"
        or config.get("train_config.sparse_optimizer", None) is not None
    )
    return bool(_epochs(config)) and not config.steps and not takes_steps


def _length(config: Config, steps: int, new_steps: int) -> list[Change]:
    epochs, epochs_address = _epochs(config), blocks.epochs_address(config.tree)
    if config.steps and config.steps_address:
        return [Change(config.steps_address, str(new_steps))]
    if not epochs or not epochs_address:
        return []
    if _ends_by_epochs(config):
        new_epochs = epochs * new_steps / steps
        if not math.isclose(new_epochs, round(new_epochs), rel_tol=0.05):
            raise InputError(
                f"this trainer runs whole epochs. Give a multiple of {round(steps / epochs)} steps."
            )
        return [Change(epochs_address, str(round(new_epochs)))]
    changes = [Change((*config.train_address, ("num_steps", None)), str(new_steps))]
    # TorchEasyRec refuses a config that has both.
    return changes if config.schema.name == "easyrec" else [*changes, Change(epochs_address, None)]


def _counts(config: Config, parent: Node, address: Address) -> Iterator[tuple[Address, Node, int]]:
    """The positive whole numbers inside a message, each with its address and its parent."""
    for place, node, holder in paths.walk(parent, address):
        if node.children is None and type(value := config.tree.value(node)) is int and value > 0:
            yield place, holder, value


def _schedule_counts(
    config: Config, address: Address, steps: int, new_steps: int
) -> Iterator[Change]:
    """The changes to a block whose maths are not known."""
    for block in paths.nodes_at(config.tree.root, address):
        for place, parent, count in _counts(config, block, address):
            if not counts_schedule_steps(place[-1][0]):
                continue
            factor = new_steps / steps
            by_epoch = any(
                node.name == "by_epoch" and config.tree.content(node)
                for node in parent.children or ()
            )
            if by_epoch and not _ends_by_epochs(config):
                if not _epochs(config):
                    raise InputError(
                        "the schedule counts epochs, and the config does not say how many a run has."
                    )
                # The shorter run may end within its first epoch, so its schedule counts steps instead.
                factor = new_steps / _epochs(config)
                yield Change((*place[:-1], ("by_epoch", None)), "false")
            yield Change(place, str(math.ceil(count * factor)))


def _intervals(config: Config, steps: int, new_steps: int) -> Iterator[Change]:
    for place, _, interval in _counts(config, config.tree.root, ()):
        if _INTERVAL.fullmatch(paths.dotted(place)) and place[0][0] != "eval_config":
            scaled = max(interval * new_steps / steps, 1)
            # Caffe tests after the last step only if the interval divides the run.
            fitted = _nearest_divisor(new_steps, scaled) if steps % interval == 0 else round(scaled)
            yield Change(place, str(fitted))


def _nearest_divisor(number: int, wanted: float) -> int:
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    divisors = [*small, *(number // divisor for divisor in small)]
    return min(divisors, key=lambda divisor: abs(math.log(divisor / wanted)))


def _block(block: Message, factor: float) -> Message:
    scaled = type(block)()
    scaled.CopyFrom(block)
    kind, optimizer = chosen(scaled)
    if decay := getattr(optimizer, "weight_decay", 0):
        if schema_name(block) == "easyrec":
            optimizer.weight_decay = 1 - (1 - decay) ** (1 / factor)
        elif (schema_name(block), kind) != ("zoo", "adam"):
            optimizer.weight_decay = decay / factor
    name, schedule = chosen(optimizer.learning_rate)
    for field in schedule.DESCRIPTOR.fields_by_name:
        if counts_schedule_steps(field) and getattr(schedule, field) > 0:
            setattr(schedule, field, math.ceil(getattr(schedule, field) * factor))
    if name == "cosine_decay_learning_rate":
        schedule.warmup_steps = min(schedule.warmup_steps, schedule.total_steps - 1)
    for message, field in ((schedule, "step_scaling_rate"), (schedule, "decay"), (scaled, "decay")):
        if getattr(message, field, 0):
            setattr(message, field, getattr(message, field) / factor)
    step = 0
    for entry in getattr(schedule, "schedule", ()):
        entry.step = step = max(step + 1, round(entry.step * factor))
    for index, boundary in enumerate(getattr(schedule, "boundaries", ())):
        schedule.boundaries[index] = step = max(step + 1, round(boundary * factor))
    return scaled
