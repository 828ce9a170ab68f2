"""`hpo.run`: from a space file to a finished study."""

import hashlib
import os
import time
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.display.progress import Progress
from hpo.errors import RunError
from hpo.runners.choose import named_data, runner_of, train_of
from hpo.search.pool import Pool
from hpo.space.file import SpaceFile

if TYPE_CHECKING:
    import pandas as pd

    from hpo.runners.base import Facts
    from hpo.space.space import Space
    from hpo.study.results import Results
    from hpo.study.store import Setup


@dataclass(frozen=True, repr=False)
class Result:
    """A study as `hpo.run` left it."""

    _results: "Results"

    @property
    def verdict(self) -> str:
        """`improved`, `inconclusive`, `keep_baseline` or `unconfirmed`."""
        return self._results.verdict

    @property
    def best_config(self) -> str:
        """The user's whole file, with the winner's values."""
        return self._results.text(self._results.trial(None))

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """One row a search trial, best first."""
        import pandas as pd

        return pd.DataFrame(self._results.rows())

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return self._results.summary()

    @property
    def folder(self) -> Path:
        return self._results.store.folder

    def __repr__(self) -> str:
        from hpo.display.summary import closing

        return closing(self._results).plain


def run(
    space: str | os.PathLike[str],
    trials: int | None = None,
    *,
    timeout: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    studies: str | os.PathLike[str] = "studies",
    quiet: bool = False,
) -> Result:
    """Searches, confirms, and writes the results to `studies/<name>/`. Run again, it resumes: `trials` is a total.

    The arguments override the space file's keys. Raises `InputError` for bad input, `RunError` when the run fails.
    """
    began = time.monotonic()
    file = SpaceFile(Path(space), trials=trials, timeout=timeout, seed=seed, workers=workers)
    train, spec = train_of(file), file.spec
    folder = Path(studies) / file.name
    with Progress(spec.metric.name, quiet) as progress, Pool(train, spec.workers, progress.say, progress.point) as pool:
        # Imported only now, while the workers import TensorFlow.
        from hpo.files import write_text
        from hpo.search.coordinator import Coordinator
        from hpo.space.space import Space
        from hpo.study.folder import claimed, existing, opened
        from hpo.study.results import Results
        from hpo.study.store import SPACE

        base = Space(file).base
        with claimed(folder):
            old = existing(folder)
            seed = spec.seed if spec.seed is not None else old.setup.seed if old else 0
            facts = pool.start(runner_of(file, base, seed, progress.say))
            resolved = Space(file, facts.embeddings)
            setup = _setup(resolved, facts, seed, folder)
            progress.begin(setup, pool.slots)
            try:
                store = opened(folder, old, setup, resolved, progress.say)
                write_text(folder / SPACE, file.text)
                try:
                    Coordinator(resolved, store, pool, progress, spec.timeout and began + spec.timeout).run()
                finally:
                    Results(store).write()
            except OSError as error:
                raise RunError(f"cannot write to {folder}: {error.strerror}. Put that right, and run again.") from error
    return Result(Results(store))


def _setup(space: "Space", facts: "Facts", seed: int, folder: Path) -> "Setup":
    from hpo.config.paths import spell
    from hpo.study.store import Setup

    file, base, spec = space.file, space.base, space.file.spec
    train = train_of(file)
    identity = {
        "base config": _hash(base.text),
        "steps": f"{space.steps} {spec.proxy_steps}",
        "metric": _hash([spec.metric.model_dump(exclude={"goal"}), spec.metric.sign]),
        "seed": str(seed),
        "data": "" if train.on_engine else named_data(file, base),
    }
    return Setup(
        metric=spec.metric.name,
        sign=spec.metric.sign,
        steps=space.steps,
        seed=seed,
        identity=identity | {key: _hash(value) for key, value in facts.identity.items()},
        ranges=_hash([(knob.name, knob.domain) for _, knob in space.knobs()]),
        blocks=[*map(spell, base.addresses)],
        space_path=os.path.relpath(file.path.resolve(), folder.resolve()),
        config_path=file.config_path and os.path.relpath(file.config_path, folder.resolve()),
        stand_in=train.model if train.data and base.model_class else None,
        proxy_steps=spec.proxy_steps,
        device=facts.device,
        versions={name: metadata.version(name) for name in ("opt-hpo", "optuna")} | facts.versions,
    )


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
