"""The verdict: its rate of error over many simulated studies, and its exact figures."""

import dataclasses
import random
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import hpo
from hpo.execute.simulation import MemoryJournal
from hpo.job import Outcome
from hpo.optim.neighbours import factor_for, neighbour
from hpo.search.confirm import Budget, ConfirmationPlan
from hpo.search.records import Comparison, Confirmation, Record
from hpo.search.verdict import judge
from hpo.space.spec import Confirm

STUDIES = 1000
MOST_BY_CHANCE = stats.binom.ppf(0.99, STUDIES, 0.05)


def journal_of(outcomes, sign=1):
    changes = [["a change"] if number else [] for number in range(len(outcomes))]
    records = [Record(n, {}, changes[n], [], outcome) for n, outcome in enumerate(outcomes)]
    return MemoryJournal(sign, records)


def confirmed(journal, run, seed=0, budget=None, has_short_trials=False):
    budget = budget or Budget.of(len(journal.records), Confirm())
    plan = ConfirmationPlan(journal, budget, seed, journal.sign, has_short_trials)
    for _ in ("choosing", "testing"):
        for rerun in plan.stage():
            journal.reruns[rerun.name] = journal.rerun(rerun.name) or run(rerun)
    return plan.verdict(lambda _: True)


def simulated_verdict(rng, trials, gain, rows):
    """A run's noise has a deviation of 1. `rows` is the share of its variance due to the rows."""
    by_group = {}

    def outcome(number, holdout):
        groups = by_group.setdefault((number, holdout), rng.normal(0, (rows * 20) ** 0.5, 20))
        groups = groups - (gain if number else 0) + rng.normal(0, (1 - rows) ** 0.5)
        return Outcome("complete", groups.mean(), groups=list(groups) if rows and holdout else [])

    journal = journal_of([outcome(number, False) for number in range(trials)])
    return confirmed(journal, lambda rerun: outcome(rerun.record.number, rerun.holdout)).verdict


@pytest.mark.parametrize("rows", [0, 0.5, 0.9])
@pytest.mark.parametrize("trials", [12, 60])
def test_chance_gives_improved_in_at_most_one_study_in_twenty(trials, rows):
    rng = np.random.default_rng(0)
    verdicts = Counter(simulated_verdict(rng, trials, 0, rows) for _ in range(STUDIES))
    assert verdicts["improved"] <= MOST_BY_CHANCE


@pytest.mark.parametrize(("trials", "rows"), [(12, 0), (60, 0), (60, 0.3)])
def test_a_gain_of_three_deviations_is_found(trials, rows):
    rng = np.random.default_rng(0)
    verdicts = Counter(simulated_verdict(rng, trials, 3, rows) for _ in range(STUDIES))
    assert verdicts["improved"] >= 0.8 * STUDIES


@pytest.mark.parametrize("digits", [2, 3, 12])
def test_chance_is_no_likelier_for_a_trainer_that_seeds_itself(digits):
    """Its result is noise that depends on the config's text alone, printed with so many digits."""
    configs = [hpo.Config(f"lr: 0.00{number + 1}", "text") for number in range(9)]

    def verdict(seed):
        def outcome(config):
            value = random.Random(f"{seed} {config.text}").gauss(0.75, 0.003)
            return Outcome("complete", round(value, digits))

        def run(rerun):
            return outcome(neighbour(configs[rerun.record.number], factor_for(rerun.seed), []))

        return confirmed(journal_of([outcome(config) for config in configs]), run, seed).verdict

    assert Counter(map(verdict, range(STUDIES)))["improved"] <= MOST_BY_CHANCE


@pytest.mark.parametrize(
    ("trials", "budget"),
    [
        (1, (1, 1, 4)),
        (15, (1, 1, 4)),
        (16, (2, 1, 4)),
        (39, (2, 1, 4)),
        (40, (3, 1, 4)),
        (60, (3, 2, 4)),
        (119, (3, 3, 9)),
        (120, (5, 2, 9)),
        (1000, (5, 5, 10)),
    ],
)
def test_the_budget_grows_with_the_study(trials, budget):
    assert Budget.of(trials, Confirm()) == budget


def test_confirmation_takes_about_a_fifth_of_the_runs():
    for trials in (40, 60, 100, 200):
        runs = Budget.of(trials, Confirm()).runs
        assert 0.15 < runs / (runs + trials) < 0.25


def test_the_space_file_sets_the_budget_and_time_shrinks_it():
    budget = Budget.of(100, Confirm(finalists=2, seeds=3))
    assert (budget, budget.runs) == ((2, 5, 3), 16)
    assert budget.shrinking() == [budget, (1, 5, 3), (1, 5, 2)]
    assert budget.shrinking()[-1].runs == 4


