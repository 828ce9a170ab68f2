"""Keeps a study's folder in order while it runs, and shows its progress."""

import dataclasses
import shutil
from pathlib import Path

from hpo.execute.coordinator import Observer
from hpo.job import LOG, Job
from hpo.search.decisions import Review
from hpo.search.records import Record
from hpo.search.search import Search
from hpo.study.inputs import Inputs
from hpo.study.status import StatusWriter
from hpo.study.store import TRIALS, Store, short_hash
from hpo.views.terminal.progress import Progress


class Housekeeper(Observer):
    """The observer of a real study."""

    def __init__(
        self, search: Search, store: Store, inputs: Inputs, progress: Progress, status: StatusWriter
    ) -> None:
        self._search, self._store, self._inputs, self._progress = search, store, inputs, progress
        self._status = status
        self._file = search.space.file
        assert self._file.spec.train
        self._train = self._file.spec.train
        self._cleared: set[int] = set()

    def say(self, text: str) -> None:
        self._progress.say(text)

    def phase(self, title: str, done: int, total: int) -> None:
        self._progress.phase(title, done, total)
        self._status.phase(title, done, total)

    def before_recording(self, review: Review) -> None:
        """Stores what the baseline has shown, so that no crash can leave it recorded without."""
        if review.record.number == 0 and not review.is_rerun:
            self._stop_watching_outputs(after_baseline=True)
        if review.length:
            ranges = short_hash(self._search.space.ranges())
            setup = dataclasses.replace(self._store.setup, steps=review.length.steps, ranges=ranges)
            self._store.update(setup)

    def after_recording(self, job: Job, review: Review) -> None:
        assert review.outcome
        # A confirmation run is no candidate for the best trial, and its files are never kept.
        ranked = [] if review.is_rerun else self._store.ranked()
        best = ranked[0] if ranked else None
        self._progress.finished(review.title, review.record, review.outcome, best)
        self._status.finished(job.name)
        if not self._train.can.leaves_files and not job.on_real_trainer:
            return
        if review.is_rerun:
            self._clear(job.dir)
        else:
            self._clear_all_but(ranked[: self._train.keep])

    def close(self) -> None:
        """Is called when the run ends, however it does."""
        self._stop_watching_outputs(after_baseline=not self._store.finished)

    def _stop_watching_outputs(self, after_baseline: bool) -> None:
        digests = self._store.input_digests or {}
        self._store.input_digests = self._inputs.without_outputs(digests, after_baseline)

    def _clear_all_but(self, kept: list[Record]) -> None:
        finished = {record.number for record in self._store.finished}
        for number in finished - {record.number for record in kept} - self._cleared:
            self._cleared.add(number)
            self._clear(self._store.folder / TRIALS / str(number))

    def _clear(self, folder: Path) -> None:
        """Removes what a run wrote, such as its checkpoints. Its config and its log stay."""
        for path in folder.glob("*"):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name not in (LOG, self._file.config_name):
                path.unlink()
