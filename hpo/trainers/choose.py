"""From a space file to its trainer, with every check that can be made before that starts."""

import pkgutil

from hpo import dialects
from hpo.config import blocks
from hpo.config.length import TrainingData
from hpo.errors import InputError
from hpo.optim import from_keras
from hpo.optim.rescale import says_its_length, shortened
from hpo.readings.tracker import Goal
from hpo.space.fields import BATCH_SIZE
from hpo.space.file import SpaceFile
from hpo.space.spec import Train
from hpo.trainers.base import Cache, Request, Say, Trainer, TrainerClass, TrainerInfo


def train_of(file: SpaceFile) -> Train:
    """The section `train` of a space file. Raises `InputError` where there is none."""
    if file.spec.train is None:
        with file.at("train"):
            raise InputError(
                "it is missing. Say how to train, with one of command, python, keras, data or "
                "easyrec."
            )
    return file.spec.train


def goal_of(file: SpaceFile) -> Goal:
    """The study's metric, as a trainer is to read it."""
    metric = file.spec.metric
    return Goal(metric.name, metric.sign, metric.pick, metric.decimal or "")


def trainer_of(file: SpaceFile, seed: int, say: Say, cache: Cache | None = None) -> Trainer:
    """The trainer that a space file asks for."""
    train = train_of(file)
    _require_shorter_runs_possible(file, train)
    _require_known_maths(file, train)
    trainer_class: TrainerClass = pkgutil.resolve_name(train.row.trainer)
    trainer = trainer_class.from_request(Request(file, train, goal_of(file), seed, say, cache))
    if data := trainer.training_data():
        _use_training_data(data, file, say)
    return trainer


class FellBack(Exception):
    """The space file now stands for its trainer's fallback, which needs workers of another kind."""


def learn_from(info: TrainerInfo, file: SpaceFile, say: Say) -> None:
    """Completes a space file with what its trainer has found on starting.

    Raises:
        FellBack: If that trainer cannot train the config, and has said why.
    """
    if info.optimizer is not None:
        with file.at("train", train_of(file).key):
            file.use_default_config(from_keras.config_text(info.optimizer, file.schema.name))
        say("The baseline is the optimizer that the model is compiled with.")
    if info.data:
        _use_training_data(info.data, file, say)
    real = info.real_trainer
    if real is None:
        return
    file.optimizer_fields = real.optimizer_fields
    if real.metric:
        file.rename_metric(real.metric)
    if real.obstacle:
        say(f"Each trial runs {real.release} itself, and not the engine: {real.obstacle}.")
        train_of(file).fall_back()
        raise FellBack
    if real.steps:
        file.use_steps(real.steps)
    say(f"The engine replays the model of {real.release}, with the same loss and gradients.")


def _use_training_data(data: TrainingData, file: SpaceFile, say: Say) -> None:
    file.use_training_data(data)
    if BATCH_SIZE in file.spec.search and blocks.batch_size_address(file.config.tree) is None:
        say(
            "The config has no batch size, so the diff will not show the winner's. "
            "Its schedule suits that size only: set it in your own code."
        )


def _require_shorter_runs_possible(file: SpaceFile, train: Train) -> None:
    if file.spec.proxy_steps is None:
        return
    full_steps = file.length.steps
    with file.at("proxy_steps"):
        if not train.is_told_steps and not says_its_length(file.config):
            raise InputError('nothing would tell the command to end sooner. Pass it "{steps}".')
        shortened(file.config, full_steps, file.spec.proxy_steps)


def _require_known_maths(file: SpaceFile, train: Train) -> None:
    dialect = file.config.dialect
    if train.can.reads_whole_config or dialect.knows_maths or dialect.tunes_step_time:
        return
    known = ", ".join(dialects.with_known_maths())
    with file.at("train", train.key):
        raise InputError(
            f"the engine knows the maths of {known} only, so its result would not hold for your "
            "trainer. Use train.command or train.python."
        )
