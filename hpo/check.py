"""What `opt-hpo check` does: it validates a config or a space file, and says what it found."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hpo.config.document import Config
from hpo.config.length import Origin, RunLength
from hpo.easyrec import pipeline
from hpo.easyrec.installation import NOT_FOUND, find_python
from hpo.errors import InputError, located
from hpo.execute.pool import Pool
from hpo.init import recognised
from hpo.job import Job
from hpo.optim.lint import dead_settings
from hpo.optim.lowering import plan_of
from hpo.space.file import SpaceFile
from hpo.space.implied import space_file_for
from hpo.space.space import Space
from hpo.trainers.base import Cache, Trainer
from hpo.trainers.choose import FellBack, learn_from, train_of, trainer_of
from hpo.views.terminal import space as space_display
from hpo.views.terminal import words

_NOT_RUNNABLE = "It cannot be run here yet:"
_NO_LENGTH = "It does not say how many steps a run has, so its schedule is not checked."


def check_config(path: Path, python: str | None = None) -> list[str]:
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
    if python or pipeline.is_whole(config):
        lines += _way_of_a_pipeline(space_file_for(path, python), is_python_named=bool(python))
    return lines + dead_lines


def check_space(path: Path, samples: int, out: Path, python: str | None = None) -> list[str]:
    """Checks a space file, writes some of its configs to `out`, and gives the lines to print."""
    file = space_file_for(path, python)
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


def _way_of_a_pipeline(file: SpaceFile, is_python_named: bool) -> list[str]:
    """Lines on how `run` would train a pipeline. It may be valid without being runnable here."""
    lines: list[str] = []
    try:
        _check_trainer(Space(file), lines.append)
    except InputError as error:
        if is_python_named:
            raise
        lines.append(f"{_NOT_RUNNABLE} {error}")
    return lines


def _check_trainer(space: Space, say: Callable[[str], None]) -> Space:
    """Checks how a space's trials train, and gives the space as it is for that trainer's model."""
    file = space.file
    train = train_of(file)
    if train.easyrec is True and not find_python(file.folder):
        say(f"{_NOT_RUNNABLE} {NOT_FOUND}")
        return space
    with tempfile.TemporaryDirectory() as scratch:
        cache = Cache(Path(scratch, "capture"), input_digests=dict, is_for_a_check=True)
        trainer = trainer_of(file, 0, say, cache)
        if stand_in := trainer.stand_in():
            say(words.stand_in(stand_in))
        if trainer.needs_trial_step:
            try:
                return _take_one_step(file, trainer, say)
            except FellBack:
                return Space(file)
    embeddings = trainer.embeddings()
    return space if embeddings is None else Space(file, embeddings)


def _take_one_step(file: SpaceFile, trainer: Trainer, say: Callable[[str], None]) -> Space:
    """Has a worker build the user's model, train it for a step and score it. Gives its space."""
    with Pool(train_of(file), 1, say, lambda *_: None) as pool:
        info = pool.start(trainer)
        learn_from(info, file, say)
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
