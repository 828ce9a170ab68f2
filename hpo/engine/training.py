"""Trains jobs on one workload. Data and compiled code are shared by all of them, and by all threads."""

import math
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hpo.engine.backend import backend
from hpo.engine.batches import batch_length
from hpo.engine.feed import feed_of
from hpo.engine.ids import IdCheck
from hpo.engine.loop import Loop, Mode
from hpo.engine.network import Network, Weights
from hpo.engine.scoring import Metric, scorer_of
from hpo.errors import InputError, located
from hpo.job import Curve, Job, Outcome, Report
from hpo.optim.plan import Plan
from hpo.workload import Workload

_CONVOLUTIONS = re.compile(r"\b(Conv[23]D|DepthwiseConv|conv_general_dilated)")
_STRAY = (
    "an id in the data is too large for its Embedding. Make input_dim larger than the largest id."
)


@contextmanager
def _naming_stray_ids() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if re.search(r"indices\[[\d,]+\] = \d+ is not in \[0,", str(error)):
            raise InputError(_STRAY) from None
        raise


class Engine:
    def __init__(
        self, workload: Workload, metric: Metric, seed: int, say: Callable[[str], None]
    ) -> None:
        self.feed = feed_of(workload)
        with _naming_stray_ids():
            self.network = Network(workload, self.feed, seed)
        self._say = say
        self._lock = threading.Lock()
        self._streams = False
        self._use(self._mode())
        self._scorer = scorer_of(self.network, self.feed.validation, metric, self.mode)
        for index, kind in enumerate(self.network.kinds):
            if kind != "dense" and index not in self.network.tables:
                say(
                    f"{self.network.model.trainable_variables[index].path} is also read whole, by a regularizer or "
                    "tied weights, so every row moves at every step, as under fit."
                )
        self._id_check = IdCheck(self.network, self.network.start(seed), not self.feed.fixed_shapes)
        self._unchecked_training_ids = self._id_check.has_tables_without_sparse_gradients()
        validation = self.feed.validation
        with located("Workload.validation"):
            self._id_check.require_in_range([*validation.search, *validation.holdout])

    def train(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        """Several jobs are stacked. They must share their seed, their steps and their plans' structure."""
        outcomes: list[Outcome] = self._falling_back(lambda: self._train(jobs, report))
        if self.feed.streams and not self._streams:
            self._streams = True
            self._say("The run's batches do not fit in memory, so each trial reads them again.")
        return outcomes

    def _mode(self) -> Mode:
        """A fixed rule, so that a seed repeats. On a CPU, convolutions are slow in XLA and ruinous in its loops."""
        convolves = _CONVOLUTIONS.search(self.network.listing) and not backend.gpu()
        if convolves or not self.feed.fixed_shapes:
            return Mode.PLAIN if backend.HAS_PLAIN_GRAPHS else Mode.STEP
        return Mode.LOOP

    def _use(self, mode: Mode) -> None:
        self.mode = mode
        self._loops: dict[object, Loop] = {}

    def _falling_back(self, work: Callable[[], Any]) -> Any:
        mode = self.mode
        try:
            with _naming_stray_ids():
                return work()
        except Exception as error:
            if mode is Mode.PLAIN or not backend.is_beyond_xla(error):
                raise
        with self._lock:
            if self.mode is mode:
                self._use(Mode.PLAIN)
                self._say(
                    "XLA cannot compile this model, so it trains in a plain graph, at about the speed of fit."
                )
        return self._falling_back(work)

    def _loop(self, plan: Plan, stacked: bool) -> Loop:
        with self._lock:
            key = plan.structure, stacked
            if key not in self._loops:
                self._loops[key] = Loop(
                    self.network, plan, self.mode, stacked, not self.feed.fixed_shapes
                )
            return self._loops[key]

    def _stops(self, steps: int) -> tuple[int, ...]:
        """The steps at which the curve is scored: up to ten, and fewer where scoring would slow a short run."""
        affordable = (
            steps * batch_length(self.feed.sample) // (10 * self.feed.validation.search[0].rows)
        )
        count = min(steps, int(np.clip(affordable, 2, 10)))
        return tuple(math.ceil(steps * (i + 1) / count) for i in range(count))

    def _train(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        # A stack is padded to a power of two, so that few sizes are compiled.
        plans = [job.plan for job in jobs if job.plan]
        plans += plans[:1] * ((1 << (len(jobs) - 1).bit_length()) - len(jobs))
        loop, stops = self._loop(plans[0], len(plans) > 1), self._stops(jobs[0].steps)
        state, dials = loop.start(self.network.start(jobs[0].seed), plans)
        curves: list[Curve] = [[] for _ in jobs]
        outcomes: dict[int, Outcome] = {}
        done = 0
        for segment in self.feed.segments(jobs[0].seed, stops):
            if self._unchecked_training_ids:
                with located("Workload.train"):
                    self._id_check.require_in_range([segment])
            state, made = loop.advance(state, dials, plans, segment, done)
            done += made
            if np.any(state.stray):
                raise InputError(_STRAY)
            losses = np.atleast_1d(state.loss)
            for i in set(range(len(jobs))) - outcomes.keys():
                if not math.isfinite(losses[i]):
                    outcomes[i] = Outcome(
                        "diverged",
                        curve=curves[i],
                        reason=f"training loss not finite by step {done}",
                    )
                elif done in stops and (
                    outcome := self._check(jobs[i], loop.weights(state, i), done, curves[i])
                ):
                    outcomes[i] = outcome
                elif done in stops:
                    report(jobs[i].name, *curves[i][-1])
            if len(outcomes) == len(jobs):
                break
        self._unchecked_training_ids = False
        return [outcomes[i] for i in range(len(jobs))]

    def _check(self, job: Job, weights: Weights, step: int, curve: Curve) -> Outcome | None:
        """Adds to the curve, which is scored on the first validation rows. Gives the outcome if the job ends here."""
        search = self.feed.validation.search
        first = self._scorer.tally(weights, search[:1])
        value, groups = self._scorer.value(first), list[float]()
        if math.isfinite(value):
            curve.append((step, value))
            if step < job.steps:
                return None if job.limits.passed(step, value) else Outcome("stopped", curve=curve)
            if job.holdout:
                value, groups = self._scorer.on_holdout_rows(weights)
            elif len(search) > 1:
                value = self._scorer.value(self._scorer.tally(weights, search[1:], first))
        if not math.isfinite(value):
            return Outcome(
                "diverged", curve=curve, reason=f"validation result not finite at step {step}"
            )
        return Outcome("complete", value, curve, groups=groups)
