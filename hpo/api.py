"""`hpo.run`, which takes a space file to a finished study."""

import contextlib
import importlib.util
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.errors import InputError
from hpo.execute.pool import Pool
from hpo.job import LOG
from hpo.space.file import SpaceFile
from hpo.space.implied import space_file_for
from hpo.study.status import StatusWriter
from hpo.trainers.choose import FellBack, train_of
from hpo.views.terminal.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

    from hpo.study.view import StudyView


@dataclass(frozen=True, repr=False)
class Result:
    """A study as `hpo.run` left it. In a notebook, it shows as the top of the report."""

    view: StudyView

    @property
    def verdict(self) -> str:
        """`improved`, `inconclusive`, `keep_baseline` or `unconfirmed`."""
        return self.view.verdict

    @property
    def best_config(self) -> str:
        """The user's whole file, with the winner's values."""
        return self.view.winner_text

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each search trial, best first."""
        import pandas as pd

        from hpo.views import formats

        return pd.DataFrame(formats.rows(self.view))

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        from hpo.views import formats

        return formats.summary(self.view)

    @property
    def folder(self) -> Path:
        """The study's folder."""
        return self.view.folder

    def __repr__(self) -> str:
        from hpo.views.terminal.summary import closing

        return closing(self.view).plain

    def _repr_html_(self) -> str:
        from hpo.views.web.pages import fragment

        return fragment(self.view)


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
    python: str | os.PathLike[str] | None = None,
    start_from: Sequence[str | os.PathLike[str]] | None = None,
) -> Result:
    """Searches, confirms the winner, and writes the results. Run again, it resumes.

    Args:
        space: The space file, or an EasyRec pipeline. The next four arguments override its keys.
        trials: The number of search trials in all, those of earlier runs included.
        timeout: Seconds, for the search and the verdict together.
        seed: The seed of the sampler and of the training.
        workers: The most trials to train at a time.
        studies: The folder that holds the studies.
        ray: The address of a running Ray cluster to train on.
        quiet: Whether to show no progress.
        python: The Python that has EasyRec. Left out, it is looked for on the PATH.
        start_from: Earlier studies to learn from and config files to try first, in place of the
            space file's.

    Raises:
        InputError: The input is wrong.
        RunError: The study could not go on. Its finished trials are kept.
    """
    began = time.monotonic()
    overrides: dict[str, Any] = {
        "trials": trials,
        "timeout": timeout,
        "seed": seed,
        "workers": workers,
    }
    if start_from is not None:
        names = [start_from] if isinstance(start_from, str | os.PathLike) else start_from
        overrides["start_from"] = [_from_working_folder(name) for name in names]
    file = space_file_for(Path(space), None if python is None else os.fspath(python), **overrides)

    def seconds_left() -> float | None:
        if file.spec.timeout is None:
            return None
        return began + file.spec.timeout - time.monotonic()

    def run_on_new_pool(progress: Progress) -> Result:
        status = StatusWriter(file.spec.trials, seconds_left)
        with _pool(file, progress, status, ray, Path(studies)) as pool:
            # Optuna and the rest are imported only now, while the workers import TensorFlow.
            from hpo.running import run_study

            return Result(run_study(file, Path(studies), pool, progress, status, seconds_left))

    with Progress(file.spec.metric.name, quiet) as progress:
        with contextlib.suppress(FellBack):
            return run_on_new_pool(progress)
        return run_on_new_pool(progress)


def _from_working_folder(name: str | os.PathLike[str]) -> str:
    """A path as a space file would have to give it. A study's bare name stays as it is."""
    path = Path(name).expanduser()
    return str(path.absolute() if path.exists() else path)


def _pool(
    file: SpaceFile,
    progress: Progress,
    status: StatusWriter,
    ray_address: str | None,
    studies: Path,
) -> Pool:
    """The pool of workers: on this machine, or on the Ray cluster at an address."""

    def report(job_name: str, step: int, value: float) -> None:
        progress.point(job_name, step, value)
        status.point(job_name, step, value)

    train, workers = train_of(file), file.spec.workers
    if ray_address is None:
        return Pool(train, workers, progress.say, report)
    if not importlib.util.find_spec("ray"):
        raise InputError("--ray needs Ray. Install opt-hpo with its extra ray.")
    from hpo.execute.cluster import Cluster, Project

    project = Project(file.folder, studies.resolve(), returned_files=[LOG, file.config_name])
    return Cluster(train, workers, progress.say, report, ray_address, project)
