"""Whole studies that really train: the built-in models, and the shipped examples."""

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
    write(
        "my.config",
        f"train_config {{ optimizer_config {{ {block()} }} num_steps: 5 }} model_config {{ model_class: 'DIN' }}",
    )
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


def test_a_rewriter_setting_is_applied_and_cannot_win_by_changing_the_loss(table, write):
    file = SpaceFile(
        write("space.yaml", "schema: rewriter\ntrain: {data: price.csv, label: y, model: mlp}")
    )
    runner = trainer_of(file, 0, print)
    runner.start(print)

    def run(text):
        return runner.run([Job("0", text, None, 100, 0, Path())], print)[0]

    assert run("").state == run("disable_meta_optimizer: true").state == "complete"
    rounded = run("auto_mixed_precision_cpu: ON auto_mixed_precision_onednn_bfloat16: ON")
    assert rounded.state == "complete" or "changes the loss" in rounded.reason
    runner._reference = lambda *_: 99.0
    assert "it changes the loss from 99" in run("").reason


def test_the_rewriter_example_never_calls_noise_a_gain(write):
    result = hpo.run(EXAMPLES / "rewriter.yaml", 3, quiet=True)
    assert result.summary["metric"]["name"] == "step_time"
    assert result.verdict in ("improved", "keep_baseline")
