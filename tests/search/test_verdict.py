"""The verdict: its rate of error over many simulated studies, and its exact figures."""

import dataclasses
import random
import statistics
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import hpo
from hpo.execute.simulation import MemoryJournal
from hpo.job import Outcome
from hpo.optim.neighbours import factor_for, neighbour
from hpo.search import verdict as verdict_module
from hpo.search.confirm import Budget, ConfirmationPlan
from hpo.search.looks import Look, looks_of
from hpo.search.records import Comparison, Confirmation, OtherMetric, Record
from hpo.search.verdict import Background
from hpo.space.spec import Spec

STUDIES = 1000
MOST_BY_CHANCE = stats.binom.ppf(0.99, STUDIES, 0.05)


def budget_of(trials, **keys):
    return Budget.of(trials, Spec.model_validate({"train": {"command": "train"}} | keys))


USUAL = {trials: budget_of(trials) for trials in (12, 60)}


def judge(baseline, finalist, sign, neighbours_differ=True):
    """The verdict of a test that has one look, with all of the 5% to itself."""
    look = Look(len(baseline), 0.05, 0.05, is_last=True)
    background = Background(sign, neighbours_differ)
    return verdict_module.judge(baseline, finalist, look, background).confirmation


def journal_of(outcomes, sign=1):
    changes = [["a change"] if number else [] for number in range(len(outcomes))]
    records = [Record(n, {}, changes[n], [], outcome) for n, outcome in enumerate(outcomes)]
    return MemoryJournal(sign, records)


def plan_for(journal, budget=USUAL[12], seed=0, has_short_trials=False, finalists=None, **known):
    values = [record.value for record in journal.records]
    background = Background(journal.sign, search_values=values, **known)
    finalists = finalists or [record for record in journal.ranked() if record.number]
    return ConfirmationPlan(
        journal, finalists, budget, seed, lambda _: background, has_short_trials
    )


def confirmed(journal, run, **options):
    plan = plan_for(journal, **options)
    while unfinished := [rerun for rerun in plan.stage() if not journal.rerun(rerun.name)]:
        journal.reruns |= {rerun.name: run(rerun) for rerun in unfinished}
    return plan.verdict()


def simulated_test(rng, trials, gain, rows, candidates=1, earlier_tests=0):
    """A run's noise has a deviation of 1. `rows` is the share of its variance due to the rows.

    Of several candidates, the finalist is the one that the holdout rows favour.
    """
    of_baseline, *of_candidates = rng.normal(0, (rows * 20) ** 0.5, (1 + candidates, 20))
    of_finalist = min(of_candidates, key=np.mean) - gain

    def run(rerun):
        groups = of_finalist if rerun.record.number else of_baseline
        groups = groups + rng.normal(0, (1 - rows) ** 0.5)
        return Outcome("complete", groups.mean(), groups=list(groups) if rows else [])

    journal = journal_of(complete(*rng.normal(size=trials)))
    journal.spent_tests = [1] * earlier_tests
    return confirmed(journal, run, budget=USUAL[trials], candidates=candidates)


@pytest.mark.parametrize(
    ("trials", "rows", "candidates"),
    [(12, 0, 1), (60, 0, 1), (60, 0.1, 1), (60, 0.5, 1), (60, 0.9, 1), (60, 0.9, 7)],
)
def test_chance_gives_improved_in_at_most_one_study_in_twenty(trials, rows, candidates):
    rng = np.random.default_rng(0)
    tests = [simulated_test(rng, trials, 0, rows, candidates) for _ in range(STUDIES)]
    assert sum(test.verdict == "improved" for test in tests) <= 0.05 * STUDIES
    assert sum(test.runs == 4 for test in tests) >= 0.7 * STUDIES


def test_chance_stays_at_one_in_twenty_for_a_study_that_is_extended_until_it_wins():
    rng = np.random.default_rng(0)

    def ever_wins():
        tests = (simulated_test(rng, 12, 0, 0, earlier_tests=count) for count in range(6))
        return any(test.verdict == "improved" for test in tests)

    assert sum(ever_wins() for _ in range(STUDIES)) <= 0.05 * STUDIES


@pytest.mark.parametrize(("fewest", "most"), [(2, 2), (2, 3), (2, 6), (4, 10), (7, 7), (2, 9)])
def test_the_chances_of_all_looks_of_all_tests_add_up_to_one_in_twenty(fewest, most):
    tests = [looks_of(fewest, most, earlier) for earlier in range(500)]
    assert 0.0499 < sum(look.chance for looks in tests for look in looks) < 0.05
    first = tests[0]
    assert (first[0].pairs, first[-1].pairs) == (fewest, most)
    assert [look.is_last for look in first] == [False] * (len(first) - 1) + [True]
    assert sum(look.chance for look in first) == pytest.approx(first[0].chance_of_test)


@pytest.mark.parametrize(("trials", "rows"), [(12, 0), (60, 0), (60, 0.3)])
def test_a_gain_of_three_deviations_is_found_with_more_runs(trials, rows):
    rng = np.random.default_rng(0)
    tests = [simulated_test(rng, trials, 3, rows) for _ in range(400)]
    assert sum(test.verdict == "improved" for test in tests) >= 0.8 * len(tests)
    assert statistics.median(test.runs for test in tests) >= 8


@pytest.mark.parametrize("rows", [0, 0.5])
def test_a_plain_win_takes_four_runs(rows):
    rng = np.random.default_rng(0)
    tests = [simulated_test(rng, 60, 50, rows) for _ in range(100)]
    assert {(test.verdict, test.runs) for test in tests} == {("improved", 4)}


