"""What every runner owes the coordinator."""

import dataclasses
import math
import pickle
import sys
from pathlib import Path

import pytest
from support import block

import hpo
from hpo.job import Job, Limits
from hpo.optim.lowering import plan_of
from hpo.space.file import SpaceFile
from hpo.trainers.choose import trainer_of

STEPS = 40
TRAINER = """
import sys, time
import numpy as np
import hpo

def losses(config, seed):
    w = 1 + seed / 10
    for step, rate in enumerate(hpo.learning_rates(config, 40).tolist(), 1):
        w -= rate * 2 * w
        yield step, w * w

def objective(trial):
    for step, loss in losses(trial.config, trial.seed):
        trial.report(step, loss)

def make():
    import keras
    x = np.random.default_rng(0).normal(size=(64, 2))
    rows = x, x.sum(axis=1)
    build = lambda: keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    return hpo.Workload(build, rows, rows, "mse")

if __name__ == "__main__":
    for step, loss in losses(hpo.Config(open(sys.argv[1]).read()), int(sys.argv[2])):
        print(f"step {step} loss = {loss}")
    time.sleep(0.25)
"""
TRAINS = {
    "keras": "{keras: train.py:make}",
    "data": "{data: rows.csv, label: y, hidden: [], model: mlp}",
    "python": "{python: train.py:objective}",
    "command": f"{{command: ['{sys.executable}', train.py, '{{config}}', '{{seed}}']}}",
}


@pytest.fixture(scope="module", params=TRAINS)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    (folder / "train.py").write_text(TRAINER)
    (folder / "rows.csv").write_text("x,y\n" + "".join(f"{i / 7},{i / 3}\n" for i in range(100)))
    (folder / "space.yaml").write_text(
        f"schema: easyrec\nsteps: {STEPS}\ntrain: {TRAINS[request.param]}"
    )
    file = SpaceFile(folder / "space.yaml")
    runner = pickle.loads(pickle.dumps(trainer_of(file, 0, print)))
    assert all(runner.start(print).identity.values())

    def run(rate=0.01, seed=0, **options):
        text, points = block("momentum", rate, "momentum_optimizer_value: 0"), []
        job = Job("7", text, plan_of(hpo.Config(text)), STEPS, seed, Path(folder, "7"))
        (outcome,) = runner.run(
            [dataclasses.replace(job, **options)], lambda *point: points.append(point)
        )
        return outcome, points

    return run


def test_a_job_completes_and_reports_on_its_way(run):
    outcome, points = run()
    assert outcome.state == "complete"
    assert math.isfinite(outcome.value)
    assert outcome.curve[-1][0] == STEPS
    assert points
    assert {(step, value) for _, step, value in points} <= set(outcome.curve)
    assert {name for name, *_ in points} == {"7"}


def test_the_config_and_the_seed_decide_the_result(run):
    assert run()[0] == run()[0] != run(seed=1)[0]
    assert run(rate=0.03)[0].value < run()[0].value


def test_a_run_for_the_verdict_never_lists_its_own_metric_among_the_others(run):
    outcome, _ = run(holdout=True)
    assert outcome.state == "complete"
    assert outcome.other_metrics.keys() <= {"rmse"}


def test_divergence_is_an_outcome(run):
    outcome, _ = run(rate=1e20)
    assert (outcome.state, outcome.value) == ("diverged", None)
    assert outcome.reason


def test_a_job_behind_its_limits_stops(run):
    outcome, _ = run(limits=Limits([1, STEPS], [-1.0]))
    assert (outcome.state, outcome.value) == ("stopped", None)
