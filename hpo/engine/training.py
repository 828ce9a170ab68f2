"""The engine's entry point, which trains jobs on one workload."""

import math
import re
import threading
from collections.abc import Callable, Sequence

import numpy as np

from hpo.engine.backend import backend
from hpo.engine.batches import batch_length
from hpo.engine.feed import feed_of
from hpo.engine.ids import ID_OUT_OF_RANGE, IdCheck, explaining_id_errors
from hpo.engine.loop import Loop
from hpo.engine.mode import Mode
from hpo.engine.network import Network
from hpo.engine.scoring import Metric, scorer_of
from hpo.engine.tensors import Weights
from hpo.errors import InputError, located
from hpo.job import Curve, Job, Outcome, Report
from hpo.optim.plan import Plan
from hpo.workload import Workload

MIN_CURVE_POINTS = 2
MAX_CURVE_POINTS = 10
TRAINED_ROWS_PER_SCORED_ROW = 10
"""A curve gets no more points than keep to this ratio, so that scoring slows a run little."""

_CONVOLUTIONS = re.compile(r"\b(Conv[23]D|DepthwiseConv|conv_general_dilated)")


class Engine:
    """Trains jobs on one workload. All jobs and threads share its data and its compiled code.

    Args:
        workload: The model and its data.
        metric: What a job is scored by.
        seed: The seed with which the model is first built. Each job brings its own.
        say: Takes each message for the user.

    Attributes:
        feed: The workload's batches.
        network: The workload's model.
        mode: How much of the training loop XLA compiles.
    """

    def __init__(
        self, workload: Workload, metric: Metric, seed: int, say: Callable[[str], None]
    ) -> None:
        self._say = say
        self._lock = threading.Lock()
        self._said_that_it_streams = False
        self.feed = feed_of(workload)
        with explaining_id_errors():
            self.network = Network(workload, self.feed, seed)
        self._use(self._best_mode())
        validation = self.feed.validation
        self._scorer = scorer_of(self.network, validation, metric, self.mode)
        self._mention_tables_read_whole()

        weights = self.network.initial_weights(seed)
        self._id_check = IdCheck(self.network, weights, any_shape=not self.feed.fixed_shapes)
        self._must_check_training_ids = self._id_check.has_tables_without_sparse_gradients()
        with located("Workload.validation"):
            self._id_check.require_in_range([*validation.search, *validation.holdout])

    def train(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        """Trains the jobs, and gives `report` each point of their curves but the last.

        Several jobs are stacked, so they must share their seed, steps and plans' structure.
        """
        outcomes = self._train_with_fallback(jobs, report)
        if self.feed.streams and not self._said_that_it_streams:
            self._said_that_it_streams = True
            self._say("The run's batches do not fit in memory, so each trial reads them again.")
        return outcomes

    def _mention_tables_read_whole(self) -> None:
        variables = self.network.model.trainable_variables
        for index, kind in enumerate(self.network.kinds):
            if kind != "dense" and index not in self.network.sparse_tables:
                self._say(
                    f"{variables[index].path} is also read whole, by a regularizer or "
                    "tied weights, so every row moves at every step, as under fit."
                )

    def _best_mode(self) -> Mode:
        """The mode that suits the model. A fixed rule chooses it, so that a seed repeats.

        On a CPU, convolutions are slow in XLA, and far slower still inside its loops.
        """
        convolves_on_cpu = _CONVOLUTIONS.search(self.network.operations) and not backend.gpu()
        if convolves_on_cpu or not self.feed.fixed_shapes:
            return Mode.PLAIN if backend.HAS_PLAIN_GRAPHS else Mode.STEP
        return Mode.LOOP

    def _use(self, mode: Mode) -> None:
        """Sets the mode, and forgets the loops that were compiled for another."""
        self.mode = mode
        self._loops: dict[object, Loop] = {}

    def _train_with_fallback(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        """Trains the jobs. If XLA refuses the model, they and all later jobs use a plain graph."""
        mode = self.mode
        try:
            with explaining_id_errors():
                return self._train(jobs, report)
        except Exception as error:
            if mode is Mode.PLAIN or not backend.is_beyond_xla(error):
                raise
        with self._lock:
            # Another thread may have met the same refusal first.
            if self.mode is mode:
                self._use(Mode.PLAIN)
                self._say(
                    "XLA cannot compile this model, so it trains in a plain graph, "
                    "at about the speed of fit."
                )
        return self._train_with_fallback(jobs, report)

    def _loop_for(self, plan: Plan, stacked: bool) -> Loop:
        key = (plan.structure, stacked)
        any_shape = not self.feed.fixed_shapes
        with self._lock:
            if key not in self._loops:
                self._loops[key] = Loop(self.network, plan, self.mode, stacked, any_shape)
            return self._loops[key]

    def _stops(self, steps: int) -> tuple[int, ...]:
        """The evenly spaced steps at which a run's curve is scored. The last one ends the run.

        Scoring more often lets hopeless trials stop a little sooner, but gave no better winners.
        """
        trained_rows = steps * batch_length(self.feed.sample)
        rows_per_point = self.feed.validation.search[0].rows
        affordable_points = trained_rows // (TRAINED_ROWS_PER_SCORED_ROW * rows_per_point)
        points = int(np.clip(affordable_points, MIN_CURVE_POINTS, MAX_CURVE_POINTS))
        points = min(points, steps)
        return tuple(math.ceil(steps * point / points) for point in range(1, points + 1))

    def _train(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        seed = jobs[0].seed
        stops = self._stops(jobs[0].steps)
        plans = _padded_plans(jobs)
        loop = self._loop_for(plans[0], stacked=len(plans) > 1)
        state, hyperparameters = loop.start(self.network.initial_weights(seed), plans)
        curves: list[Curve] = [[] for _ in jobs]
        outcomes: dict[int, Outcome] = {}
        step = 0
        for segment in self.feed.segments(seed, stops):
            if self._must_check_training_ids:
                with located("Workload.train"):
                    self._id_check.require_in_range([segment])
            state, steps_made = loop.advance(state, hyperparameters, plans, segment, step)
            step += steps_made
            if np.any(state.saw_id_out_of_range):
                raise InputError(ID_OUT_OF_RANGE)

            losses = np.atleast_1d(state.loss)
            for trial, job in enumerate(jobs):
                if trial in outcomes:
                    continue
                curve = curves[trial]
                if not math.isfinite(losses[trial]):
                    reason = f"training loss not finite by step {step}"
                    outcomes[trial] = Outcome("diverged", curve=curve, reason=reason)
                elif step in stops:
                    outcome = self._score(job, loop.weights(state, trial), step, curve)
                    if outcome is None:
                        report(job.name, *curve[-1])
                    else:
                        outcomes[trial] = outcome
            if len(outcomes) == len(jobs):
                break
        self._must_check_training_ids = False
        return [outcomes[trial] for trial in range(len(jobs))]

    def _score(self, job: Job, weights: Weights, step: int, curve: Curve) -> Outcome | None:
        """Adds a point to the curve. Returns the job's outcome if it ends here, and else None.

        A point is scored on the first segment of the search's rows, and the final value on all.
        """
        first_segment, *other_segments = self.feed.validation.search
        first_tally = self._scorer.tally(weights, [first_segment])
        value = self._scorer.value(first_tally)
        if not math.isfinite(value):
            return _diverged_in_validation(step, curve)
        curve.append((step, value))
        if step < job.steps:
            if job.limits.passed(step, value):
                return None
            return Outcome("stopped", curve=curve)

        groups: list[float] = []
        if job.holdout:
            value, groups = self._scorer.on_holdout_rows(weights)
        elif other_segments:
            value = self._scorer.value(self._scorer.tally(weights, other_segments, first_tally))
        if not math.isfinite(value):
            return _diverged_in_validation(step, curve)
        return Outcome("complete", value, curve, groups=groups)


def _padded_plans(jobs: Sequence[Job]) -> list[Plan]:
    """The jobs' plans, with the first repeated up to a power of two so that few sizes compile."""
    plans = [job.plan for job in jobs if job.plan]
    stack_size = 2 ** math.ceil(math.log2(len(jobs)))
    padding = [plans[0]] * (stack_size - len(jobs))
    return plans + padding


def _diverged_in_validation(step: int, curve: Curve) -> Outcome:
    return Outcome("diverged", curve=curve, reason=f"validation result not finite at step {step}")
