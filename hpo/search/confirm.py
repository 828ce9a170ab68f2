"""Confirmation: re-run the few best on fresh seeds and choose one; then test that one, once, on other seeds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hpo.job import Outcome
from hpo.search.verdict import judge
from hpo.space.spec import Confirm
from hpo.study.store import Record, Store

FEWEST_SEEDS = 4
"""With fewer, a gain of three noise deviations is found in under 80% of studies."""


class Rerun(NamedTuple):
    record: Record
    seed: int
    unseen: bool

    @property
    def name(self) -> str:
        return f"{self.record.number}-seed-{self.seed}"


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
        seeds = wanted.seeds or min(max(round(0.3 * runs), FEWEST_SEEDS), 10)
        finalists = wanted.finalists or (1 if trials < 16 else 2 if trials < 40 else 3 if trials < 120 else 5)
        return cls(finalists, min(max((runs - 2 * seeds) // finalists, 1), 5), seeds)

    @property
    def runs(self) -> int:
        return self.finalists * self.repeats * (self.finalists > 1) + 2 * self.seeds


def confirm(
    store: Store, budget: Budget, run: Callable[[Sequence[Rerun]], list[Outcome] | None]
) -> dict[str, Any] | None:
    """The verdict, or None where `run` was out of time."""
    setup, baseline, trials = store.setup, store.records[0], len(store.finished)
    ranked = store.ranked()
    ahead = ranked if baseline.value is None or setup.proxy_steps else ranked[: ranked.index(baseline)]
    finalists = [record for record in ahead if record.changes][: budget.finalists]
    if not finalists:
        return {"verdict": "keep_baseline", "trials": trials, "reason": "no trial was ahead of the baseline"}
    # A study that has grown is tested on new seeds.
    seeds = [(setup.seed + 1009 * trials + i) % 2**31 for i in range(1, budget.repeats + budget.seeds + 1)]
    chosen = finalists[0]
    if len(finalists) > 1:
        outcomes = run([Rerun(record, seed, False) for seed in seeds[: budget.repeats] for record in finalists])
        if outcomes is None:
            return None

        def mean(index: int) -> float:
            values = [outcome.value for outcome in outcomes[index :: len(finalists)]]
            values += [] if setup.proxy_steps else [finalists[index].value]
            return sum(float("inf") if value is None else setup.sign * value for value in values)

        chosen = finalists[min(range(len(finalists)), key=mean)]
    pairs = run([Rerun(record, seed, True) for seed in seeds[budget.repeats :] for record in (baseline, chosen)])
    return pairs and judge(pairs[::2], pairs[1::2], setup.sign) | {"trial": chosen.number, "trials": trials}  # type: ignore[return-value]