def complete(*values):
    return [Outcome("diverged") if v is None else Outcome("complete", v) for v in values]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("again", "has_short_trials", "chosen"),
    [
        ({1: 3.0, 2: 2.5}, False, 1),
        ({1: 3.0, 2: 1.5}, False, 2),
        ({1: 3.0, 2: 2.5}, True, 2),
        ({1: None, 2: 99.0}, False, 2),
    ],
)
def test_the_finalist_has_the_best_mean_at_full_length(again, has_short_trials, chosen, sign):
    def run(rerun):
        value = again.get(rerun.record.number, 5.0)
        return complete(value and sign * value)[0]

    journal = journal_of(complete(sign * 5.0, sign * 1.0, sign * 2.0, sign * 6.0), sign)
    assert confirmed(journal, run, 0, Budget(2, 1, 2), has_short_trials).trial == chosen


def test_only_short_trials_are_tested_when_behind_the_baseline():
    def verdict(has_short_trials):
        journal = journal_of(complete(1.0, 2.0))
        return confirmed(journal, lambda _: complete(1.0)[0], has_short_trials=has_short_trials)

    assert (verdict(False).trial, verdict(False).runs) == (None, 0)
    assert (verdict(True).trial, verdict(True).runs) == (1, 8)


def test_seeds_follow_from_the_study_and_stay_valid():
    def seeds(seed):
        plan = ConfirmationPlan(journal_of(complete(2.0, 1.0)), Budget(1, 1, 2), seed, 1, False)
        return [rerun.seed for rerun in plan.stage()]

    assert seeds(5) == [2025, 2025, 2026, 2026]
    assert seeds(2**31 - 2021) == [2**31 - 1, 2**31 - 1, 0, 0]


def test_there_is_no_verdict_from_one_pair_or_before_the_choice():
    journal = journal_of(complete(3.0, 1.0, 2.0))
    assert ConfirmationPlan(journal, Budget(2, 1, 4), 0, 1, False).verdict(bool) is None
    plan = ConfirmationPlan(journal, Budget(1, 1, 4), 0, 1, False)
    journal.reruns |= {rerun.name: Outcome("complete", 1.0) for rerun in plan.stage()[:3]}
    assert plan.verdict(bool) is None


@pytest.mark.parametrize(
    ("baseline", "finalist", "sign", "verdict"),
    [
        ([1.0, 1.1, 0.9], [0.5, 0.6, 0.41], 1, "improved"),
        ([1.0, 1.1, 0.9], [0.5, 0.6, 0.41], -1, "keep_baseline"),
        ([1.0, 1.1, 0.9], [0.5, 1.3, 0.9], 1, "inconclusive"),
        ([1.0, 1.0], [1.0, 1.0], 1, "keep_baseline"),
        ([1.0, 1.0], [0.1, None], 1, "keep_baseline"),
        ([None, None], [0.1, None], 1, "inconclusive"),
        ([None, None], [5.0, 6.0], 1, "improved"),
        # A gain that float32 rounding could give, and one a little larger.
        ([-100.00001] * 2, [-100.0001] * 2, 1, "keep_baseline"),
        ([100.00001] * 2, [99.9998] * 2, 1, "improved"),
        # One unit of the last printed digit, and two.
        ([0.75] * 4, [0.76] * 4, -1, "inconclusive"),
        ([0.75] * 4, [0.77] * 4, -1, "improved"),
        ([0.8] * 4, [0.9] * 4, -1, "improved"),
    ],
)
def test_verdicts(baseline, finalist, sign, verdict):
    assert judge(complete(*baseline), complete(*finalist), sign).verdict == verdict


def test_the_interval_is_students_for_paired_runs():
    baseline, finalist = [1.0301, 1.1402, 0.9203, 1.0104], [0.9105, 1.0006, 0.8907, 0.8008]
    comparison = judge(complete(*baseline), complete(*finalist), 1).comparison
    expected = stats.ttest_rel(baseline, finalist).confidence_interval(0.9)
    assert comparison.interval == pytest.approx(expected)
    assert dataclasses.astuple(comparison)[2:] == pytest.approx((0.9, 1.02525, 0.90065, 4, False))
    assert comparison.gain == pytest.approx(0.1246)


def with_groups(gains):
    """Runs whose gain by seed and by group of rows is this."""
    baseline = [Outcome("complete", 9 + row.mean(), groups=list(9 + row)) for row in gains]
    finalist = [Outcome("complete", 9.0, groups=[9.0] * len(row)) for row in gains]
    return judge(baseline, finalist, 1).comparison


