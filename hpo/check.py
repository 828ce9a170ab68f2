"""What `opt-hpo check` does: it validates a config or a space file, and says what it found."""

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
from hpo.views.terminal import space as space_display
from hpo.views.terminal import words

_NO_LENGTH = "It does not say how many steps a run has, so its schedule is not checked."


def check_config(path: Path) -> list[str]:
    """Checks a config that has no space file, and gives the lines to print."""
    config = recognised(path)
    with located(path):
        length = _length_of(config, path)
        dead_lines = _dead_setting_lines(config, length.steps)

    finding = "a well-formed text-proto"
    if config.dialect.knows_maths:
        finding = f"a valid {config.schema.name} config"
    if not dead_lines:
        finding += ", with no dead settings"
    lines = [f"{path}: {finding}."]
    length_note = length.explanation() if length.steps else _NO_LENGTH
    if length_note:
        lines.append(length_note)
    return lines + dead_lines


def check_space(path: Path, samples: int, out: Path) -> list[str]:
    """Checks a space file, writes some of its configs to `out`, and gives the lines to print."""
    file = SpaceFile(path)
    lines: list[str] = []
    # A fault in the search is named before the trainer reads any data.
    space = Space(file)
    if file.spec.train:
        space = _check_trainer(space, lines.append)
    if space.length.explanation():
        lines.append(space.length.explanation())
    lines += space_display.lines(space)
    known_steps = 0 if space.length.origin is Origin.UNKNOWN else space.steps
    lines += _dead_setting_lines(space.base, known_steps)
    if samples:
        _write_samples(space, samples, out)
        lines.append(f"Wrote {samples} configs to {out}.")
    return lines


def _length_of(config: Config, path: Path) -> RunLength:
    """The length of a config's run, from its data where that can be found.

    A trainer takes the paths in its config from where it is started, which is not known here. So
    this tries the working folder, and then the config's own.
    """
    from_here = RunLength.of(config, Path.cwd())
    config_folder = path.resolve().parent
    if from_here.origin is Origin.ROWS or config_folder == Path.cwd():
        return from_here
    from_there = RunLength.of(config, config_folder)
    return from_there if from_there.origin is Origin.ROWS else from_here


def _check_trainer(space: Space, say: Callable[[str], None]) -> Space:
    """Checks how a space's trials train, and gives the space as it is for that trainer's model."""
    file = space.file
    trainer = trainer_of(file, 0, say)
    if stand_in := trainer.stand_in():
        say(words.stand_in(stand_in))
    if trainer.needs_trial_step:
        return _take_one_step(file, trainer, say)
    embeddings = trainer.embeddings()
    return space if embeddings is None else Space(file, embeddings)


def _take_one_step(file: SpaceFile, trainer: Trainer, say: Callable[[str], None]) -> Space:
    """Has a worker build the user's model, train it for a step and score it. Gives its space."""
    with Pool(train_of(file), 1, say, lambda *_: None) as pool:
        info = pool.start(trainer)
        use_compiled_optimizer(file, info, say)
        space = Space(file, info.embeddings)
        plan = plan_of(space.base, space.steps)
        job = Job(name="0", text=space.base.text, plan=plan, steps=1, seed=0, dir=Path(os.devnull))
        pool.submit([job])
        outcome = pool.finished(None)[job.name]
    if outcome.state != "complete":
        with file.at("train", train_of(file).key):
            raise InputError(
                f"the model cannot take one step: {outcome.reason}. "
                "Check its loss, labels and inputs."
            )
    say("The model takes a step, and can be scored.")
    return space


def _dead_setting_lines(config: Config, steps: int) -> list[str]:
    return [f"Dead setting: {finding}." for finding in dead_settings(config, steps)]


def _write_samples(space: Space, count: int, out: Path) -> None:
    """Writes configs that are drawn at random, with names such as `pipeline.sample-07.config`."""
    rng = np.random.default_rng(space.file.spec.seed or 0)
    config_name = Path(space.file.config_name)
    digits = len(str(count - 1))
    try:
        out.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            config = space.config(space.random(rng))
            sample_name = f"{config_name.stem}.sample-{index:0{digits}}{config_name.suffix}"
            (out / sample_name).write_bytes(config.text.encode())
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.") from None
