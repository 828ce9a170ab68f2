"""Trains under Keras's own `fit` what the compiled loop cannot: callbacks, or a `train_step`.

The batches, the halves of the validation rows and the optimizer's maths are the engine's.
"""

import contextlib
import itertools
import math
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from hpo.engine import internals
from hpo.engine.base import diverged_in_training, diverged_in_validation
from hpo.engine.batches import Batch, digest
from hpo.engine.building import build_model, compile_model
from hpo.engine.callbacks import UNDOES_THE_SCHEDULE, Callbacks
from hpo.engine.feed import WorkloadFeed
from hpo.engine.fit_data import FitData
from hpo.engine.fit_scoring import FitScorer
from hpo.engine.ids import explaining_id_errors
from hpo.engine.loss_scale import LossScaler
from hpo.engine.optimizer import ConfigOptimizer
from hpo.engine.update import kind_of
from hpo.errors import InputError
from hpo.job import Curve, Job, Outcome, Report
from hpo.workload import Workload

EXAMPLE_STEPS = 32
"""How many training batches show which axes vary, where any do."""
MOST_MIRRORED_FOLDERS = 1000

_SETS_THE_RATE = f"Workload: a callback or the train_step {UNDOES_THE_SCHEDULE}"


class FitModels:
    """Gives each run its model. It tells the same about it as a `Network` does.

    Attributes:
        first: The model that was built first, which is compiled and never given to a run unless
            the workload has no other.
        optimizer: The optimizer that the user compiled the model with, or None.
        kinds: The kind of each trainable variable.
        fingerprint: A hash of the initial weights and of the user's code.
    """

    def __init__(
        self, workload: Workload, sample: Batch, seed: int, code: str, variables: Sequence[Any]
    ) -> None:
        """`variables` are any others that a run may change."""
        self._workload = workload
        self._sample = sample
        self.first = build_model(workload, sample, seed)
        self.optimizer = self.first.optimizer if self.first.compiled else None
        self._loss_scaler = LossScaler.of(self.first, self.optimizer)
        self._compile(self.first)
        self.kinds = [kind_of(variable) for variable in self.first.trainable_variables]
        self.fingerprint = digest([code, [weight.numpy() for weight in self.first.weights]])
        # Models may share layers, as when each is put on top of one pretrained network.
        self._first_values = [(each, each.numpy()) for each in (*self.first.variables, *variables)]
        self._first_flags = [(each, each.trainable) for each in internals.all_layers(self.first)]

    def for_a_run(self, seed: int, optimizer: keras.Optimizer) -> keras.Model:
        """A model that no earlier run has changed, compiled with this optimizer."""
        for variable, value in self._first_values:
            variable.assign(value)
        for layer, is_trainable in self._first_flags:
            if layer.trainable != is_trainable:
                layer.trainable = is_trainable
        model = build_model(self._workload, self._sample, seed)
        if model is not self.first:
            self._compile(model)
        if scaler := self._loss_scaler:
            optimizer = keras.optimizers.LossScaleOptimizer(
                optimizer, scaler.initial_scale, scaler.growth_steps
            )
        # The user's `compile` may take other arguments, so it is not called for this.
        model.optimizer = optimizer
        model.steps_per_execution = 1
        model.make_train_function(force=True)
        return model

    def _compile(self, model: keras.Model) -> None:
        compile_model(model, self._workload, model.jit_compile if model.compiled else "auto")


