"""A run's length from epochs: those of the space file, or those of the user's `Workload`."""

import dataclasses
import math
from typing import TYPE_CHECKING

from hpo.config.length import PLACEHOLDER_STEPS, Origin, RunLength, TrainingData
from hpo.errors import InputError

if TYPE_CHECKING:
    from hpo.space.file import SpaceFile


def awaits_trainer(file: SpaceFile) -> bool:
    """Whether the length may follow from data that the trainer has not yet read."""
    spec = file.spec
    if spec.train is None or spec.steps or file.training_data:
        return False
    can = spec.train.can
    return can.has_own_epochs or (can.holds_rows and spec.epochs is not None)


def placeholder(file: SpaceFile, length: RunLength) -> RunLength:
    """What stands for the length until the trainer has read its data."""
    if length.origin is not Origin.UNKNOWN:
        return length
    steps = max(PLACEHOLDER_STEPS, 2 * (file.spec.proxy_steps or 0))
    return dataclasses.replace(length, steps=steps)


def with_epochs(file: SpaceFile, length: RunLength) -> RunLength:
    """The config's length, with the trainer's data, and with the epochs if any are given."""
    data = file.training_data
    if data is None and file.spec.epochs:
        data = _data_of_config(file, length)
    length = dataclasses.replace(length, data=data)
    if data is None or not data.epochs:
        return length
    steps = data.steps()
    where = ["epochs"] if file.spec.epochs else ["train"]
    if length.steps and steps != length.steps:
        with file.at(*where):
            raise InputError(
                f"{data.epochs} epochs are {steps} steps, which contradicts the config's "
                f"{length.steps}. Remove one of them."
            )
    return length.given(steps)


def _data_of_config(file: SpaceFile, length: RunLength) -> TrainingData:
    """The local rows that a config names, for a trainer that reads them by itself."""
    config, train = file.config, file.spec.train
    with file.in_config():
        rows = config.dialect.count_rows(config, file.folder, math.inf)
    with file.at("epochs"):
        if not rows or not length.batch_size:
            raise InputError(
                "the training rows cannot be counted here, so an epoch has no known length. "
                "Give steps instead."
            )
        if not length.steps and train and not train.is_told_steps:
            raise InputError(
                'nothing would tell the trainer when to end. Pass it "{steps}", '
                "or set the epochs in the config."
            )
    return TrainingData(length.batch_size, rows, epochs=file.spec.epochs or 0)
