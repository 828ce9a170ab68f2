"""A range and a choice, to and from the unit interval and Optuna."""

import math
from collections import Counter

import optuna
import pytest

from hpo.optim import roles
from hpo.optim.ranges import Choice, Range

RANGES = [
    Range(1e-4, 1e-1),
    Range(0.0, 0.7, "linear"),
    Range(0.9, 0.9999, "log(1-x)"),
    Range(0.005, 0.2, off=True),
    Range(1, 8, off=True, whole=True),
]
each_range = pytest.mark.parametrize("domain", RANGES, ids=str)


def test_the_repr_that_stored_studies_hash_stays():
    assert repr(RANGES[0]) == "Range(low=0.0001, high=0.1, scale='log', off=False, whole=False)"
    assert repr(Choice(("a", 1))) == "Choice(values=('a', 1))"


def test_a_range_describes_itself():
    assert [str(domain) for domain in RANGES] == [
        "0.0001 to 0.1, log",
        "0 to 0.7",
        "0.9 to 0.9999, log(1-x)",
        "0, or 0.005 to 0.2, log",
        "0, or 1 to 8, log, whole",
    ]


@each_range
def test_the_unit_interval_spans_a_range_in_order(domain):
    values = [domain.at(step / 50) for step in range(51)]
    assert values == sorted(values)
    assert values[0] == (0 if domain.off else domain.low)
    assert values[-1] == domain.high
    assert [domain.at(domain.unit(value)) for value in values] == values


@each_range
def test_optuna_gives_back_a_value_from_its_parameters(domain):
    for value in (domain.at(0), domain.at(0.4), domain.at(0.9)):
        trial = optuna.trial.FixedTrial(domain.params("x", value))
        assert domain.suggest(trial, "x") == value


def test_the_middle_depends_on_the_scale():
    assert Range(1e-4, 1e-2).at(0.5) == 1e-3
    assert Range(0.9, 0.999, "log(1-x)").at(0.5) == 0.99
    assert Range(1, 2, "linear").at(0.5) == 1.5


def test_the_ends_of_a_whole_range_are_as_likely_as_its_middle():
    domain = Range(1, 3, "linear", whole=True)
    assert Counter(domain.at((step + 0.5) / 30) for step in range(30)) == {1: 10, 2: 10, 3: 10}


@pytest.mark.parametrize(
    ("domain", "value", "nearest"),
    [
        (Range(1e-4, 1), 0.0123456, 0.0123),
        (Range(1e-4, 1), 7, 1),
        (Range(1e-4, 1), 0, 1e-4),
        (Range(0.9, 0.9999, "log(1-x)"), 0.9987654, 0.99877),
        (Range(100, 100.01, "linear"), 100.001234, 100.0012),
        (Choice((1, 100)), 20, 100),
        (Choice(("a", "b")), "c", "a"),
    ],
)
def test_the_nearest_value(domain, value, nearest):
    assert domain.nearest(value) == nearest


def test_a_range_is_widened_as_far_as_its_scale_allows():
    assert Range(0.1, 1).holding(5) == Range(0.1, 5)
    assert Range(0.1, 1).holding(0) == Range(0.1, 1, off=True)
    assert Range(0.1, 1, "linear").holding(0) == Range(0, 1, "linear")
    assert Range(0.5, 0.9, "log(1-x)").holding(1) == Range(0.5, 0.9, "log(1-x)")


def test_a_range_holds_only_its_numbers():
    assert 0 in Range(1, 2, off=True)
    assert not any(value in Range(1, 2) for value in (0, 3, "1", None, math.nan))


def test_weight_decay_is_ranged_by_its_sum_over_the_run():
    per_step = roles.weight_decay_role(roles.WeightDecay.PER_STEP, roles.ADAM, 1000, False)
    by_rate = roles.weight_decay_role(roles.WeightDecay.BY_RATE, roles.ADAM, 1000, True)
    assert per_step == (Range(1e-5, 0.03), 1e-4)
    assert by_rate == (Range(0.005, 15, off=True), 0)


def test_a_familys_own_role_comes_before_the_common_one():
    assert roles.guessed_family("LionOptimizer").role("beta2").usual == 0.99
    assert roles.guessed_family("lamb").role("beta2").usual == 0.999
    assert roles.guessed_family("shampoo").role("block_size") is None