@pytest.mark.parametrize(("seeds", "groups"), [(4, 20), (2, 2), (3, 5)])
def test_the_noise_of_rows_widens_the_interval_as_two_way_anova_says(seeds, groups):
    rng = np.random.default_rng(3)
    gains = (
        rng.normal(0, 0.3, (seeds, 1))
        + rng.normal(0, 3, groups)
        + rng.normal(0, 1, (seeds, groups))
    )
    total = ((gains - gains.mean()) ** 2).sum()
    of_seeds = groups * ((gains.mean(axis=1) - gains.mean()) ** 2).sum()
    of_groups = seeds * ((gains.mean(axis=0) - gains.mean()) ** 2).sum()
    freedoms = np.array([seeds - 1, groups - 1, (seeds - 1) * (groups - 1)])
    squares = np.array([of_seeds, of_groups, of_seeds + of_groups - total]) / freedoms
    freedom = max(squares.sum() ** 2 / (squares**2 / freedoms).sum(), 1)
    margin = stats.t.ppf(0.95, freedom) * (squares.sum() / gains.size) ** 0.5
    comparison = with_groups(gains)
    assert comparison.interval == pytest.approx((gains.mean() - margin, gains.mean() + margin))
    assert comparison.unseen_rows


def test_rows_that_add_no_noise_never_narrow_the_interval():
    gains = np.array([[1.5, -1.5], [-1.5, 1.5], [0.1, 0.0]]) + np.array([[1.001], [2.002], [4.004]])
    expected = stats.ttest_1samp(gains.mean(axis=1), 0).confidence_interval(0.9)
    assert with_groups(gains).interval == pytest.approx(expected)


@pytest.mark.parametrize(("sign", "mean"), [(1, 5.0), (-1, 3.0)])
def test_a_diverged_run_of_the_baseline_counts_as_its_worst(sign, mean):
    verdict = judge(complete(1.0, None, 7.0), complete(0.0, 0.0, 0.0), sign)
    assert verdict.comparison.baseline == mean


def test_equal_runs_count_only_if_the_configs_differ_in_what_was_moved():
    equal, varying = complete(2.0, 2.0), complete(2.0, 2.001)
    assert judge(equal, complete(1.0, 1.0), 1, True).verdict == "improved"
    assert judge(equal, complete(1.0, 1.0), 1, False).verdict == "inconclusive"
    assert judge(varying, complete(1.0, 1.0), 1, False).verdict == "improved"
    assert judge(equal, complete(3.0, 3.0), 1, False).verdict == "keep_baseline"
    on_holdout = [[Outcome("complete", v, groups=[v, v])] * 2 for v in (2.0, 1.0)]
    assert judge(*on_holdout, 1, False).verdict == "improved"


def test_the_reason_names_what_went_wrong_with_the_finalist():
    def reason(outcome):
        return judge(complete(1.0, 1.0), [*complete(0.5), outcome], 1).reason

    assert reason(Outcome("failed", reason="exit status 1\nmore")).endswith("seed (exit status 1)")
    assert reason(Outcome("diverged")).endswith("seed (diverged)")


@pytest.mark.parametrize(
    "confirmation",
    [
        Confirmation(
            "improved", Comparison(1.0, (0.5, 1.5), 0.9, 3.0, 2.0, 4, True), None, 7, 9, 8
        ),
        Confirmation("keep_baseline", reason="no trial was ahead", trials=3),
    ],
)
def test_a_confirmation_survives_being_stored(confirmation):
    assert None not in confirmation.to_json().values()
    assert Confirmation.from_json(confirmation.to_json()) == confirmation


def test_rows_that_are_hard_for_both_sides_add_no_noise():
    def runs(*values):
        return [Outcome("complete", value, groups=[value - 50, value + 50]) for value in values]

    assert judge(runs(2.001, 2.002), runs(1.001, 1.003), 1).verdict == "improved"


def test_the_last_digit_is_that_of_the_finest_value_and_at_most_the_second_of_the_largest():
    assert judge(complete(0.7, 0.7), complete(0.7003, 0.7003), -1).verdict == "improved"
    comparison = judge(complete(20.0, 20.0), complete(0.5, 0.5), 1).comparison
    assert comparison.interval == pytest.approx((19.4, 19.6))


def test_only_the_runs_that_test_the_finalist_use_the_holdout_rows():
    on_holdout = []

    def run(rerun):
        on_holdout.append(rerun.holdout)
        return Outcome("complete", 1.0)

    confirmed(journal_of(complete(3.0, 1.0, 2.0)), run, budget=Budget(2, 1, 2))
    assert on_holdout == [False] * 2 + [True] * 4
