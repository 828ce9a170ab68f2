"""From the `train` section to a runner, with every check that can be made before it starts."""

import glob
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from hpo import metrics, usercode
from hpo.config.document import DEFAULTS, Config
from hpo.config.schema import TRAINABLE
from hpo.errors import InputError, suggest
from hpo.optim.lowering import plan_of
from hpo.runners import outside
from hpo.runners.base import Runner
from hpo.runners.command import CommandRunner
from hpo.runners.engine import BuiltIn, EngineRunner
from hpo.runners.function import FunctionRunner
from hpo.runners.rewriter import RewriterRunner
from hpo.space.file import SpaceFile
from hpo.space.spec import Train


def train_of(file: SpaceFile) -> Train:
    if file.spec.train is None:
        with file.at("train"):
            raise InputError("it is missing. Say how to train, with one of command, python, keras or data.")
    return file.spec.train


def runner_of(file: SpaceFile, base: Config, seed: int, say: Callable[[str], None]) -> Runner:
    train, metric = train_of(file), file.spec.metric
    if base.schema.name == "rewriter" and train.on_engine:
        source = _built_in(file, base, "loss", say) if train.data else _reference(file)
        plan = plan_of(Config(DEFAULTS["keras"], "keras"))
        return RewriterRunner(source, file.folder, "loss", seed, 1, base=base, plan=plan)
    if train.on_engine and not base.is_trainable:
        with file.at("train", train.runner):
            raise InputError(
                f"the engine knows the maths of {', '.join(TRAINABLE)} only, so its result would not hold for your "
                "trainer. Use train.command or train.python."
            )
    if train.data:
        return EngineRunner(_built_in(file, base, metric.name, say), file.folder, metric.name, seed, train.stack)
    if train.command:
        _check_command(file, train.command, base)
        return CommandRunner(
            train.command,
            file.folder,
            file.config_name,
            metric.name,
            metric.sign,
            metric.pick,
            metric.regex,
            metric.file,
            metric.events,
        )
    if train.keras:
        return EngineRunner(_reference(file), file.folder, metric.name, seed, train.stack)
    return FunctionRunner(
        _reference(file), file.folder, file.config_name, base.schema, metric.name, metric.sign, metric.pick
    )


def _reference(file: SpaceFile) -> str:
    train = train_of(file)
    reference = str(train.keras or train.python)
    with file.at("train", train.runner):
        usercode.split(reference, file.folder)
    return reference


def named_data(file: SpaceFile, base: Config) -> str:
    """A hash of the local files that a pipeline names as its input."""
    patterns = [base.get(key, "") for key in ("train_input_path", "eval_input_path")]
    parts = [part for pattern in patterns for part in str(pattern).split(",") if part]
    found = sorted(file.folder / name for part in parts for name in glob.glob(part, root_dir=file.folder))  # noqa: PTH207
    return outside.digest(filter(Path.is_file, found)) if found else ""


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
            raise InputError('no argument holds "{config}", so every trial would train the same config. Add it.')
        program = str(file.folder / command[0]) if "/" in command[0] else command[0]
        if command[0] != "{python}" and not shutil.which(program):
            raise InputError(f'cannot find the program {command[0]}. For opt-hpo\'s own Python, write "{{python}}".')
        if not (base.steps or file.spec.steps) and any("{steps}" in argument for argument in command):
            raise InputError("it uses {steps}, but the config does not say how many a run has. Add steps: N.")
        own = base.get("model_dir", "", last=True)
        for argument in command[1:] if own else ():
            if (file.folder / argument.rpartition("=")[2]).resolve() == (file.folder / str(own)).resolve():
                raise InputError(
                    f'{argument} is your own model_dir, which trials would overwrite. Use "{{trial_dir}}".'
                )
    metric = file.spec.metric
    for key in metric.sources:
        with file.at("metric", key):
            if metric.regex is not None:
                _check_regex(metric.regex)
            elif Path(place := getattr(metric, key)).is_absolute() or ".." in Path(place).parts:
                raise InputError("it must lie in the trial's own folder, or trials would read each other's results.")


def _check_regex(pattern: str) -> None:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"not a regular expression: {error}.") from None
    if compiled.groups <= ("step" in compiled.groupindex):
        raise InputError(r"put the value in a group, as in 'AUC is (\S+)'.")
