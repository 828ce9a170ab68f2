"""`hpo.run`: from a space file to a finished study."""

import dataclasses
import importlib.util
import os
import time
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.config.length import Origin
from hpo.errors import InputError, RunError
from hpo.execute.pool import Pool
from hpo.job import LOG
from hpo.space.file import SpaceFile
from hpo.trainers.choose import train_of, trainer_of, use_compiled_optimizer
from hpo.views.terminal.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

    from hpo.space.space import Space
    from hpo.study.inputs import Inputs
    from hpo.study.results import Results
    from hpo.study.store import Setup, Store
    from hpo.trainers.base import TrainerInfo


@dataclass(frozen=True, repr=False)
class Result:
    """A study as `hpo.run` left it."""

    _results: Results

    @property
    def verdict(self) -> str:
        """`improved`, `inconclusive`, `keep_baseline` or `unconfirmed`."""
        return self._results.verdict

    @property
    def best_config(self) -> str:
        """The user's whole file, with the winner's values."""
        return self._results.text(self._results.trial(None))

    @cached_property
    def trials(self) -> pd.DataFrame:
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
        from hpo.views.terminal.summary import closing

        return closing(self._results).plain

    def _repr_html_(self) -> str:
        from hpo.views.web.report import fragment

        return fragment(self._results)


def run(
    space: str | os.PathLike[str],
    trials: int | None = None,
    *,
    timeout: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    studies: str | os.PathLike[str] = "studies",
    ray: str | None = None,
    quiet: bool = False,
) -> Result:
    """Searches, confirms, and writes the results to `studies/<name>/`. Run again, it resumes: `trials` is a total.

    The arguments override the space file's keys. `ray` is the address of a running cluster.
    Raises `InputError` for bad input, `RunError` when the run fails.
    """
    began = time.monotonic()
    file = SpaceFile(Path(space), trials=trials, timeout=timeout, seed=seed, workers=workers)
    spec = file.spec
    with (
        Progress(spec.metric.name, quiet) as progress,
        _pool(file, progress, ray, Path(studies)) as pool,
    ):
        # Imported only now, while the workers import TensorFlow.
        from hpo.execute.coordinator import Coordinator
        from hpo.files import write_text
        from hpo.space.space import Space
        from hpo.study.folder import claimed, existing, folder_of
        from hpo.study.inputs import Inputs
        from hpo.study.results import Results
        from hpo.study.store import SPACE
        from hpo.views.web import report

        # Any fault in the search is named before the data is read.
        Space(file)
        folder = folder_of(file, Path(studies))
        with claimed(folder):
            old = existing(folder)
            seed = spec.seed if spec.seed is not None else old.setup.seed if old else 0
            runner = trainer_of(file, seed, progress.say)
            facts = pool.start(runner)
            use_compiled_optimizer(file, facts, progress.say)
            planned, inputs = Space(file, facts.embeddings), Inputs(file, Path(studies))
            setup = _setup(planned, facts, seed, pool.slots, folder)
            try:
                resolved, store = _opened(folder, old, setup, planned, inputs, progress)
                write_text(folder / SPACE, runner.masker().text(file.text))
                try:
                    Coordinator(
                        resolved,
                        store,
                        inputs,
                        pool,
                        progress,
                        spec.timeout and began + spec.timeout,
                    ).run()
                finally:
                    Results(store).write()
                    write_text(folder / report.REPORT, report.page(Results(store)))
            except OSError as error:
                raise RunError(
                    f"cannot write to {folder}: {error.strerror}. Put that right, and run again."
                ) from error
    return Result(Results(store))


def _opened(
    folder: Path, old: Store | None, setup: Setup, space: Space, inputs: Inputs, progress: Progress
) -> tuple[Space, Store]:
    """The study to go on with, and its space: an earlier baseline may have shown another length than was planned."""
    from hpo.study.folder import obstacle, resumed, started
    from hpo.study.store import short_hash

    cause = obstacle(old, space.file, setup, inputs) if old else ""
    has_results = old and old.finished and not cause
    if (
        old
        and has_results
        and (old.setup.steps != space.steps or space.length.origin is Origin.UNKNOWN)
    ):
        space = space.with_length(space.length.learned(old.setup.steps))
        setup = dataclasses.replace(setup, steps=space.steps, ranges=short_hash(space.ranges()))
    progress.begin(setup, space.length)
    if old and not cause:
        store = resumed(old, setup, space, progress.say)
    else:
        store = started(folder, setup, space, cause, progress.say)
    if not store.finished:
        store.input_digests = inputs.digests()
    return space, store


def _pool(file: SpaceFile, progress: Progress, address: str | None, studies: Path) -> Pool:
    arguments = train_of(file), file.spec.workers, progress.say, progress.point
    if address is None:
        return Pool(*arguments)
    if not importlib.util.find_spec("ray"):
        raise InputError("--ray needs Ray. Install opt-hpo with its extra ray.")
    from hpo.execute.cluster import Cluster

    return Cluster(*arguments, address, file.folder, studies, [LOG, file.config_name])


def _setup(space: Space, facts: TrainerInfo, seed: int, workers: int, folder: Path) -> Setup:
    from hpo.config.paths import spell
    from hpo.space.domains import Range
    from hpo.study.store import Setup, short_hash

    file, base, spec = space.file, space.base, space.file.spec
    train = train_of(file)
    # A key that is newer than some studies counts only where it is set, so that they keep their hash.
    metric = spec.metric.model_dump(
        exclude={"goal"} if spec.metric.decimal else {"goal", "decimal"}
    )
    identity = {
        "base config": short_hash([base.text, base.schema.name]),
        "steps": f"{space.steps} {spec.proxy_steps}",
        "metric": short_hash([metric, spec.metric.sign]),
        "seed": str(seed),
        "data": "",
    }
    return Setup(
        schema=base.schema.name,
        metric=spec.metric.name,
        sign=spec.metric.sign,
        steps=space.steps,
        seed=seed,
        identity=identity | {key: short_hash(value) for key, value in facts.identity.items()},
        ranges=short_hash(space.ranges()),
        rate_ranges={
            block.prefix + "".join(variant[:1] if "optimizer" in block.baseline else ()): [
                domain.low,
                domain.high,
            ]
            for block in space.blocks
            for variant, knobs in block.knobs.items()
            if "learning_rate" in knobs
            and isinstance(domain := knobs["learning_rate"].domain, Range)
        },
        workers=workers,
        blocks=[*map(spell, base.addresses)],
        space_path=os.path.relpath(file.path.resolve(), folder.resolve()),
        config_path=os.path.relpath(file.config_path, folder.resolve())
        if file.config_path
        else None,
        stand_in=train.model if train.data and base.model_class else None,
        proxy_steps=spec.proxy_steps,
        device=facts.device,
        versions={name: metadata.version(name) for name in ("opt-hpo", "optuna")} | facts.versions,
    )
