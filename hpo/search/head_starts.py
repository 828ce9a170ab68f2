"""Head starts: configs that a study tries first, from earlier studies and from config files.

Only settings are taken over. Each is trained anew, so no earlier value counts as this study's.
"""

import copy
from collections.abc import Sequence

from hpo.config import blocks, paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.grafting import grafted
from hpo.errors import InputError
from hpo.optim.lowering import plan_of
from hpo.optim.roles import WeightDecay
from hpo.search import putting_back
from hpo.search.records import MOST_LESSON_TRIALS, Lesson, Record
from hpo.space.known_block import KnownBlockSpace
from hpo.space.space import Settings, Space

TRIALS_PER_HEAD_START = 10
"""An earlier study that misleads so wastes no more than a tenth of the trials."""


def from_lessons(space: Space, lessons: Sequence[Lesson]) -> list[Record]:
    """The trials to try first: each study's winner, and runners-up as the budget allows."""
    usable = [
        [point for settings in lesson.settings if (point := _placed(settings, lesson.steps, space))]
        for lesson in lessons
    ]
    in_turns = [
        own[rank] for rank in range(MOST_LESSON_TRIALS) for own in usable if rank < len(own)
    ]
    count = max(space.file.spec.trials // TRIALS_PER_HEAD_START, len(lessons))
    return [Record(0, point, space.changes(point), rates=[]) for point in in_turns[:count]]


def from_config(space: Space, other: Config) -> Record:
    """The trial that has another config's tuned blocks and searched fields, exactly as they are."""
    base = space.base
    if len(other.addresses) != len(base.addresses):
        raise InputError(
            f"it has {len(other.addresses)} optimizer blocks, and your config has "
            f"{len(base.addresses)}. Give one with as many."
        )
    counterparts = dict(zip(base.addresses, other.addresses, strict=True))
    changes: list[Change] = []
    for block in space.blocks:
        nodes = paths.nodes_at(other.tree.root, counterparts.get(block.address, block.address))
        changes += grafted(base.tree, block.address, other.tree, nodes)
    # A flat block, such as Caffe's, also holds the run's length, which all trials must share.
    changes = [change for change in changes if change.address != base.steps_address]
    for field in space.fields.values():
        nodes = paths.nodes_at(other.tree.root, field.addresses[0])
        if nodes and not field.is_list:
            changes += field.changes(other.tree.value(nodes[-1]))

    file = copy.copy(space.file)
    file.config = base.changed(changes)
    if base.is_trainable:
        plan_of(file.config, space.steps)
    settings = Space(file, space.embeddings, space.length).baseline()
    return Record(0, settings, changes, rates=[])


def _placed(settings: Settings, steps: int, space: Space) -> Settings | None:
    """An earlier trial's settings in this space, or None where it has no such optimizer."""
    if steps and space.steps:
        settings = _rescaled(settings, space.steps / steps, space)
    point = putting_back.completed(space, settings)
    choices = [name for name in point if name.endswith("optimizer")]
    fits = all(settings.get(name) == point[name] for name in choices)
    return point if fits and point.keys() & settings.keys() else None


def _rescaled(settings: Settings, factor: float, space: Space) -> Settings:
    """The settings for a run that is `factor` times as long. A schedule's shape is in shares."""
    rescaled = dict(settings)
    for block in space.blocks:
        own = block.own(settings)
        if not isinstance(block, KnownBlockSpace):
            for name, value in own.items():
                if blocks.counts_schedule_steps(name) and isinstance(value, int):
                    rescaled[block.prefix + name] = round(value * factor)
            continue
        optimizer = block.dialect.optimizers.get(own.get("optimizer", ""))
        # A decay that is applied apart from the gradient keeps its total over the run.
        if optimizer and "weight_decay" in own and optimizer.weight_decay is not WeightDecay.L2:
            rescaled[block.prefix + "weight_decay"] = own["weight_decay"] / factor
    return rescaled
