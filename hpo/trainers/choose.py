"""From a space file to its trainer, with every check that can be made before that starts."""

import pkgutil

from hpo import dialects
from hpo.errors import InputError
from hpo.optim import from_keras
from hpo.optim.rescale import says_its_length, shortened
from hpo.readings.tracker import Goal
from hpo.space.file import SpaceFile
from hpo.space.spec import Train
from hpo.trainers.base import Request, Say, Trainer, TrainerClass, TrainerInfo


def train_of(file: SpaceFile) -> Train:
    """The section `train` of a space file. Raises `InputError` where there is none."""
    if file.spec.train is None:
        with file.at("train"):
            raise InputError(
                "it is missing. Say how to train, with one of command, python, keras or data."
            )
    return file.spec.train


def goal_of(file: SpaceFile) -> Goal:
    """The study's metric, as a trainer is to read it."""
    metric = file.spec.metric
    return Goal(metric.name, metric.sign, metric.pick, metric.decimal or "")


def trainer_of(file: SpaceFile, seed: int, say: Say) -> Trainer:
    """The trainer that a space file asks for."""
    train = train_of(file)
    _require_shorter_runs_possible(file, train)
    _require_known_maths(file, train)
    trainer_class: TrainerClass = pkgutil.resolve_name(train.row.trainer)
    return trainer_class.from_request(Request(file, train, goal_of(file), seed, say))


def use_compiled_optimizer(file: SpaceFile, info: TrainerInfo, say: Say) -> None:
    """Makes the optimizer that the user's model was compiled with the baseline, if it has one."""
    if info.optimizer is None:
        return
    with file.at("train", train_of(file).key):
        file.use_default_config(from_keras.config_text(info.optimizer, file.schema.name))
    say("The baseline is the optimizer that the model is compiled with.")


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
