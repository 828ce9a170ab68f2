"""A run for the verdict gives the model's other metrics, on the holdout rows."""

import dataclasses

import numpy as np
import pytest
from keras_jobs import X, Y, job, linear

import hpo
from hpo import metrics
from hpo.engine.training import Engine

WORKLOAD = hpo.Workload(linear, (X, Y), (X, Y), "mse", ["mae"], batch_size=16)


def outcome_of(engine, **options):
    return engine.train([job(steps=8, **options)], lambda *_: None)[0]


def test_each_is_what_a_study_of_that_metric_would_get():
    by_loss = Engine(WORKLOAD, None, 0, print)
    of_loss = outcome_of(by_loss, holdout=True)
    of_mae = outcome_of(Engine(WORKLOAD, "mae", 0, print), holdout=True)
    assert of_loss.other_metrics == pytest.approx({"mae": of_mae.value})
    assert of_mae.other_metrics == pytest.approx({"loss": of_loss.value})
    assert outcome_of(by_loss).other_metrics == {}


def test_a_built_in_model_has_its_functions():
    functions = metrics.of_task("regression", scale=2.0)
    workload = dataclasses.replace(WORKLOAD, metrics=None)
    outcome = outcome_of(Engine(workload, functions["loss"], 0, print, functions), holdout=True)
    assert outcome.other_metrics == pytest.approx({"rmse": np.sqrt(outcome.value)})
