"""The verdict on simulated studies: a search picks the luckiest of many trials, and confirmation judges it."""

import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from support import block

import hpo
from hpo.job import Outcome
from hpo.optim.neighbours import factor_for, neighbour
from hpo.search.confirm import Budget, confirm
from hpo.search.records import Record
from hpo.search.verdict import judge
from hpo.space.spec import Confirm

STUDIES = 1000


def study(rng, trials, gain, rows):
    """A run's noise has a deviation of 1. `rows` is the share of its variance that comes from the choice of rows."""
    by_group = {}

    def outcome(number, holdout):
        groups = by_group.setdefault((number, holdout), rng.normal(0, (rows * 20) ** 0.5, 20))
        groups = groups - gain * (number > 0) + rng.normal(0, (1 - rows) ** 0.5)
        return Outcome("complete", groups.mean(), groups=list(groups) if rows and holdout else [])

    records = [
        Record(number, {}, ["change"] * number, [], outcome(number, False))
        for number in range(trials)
    ]
    budget = Budget.of(trials, Confirm())
    return confirm(
        store_of(records), budget, lambda runs: [outcome(r.record.number, r.holdout) for r in runs]
    )


def store_of(records, seed=0):
    return SimpleNamespace(
        setup=SimpleNamespace(sign=1, seed=seed, proxy_steps=None),
        records=records,
        finished=records,
        ranked=lambda: sorted(records, key=lambda record: record.value),
    )


@pytest.mark.parametrize("rows", [0, 0.5, 0.9])
@pytest.mark.parametrize("trials", [12, 60])
def test_chance_gives_improved_in_at_most_one_study_in_twenty(trials, rows):
    rng = np.random.default_rng(0)
    improved = sum(study(rng, trials, 0, rows)["verdict"] == "improved" for _ in range(STUDIES))
    assert improved <= stats.binom.ppf(0.99, STUDIES, 0.05)


@pytest.mark.parametrize(("trials", "rows"), [(12, 0), (60, 0), (60, 0.3)])
def test_a_gain_of_three_deviations_is_found(trials, rows):
    rng = np.random.default_rng(0)
    assert (
        sum(study(rng, trials, 3, rows)["verdict"] == "improved" for _ in range(STUDIES))
        >= 0.8 * STUDIES
    )


@pytest.mark.parametrize("digits", [2, 3, 12])
def test_a_trainer_that_seeds_itself_is_improved_by_chance_in_at_most_one_study_in_twenty(digits):
    """Its result is noise that depends on the config's text alone, printed with so many digits."""
    configs = [hpo.Config(block(rate=0.001 * (number + 1))) for number in range(12)]

    def outcome(config):
        return Outcome(
            "complete", round(random.Random(f"{seed} {config.text}").gauss(0.75, 0.003), digits)
        )

    def run(reruns):
        return [
            outcome(neighbour(configs[r.record.number], factor_for(r.seed), [])) for r in reruns
        ]

    verdicts = Counter()
    for seed in range(STUDIES):
        records = [
            Record(number, {}, ["change"] * number, [], outcome(config))
            for number, config in enumerate(configs)
        ]
        verdicts[confirm(store_of(records, seed), Budget.of(12, Confirm()), run)["verdict"]] += 1
    assert verdicts["improved"] <= stats.binom.ppf(0.99, STUDIES, 0.05)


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
    sides = [
        [Outcome("complete" if value else "diverged", value) for value in side]
        for side in (baseline, finalist)
    ]
    assert judge(*sides, sign)["verdict"] == verdict
