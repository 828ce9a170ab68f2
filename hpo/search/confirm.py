"""Confirmation, which keeps luck out of the verdict.

The few best trials are run again on fresh seeds, and one of them is chosen. That finalist is then
tested against the baseline, once, on other seeds.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from hpo.job import Outcome
from hpo.search.records import Confirmation, History, Record, real_run_name
from hpo.search.verdict import judge
from hpo.space.spec import Confirm

USUAL_SEEDS = 4
"""With fewer pairs, a gain of three noise deviations is found in under 80% of studies."""
FEWEST_SEEDS = 2
"""With fewer pairs, there is no spread to test against."""
MOST_SEEDS = 10
MOST_REPEATS = 5
TRIALS_PER_RUN = 4
"""Confirmation gets one run for so many search trials, and so a fifth of the whole."""
SEEDS_PER_RUN = 0.3
"""Each seed is a pair of runs, so the test takes 60% of confirmation's runs."""
FINALISTS_FROM_TRIALS = {0: 1, 16: 2, 40: 3, 120: 5}
"""How many finalists a study has, from each number of trials on."""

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
    """The runs that confirmation makes.

    Attributes:
        finalists: How many of the best trials are run again.
        repeats: The runs of each of them, to choose one.
        seeds: The pairs of runs of the chosen one and of the baseline.
    """

    finalists: int
    repeats: int
    seeds: int

    @classmethod
    def of(cls, trials: int, wanted: Confirm) -> Budget:
        """The budget after so many trials. What the space file asks for comes first."""
        runs = trials // TRIALS_PER_RUN
        seeds = wanted.seeds or _between(round(SEEDS_PER_RUN * runs), USUAL_SEEDS, MOST_SEEDS)
        usual_finalists = [
            count for start, count in FINALISTS_FROM_TRIALS.items() if trials >= start
        ]
        finalists = wanted.finalists or usual_finalists[-1]
        runs_for_choosing = runs - 2 * seeds
        repeats = _between(runs_for_choosing // finalists, 1, MOST_REPEATS)
        return cls(finalists, repeats, seeds)

    @property
    def choosing_runs(self) -> int:
        return self.finalists * self.repeats if self.finalists > 1 else 0

    @property
    def testing_runs(self) -> int:
        return 2 * self.seeds

    @property
    def runs(self) -> int:
        return self.choosing_runs + self.testing_runs

    def shrinking(self) -> list[Budget]:
        """This budget, and then ever smaller ones, for when time is short."""
        fewer_seeds = range(self.seeds, FEWEST_SEEDS - 1, -1)
        return [self, *(Budget(1, self.repeats, seeds) for seeds in fewer_seeds)]


def _between(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


class ConfirmationPlan:
    """The runs that confirm one finished search, and the verdict that their outcomes give."""

    def __init__(
        self, history: History, budget: Budget, seed: int, sign: int, has_short_trials: bool
    ) -> None:
        """`has_short_trials` says that the search's values come from runs of `proxy_steps`."""
        self._history, self._sign, self._has_short_trials = history, sign, has_short_trials
        self._trials = len(history.finished)
        self._finalists = self._ahead_of_baseline()[: budget.finalists]
        self._budget = budget._replace(finalists=len(self._finalists))
        first_seed = seed + SEED_STRIDE * self._trials + 1
        seeds = [(first_seed + i) % SEED_LIMIT for i in range(budget.repeats + budget.seeds)]
        self._choosing_seeds = seeds[: budget.repeats]
        self._testing_seeds = seeds[budget.repeats :]

    def stage(self) -> list[Rerun]:
        """The runs of the present stage, with and without an outcome."""
        finalist = self._finalist()
        if finalist is None:
            seeds = self._choosing_seeds
            return [Rerun(record, seed) for seed in seeds for record in self._finalists]
        return [rerun for pair in self._pairs(finalist) for rerun in pair]

    def verdict(self, neighbours_differ: Callable[[Record], bool]) -> Confirmation | None:
        """The verdict from the outcomes so far, or None where they are too few for one.

        `neighbours_differ` says whether a trial differs from the baseline in a number that their
        neighbours move.
        """
        if not self._finalists:
            reason = "no trial was ahead of the baseline"
            return Confirmation("keep_baseline", reason=reason, trials=self._trials, runs=0)
        finalist = self._finalist()
        if finalist is None:
            return None
        baseline_runs, finalist_runs = self.test_runs(finalist)
        if len(finalist_runs) < FEWEST_SEEDS:
            return None
        judged = judge(baseline_runs, finalist_runs, self._sign, neighbours_differ(finalist))
        runs = self._budget._replace(seeds=len(finalist_runs)).runs
        return dataclasses.replace(judged, trial=finalist.number, trials=self._trials, runs=runs)

    def test_runs(self, finalist: Record) -> tuple[list[Outcome], list[Outcome]]:
        """The outcomes of the baseline and of the finalist, for the pairs that have ended."""
        baseline_runs, finalist_runs = [], []
        for pair in self._pairs(finalist):
            of_baseline, of_finalist = (self._history.rerun(rerun.name) for rerun in pair)
            if of_baseline and of_finalist:
                baseline_runs.append(of_baseline)
                finalist_runs.append(of_finalist)
        return baseline_runs, finalist_runs

    def _ahead_of_baseline(self) -> list[Record]:
        """The trials worth testing, best first. After short runs, any may lead at full length."""
        ranked, baseline = self._history.ranked(), self._history.records[0]
        if baseline.value is not None and not self._has_short_trials:
            ranked = ranked[: ranked.index(baseline)]
        return [record for record in ranked if record.changes]

    def _pairs(self, finalist: Record) -> list[tuple[Rerun, Rerun]]:
        baseline = self._history.records[0]
        return [
            (Rerun(baseline, seed, finalist), Rerun(finalist, seed, finalist))
            for seed in self._testing_seeds
        ]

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
        values = [] if self._has_short_trials else [record.value]
        for seed in self._choosing_seeds:
            outcome = self._history.rerun(Rerun(record, seed).name)
            if outcome is None:
                return None
            values.append(outcome.value)
        return sum(math.inf if value is None else self._sign * value for value in values)
