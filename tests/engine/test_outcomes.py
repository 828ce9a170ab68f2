"""Curves, outcomes and scores, on a model of one weight whose every result is known exactly.

The model predicts w * x and starts at w = 0. Its training rows all have x = 1 and y = 1, so plain
gradient descent on the squared error gives w = 1 - (1 - 2 * rate)**step.
"""

import math
from pathlib import Path

import keras
import numpy as np
import pytest
from support import block

import hpo
from hpo import metrics
from hpo.engine.batches import joined
from hpo.engine.feed import feed_of
from hpo.engine.network import Network
from hpo.engine.scoring import scorer_of
from hpo.engine.tensors import Weights
from hpo.engine.training import Engine
from hpo.job import Job, Limits
from hpo.optim.lowering import plan_of

ONES = np.ones((8, 1), "float32")
# The search's half of these fills two segments.
LABELS = np.random.default_rng(0).normal(1, 1, (10_000, 1)).astype("float32")
BATCH_SIZE = 512
RATE = 0.05


def one_weight(units=1, initializer="zeros"):
    dense = keras.layers.Dense(units, use_bias=False, kernel_initializer=initializer)
    return keras.Sequential([keras.Input((1,)), dense])


@pytest.fixture(scope="module")
def engine():
    validation = (np.ones_like(LABELS), LABELS)
    workload = hpo.Workload(one_weight, (ONES, ONES), validation, "mse", ["mae"], BATCH_SIZE)
    return Engine(workload, None, 0, print)


def job(name="0", rate=RATE, steps=10, **options):
    text = block("momentum", rate, "momentum_optimizer_value: 0")
    return Job(name, text, plan_of(hpo.Config(text)), steps, 0, Path(), **options)


def train(engine, *jobs):
    """The outcomes, and the reports that came on the way."""
    reports = []
    return engine.train(jobs, lambda *report: reports.append(report)), reports


def labels_in(segments):
    return np.asarray(joined([batch for each in segments for batch in each.batches()])[1])


def loss_after(steps, segments, rate=RATE):
    weight = 1 - (1 - 2 * rate) ** steps
    return pytest.approx(np.mean((labels_in(segments) - weight) ** 2), rel=1e-5)


def weights_of(value):
    return Weights([keras.ops.full((1, 1), value, "float32")], [])


@pytest.mark.parametrize(
    ("steps", "stops"),
    [
        (1, [1]),
        (11, [6, 11]),
        (239, [120, 239]),
        (240, [80, 160, 240]),
        (5000, list(range(500, 5001, 500))),
    ],
)
def test_a_longer_run_gets_more_points_up_to_ten(engine, steps, stops):
    (outcome,), _ = train(engine, job(steps=steps))
    assert [step for step, _ in outcome.curve] == stops


def test_the_curve_is_scored_on_the_first_rows_and_the_result_on_all(engine):
    search = engine.feed.validation.search
    (outcome,), reports = train(engine, job("seven"))
    assert len(search) > 1
    assert outcome.curve == [(5, loss_after(5, search[:1])), (10, loss_after(10, search[:1]))]
    assert outcome.value == loss_after(10, search)
    assert outcome.groups == []
    assert reports == [("seven", *outcome.curve[0])]


def test_the_pseudo_values_of_a_mean_are_the_means_of_the_groups(engine):
    validation = engine.feed.validation
    (outcome,), _ = train(engine, job(steps=10, holdout=True))
    assert outcome.value == loss_after(10, validation.holdout)
    assert outcome.groups == [loss_after(10, group) for group in validation.groups]


def test_each_stacked_trial_ends_in_its_own_way(engine):
    jobs = [
        job("behind", limits=Limits([1, 10], [0.0])),
        job("fast", rate=0.2),
        job("exploding", rate=1e30),
        job("slow", rate=0.01),
    ]
    (behind, fast, exploding, slow), reports = train(engine, *jobs)
    search = engine.feed.validation.search
    assert (behind.state, behind.value, len(behind.curve)) == ("stopped", None, 1)
    assert (exploding.state, exploding.curve) == ("diverged", [])
    assert exploding.reason == "training loss not finite by step 5"
    assert fast.value == loss_after(10, search, rate=0.2)
    assert slow.value == loss_after(10, search, rate=0.01)
    assert [name for name, _, _ in reports] == ["fast", "slow"]


def test_a_last_step_that_explodes_is_caught_in_validation(engine):
    (outcome,), _ = train(engine, job(rate=1e30, steps=1))
    assert (outcome.state, outcome.value) == ("diverged", None)
    assert outcome.reason == "validation result not finite at step 1"


@pytest.mark.parametrize(
    ("metric", "of_errors"), [("mae", np.abs), (metrics.squared_error, np.square)]
)
def test_a_scorer_gives_its_metric_unless_the_loss_is_not_finite(engine, metric, of_errors):
    validation = engine.feed.validation
    scorer = scorer_of(engine.network, validation, metric, engine.mode)

    def wanted(segments):
        return pytest.approx(np.mean(of_errors(labels_in(segments) - 2)), rel=1e-4)

    value, groups = scorer.on_holdout_rows(weights_of(2))
    assert value == wanted(validation.holdout)
    assert groups == [wanted(group) for group in validation.groups]
    # This weight leaves both metrics finite, but its square overflows the float32 loss.
    assert math.isnan(scorer.value(scorer.tally(weights_of(1e25), validation.search)))


def network_of(model):
    workload = hpo.Workload(model, (ONES, ONES), 0.5, "mse")
    return Network(workload, feed_of(workload), seed=0)


def first_weight(network, seed):
    return np.asarray(network.initial_weights(seed).trainable[0]).item()


def test_each_seed_has_initial_weights_of_its_own_that_repeat():
    network = network_of(lambda: one_weight(initializer="glorot_uniform"))
    weights = [first_weight(network, seed) for seed in range(6)]
    assert len(set(weights)) == 6
    assert [first_weight(network, seed) for seed in range(6)] == weights


def test_a_built_model_starts_every_seed_from_its_present_weights():
    model = one_weight()
    model.set_weights([np.array([[7.0]])])
    network = network_of(model)
    assert [first_weight(network, seed) for seed in (0, 1)] == [7, 7]


def test_a_model_whose_shape_changes_between_calls_is_refused():
    widths = iter([1, 2])
    network = network_of(lambda: one_weight(next(widths)))
    with pytest.raises(hpo.InputError, match="models of different shapes"):
        network.initial_weights(1)


def frozen():
    model = one_weight()
    model.trainable = False
    return model


@pytest.mark.parametrize(
    ("model", "message"), [(frozen, "no trainable weights"), (lambda: None, "gave a NoneType")]
)
def test_a_model_that_cannot_train_is_refused(model, message):
    with pytest.raises(hpo.InputError, match=message):
        network_of(model)
