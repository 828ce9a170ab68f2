"""The verdict on simulated studies: a search picks the luckiest of many trials, and confirmation judges it."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from hpo.job import Outcome
from hpo.search.confirm import Budget, confirm
from hpo.search.verdict import judge
from hpo.space.spec import Confirm
from hpo.study.store import Record

STUDIES = 1000


def study(rng, trials, gain, rows):
    """A run's noise has a deviation of 1. `rows` is the share of its variance that comes from the choice of rows."""
    by_group = {}

    def outcome(number, unseen):
        groups = by_group.setdefault((number, unseen), rng.normal(0, (rows * 20) ** 0.5, 20))
        groups = groups - gain * (number > 0) + rng.normal(0, (1 - rows) ** 0.5)
        return Outcome("complete", groups.mean(), groups=list(groups) if rows and unseen else [])

    records = [Record(number, {}, ["change"] * number, [], outcome(number, False)) for number in range(trials)]
    store = SimpleNamespace(setup=SimpleNamespace(sign=1, seed=0, proxy_steps=None), records=records, finished=records)
    store.ranked = lambda: sorted(records, key=lambda record: record.value)
    return confirm(store, Budget.of(trials, Confirm()), lambda runs: [outcome(r.record.number, r.unseen) for r in runs])


@pytest.mark.parametrize("rows", [0, 0.5, 0.9])
@pytest.mark.parametrize("trials", [12, 60])
def test_chance_gives_improved_in_at_most_one_study_in_twenty(trials, rows):
    rng = np.random.default_rng(0)
    improved = sum(study(rng, trials, 0, rows)["verdict"] == "improved" for _ in range(STUDIES))
    assert improved <= stats.binom.ppf(0.99, STUDIES, 0.05)


@pytest.mark.parametrize(("trials", "rows"), [(12, 0), (60, 0), (60, 0.3)])
def test_a_gain_of_three_deviations_is_found(trials, rows):
    rng = np.random.default_rng(0)
    assert sum(study(rng, trials, 3, rows)["verdict"] == "improved" for _ in range(STUDIES)) >= 0.8 * STUDIES


def test_confirmation_takes_about_a_fifth_of_the_budget():
    for trials in (40, 60, 100, 200):
        runs = Budget.of(trials, Confirm()).runs
        assert 0.15 < runs / (runs + trials) < 0.25


@pytest.mark.parametrize(
    ("baseline", "finalist", "sign", "verdict"),
    [
        ([1.0, 1.1, 0.9], [0.5, 0.6, 0.41], 1, "improved"),
        ([1.0, 1.1, 0.9], [0.5, 0.6, 0.41], -1, "keep_baseline"),
        ([1.0, 1.1, 0.9], [0.5, 1.3, 0.9], 1, "inconclusive"),
        ([1.0, 1.0], [1.0, 1.0], 1, "keep_baseline"),
        ([1.0, 1.0], [0.1, None], 1, "keep_baseline"),
        ([None, None], [5.0, 6.0], 1, "improved"),
    ],
)
def test_verdicts(baseline, finalist, sign, verdict):
    sides = [[Outcome("complete" if value else "diverged", value) for value in side] for side in (baseline, finalist)]
    assert judge(*sides, sign)["verdict"] == verdict
