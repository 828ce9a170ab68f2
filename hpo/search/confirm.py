"""Confirmation, which keeps luck out of the verdict.

One finalist is tested against the baseline, in pairs of runs on fresh seeds. Pairs are added only
while the call is close. Where there are several finalists, further runs first choose one of them.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from hpo.job import Outcome
from hpo.search import looks
from hpo.search.records import Confirmation, History, Record, real_run_name
from hpo.search.verdict import Background, Judgement, judge
from hpo.space.spec import Spec

FEWEST_PAIRS = 2
"""With fewer pairs, there is no spread to test against."""
FEWEST_PAIRS_OF_A_REPLAY = 4
"""With fewer, the spread is too uncertain for the real trainer ever to contradict the engine."""
MOST_PAIRS_FROM_TRIALS = {0: 6, 40: 10}
"""How many pairs a close call may get, from each number of trials on."""

FINALISTS_IN_DOUBT = 3
"""So many trials are run again where the search's values cannot be trusted to choose one."""
TRIALS_PER_CHOOSING_RUN = 10
MOST_REPEATS = 5

SEED_STRIDE = 1009
"""Sets the seeds of a study that has grown apart from those of its earlier tests."""
SEED_LIMIT = 2**31


class Rerun(NamedTuple):
    """One confirmation run. It trains a close neighbour of a trial's config, which its seed picks.

    Attributes:
        finalist: The finalist that the run tests, or None while the finalist is being chosen.
        on_real_trainer: Whether it checks a replay. It then trains the trial's config itself.
    """

    record: Record
    seed: int
    finalist: Record | None = None
    on_real_trainer: bool = False

    @property
    def name(self) -> str:
        if self.on_real_trainer:
            return real_run_name(self.record)
        return f"{self.record.number}-seed-{self.seed}"

    @property
    def holdout(self) -> bool:
        """Whether it is scored on the rows that the search never saw, where there are such rows."""
        return self.finalist is not None


