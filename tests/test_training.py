"""Whole studies that really train: the built-in models, and the shipped examples."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, block, cli

import hpo
from hpo.job import Job
from hpo.optim.lowering import plan_of
from hpo.space.file import SpaceFile
from hpo.trainers.choose import trainer_of

EXAMPLES = ROOT / "search_spaces"


@pytest.fixture
def table(write):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"shop": rng.choice(list("abcdef"), 1200), "size": rng.normal(size=1200)})
    price = 100 + 10 * (
        rows["size"] + rows["shop"].map(dict(zip("abcdef", range(-3, 3), strict=True)))
    )
    labels = {
        "price": price,
        "dear": np.where(price > 95, "yes", "no"),
        "band": pd.qcut(price, 3, list("lmh")),
    }
    for name, label in labels.items():
        rows.assign(y=label).to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize(
    ("model", "label", "metric", "low", "high"),
    [
        ("deepfm", "dear", "auc", 0.98, 1),
        ("deepfm", "band", "accuracy", 0.9, 1),
        ("dcn", "price", "rmse", 0, 3),
        ("mlp", "band", "loss", 0, 0.3),
    ],
)
def test_the_built_in_models_learn(table, write, model, label, metric, low, high):
    train = f"{{data: {label}.csv, label: y, model: {model}, hidden: 16, embedding_dim: 4}}"
    file = SpaceFile(write("space.yaml", f"steps: 200\nmetric: {metric}\ntrain: {train}"))
    runner = trainer_of(file, 0, print)
    assert runner.start(print).embeddings
    (outcome,) = runner.run(
        [Job("0", "", plan_of(hpo.parse(block())), 200, 0, Path())], lambda *_: None
    )
    assert low < outcome.value <= high


def test_a_seed_repeats_on_the_engine_and_new_data_starts_anew(table, write):
    train = "{data: dear.csv, label: y, model: mlp, hidden: 8}"
    space = write(
        "space.yaml",
        f"steps: 60\ntrials: 16\nworkers: 2\ntrain: {train}\nsearch: {{optimizer: [adam]}}",
    )
    one, other = (hpo.run(space, studies=folder, quiet=True) for folder in "ab")
    assert (one.verdict, one.best_config) == ("improved", other.best_config)
    assert one.trials.drop(columns="seconds").equals(other.trials.drop(columns="seconds"))
    write("dear.csv", Path("dear.csv").read_text().replace("yes", "no", 30))
    assert (
        "data changed, so the study starts anew"
        in cli("run", space, "--studies", "a", "--trials", 1).stderr
    )


def test_a_pipelines_own_model_needs_stand_in(table, write):
    train_config = f"train_config {{ optimizer_config {{ {block()} }} num_steps: 5 }}"
    write("my.config", f"{train_config} model_config {{ model_class: 'DIN' }}")
    space = write("space.yaml", "config: my.config\ntrain:\n  data: dear.csv\n  label: y\n")
    assert "defines its own model (DIN)" in cli("check", space, status=2).stderr
    assert (
        "stood in"
        in cli("check", write("space.yaml", space.read_text() + "  stand_in: true")).stdout
    )


@pytest.mark.parametrize(
    "name", ["flights", "digits_keras", "digits_function", "digits_command", "keras_v2", "zoo"]
)
def test_the_examples_beat_their_baselines(write, name):
    result = hpo.run(EXAMPLES / f"{name}.yaml", 6, quiet=True)
    assert result.summary["best"]["value"] < result.summary["baseline"]["value"]
    assert result.verdict in ("improved", "inconclusive")
    if name in ("digits_keras", "keras_v2", "zoo"):
        compile(cli("export", name, "--format", "python").stdout, "export", "eval")


def test_the_example_of_an_own_study():
    done = subprocess.run(
        [sys.executable, EXAMPLES / "own_study.py", "2"], capture_output=True, text=True, check=True
    )
    assert hpo.parse(done.stdout)


def test_the_example_for_easyrec_is_valid(tmp_path):
    shutil.copy(EXAMPLES / "easyrec.config", tmp_path)
    (tmp_path / "s.yaml").write_text(
        (EXAMPLES / "easyrec.yaml").read_text().replace("[python,", '["{python}",')
    )
    assert "adagrad" in cli("check", tmp_path / "s.yaml").stdout


# In float32, 1e9 absorbs a small number, so this loss is 0 as it is written. Constant folding
# cancels the two large terms, which makes it about 4.
SENSITIVE_MODEL = """
import keras, numpy as np, hpo

def loss(_, output):
    return (keras.ops.square(2 + 1e-4 * output) + 1e9) - 1e9

def make():
    x = np.ones((16, 2), "float32")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    return hpo.Workload(model, (x, x[:, :1]), 0.5, loss, batch_size=4)
"""


def rewriter_outcomes(space, texts):
    trainer = trainer_of(SpaceFile(space), 0, print)
    trainer.start(print)
    return trainer.run([Job("0", text, None, 20, 0, Path()) for text in texts], print)


def test_a_rewriter_setting_that_keeps_the_loss_is_timed(table, write):
    space = write("space.yaml", "schema: rewriter\ntrain: {data: price.csv, label: y, model: mlp}")
    outcomes = rewriter_outcomes(space, ["", "disable_meta_optimizer: true"])
    assert [outcome.state for outcome in outcomes] == ["complete", "complete"]
    assert all(outcome.value > 0 for outcome in outcomes)


def test_a_rewriter_setting_is_applied_and_cannot_win_by_changing_the_loss(write):
    write("model.py", SENSITIVE_MODEL)
    space = write("space.yaml", "schema: rewriter\ntrain: {keras: model.py:make}")
    harmless, harmful = rewriter_outcomes(space, ["remapping: OFF", "constant_folding: OFF"])
    assert harmless.state == "complete"
    assert (harmful.state, harmful.value) == ("diverged", None)
    before, after = re.fullmatch(r"it changes the loss from (.+) to (.+)", harmful.reason).groups()
    assert (float(before), float(after)) == pytest.approx((4, 0), abs=0.01)


def test_the_rewriter_example_changes_the_config_only_for_a_confirmed_gain(write):
    result = hpo.run(EXAMPLES / "rewriter.yaml", 3, quiet=True)
    assert result.summary["metric"]["name"] == "step_time"
    assert result.trials["state"].tolist() == ["complete"] * 3
    # Which verdict comes depends on the clock. The baseline is an empty config.
    is_changed = bool(result.best_config.strip())
    assert is_changed == (result.verdict == "improved")
