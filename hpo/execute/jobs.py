"""Turns a trial or a confirmation run into the job that a worker is sent."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from hpo.config.document import Config
from hpo.config.length import FAR_SHORT
from hpo.job import Job, Limits, Outcome, TimeLimit
from hpo.optim import neighbours
from hpo.optim.lowering import plan_of
from hpo.optim.rescale import shortened
from hpo.search import stopping
from hpo.search.confirm import Rerun
from hpo.search.records import Record
from hpo.space.space import Space
from hpo.study.store import TRIALS, Store


class Jobs:
    """Makes the jobs of one study.

    A trial with another batch size may have other steps than the baseline. Its curve is stored on the baseline's
    scale, so that trials are compared at the same share of their runs.
    """

    def __init__(self, space: Space, store: Store) -> None:
        self._space, self._store, self._spec = space, store, space.file.spec
        self._search_steps = self._spec.proxy_steps or space.steps

    def folder(self, name: str) -> Path:
        return self._store.folder.resolve() / TRIALS / name

    def of_trial(self, record: Record, history: Sequence[Record]) -> Job:
        """Also notes the shape of the trial's schedule in its record. `history` is what may stop it early."""
        full_steps, steps = self._space.steps_of(record.settings), self._trial_steps(record)
        config = shortened(self._config(record), full_steps, steps)
        job = self._job(str(record.number), record, config, steps, self._store.setup.seed)
        record.rates = stopping.rate_shares(job.plan, steps)
        if self._spec.stopping == "none" or record.number == 0 or not steps:
            return job
        limits = stopping.limits(record.rates, history, self._search_steps, self._store.setup.sign)
        own_steps = [-(-step * steps // self._search_steps) for step in limits.steps]
        return dataclasses.replace(job, limits=Limits(own_steps, limits.values, limits.sign))

    def on_common_scale(self, record: Record, outcome: Outcome) -> Outcome:
        """A trial's outcome, with the steps of its curve as the baseline would count them."""
        steps = self._trial_steps(record)
        if steps == self._search_steps:
            return outcome
        ratio = self._search_steps / steps
        curve = [
            (round(step * ratio) if step > 0 else step, value) for step, value in outcome.curve
        ]
        return dataclasses.replace(outcome, curve=curve)

    def of_rerun(self, rerun: Rerun) -> Job:
        changed = [change.address for change in (rerun.finalist or rerun.record).changes]
        config = neighbours.neighbour(
            self._config(rerun.record), neighbours.factor_for(rerun.seed), changed
        )
        job = self._job(
            rerun.name,
            rerun.record,
            config,
            self._space.steps_of(rerun.record.settings),
            rerun.seed,
        )
        usual = job.usual_extent
        if self._spec.proxy_steps and usual.steps >= FAR_SHORT * self._spec.proxy_steps:
            usual = usual._replace(steps=usual.steps * self._space.steps // self._spec.proxy_steps)
        return dataclasses.replace(
            job, holdout=rerun.holdout, usual_extent=usual, is_known_to_work=True
        )

    def neighbours_differ(self, record: Record) -> bool:
        """Whether a trial differs from the baseline in a number that their neighbours move."""
        changed = [change.address for change in record.changes]
        return neighbours.differ_in_what_moves(self._space.base, self._config(record), changed)

    def _trial_steps(self, record: Record) -> int:
        steps = self._space.steps_of(record.settings)
        if self._spec.proxy_steps:
            return max(round(steps * self._spec.proxy_steps / self._space.steps), 1)
        return steps

    def _config(self, record: Record) -> Config:
        return self._space.base.changed(record.changes)

    def _job(self, name: str, record: Record, config: Config, steps: int, seed: int) -> Job:
        with self._space.file.at("search"):
            plan = plan_of(config, steps) if config.is_trainable else None
        assert self._spec.train
        seconds, reference = self._spec.train.trial_timeout, self._store.reference
        return Job(
            name,
            config.text,
            plan,
            steps,
            seed,
            self.folder(name),
            selection=reference.selection,
            usual_extent=reference.extent,
            least_share=FAR_SHORT * self._space.share_of_usual_length(record.settings),
            time_limit=TimeLimit(seconds, f"over the trial_timeout of {seconds:g} s")
            if seconds
            else None,
        )
