"""What the engine does for any model: it trains jobs, scores their curves, and stops them early."""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np

from hpo.engine.backend import backend
from hpo.engine.batches import Segment
from hpo.engine.feed import Feed
from hpo.engine.ids import ID_OUT_OF_RANGE, explaining_id_errors
from hpo.engine.loop import Loop, TrainState
from hpo.engine.mode import Mode
from hpo.engine.model import Model, Scoring
from hpo.engine.tensors import Weights
from hpo.engine.update import Hyperparameters
from hpo.errors import InputError
from hpo.job import Curve, Job, Outcome, Report
from hpo.optim.plan import Plan

MIN_CURVE_POINTS = 2
MAX_CURVE_POINTS = 10
TRAINED_ROWS_PER_SCORED_ROW = 10
"""A curve gets no more points than keep to this ratio, so that scoring slows a run little."""


class BaseEngine:
    """Trains jobs on one model. All jobs and threads share its data and its compiled code.

    Attributes:
        network: The model.
        feed: Its training batches.
        scorer: What computes the metric.
        mode: How much of the training loop XLA compiles.
    """

    def __init__(
        self,
        network: Model,
        feed: Feed,
        scorer: Scoring,
        batch_size: int,
        mode: Mode,
        say: Callable[[str], None],
    ) -> None:
        """`say` takes each message for the user."""
        self.network, self.feed, self.scorer = network, feed, scorer
        self._batch_size = batch_size
        self._say = say
        self._lock = threading.Lock()
        self._said_that_it_streams = False
        self._use(mode)

    def train(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        """Trains the jobs, and gives `report` each point of their curves but the last.

        Several jobs are stacked, so they must share their batches and their plans' structure.
        """
        outcomes = self._train_with_fallback(jobs, report)
        if self.feed.streams and not self._said_that_it_streams:
            self._said_that_it_streams = True
            self._say("The run's batches do not fit in memory, so each trial reads them again.")
        return outcomes

    def _start(
        self, loop: Loop, seed: int, plans: Sequence[Plan]
    ) -> tuple[TrainState, Hyperparameters]:
        return loop.start(self.network.initial_weights(seed), plans)

    def _check(self, segment: Segment) -> None:
        """Is given each segment before it is trained on, and may refuse it."""

    def _other_metrics(self, weights: Weights) -> dict[str, float]:
        """The model's metrics on the holdout rows, apart from the study's own."""
        return {}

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
                self._say("XLA cannot compile this model, so it trains in a slower, plain graph.")
        return self._train_with_fallback(jobs, report)

    def _loop_for(self, plan: Plan, stacked: bool, batch_size: int) -> Loop:
        key = (plan.structure, stacked, batch_size)
        with self._lock:
            if key not in self._loops:
                self._loops[key] = self._new_loop(plan, stacked, batch_size)
            return self._loops[key]

    def _new_loop(self, plan: Plan, stacked: bool, batch_size: int) -> Loop:
        return Loop(self.network, plan, self.mode, stacked, any_shape=not self.feed.fixed_shapes)

    def _stops(self, steps: int, batch_size: int) -> tuple[int, ...]:
        """The evenly spaced steps at which a run's curve is scored. The last one ends the run.

        Scoring more often lets hopeless trials stop a little sooner, but gave no better winners.
        """
        trained_rows = steps * (batch_size or self._batch_size)
        rows_per_point = self.scorer.rows_per_point
        affordable_points = trained_rows // (TRAINED_ROWS_PER_SCORED_ROW * rows_per_point)
        points = int(np.clip(affordable_points, MIN_CURVE_POINTS, MAX_CURVE_POINTS))
        points = min(points, steps)
        return tuple(math.ceil(steps * point / points) for point in range(1, points + 1))

    def _train(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        seed, batch_size = jobs[0].seed, jobs[0].batch_size
        stops = self._stops(jobs[0].steps, batch_size)
        plans = _padded_plans(jobs)
        is_stacked = len(plans) > 1
        loop = self._loop_for(plans[0], is_stacked, batch_size or self._batch_size)
        state, hyperparameters = self._start(loop, seed, plans)
        curves: list[Curve] = [[] for _ in jobs]
        outcomes: dict[int, Outcome] = {}
        step = 0
        for segment in self.feed.segments(seed, stops, jobs[0].row_share, batch_size):
            self._check(segment)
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
                    outcomes[trial] = diverged_in_training(step, curve)
                elif step in stops:
                    outcome = self._score(job, loop.weights(state, trial), step, curve)
                    if outcome is None:
                        report(job.name, *curve[-1])
                    else:
                        outcomes[trial] = outcome
            if len(outcomes) == len(jobs):
                break
        return [outcomes[trial] for trial in range(len(jobs))]

    def _score(self, job: Job, weights: Weights, step: int, curve: Curve) -> Outcome | None:
        """Adds a point to the curve. Returns the job's outcome if it ends here, and else None."""
        score = self.scorer.score(weights, is_final=step == job.steps, holdout=job.holdout)
        if not math.isfinite(score.point):
            return diverged_in_validation(step, curve)
        curve.append((step, score.point))
        if score.value is None:
            if job.limits.passed(step, score.point):
                return None
            return Outcome("stopped", curve=curve)
        if not score.is_finite:
            return diverged_in_validation(step, curve)
        others = self._other_metrics(weights) if job.wants_other_metrics else {}
        return score.outcome(curve, others)


def _padded_plans(jobs: Sequence[Job]) -> list[Plan]:
    """The jobs' plans, with the first repeated up to a power of two so that few sizes compile."""
    plans = [job.plan for job in jobs if job.plan]
    stack_size = 2 ** math.ceil(math.log2(len(jobs)))
    padding = [plans[0]] * (stack_size - len(jobs))
    return plans + padding


def diverged_in_training(step: int, curve: Curve) -> Outcome:
    """The outcome of a run whose training loss is not finite."""
    return Outcome("diverged", curve=curve, reason=f"training loss not finite by step {step}")


def diverged_in_validation(step: int, curve: Curve) -> Outcome:
    """The outcome of a run whose validation result is not finite."""
    return Outcome("diverged", curve=curve, reason=f"validation result not finite at step {step}")
