"""Turns a trial or a confirmation run into the job that a worker is sent."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

from hpo.config.document import Config
from hpo.config.length import FAR_SHORT
from hpo.job import Job, Outcome, TimeLimit
from hpo.optim import neighbours
from hpo.optim.lowering import plan_of
from hpo.optim.rescale import shortened
from hpo.search import stopping
from hpo.search.confirm import Rerun
from hpo.search.features import total_weight_decay
from hpo.search.records import Record, Reference
from hpo.space.space import Space


class JobMaker:
    """Makes the jobs of one study.

    A trial with another batch size may have another number of steps than the baseline. Its curve is
    recorded on the baseline's scale, so that trials are compared at the same share of their runs.
    """

    def __init__(self, space: Space, seed: int, trials_folder: Path) -> None:
        self._space, self._seed, self._trials_folder = space, seed, trials_folder
        self._spec = space.file.spec
        self._baseline_steps = self._spec.proxy_steps or space.steps
        self._weight_decays: dict[int, float] = {}

    def of_trial(self, record: Record, known: Sequence[Record], reference: Reference) -> Job:
        """The job of a search trial, which the `known` results may stop early.

        This also notes the shape of the trial's schedule in its record.
        """
        steps = self._trial_steps(record)
        config = shortened(self._config(record), self._space.steps_of(record.settings), steps)
        job = self._job(str(record.number), record, config, steps, self._seed, reference)
        if self._spec.proxy_steps:
            job = dataclasses.replace(job, row_share=self._spec.proxy_steps / self._space.steps)
        record.rates = stopping.rate_shares(job.plan, steps)
        if self._spec.stopping == "none" or record.number == 0 or steps == 0:
            return job
        sign = self._spec.metric.sign
        limits = stopping.limits(record, known, self._baseline_steps, sign, self._weight_decay_of)
        own_steps = [math.ceil(step * steps / self._baseline_steps) for step in limits.steps]
        return dataclasses.replace(job, limits=dataclasses.replace(limits, steps=own_steps))

    def of_rerun(self, rerun: Rerun, reference: Reference) -> Job:
        """The job of a confirmation run: a close neighbour of the trial, at full length."""
        tested = rerun.finalist or rerun.record
        changed = [change.address for change in tested.changes]
        config = self._config(rerun.record)
        # A run on the study's own seed stands for the trial itself, at full length or for real.
        if rerun.seed != self._seed:
            config = neighbours.neighbour(config, neighbours.factor_for(rerun.seed), changed)
        steps = self._space.steps_of(rerun.record.settings)
        reference = self.at_full_length(reference)
        job = self._job(rerun.name, rerun.record, config, steps, rerun.seed, reference)
        return dataclasses.replace(
            job, holdout=rerun.holdout, is_known_to_work=True, on_real_trainer=rerun.on_real_trainer
        )

    def on_common_scale(self, record: Record, outcome: Outcome) -> Outcome:
        """A trial's outcome, with the steps of its curve as the baseline would count them."""
        steps = self._trial_steps(record)
        if steps == self._baseline_steps:
            return outcome
        ratio = self._baseline_steps / steps
        curve = []
        for step, value in outcome.curve:
            # A negative step only numbers a value that came with none.
            curve.append((round(step * ratio) if step > 0 else step, value))
        return dataclasses.replace(outcome, curve=curve)

    def neighbours_differ(self, record: Record) -> bool:
        """Whether a trial differs from the baseline in a number that their neighbours move."""
        changed = [change.address for change in record.changes]
        return neighbours.differ_in_what_moves(self._space.base, self._config(record), changed)

    def _weight_decay_of(self, record: Record) -> float:
        if record.number not in self._weight_decays:
            self._weight_decays[record.number] = total_weight_decay(self._space, record.settings)
        return self._weight_decays[record.number]

    def _trial_steps(self, record: Record) -> int:
        full_steps = self._space.steps_of(record.settings)
        if self._spec.proxy_steps is None:
            return full_steps
        return max(round(full_steps * self._spec.proxy_steps / self._space.steps), 1)

    def at_full_length(self, reference: Reference) -> Reference:
        """The reference of a full run, given that of a run of `proxy_steps`."""
        proxy_steps, extent = self._spec.proxy_steps, reference.extent
        # A trainer that reported far fewer steps than it was told to make counts something else.
        if proxy_steps is None or extent.steps < FAR_SHORT * proxy_steps:
            return reference
        full_steps = extent.steps * self._space.steps // proxy_steps
        return dataclasses.replace(reference, extent=extent._replace(steps=full_steps))

    def _config(self, record: Record) -> Config:
        return self._space.base.changed(record.changes)

    def _job(
        self, name: str, record: Record, config: Config, steps: int, seed: int, reference: Reference
    ) -> Job:
        with self._space.file.at("search"):
            plan = plan_of(config, steps) if config.is_trainable else None
        return Job(
            name=name,
            text=config.text,
            plan=plan,
            steps=steps,
            seed=seed,
            dir=self._trials_folder / name,
            selection=reference.selection,
            usual_extent=reference.extent,
            least_share=FAR_SHORT * self._space.share_of_usual_length(record.settings),
            time_limit=self._time_limit(),
            batch_size=self._space.batch_size_of(record.settings),
        )

    def _time_limit(self) -> TimeLimit | None:
        assert self._spec.train
        seconds = self._spec.train.trial_timeout
        if seconds is None:
            return None
        return TimeLimit(seconds, f"over the trial_timeout of {seconds:g} s")
