"""Which trials are stopped early, and what the sampler is told about them."""

import dataclasses
import math

import numpy as np
import pytest

import hpo
from hpo.job import Limits, Outcome
from hpo.optim.lowering import plan_of
from hpo.search import stopping
from hpo.search.records import Record

FLAT = [1.0] * 11
FALLING = np.linspace(1, 0, 11).tolist()
SIGNS = pytest.mark.parametrize("sign", [1, -1])


def trial(start, end, rates=FLAT, sign=1):
    """A complete trial of 100 steps, whose loss goes in a straight line from step 10 to its end."""
    losses = np.linspace(start, end, 10).tolist()
    curve = [(10 * tenth, sign * loss) for tenth, loss in enumerate(losses, 1)]
    return Record(0, {}, [], rates, Outcome("complete", sign * end, curve))


def ended(state, curve=(), reason=""):
    return Record(0, {}, [], FLAT, Outcome(state, curve=list(curve), reason=reason))


def limits_for(rates, history, steps, sign, weight_decay=0):
    new = Record(0, {"weight_decay": weight_decay}, [], rates)
    return stopping.limits(new, history, steps, sign, weight_decay_of)


def weight_decay_of(record):
    return record.settings.get("weight_decay", 0)


@SIGNS
def test_the_limit_is_the_slowest_peer_plus_a_quarter_of_its_way_to_go(sign):
    history = [trial(start, end, sign=sign) for start, end in ((10, 1), (20, 2), (12, 3), (99, 9))]
    limits = limits_for(FLAT, history, 100, sign)
    assert limits.steps == [20, 30, 40, 50, 60, 70, 80, 90, 95]
    # At step 50 the three best stand at 6, 12 and 8, and the best one ends at 1.
    assert limits.values[3] == pytest.approx(sign * (12 + 11 / 4))
    assert limits.passed(50, sign * 14.7)
    assert not limits.passed(50, sign * 14.8)


def test_where_the_peers_got_worse_the_limit_lies_beyond_the_best_ones_end():
    limits = limits_for(FLAT, [trial(1, 10)] * 3, 100, 1)
    assert limits.values[0] == pytest.approx(10 + (10 - 2) / 4)


def test_nothing_is_stopped_in_the_first_fifth_or_at_the_very_end():
    limits = limits_for(FLAT, [trial(1, 1)] * 3, 100, 1)
    assert [limits.passed(step, 99) for step in (19, 20, 94, 95)] == [True, False, False, True]


def test_the_steps_of_the_limits_are_rounded_up():
    assert limits_for(FLAT, [], 33, 1).steps == [7, 10, 14, 17, 20, 24, 27, 30, 32]


@SIGNS
@pytest.mark.parametrize("third", [[], [ended("diverged")], [ended("stopped", [(10, 1.0)])]])
def test_it_takes_three_complete_peers_to_stop_a_trial(sign, third):
    history = [trial(1, 1, sign=sign)] * 2 + third
    assert limits_for(FLAT, history, 100, sign).passed(50, sign * 99)


def test_a_peer_counts_only_from_its_first_value_with_a_step():
    def limits(curve):
        history = [Record(0, {}, [], FLAT, Outcome("complete", 1.0, curve))] * 3
        return limits_for(FLAT, history, 100, 1)

    assert limits([(60, 1.0)]).passed(50, 99)
    assert not limits([(60, 1.0)]).passed(60, 99)
    assert not limits([(0, 1.0)]).passed(20, 99)
    assert limits([(-1, 1.0), (-2, 1.0)]).passed(50, 99)


def test_a_trial_is_held_only_against_trials_with_as_much_decay_to_come():
    history = [trial(1 + i / 100, 1 + i / 100) for i in range(6)]
    assert not limits_for(FLAT, history, 100, 1).passed(50, 1.5)
    falling = limits_for(FALLING, history, 100, 1)
    assert falling.passed(70, 99)
    assert not falling.passed(90, 1.5)
    history += [trial(2, 0.9, FALLING)] * 3
    assert limits_for(FALLING, history, 100, 1).passed(50, 1.5)
    assert not limits_for(FALLING, history, 100, 1).passed(50, 2.5)


