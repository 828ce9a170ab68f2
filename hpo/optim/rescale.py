"""The same config for a run of another length."""

import math

from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.messages import chosen, differences
from hpo.config.schema import Message


def rescaled(config: Config, steps: int, new_steps: int) -> Config:
    """Schedules keep their shape over the run, and weight decay its total."""
    if new_steps == steps:
        return config
    changes = [Change((*config.train_address, ("num_steps", None)), str(new_steps))] if config.steps else []
    for address, block in zip(config.addresses, config.blocks, strict=True):
        changes += differences(config.tree, address, block, _block(block, new_steps / steps))
    return config.changed(changes)


def _block(block: Message, factor: float) -> Message:
    scaled = type(block)()
    scaled.CopyFrom(block)
    optimizer = chosen(scaled)[1]
    if hasattr(optimizer, "weight_decay"):
        optimizer.weight_decay = 1 - (1 - optimizer.weight_decay) ** (1 / factor)
    name, schedule = chosen(optimizer.learning_rate)
    for field in schedule.DESCRIPTOR.fields_by_name:
        if field.endswith("_steps"):
            setattr(schedule, field, math.ceil(getattr(schedule, field) * factor))
    if name.startswith("cosine"):
        schedule.warmup_steps = min(schedule.warmup_steps, schedule.total_steps - 1)
    if name.startswith("transformer"):
        schedule.step_scaling_rate /= factor
    step = 0
    for entry in getattr(schedule, "schedule", ()):
        entry.step = step = max(step + 1, round(entry.step * factor))
    return scaled
