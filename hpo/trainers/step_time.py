"""The trainer for settings of TensorFlow's graph optimizer. A trial's result is its step time."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hpo import dialects
from hpo.config.document import Config
from hpo.errors import InputError
from hpo.job import Job, Outcome, Report
from hpo.optim.lowering import plan_of
from hpo.optim.plan import Plan
from hpo.trainers.base import Say, Trainer, TrainerInfo
from hpo.trainers.engine import EngineTrainer, info_of, prepare_device

RELATIVE_TOLERANCE = 1e-3
ABSOLUTE_TOLERANCE = 1e-6
"""How far a setting may move the loss. Rewrites reorder sums, so it never stays quite the same."""


@dataclass
class StepTimeTrainer(Trainer):
    """Times the training steps of another trainer's workload.

    Attributes:
        source: The trainer whose model and data are timed.
        base: The user's own settings, whose loss every trial must keep.
        plan: The optimizer whose steps are timed.
    """

    source: EngineTrainer
    base: Config
    plan: Plan

    @classmethod
    def around(cls, source: EngineTrainer, base: Config) -> StepTimeTrainer:
        """The trainer that times the default optimizer of Keras on the workload of `source`."""
        keras = dialects.named(dialects.FOR_KERAS_MODELS)
        plan = plan_of(Config(keras.default_config, keras.name))
        return cls(source.folder, source, base, plan)

    def embeddings(self) -> bool | None:
        return self.source.embeddings()

    def moved_to(self, folder: Path) -> Self:
        return dataclasses.replace(self, folder=folder, source=self.source.moved_to(folder))

    def start(self, say: Say) -> TrainerInfo:
        import keras

        if keras.backend.backend() != "tensorflow":
            raise InputError(
                f"schema: {self.base.schema.name} needs TensorFlow. Unset KERAS_BACKEND."
            )
        from hpo.engine.timing import Timer

        gpu = prepare_device(say)
        workload, _ = self.source.workload()
        with self.source.blaming():
            self._timer = Timer(workload, self.plan, self.source.seed)
        self._baseline_loss = functools.cache(self._loss_under_base)
        return info_of(self._timer, gpu)

    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        return [self._timed(job) for job in jobs]

    def _loss_under_base(self, steps: int, seed: int) -> float:
        _, loss = self._timer.measure(self.base, steps, seed)
        return loss

    def _timed(self, job: Job) -> Outcome:
        import tensorflow as tf

        expected = self._baseline_loss(job.steps, job.seed)
        config = Config(job.text, self.base.schema)
        try:
            milliseconds, loss = self._timer.measure(config, job.steps, job.seed)
        except tf.errors.OpError as error:
            first_line = error.message.strip().splitlines()[0]
            return Outcome("diverged", reason=f"TensorFlow cannot run it: {first_line:.200}")
        if not math.isclose(loss, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE):
            reason = f"it changes the loss from {expected:.6g} to {loss:.6g}"
            return Outcome("diverged", reason=reason)
        return Outcome("complete", milliseconds)