@pytest.mark.parametrize(
    ("own", "of_peers", "is_stopped"),
    [(1, 0, True), (1.1, 0, False), (9, 4, True), (9, 3.9, False), (0, 30, True)],
)
def test_peers_have_not_far_less_weight_decay(own, of_peers, is_stopped):
    peer = dataclasses.replace(trial(1, 1), settings={"weight_decay": of_peers})
    assert limits_for(FLAT, [peer] * 3, 100, 1, own).passed(50, 99) != is_stopped


def test_the_loss_to_beat_is_that_of_the_best_trial_even_if_it_is_no_peer():
    peer = dataclasses.replace(trial(5, 5), settings={"weight_decay": 10})
    history = [trial(1, 1)] + [peer] * 7
    assert limits_for(FLAT, history, 100, 1, weight_decay=10).values[0] == 5 + (5 - 1) / 4


def test_the_decay_to_come_is_measured_to_the_last_rate():
    halved_early = [1.0] + [0.5] * 10
    assert not limits_for(halved_early, [trial(1, 1)] * 3, 100, 1).passed(50, 2)


def test_peers_come_from_the_better_half_only():
    history = [trial(1, 1)] * 3 + [trial(5, 5, FALLING)] * 3
    assert limits_for(FALLING, history, 100, 1).passed(50, 99)
    assert not limits_for(FALLING, history + [trial(9, 9)] * 6, 100, 1).passed(50, 99)


def test_nothing_is_stopped_during_or_just_before_a_rise_of_the_rate():
    restarting = [1, 0.9, 0.8, 0.7, 0.6, 1, 0.9, 0.8, 0.7, 0.6, 0.5]
    limits = limits_for(restarting, [trial(1, 1, FALLING)] * 3, 100, 1)
    assert [limits.passed(step, 99) for step in (30, 40, 50, 60)] == [False, True, True, False]


def test_a_value_on_the_limit_passes_and_no_limits_pass_all():
    assert Limits([10, 20], [1.0]).passed(10, 1.0)
    assert Limits().passed(10, math.inf)


@SIGNS
def test_the_sampler_is_told_where_a_stopped_trial_would_have_ended(sign):
    complete = [trial(start, end, sign=sign) for start, end in ((10, 1), (20, 2), (12, 3))]
    # From step 50 on these gained 5, 10 and 5.
    stopped = [ended("stopped", [(10, 0.0), (50, sign * loss)]) for loss in (30.0, 6.0)]
    assert stopping.likely_losses(complete + stopped, sign) == pytest.approx([1, 2, 3, 25, 3])


def test_a_trial_that_stopped_before_any_peer_reported_is_taken_as_it_stood():
    assert stopping.likely_losses([trial(2, 1), ended("stopped", [(5, 7.0)])], 1) == [1, 7]


def test_a_stopped_trial_ends_no_better_than_the_third_best_of_a_long_study():
    history = [trial(end, end) for end in range(1, 11)] + [ended("stopped", [(50, 0.0)])]
    assert stopping.likely_losses(history, 1)[-1] == 3


@pytest.mark.parametrize(
    "record",
    [
        ended("diverged", [(50, 1.0)]),
        ended("failed", [(50, 1.0)]),
        ended("stopped", [(50, 1.0)], "it hung"),
        ended("stopped"),
    ],
)
def test_any_other_trial_with_no_value_is_told_as_the_worst(record):
    assert stopping.likely_losses([trial(2, 1), record], 1) == [1, math.inf]


def test_with_nothing_complete_a_stopped_trial_is_told_as_the_worst():
    assert stopping.likely_losses([ended("stopped", [(50, 1.0)])], 1) == [math.inf]


def block(schedule):
    return f"optimizer_config {{ adam_optimizer {{ learning_rate {{ {schedule} }} }} }}"


LINEAR = block(
    "poly_decay_learning_rate "
    "{ learning_rate_base: 0.3 total_steps: 30 power: 1 end_learning_rate: 0 }"
)


def shares(text):
    return stopping.rate_shares(plan_of(hpo.Config(text), 21), 21)


def test_rate_shares_sample_the_schedule_from_its_first_step_to_its_last():
    assert shares(LINEAR) == [round(1 - step / 30, 3) for step in range(0, 21, 2)]
    assert stopping.rate_shares(None, 100) == FLAT


def test_of_several_blocks_the_highest_share_counts_and_a_rate_of_0_has_none():
    assert shares(LINEAR + block("constant_learning_rate { learning_rate: 0.001 }")) == FLAT
    assert shares(block("constant_learning_rate { learning_rate: 0 }")) == [0.0] * 11
