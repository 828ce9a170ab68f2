"""What `opt-hpo check` does."""

from pathlib import Path

import numpy as np

from hpo.config.document import Config
from hpo.display import space as space_display
from hpo.display import words
from hpo.errors import InputError, located
from hpo.init import recognised
from hpo.optim.lint import dead_settings
from hpo.runners.choose import runner_of
from hpo.runners.engine import BuiltIn, EngineRunner
from hpo.space.file import SpaceFile
from hpo.space.space import Space


def check_config(path: Path) -> list[str]:
    config = recognised(path)
    with located(path):
        dead = _dead(config, config.steps)
    valid = f"a valid {config.schema.name} config" if config.is_trainable else "a well-formed text-proto"
    unknown = [] if config.steps else ["It does not say how many steps a run has, so its schedule is not checked."]
    return [f"{path}: {valid}{', with no dead settings' * (not dead)}.", *dead, *unknown]


def check_space(path: Path, samples: int, out: Path) -> list[str]:
    file = SpaceFile(path)
    space = Space(file)
    lines: list[str] = []
    if file.spec.train:
        runner = runner_of(file, space.base, 0, lines.append)
        if isinstance(runner, EngineRunner) and isinstance(runner.source, BuiltIn):
            space = Space(file, embeddings=runner.source.data.vocabulary > 0)
            lines += [words.stand_in(runner.source.model)] if space.base.model_class else []
    lines += [*space_display.lines(space), *_dead(space.base, space.steps)]
    if samples:
        _write_samples(space, samples, out)
        lines.append(f"Wrote {samples} configs to {out}.")
    return lines


def _dead(config: Config, steps: int) -> list[str]:
    return [f"Dead setting: {text}." for text in dead_settings(config, steps)]


def _write_samples(space: Space, count: int, out: Path) -> None:
    rng, name = np.random.default_rng(space.file.spec.seed or 0), Path(space.file.config_name)
    try:
        out.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            config = space.config(space.random(rng))
            (out / f"{name.stem}.sample-{index:0{len(str(count - 1))}}{name.suffix}").write_bytes(config.text.encode())
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.") from None
