"""The `torch` dialect, as far as it can be tested without PyTorch."""

import ast
import json
import random
import re
from pathlib import Path

import pytest
from support import ROOT, cli

import hpo
from hpo.init import init
from hpo.optim.lint import dead_settings
from hpo.optim.lowering import plan_of
from hpo.optim.rescale import shortened
from hpo.search.starts import starts_of

VECTORS = json.loads((ROOT / "tests/fixtures/torch_vectors.json").read_text())
each_vector = pytest.mark.parametrize("case", VECTORS, ids=lambda case: case["block"][:60])
SCHEDULES = list(hpo.Config("", "torch").dialect.schedules)

OBJECTIVE = """
import sys
import hpo

def objective(trial):
    assert not {"tensorflow", "keras", "jax", "torch"} & set(sys.modules)
    assert callable(hpo.torch_optimizer)
    return abs(float(hpo.learning_rates(trial.config, trial.steps).max()) - 0.02)
"""


def config_of(schedule="constant { lr: 0.1 }", optimizer="sgd", fields=""):
    return hpo.Config(f"{optimizer} {{ learning_rate {{ {schedule} }} {fields} }}", "torch")


@each_vector
def test_our_rates_are_those_that_pytorch_gave(case):
    rates = hpo.learning_rates(hpo.parse(case["block"], "torch"), len(case["rates"]))
    assert rates == pytest.approx(case["rates"], rel=1e-5, abs=1e-9)


@each_vector
def test_our_calls_are_those_that_pytorch_was_given(case):
    config = hpo.Config(case["block"], "torch")
    assert json.loads(config.dialect.paste(config.message, "json")) == case["calls"]


@each_vector
def test_pasted_code_imports_only_pytorch_and_is_known_again(case):
    config = hpo.Config(case["block"], "torch")
    code = config.dialect.paste(config.message, "python")
    statements = [ast.unparse(node).splitlines()[0] for node in ast.parse(code).body]
    assert statements == ["import torch", "def make_optimizer(params):"]
    assert re.fullmatch(config.dialect.pasted_pattern, code)
    edited = code.replace("    return", "    print(optimizer)\n    return")
    assert not re.fullmatch(config.dialect.pasted_pattern, edited)


@pytest.mark.parametrize("steps", [12, 100_000])
def test_every_draw_is_valid_and_stays_so_in_a_shorter_run(write, steps):
    keys = {"schema": "torch", "steps": steps, "search": {"schedule": SCHEDULES}}
    space = hpo.Space.load(write("space.yaml", json.dumps(keys)))
    rng = random.Random(0)
    for _ in range(100):
        settings = space.draw(lambda _, knob: knob.domain.at(rng.random()))
        config = space.config(settings)
        highest = hpo.learning_rates(config, steps).max()
        assert 0.8 < highest / settings["learning_rate"] < 1.001
        assert plan_of(shortened(config, steps, steps // 3), steps // 3)


@pytest.mark.parametrize(
    "schedule", ["exponential { lr: 1 gamma: 0.999 }", "step { lr: 1 step_size: 300 }"]
)
def test_a_shorter_run_ends_at_the_same_rate(schedule):
    config = config_of(schedule)
    last_rate = hpo.learning_rates(config, 1000)[-1]
    short_rates = hpo.learning_rates(shortened(config, 1000, 100), 100)
    assert short_rates[-1] == pytest.approx(last_rate, rel=0.02)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("constant {}", "constant: lr is 0 or missing"),
        ("cosine { lr: 1 }", "total_steps is 0 or missing"),
        ("cosine { lr: 1 total_steps: 5 warmup_steps: 5 }", "The total includes the warm-up"),
        ("linear { lr: 1 total_steps: 5 end_factor: 2 }", "end_factor is 2"),
        ("exponential { lr: 1 }", "gamma is 0"),
        ("multi_step { lr: 1 warmup_steps: 9 milestones: 5 }", "after the warm-up"),
        ("one_cycle { lr: 1 total_steps: 100 pct_start: 0.01 }", "more than one step"),
        ("one_cycle { lr: 1 total_steps: 50 }", "Set it to the run's 100 steps"),
    ],
)
def test_a_schedule_that_pytorch_cannot_follow_is_refused(schedule, message):
    with pytest.raises(hpo.InputError, match=message):
        plan_of(config_of(schedule), 100)


@pytest.mark.parametrize(
    ("config", "finding"),
    [
        (config_of(fields="nesterov: true"), "nesterov does nothing"),
        (config_of("step { lr: 1 step_size: 100 }"), "the decay never fires"),
        (config_of("multi_step { lr: 1 milestones: [5, 200] }"), "from step 200 on never fire"),
        (config_of("cosine { lr: 1 total_steps: 10 }"), "the schedule ends early"),
    ],
)
def test_dead_settings_are_found(config, finding):
    (sentence,) = dead_settings(config, 100)
    assert finding in sentence


def test_the_starts_follow_pytorchs_weight_decay(write):
    space = hpo.Space.load(write("space.yaml", "schema: torch\nsteps: 1000"))
    starts = starts_of(space)
    assert {start["optimizer"] for start in starts} >= {"sgd", "adamw"}
    for start in starts:
        total = start["weight_decay"] * hpo.learning_rates(space.config(start), 1000).sum()
        if start["optimizer"] == "sgd":
            assert 0.1 < total / (1 - start["momentum"]) < 3
        elif start["optimizer"] == "adamw":
            assert 0.005 < total < 3
        else:
            assert total == 0


def test_the_engine_refuses_the_schema(write):
    path = write("space.yaml", "schema: torch\nsteps: 10\ntrain: {keras: model.py:make}")
    with pytest.raises(hpo.InputError, match=r"Use train\.command or train\.python"):
        hpo.Space.load(path)


@pytest.mark.parametrize(
    ("config", "params", "message"),
    [
        (config_of(), [{"params": []}, {"params": [], "lr": 1}], "group 1: it sets lr"),
        (config_of(), [{"params": [], "lr_scale": -1}], "lr_scale is -1"),
        (hpo.Config("", "keras"), [], "Put schema: torch in the space file"),
        ("sgd {}", [], "a string is taken for a path"),
        (Path("missing.config"), [], "missing.config"),
    ],
)
def test_bad_arguments_are_refused_before_pytorch_is_needed(config, params, message):
    with pytest.raises(hpo.InputError, match=message):
        hpo.torch_optimizer(config, params)


def test_init_writes_no_config_for_a_trainer_that_has_its_own(write):
    with pytest.raises(hpo.InputError, match=r"typo\.config"):
        init(Path("typo.config"), Path("space.yaml"), "easyrec", None, [], None, 10)
    assert not Path("typo.config").exists()


def test_a_study_goes_from_no_config_to_code_without_tensorflow(write, monkeypatch):
    # A process of the study that imported TensorFlow would fail on these.
    for name in ("tensorflow", "keras"):
        write(f"{name}.py", "raise SystemExit('TensorFlow was imported')")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=":")
    write("train.py", OBJECTIVE)
    cli("init", "optimizer.config", "--schema", "torch", "--steps", 50)
    write("space.yaml", Path("space.yaml").read_text().replace("# train:", "train:"))
    cli("run", "space.yaml", "--trials", 4)
    # The second export replaces the first.
    for trial in (0, 1):
        cli("export", "space", "--format", "python", "--trial", trial, "-o", "tuned.py")
        assert ("torch.optim.Adam(" in Path("tuned.py").read_text()) == (trial == 0)
