"""From the `train` section to a runner, with every check that can be made before it starts."""

import itertools
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from hpo import metrics, usercode
from hpo.config import outputs
from hpo.config.document import DEFAULTS, Config
from hpo.config.schema import TRAINABLE
from hpo.errors import InputError, suggest
from hpo.optim import from_keras
from hpo.optim.lowering import plan_of
from hpo.optim.rescale import says_its_length, shortened
from hpo.readings.tracker import Goal
from hpo.space.file import SpaceFile
from hpo.space.spec import Train
from hpo.trainers.base import Trainer, TrainerInfo
from hpo.trainers.command import CommandTrainer
from hpo.trainers.engine import BuiltIn, EngineTrainer
from hpo.trainers.function import FunctionTrainer
from hpo.trainers.rewriter import RewriterTrainer

_CHECKPOINT_OPTIONS = ("model_dir", "train_dir", "checkpoint_dir", "ckpt_dir", "save_dir")


def train_of(file: SpaceFile) -> Train:
    if file.spec.train is None:
        with file.at("train"):
            raise InputError(
                "it is missing. Say how to train, with one of command, python, keras or data."
            )
    return file.spec.train


def goal_of(file: SpaceFile) -> Goal:
    metric = file.spec.metric
    return Goal(metric.name, metric.sign, metric.pick, metric.decimal or "")


def trainer_of(file: SpaceFile, seed: int, say: Callable[[str], None]) -> Trainer:
    train, metric, base = train_of(file), file.spec.metric, file.config
    _check_proxy(file, train)
    if base.schema.name == "rewriter" and train.on_engine:
        source = _built_in(file, base, "loss", say) if train.data else _reference(file)
        plan = plan_of(Config(DEFAULTS["keras"], "keras"))
        return RewriterTrainer(source, file.folder, "loss", seed, 1, base=base, plan=plan)
    if train.on_engine and not base.is_trainable:
        with file.at("train", train.runner):
            raise InputError(
                f"the engine knows the maths of {', '.join(TRAINABLE)} only, so its result would not hold for your "
                "trainer. Use train.command or train.python."
            )
    if train.data:
        return EngineTrainer(
            _built_in(file, base, metric.name, say), file.folder, metric.name, seed, train.stack
        )
    if train.command:
        _check_command(file, train.command, base)
        goal = goal_of(file)
        return CommandTrainer(
            train.command,
            file.folder,
            file.config_name,
            goal,
            metric.regex,
            metric.file,
            metric.events,
        )
    if train.keras:
        if base.schema.name == "easyrec" and "schema_" not in file.spec.model_fields_set:
            say(
                f"{file.spec.config} is an EasyRec config, so the model trains with EasyRec's maths, not with Keras's."
            )
        reads_optimizer = file.config_path is None
        return EngineTrainer(
            _reference(file), file.folder, metric.name, seed, train.stack, reads_optimizer
        )
    return FunctionTrainer(
        _reference(file), file.folder, file.config_name, base.schema, goal_of(file)
    )


def use_compiled_optimizer(file: SpaceFile, facts: TrainerInfo, say: Callable[[str], None]) -> None:
    """Makes the optimizer that the user's model was compiled with the baseline, where the runner found one."""
    if facts.optimizer:
        with file.at("train", "keras"):
            file.use_default_config(from_keras.config_text(facts.optimizer, file.schema.name))
        say("The baseline is the optimizer that the model is compiled with.")


def _check_proxy(file: SpaceFile, train: Train) -> None:
    if file.spec.proxy_steps is None:
        return
    steps = file.length.steps
    with file.at("proxy_steps"):
        if not train.is_told_steps and not says_its_length(file.config):
            raise InputError('nothing would tell the command to end sooner. Pass it "{steps}".')
        shortened(file.config, steps, file.spec.proxy_steps)


def _reference(file: SpaceFile) -> str:
    train = train_of(file)
    reference = str(train.keras or train.python)
    with file.at("train", train.runner):
        usercode.split(reference, file.folder)
    return reference


def _built_in(file: SpaceFile, base: Config, name: str, say: Callable[[str], None]) -> BuiltIn:
    from hpo.data.encode import encode

    train = train_of(file)
    if base.model_class and not train.stand_in:
        with file.at("train", "data"):
            raise InputError(
                f"{file.spec.config} defines its own model ({base.model_class}), and a result for the built-in "
                f"{train.model} may not hold for it. Tune your trainer with train.command, or add stand_in: true."
            )
    data = encode(train, file.folder, say)
    names = metrics.of_task(data.task, data.scale)
    if name not in names:
        with file.at("metric"):
            raise InputError(f"a {data.task} task has no {name}. {suggest(name, names, 'Metrics')}")
    batch_size = train.batch_size or base.get("data_config.batch_size", 256, last=True)
    return BuiltIn(data, train.model, train.hidden, train.embedding_dim, batch_size)


def _check_command(file: SpaceFile, command: list[str], base: Config) -> None:
    with file.at("train", "command"):
        if not any("{config}" in argument or "{trial_dir}" in argument for argument in command):
            raise InputError(
                'no argument holds "{config}", so every trial would train the same config. Add it.'
            )
        program = str(file.folder / command[0]) if "/" in command[0] else command[0]
        if command[0] != "{python}" and not shutil.which(program):
            raise InputError(
                f'cannot find the program {command[0]}. For opt-hpo\'s own Python, write "{{python}}".'
            )
        if not file.length.steps and any("{steps}" in argument for argument in command):
            raise InputError(
                "it uses {steps}, but the config does not say how many a run has. Add steps: N."
            )
        _check_output_folders(command, base, file.folder)
    metric = file.spec.metric
    for key in metric.sources:
        with file.at("metric", key):
            if metric.regex is not None:
                _check_regex(metric.regex)
            elif Path(place := getattr(metric, key)).is_absolute() or ".." in Path(place).parts:
                raise InputError(
                    "it must lie in the trial's own folder, or trials would read each other's results."
                )


def _check_output_folders(command: list[str], base: Config, folder: Path) -> None:
    """Refuses a command that would have all trials write to one folder: the user's own, or one to resume from."""
    own = {
        (folder / path).resolve(): address[-1][0] for address, path in outputs.outputs_of(base.tree)
    }
    options = []
    for previous, argument in itertools.pairwise(command):
        name, equals, value = argument.rpartition("=")
        option = name if equals else previous if previous.startswith("-") else ""
        options.append((option.lstrip("-").replace("-", "_"), value))
    has_data_folders = any(outputs.DATA_SPLIT_FOLDER.fullmatch(option) for option, _ in options)
    for option, value in options:
        if "{" in value or value.startswith("-") or not value:
            continue
        if field := own.get((folder / value).resolve()):
            raise InputError(
                f'{value} is your own {field}, which trials would overwrite. Use "{{trial_dir}}".'
            )
        is_input = value.endswith("/.") or (option == "train_dir" and has_data_folders)
        if option in _CHECKPOINT_OPTIONS and not is_input:
            raise InputError(
                f"with --{option} {value}, every trial would write to that one folder, and could resume from another's "
                'checkpoint. Use "{trial_dir}". If the trainer only reads the folder, end its name with "/.".'
            )


def _check_regex(pattern: str) -> None:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"not a regular expression: {error}.") from None
    if compiled.groups <= ("step" in compiled.groupindex):
        raise InputError(r"put the value in a group, as in 'AUC is (\S+)'.")