class Budget(NamedTuple):
    """The runs that confirmation may make.

    Attributes:
        finalists: How many of the best trials are run again, if there is more than one.
        repeats: The runs of each of them, to choose one.
        fewest_pairs: The pairs of runs, of the chosen one and of the baseline, at the first look.
        most_pairs: Those at the last look.
    """

    finalists: int
    repeats: int
    fewest_pairs: int
    most_pairs: int

    @classmethod
    def of(cls, trials: int, spec: Spec, is_in_doubt: bool = False) -> Budget:
        """The budget after so many trials. What the space file asks for comes first."""
        wanted = spec.confirm
        assert wanted and spec.train
        is_in_doubt = is_in_doubt or spec.proxy_steps is not None
        finalists = wanted.finalists or (FINALISTS_IN_DOUBT if is_in_doubt else 1)
        repeats = min(max(trials // (TRIALS_PER_CHOOSING_RUN * finalists), 1), MOST_REPEATS)
        if spec.proxy_steps:
            repeats = 1
        if wanted.seeds:
            return cls(finalists, repeats, wanted.seeds, wanted.seeds)
        fewest = FEWEST_PAIRS_OF_A_REPLAY if spec.train.can.replays_trainer else FEWEST_PAIRS
        most = max(pairs for start, pairs in MOST_PAIRS_FROM_TRIALS.items() if trials >= start)
        return cls(finalists, repeats, fewest, most)

    @property
    def stages(self) -> list[int]:
        """How many runs each stage adds. A stage waits for the one before it."""
        choosing_runs = self.finalists * self.repeats if self.finalists > 1 else 0
        pairs = [0, *looks.pair_counts(self.fewest_pairs, self.most_pairs)]
        return [choosing_runs, *(2 * (after - before) for before, after in pairwise(pairs))]

    def with_at_most(self, pairs: int) -> Budget:
        fewest, most = min(self.fewest_pairs, pairs), min(self.most_pairs, pairs)
        return self._replace(fewest_pairs=fewest, most_pairs=most)

    def shrinking(self) -> list[Budget]:
        """This budget, and then ever smaller ones, for when time is short."""
        fewer_pairs = range(self.most_pairs, FEWEST_PAIRS - 1, -1)
        one_finalist = self._replace(finalists=1)
        return [self, *(one_finalist.with_at_most(pairs) for pairs in fewer_pairs)]


class ConfirmationPlan:
    """The runs that confirm one finished search, and the verdict that their outcomes give."""

    def __init__(
        self,
        history: History,
        finalists: Sequence[Record],
        budget: Budget,
        seed: int,
        background_of: Callable[[Record], Background],
        has_short_trials: bool = False,
    ) -> None:
        """Plans the runs.

        Args:
            finalists: The trials that are worth testing, best first.
            seed: The study's seed.
            background_of: Gives what the test of a finalist must know.
            has_short_trials: Whether the search's values come from runs of `proxy_steps`.
        """
        self._history, self._has_short_trials = history, has_short_trials
        self._background_of = functools.cache(lambda number: background_of(history.records[number]))
        self._trials = len(history.finished)
        self._finalists = finalists[: budget.finalists]
        earlier_tests = sum(trials != self._trials for trials in history.spent_tests)
        self._looks = looks.looks_of(budget.fewest_pairs, budget.most_pairs, earlier_tests)
        first_seed = seed + SEED_STRIDE * self._trials + 1
        seeds = [(first_seed + i) % SEED_LIMIT for i in range(budget.repeats + budget.most_pairs)]
        # A whole run on the study's own seed may be at hand, from the check of the short trials.
        self._choosing_seeds = [seed] if has_short_trials else seeds[: budget.repeats]
        self._testing_seeds = seeds[budget.repeats :]

    def stage(self) -> list[Rerun]:
        """The runs of the present stage, with and without an outcome."""
        finalist = self._finalist()
        if finalist is None:
            return self._choosing_runs()
        look, _ = self._present_look(finalist)
        return [rerun for pair in self._pairs(finalist)[: look.pairs] for rerun in pair]

    def verdict(self) -> Confirmation | None:
        """The verdict from the outcomes so far, or None where they are too few for one."""
        if not self._finalists:
            reason = "no trial was ahead of the baseline"
            return Confirmation("keep_baseline", reason=reason, trials=self._trials, runs=0)
        finalist = self._finalist()
        if finalist is None:
            return None
        look, judgement = self._present_look(finalist)
        # Where time has run out, a look makes do with the pairs that have ended.
        judgement = judgement or self._judged(finalist, look)
        if judgement is None:
            return None
        planned = [*self._choosing_runs(), *self.stage()]
        runs = sum(self._history.rerun(rerun.name) is not None for rerun in planned)
        return dataclasses.replace(
            judgement.confirmation, trial=finalist.number, trials=self._trials, runs=runs
        )

    def test_runs(self, finalist: Record) -> tuple[list[Outcome], list[Outcome]]:
        """The outcomes of the baseline and of the finalist, for the pairs that have ended."""
        baseline_runs, finalist_runs = [], []
        for pair in self._pairs(finalist):
            of_baseline, of_finalist = (self._history.rerun(rerun.name) for rerun in pair)
            if of_baseline and of_finalist:
                baseline_runs.append(of_baseline)
                finalist_runs.append(of_finalist)
        return baseline_runs, finalist_runs

    def _present_look(self, finalist: Record) -> tuple[looks.Look, Judgement | None]:
        """The look that has ended the test, with its judgement, or the one that awaits its runs."""
        _, finalist_runs = self.test_runs(finalist)
        judgement = None
        for look in self._looks:
            if len(finalist_runs) < look.pairs:
                return look, None
            judgement = self._judged(finalist, look)
            if judgement and not judgement.is_close:
                break
        return look, judgement

    def _judged(self, finalist: Record, look: looks.Look) -> Judgement | None:
        baseline_runs, finalist_runs = (runs[: look.pairs] for runs in self.test_runs(finalist))
        if len(finalist_runs) < FEWEST_PAIRS:
            return None
        return judge(baseline_runs, finalist_runs, look, self._background_of(finalist.number))

    def _pairs(self, finalist: Record) -> list[tuple[Rerun, Rerun]]:
        baseline = self._history.records[0]
        return [
            (Rerun(baseline, seed, finalist), Rerun(finalist, seed, finalist))
            for seed in self._testing_seeds
        ]

    def _choosing_runs(self) -> list[Rerun]:
        if len(self._finalists) == 1:
            return []
        return [Rerun(record, seed) for seed in self._choosing_seeds for record in self._finalists]

    def _finalist(self) -> Record | None:
        """The finalist with the best mean over its runs, or None until all of those have ended."""
        if len(self._finalists) == 1:
            return self._finalists[0]
        totals = []
        for record in self._finalists:
            total = self._total(record)
            if total is None:
                return None
            totals.append(total)
        return self._finalists[totals.index(min(totals))] if totals else None

    def _total(self, record: Record) -> float | None:
        """The sum of a finalist's values at full length. Lower is better, and divergence worst."""
        assert record.outcome
        outcomes = [] if self._has_short_trials else [record.outcome]
        for seed in self._choosing_seeds:
            outcome = self._history.rerun(Rerun(record, seed).name)
            if outcome is None:
                return None
            outcomes.append(outcome)
        background = self._background_of(record.number)
        # The holdout rows may have a say only where the test allows for that.
        uses_all_rows = background.candidates > 1
        values = [each.on_all_rows if uses_all_rows else each.value for each in outcomes]
        return sum(math.inf if value is None else background.sign * value for value in values)