def test_a_coarse_metric_whose_pairs_agree_by_chance_is_not_a_win():
    """An accuracy on 360 rows, where a seed moves a row or two."""
    rng = np.random.default_rng(0)

    def run(_=None):
        return Outcome("complete", round(rng.normal(340, 0.8)) / 360)

    studies = (journal_of([run() for _ in range(12)], sign=-1) for _ in range(STUDIES))
    verdicts = Counter(confirmed(journal, run).verdict for journal in studies)
    assert verdicts["improved"] <= 0.05 * STUDIES


def test_a_baseline_that_always_diverges_loses_only_after_four_pairs():
    def run(rerun):
        return complete(1.0 if rerun.record.number else None)[0]

    test = confirmed(journal_of(complete(2.0, 1.0)), run)
    assert (test.verdict, test.runs) == ("improved", 8)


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

        return confirmed(
            journal_of([outcome(config) for config in configs]), run, seed=seed
        ).verdict

    assert Counter(map(verdict, range(STUDIES)))["improved"] <= MOST_BY_CHANCE


@pytest.mark.parametrize(
    ("trials", "keys", "budget"),
    [
        (39, {}, (1, 3, 2, 6)),
        (40, {}, (1, 4, 2, 10)),
        (1000, {}, (1, 5, 2, 10)),
        (100, {"proxy_steps": 10}, (3, 1, 2, 10)),
        (10, {"train": {"easyrec": True}}, (1, 1, 4, 6)),
        (100, {"confirm": {"finalists": 2, "seeds": 3}}, (2, 5, 3, 3)),
    ],
)
def test_the_budget_follows_the_study_and_the_space_file(trials, keys, budget):
    assert budget_of(trials, **keys) == budget


def test_time_shrinks_the_budget():
    budget = Budget(2, 5, 3, 4)
    assert budget.stages == [10, 6, 2]
    assert budget.shrinking() == [budget, (1, 5, 3, 4), (1, 5, 3, 3), (1, 5, 2, 2)]
    assert budget.shrinking()[-1].stages == [0, 4]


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
    test = confirmed(journal, run, budget=Budget(2, 1, 2, 2), has_short_trials=has_short_trials)
    assert (test.trial, test.runs) == (chosen, 6)


def test_seeds_follow_from_the_study_and_stay_valid():
    def seeds(seed):
        plan = plan_for(journal_of(complete(2.0, 1.0)), Budget(1, 1, 2, 2), seed)
        return [rerun.seed for rerun in plan.stage()]

    assert seeds(5) == [2025, 2025, 2026, 2026]
    assert seeds(2**31 - 2021) == [2**31 - 1, 2**31 - 1, 0, 0]


def test_there_is_no_verdict_from_one_pair_or_before_the_choice():
    journal = journal_of(complete(3.0, 1.0, 2.0))
    assert plan_for(journal, Budget(2, 1, 4, 4)).verdict() is None
    plan = plan_for(journal, Budget(1, 1, 4, 4))
    journal.reruns |= {rerun.name: Outcome("complete", 1.0) for rerun in plan.stage()[:3]}
    assert plan.verdict() is None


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
    variances = np.array([squares[0], squares[1] + squares[2]]) / gains.size
    margin = np.hypot(*stats.t.ppf(0.95, freedoms[:2]) * variances**0.5)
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
        Confirmation("improved", other_metrics=[OtherMetric("auc", 0.7, 0.6, is_worse=True)]),
        Confirmation("keep_baseline", reason="no trial was ahead", trials=3),
    ],
)
def test_a_confirmation_survives_being_stored(confirmation):
    assert None not in confirmation.to_json().values()
    assert Confirmation.from_json(confirmation.to_json()) == confirmation


def test_other_metrics_are_compared_and_one_that_clearly_fell_is_marked():
    def runs(value, **columns):
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return [Outcome("complete", value, other_metrics=row) for row in rows]

    baseline = runs(2.0, auc=[0.801, 0.803], mae=[1.01, 1.42], lift=[9.01, 9.02], f1=[0.1, 0.1])
    finalist = runs(1.0, auc=[0.701, 0.702], mae=[1.43, 1.22], lift=[1.01, 1.02])
    others = judge(baseline, finalist, 1).other_metrics
    assert {each.name: each.is_worse for each in others} == {
        "auc": True,
        "mae": False,
        "lift": False,
    }
    assert (others[0].baseline, others[0].finalist) == pytest.approx((0.802, 0.7015))


def test_rows_that_are_hard_for_both_sides_add_no_noise():
    def runs(*values):
        return [Outcome("complete", value, groups=[value - 50, value + 50]) for value in values]

    assert judge(runs(2.001, 2.002), runs(1.001, 1.003), 1).verdict == "improved"


def test_the_last_digit_is_that_of_the_finest_value_and_at_most_the_second_of_the_largest():
    assert judge(complete(0.7, 0.7), complete(0.7003, 0.7003), -1).verdict == "improved"
    comparison = judge(complete(*[20.0] * 4), complete(*[0.5] * 4), 1).comparison
    assert comparison.interval == pytest.approx((19.4, 19.6))


def test_only_the_runs_that_test_the_finalist_use_the_holdout_rows():
    on_holdout = []

    def run(rerun):
        on_holdout.append(rerun.holdout)
        return Outcome("complete", 1.0)

    confirmed(journal_of(complete(3.0, 1.0, 2.0)), run, budget=Budget(2, 1, 2, 2))
    assert on_holdout == [False] * 2 + [True] * 4
