"""Tunes TensorFlow's `RewriterConfig`: a trial's result is the time of a training step."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hpo.config.document import Config
from hpo.errors import InputError
from hpo.job import Job, Outcome, Report
from hpo.optim.plan import Plan
from hpo.trainers.base import TrainerInfo
from hpo.trainers.engine import EngineTrainer
from hpo.workload import Workload

TOLERANCE = 1e-3
"""Of the loss. Rewrites reorder sums, so a loss never stays quite the same."""


@dataclass(kw_only=True)
class RewriterTrainer(EngineTrainer):
    base: Config
    plan: Plan
    """The optimizer whose steps are timed."""

    def start(self, say: Callable[[str], None]) -> TrainerInfo:
        self._reference = functools.cache(
            lambda steps, seed: self._trainer.measure(self.base, steps, seed)[1]
        )
        return super().start(say)

    def _engine(self, workload: Workload, metric: Any) -> Any:
        import keras

        if keras.backend.backend() != "tensorflow":
            raise InputError("schema: rewriter needs TensorFlow. Unset KERAS_BACKEND.")
        from hpo.engine.timing import Timer

        return Timer(workload, self.plan, self.seed)

    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        return [self._timed(job) for job in jobs]

    def _timed(self, job: Job) -> Outcome:
        import tensorflow as tf

        reference = self._reference(job.steps, job.seed)
        try:
            milliseconds, loss = self._trainer.measure(
                Config(job.text, self.base.schema), job.steps, job.seed
            )
        except tf.errors.OpError as error:
            return Outcome(
                "diverged",
                reason=f"TensorFlow cannot run it: {error.message.strip().splitlines()[0]:.200}",
            )
        if not math.isclose(loss, reference, rel_tol=TOLERANCE, abs_tol=1e-6):
            return Outcome(
                "diverged", reason=f"it changes the loss from {reference:.6g} to {loss:.6g}"
            )
        return Outcome("complete", milliseconds)
