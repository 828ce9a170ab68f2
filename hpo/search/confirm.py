"""Confirmation: re-run the few best on fresh seeds and choose one; then test that one, once, on other seeds."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hpo.job import Outcome
from hpo.search.records import Record
from hpo.search.verdict import judge
from hpo.space.spec import Confirm
from hpo.study.store import Store

USUAL_SEEDS = 4
"""With fewer, a gain of three noise deviations is found in under 80% of studies."""
FEWEST_SEEDS = 2
"""With fewer, there is no spread to test against."""


class Rerun(NamedTuple):
    """One confirmation run. It trains a close neighbour of the trial's config, which its seed picks."""

    record: Record
    seed: int
    finalist: Record | None = None
    """The finalist that it tests, on unseen rows where there are any. None while the finalist is being chosen."""

    @property
    def name(self) -> str:
        return f"{self.record.number}-seed-{self.seed}"

    @property
    def holdout(self) -> bool:
        return self.finalist is not None


type Run = Callable[[Sequence[Rerun]], Sequence[Outcome | None]]
"""Makes some runs. One for which the time ran out has no outcome."""


class Budget(NamedTuple):
    finalists: int
    repeats: int
    """Of each finalist, to choose between them."""
    seeds: int
    """Of the chosen one and of the baseline, to test it."""

    @classmethod
    def of(cls, trials: int, wanted: Confirm) -> Budget:
        """A quarter of the search, and so a fifth of the whole, where that is enough for a test."""
        runs = trials // 4
        seeds = wanted.seeds or min(max(round(0.3 * runs), USUAL_SEEDS), 10)
        finalists = wanted.finalists or (
            1 if trials < 16 else 2 if trials < 40 else 3 if trials < 120 else 5
        )
        return cls(finalists, min(max((runs - 2 * seeds) // finalists, 1), 5), seeds)

    @property
    def choosing_runs(self) -> int:
        return self.finalists * self.repeats if self.finalists > 1 else 0

    @property
    def runs(self) -> int:
        return self.choosing_runs + 2 * self.seeds

    def shrinking(self) -> list[Budget]:
        """This budget, and then ever smaller ones, for when time is short."""
        return [
            self,
            *(Budget(1, self.repeats, seeds) for seeds in range(self.seeds, FEWEST_SEEDS - 1, -1)),
        ]


def finalists_of(store: Store) -> list[Record]:
    """The trials that are ahead of the baseline, best first. After short runs, any may be ahead at full length."""
    ranked, baseline = store.ranked(), store.records[0]
    if baseline.value is not None and not store.setup.proxy_steps:
        ranked = ranked[: ranked.index(baseline)]
    return [record for record in ranked if record.changes]


def confirm(
    store: Store,
    budget: Budget,
    run: Run,
    neighbours_differ: Callable[[Record], bool] = lambda _: True,
) -> dict[str, Any] | None:
    """The verdict, or None where the time ran out before there was one.

    `neighbours_differ` says whether a trial differs from the baseline in a number that neighbours move.
    """
    setup, baseline, trials = store.setup, store.records[0], len(store.finished)
    finalists = finalists_of(store)[: budget.finalists]
    if not finalists:
        return {
            "verdict": "keep_baseline",
            "trials": trials,
            "runs": 0,
            "reason": "no trial was ahead of the baseline",
        }
    # A study that has grown is tested on new seeds.
    seeds = [
        (setup.seed + 1009 * trials + i) % 2**31
        for i in range(1, budget.repeats + budget.seeds + 1)
    ]
    choosing_seeds, testing_seeds = seeds[: budget.repeats], seeds[budget.repeats :]
    finalist = _best_of(finalists, choosing_seeds, store, run)
    if finalist is None:
        return None
    outcomes = run(
        [Rerun(record, seed, finalist) for seed in testing_seeds for record in (baseline, finalist)]
    )
    pairs = [
        (old, new) for old, new in zip(outcomes[::2], outcomes[1::2], strict=True) if old and new
    ]
    if len(pairs) < FEWEST_SEEDS:
        return None
    baseline_runs, finalist_runs = zip(*pairs, strict=True)
    verdict = judge(baseline_runs, finalist_runs, setup.sign, neighbours_differ(finalist))
    runs = budget._replace(finalists=len(finalists), seeds=len(pairs)).runs
    return verdict | {"trial": finalist.number, "trials": trials, "runs": runs}


def _best_of(finalists: list[Record], seeds: list[int], store: Store, run: Run) -> Record | None:
    """The finalist with the best mean over fresh seeds, or None where the time ran out."""
    if len(finalists) == 1:
        return finalists[0]
    outcomes = run([Rerun(record, seed) for seed in seeds for record in finalists])
    if None in outcomes:
        return None

    def total(index: int) -> float:
        values = [outcome.value for outcome in outcomes[index :: len(finalists)] if outcome]
        if not store.setup.proxy_steps:
            values.append(finalists[index].value)
        return sum(math.inf if value is None else store.setup.sign * value for value in values)

    return finalists[min(range(len(finalists)), key=total)]