class FitEngine:
    """Trains jobs on one workload under `fit`, one at a time.

    Runs cannot overlap, since they share the workload's metric objects and the process's seeds.

    Args:
        workload: The model and its data.
        feed: Its batches.
        callbacks: Its callbacks.
        metric: The name of the Keras metric that a job is scored by, or None for the loss.
        sign: 1 where a lower metric is better, and -1 where a higher one is.
        seed: The seed with which the model is first built. Each job brings its own.
        schema: The name of the configs' schema.
        code: The user's source, which stands for the model in the study's fingerprint.
        say: Takes each message for the user.
    """

    def __init__(
        self,
        workload: Workload,
        feed: WorkloadFeed,
        callbacks: Callbacks,
        *,
        metric: str | None,
        sign: int,
        seed: int,
        schema: str,
        code: str,
        say: Callable[[str], None],
    ) -> None:
        self.feed = feed
        self.network = FitModels(workload, feed.sample, seed, code, callbacks.variables)
        self._callbacks = callbacks
        self._sign = sign
        self._schema = schema
        self._say = say
        self._lock = threading.Lock()
        # An epoch of no known length is refused now, and not in the first trial.
        feed.steps_per_epoch()
        self._data = FitData(_examples_of_shapes(feed, seed))
        self._scorer = FitScorer(feed.validation, self._data, metric or "loss")
        with explaining_id_errors():
            self._scorer.require_scorable(self.network.first)

    def train(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        """Trains the jobs, and gives `report` the metric after each epoch but the last."""
        with self._lock, explaining_id_errors(), _explaining_rate_errors():
            return [self._train(job, report) for job in jobs]

    def _train(self, job: Job, report: Report) -> Outcome:
        segments = self.feed.segments(job.seed, (job.steps,), job.row_share, job.batch_size)
        steps_per_epoch = min(self.feed.steps_per_epoch(job.row_share, job.batch_size), job.steps)
        optimizer = _GuardedOptimizer(job.text, self._schema, plan=job.plan)
        model = self.network.for_a_run(job.seed, optimizer)
        with self._away_from_users_files():
            callbacks = self._callbacks.for_a_run()
            keeps_best = any(getattr(each, "restore_best_weights", False) for each in callbacks)
            monitor = _Monitor(job, report, self._scorer, self._sign if keeps_best else 0)
            model.fit(
                self._data.for_training(segments),
                epochs=math.ceil(job.steps / steps_per_epoch),
                steps_per_epoch=steps_per_epoch,
                # Callbacks choose by these rows, so they must not see those of the verdict.
                validation_data=self._data.for_scoring(self.feed.validation.search),
                callbacks=[*callbacks, monitor],
                shuffle=False,
                verbose=0,
            )
        if model.optimizer is optimizer and int(optimizer.iterations) == 0:
            raise InputError(
                "Workload.model: its train_step never uses self.optimizer, so no config could "
                "change its result. Tune it through train.python, with hpo.keras_optimizer."
            )
        return monitor.early_end or self._outcome(job, model, monitor.curve)

    def _outcome(self, job: Job, model: keras.Model, curve: Curve) -> Outcome:
        """The outcome of a run that came to its end, or that one of its own callbacks ended."""
        if job.holdout:
            score, others = self._scorer.on_holdout_rows(model)
        else:
            score, others = self._scorer.on_search_rows(model), {}
        if not score.is_finite:
            return diverged_in_validation(job.steps, curve)
        return score.outcome([*curve, (job.steps, score.point)], others)

    @contextlib.contextmanager
    def _away_from_users_files(self) -> Iterator[None]:
        """Works in a temporary folder, where the user's callbacks can overwrite nothing."""
        if not self._callbacks.run_users_code:
            yield
        elif self.feed.streams:
            self._say(
                "The batches are read while a trial trains, so callbacks run in your own folder, "
                "and each trial overwrites any file that they write."
            )
            yield
        else:
            with _in_empty_mirror_of(Path.cwd()):
                yield


class _GuardedOptimizer(ConfigOptimizer):
    """A config's optimizer that refuses another rate, which it would otherwise ignore."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("learning_rate", "lr"):
            raise InputError(_SETS_THE_RATE)
        super().__setattr__(name, value)


class _Monitor(keras.callbacks.Callback):
    """Ends a run at its last step, or once it has diverged or has no chance.

    Attributes:
        curve: The metric after each epoch but the last. Where a callback will restore the best
            weights, it is the best value so far, since that is what the run would end with.
        early_end: The outcome of a run that this has ended early.
    """

    def __init__(self, job: Job, report: Report, scorer: FitScorer, best_sign: int) -> None:
        """`best_sign` is the metric's sign where the best weights are restored, and else 0."""
        super().__init__()
        self._job = job
        self._report = report
        self._scorer = scorer
        self._best_sign = best_sign
        self._step = 0
        self.curve: Curve = []
        self.early_end: Outcome | None = None

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._step += 1
        if self._step == self._job.steps:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Mapping[str, Any]) -> None:
        if self._step < self._job.steps:
            self.early_end = self._after_epoch(logs)
        if self.early_end:
            self.model.stop_training = True

    def _after_epoch(self, logs: Mapping[str, Any]) -> Outcome | None:
        """Adds a point to the curve. Gives the run's outcome if it ends here."""
        value = self._scorer.value_in(logs, prefix="val_")
        if not math.isfinite(logs.get("loss", 0)):
            return diverged_in_training(self._step, self.curve)
        if not math.isfinite(value):
            return diverged_in_validation(self._step, self.curve)
        if self._best_sign and self.curve:
            _, best = self.curve[-1]
            value = min(value, best, key=lambda each: self._best_sign * each)
        self.curve.append((self._step, value))
        self._report(self._job.name, self._step, value)
        if self.model.stop_training or self._job.limits.passed(self._step, value):
            return None
        return Outcome("stopped", curve=self.curve)


def _examples_of_shapes(feed: WorkloadFeed, seed: int) -> list[Batch]:
    """Batches that show along which axes rows vary in shape. There are none where no rows do."""
    validation = feed.validation
    if feed.fixed_shapes and validation.fixed_shapes:
        return []
    segments = [*feed.segments(seed, (EXAMPLE_STEPS,)), *validation.search, *validation.holdout]
    return [batch for segment in segments for batch in segment.batches()]


@contextlib.contextmanager
def _explaining_rate_errors() -> Iterator[None]:
    """Explains the failure of `learning_rate.assign(...)`: under a schedule it is no variable."""
    try:
        yield
    except AttributeError as error:
        if error.name == "assign" and keras.ops.is_tensor(error.obj):
            raise InputError(_SETS_THE_RATE) from error
        raise


@contextlib.contextmanager
def _in_empty_mirror_of(folder: Path) -> Iterator[None]:
    """Works in a temporary folder that has the same subfolders, two levels deep, and no files."""
    subfolders = itertools.chain(folder.glob("[!.]*/"), folder.glob("[!.]*/[!.]*/"))
    with tempfile.TemporaryDirectory() as mirror, contextlib.chdir(mirror):
        for subfolder in itertools.islice(subfolders, MOST_MIRRORED_FOLDERS):
            subfolder.relative_to(folder).mkdir(parents=True, exist_ok=True)
        try:
            yield
        except FileNotFoundError as error:
            if not error.filename or not (folder / error.filename).exists():
                raise
            raise InputError(
                f"Workload.callbacks: one reads {error.filename}, but they run in a temporary "
                "folder, so that trials overwrite nothing of yours. Give it an absolute path."
            ) from error
