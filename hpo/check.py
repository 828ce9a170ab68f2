"""What `opt-hpo check` does."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hpo.config.document import Config
from hpo.config.length import Origin, RunLength
from hpo.errors import InputError, located
from hpo.execute.pool import Pool
from hpo.init import recognised
from hpo.job import Job
from hpo.optim.lint import dead_settings
from hpo.optim.lowering import plan_of
from hpo.space.file import SpaceFile
from hpo.space.space import Space
from hpo.trainers.base import Trainer
from hpo.trainers.choose import train_of, trainer_of, use_compiled_optimizer
from hpo.trainers.engine import BuiltIn, EngineTrainer
from hpo.views.terminal import space as space_display
from hpo.views.terminal import words


def check_config(path: Path) -> list[str]:
    config = recognised(path)
    with located(path):
        # A trainer takes the paths in its config from where it is started, which is not known here.
        lengths = [
            RunLength.of(config, folder)
            for folder in dict.fromkeys([Path.cwd(), path.resolve().parent])
        ]
        length = next((each for each in lengths if each.origin is Origin.ROWS), lengths[0])
        dead = _dead(config, length.steps)
    valid = (
        f"a valid {config.schema.name} config"
        if config.is_trainable
        else "a well-formed text-proto"
    )
    note = length.explanation()
    if not length.steps:
        note = "It does not say how many steps a run has, so its schedule is not checked."
    return [
        f"{path}: {valid}{'' if dead else ', with no dead settings'}.",
        *filter(None, [note]),
        *dead,
    ]


def check_space(path: Path, samples: int, out: Path) -> list[str]:
    file = SpaceFile(path)
    space = Space(file)
    lines: list[str] = []
    if file.spec.train:
        runner = trainer_of(file, 0, lines.append)
        if isinstance(runner, EngineTrainer) and isinstance(runner.source, BuiltIn):
            space = Space(file, embeddings=runner.source.data.vocabulary > 0)
            lines += [words.stand_in(runner.source.model)] if space.base.model_class else []
        elif file.spec.train.keras and not file.spec.times_steps:
            space = _after_one_step(file, runner, lines.append)
    lines += filter(None, [space.length.explanation()])
    known_steps = 0 if space.length.origin is Origin.UNKNOWN else space.steps
    lines += [*space_display.lines(space), *_dead(space.base, known_steps)]
    if samples:
        _write_samples(space, samples, out)
        lines.append(f"Wrote {samples} configs to {out}.")
    return lines


def _after_one_step(file: SpaceFile, runner: Trainer, say: Callable[[str], None]) -> Space:
    """Has a worker build the user's Keras model, train it for one step and score it. Gives the space for it."""
    with Pool(train_of(file), 1, say, lambda *_: None) as pool:
        facts = pool.start(runner)
        use_compiled_optimizer(file, facts, say)
        space = Space(file, facts.embeddings)
        pool.submit(
            [Job("0", space.base.text, plan_of(space.base, space.steps), 1, 0, Path(os.devnull))]
        )
        (outcome,) = pool.finished(None).values()
    if outcome.state != "complete":
        with file.at("train", "keras"):
            raise InputError(
                f"the model cannot take one step: {outcome.reason}. Check its loss, labels and inputs."
            )
    say("The model takes a step, and can be scored.")
    return space


def _dead(config: Config, steps: int) -> list[str]:
    return [f"Dead setting: {text}." for text in dead_settings(config, steps)]


def _write_samples(space: Space, count: int, out: Path) -> None:
    rng, name = np.random.default_rng(space.file.spec.seed or 0), Path(space.file.config_name)
    try:
        out.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            config = space.config(space.random(rng))
            (out / f"{name.stem}.sample-{index:0{len(str(count - 1))}}{name.suffix}").write_bytes(
                config.text.encode()
            )
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.") from None
