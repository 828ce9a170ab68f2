import json
import math

import numpy as np
import pytest
from google.protobuf import text_format
from support import KERAS_V2, keras_block, message

import hpo
from hpo import dialects
from hpo.optim.lint import dead_settings
from hpo.optim.lowering import plan_of, schedule_of
from hpo.optim.rescale import shortened


def zoo(schedule, optimizer="adam_weight_decay", numbers=""):
    return hpo.parse(f"{optimizer} {{ learning_rate {{ {schedule} }} {numbers} }}", "zoo")


@pytest.mark.parametrize("case", KERAS_V2["schedule_cases"], ids=lambda case: case["name"])
def test_rates_match_optimizer_v2(case):
    rates = schedule_of(
        hpo.parse(keras_block(case["class_name"], case["kwargs"]), "keras_v2")
    ).rates(case["steps"])
    np.testing.assert_allclose(rates, case["lr"], rtol=1e-5, atol=1e-6 * max(case["lr"]))


@pytest.mark.parametrize("case", KERAS_V2["invalid_cases"], ids=lambda case: case["name"])
def test_what_optimizer_v2_rejects_is_refused(case):
    with pytest.raises(hpo.InputError):
        plan_of(hpo.Config(keras_block(case["class_name"], case["kwargs"]), "keras_v2"), 1000)


def test_the_noisy_schedule_has_the_stated_spread():
    kwargs = {
        "initial_learning_rate": 1,
        "decay_steps": 10**9,
        "initial_variance": 4,
        "variance_decay": 0,
        "beta": 0,
    }
    rates = hpo.learning_rates(
        hpo.parse(keras_block("NoisyLinearCosineDecay", kwargs), "keras_v2"), 20_000
    )
    assert (rates.mean(), rates.std()) == pytest.approx((1, 2), abs=0.05)


@pytest.mark.parametrize(
    ("schedule", "optimizer", "rates"),
    [
        (
            "linear { lr: 1 total: 4 warmup_portion: 0.5 }",
            "adam_weight_decay",
            [0, 1 / 4, 1 / 4, 1 / 16, 0, 1 / 16],
        ),
        (
            "bert { lr: 1 total: 4 warmup_portion: 0.5 }",
            "adam_weight_decay",
            [0, 1 / 2, 1 / 2, 1 / 4, 0, 0],
        ),
        ("cosine { lr: 1 total: 2 }", "adam_weight_decay", [1, 1 / 4, 0]),
        ("constant { lr: 2 total: 9 }", "adam_weight_decay", [2, 2]),
        ("linear { lr: 1 }", "adam_weight_decay", [1, 2, 2, 3, 4]),
        ("default { lr: 1 decay: 1 }", "adam", [1, 1 / 2, 1 / 3]),
        (
            "poly_epoch_decay { lr: 9 power: 2 max_epochs: 3 steps_per_epoch: 2 }",
            "adam",
            [4, 4, 1, 1, 0, 0, 0],
        ),
    ],
)
def test_zoo_rates(schedule, optimizer, rates):
    assert hpo.learning_rates(zoo(schedule, optimizer), len(rates)) == pytest.approx(
        rates, abs=1e-7
    )


def test_zoos_traps_are_named():
    with pytest.raises(hpo.InputError, match="total is -1, with which the rate turns negative"):
        zoo("linear { warmup_portion: 0.1 }")
    config = hpo.Config("adam_weight_decay { learning_rate { linear { } } }", "zoo")
    assert ["the rate grows" in text for text in dead_settings(config, 100)] == [True]


def test_zoo_pastes_as_its_constructors():
    paste = dialects.named("zoo").paste

    def call(name):
        return lambda **arguments: (name, arguments)

    names = {name: call(name) for name in ("Adam", "AdamWeightDecay", "PolyEpochDecay")}
    poly = zoo(
        "poly_epoch_decay { lr: 0.1 power: 2 max_epochs: 3 steps_per_epoch: 2 }",
        "adam",
        "beta_1: 0.8",
    )
    numbers = {"lr": 0.1, "beta_1": 0.8, "beta_2": 0.999, "epsilon": 1e-8, "weight_decay": 0}
    schedule = ("PolyEpochDecay", {"power": 2, "max_epochs": 3})
    assert eval(paste(poly, "python"), names) == ("Adam", numbers | {"schedule": schedule})
    assert json.loads(paste(zoo("cosine { total: 7 }"), "json"))["config"]["schedule"] == "cosine"
    with pytest.raises(hpo.InputError, match="BERT's published schedule"):
        paste(zoo("bert { total: 7 }"), "python")


@pytest.mark.parametrize("steps", [1, 100, 2_000_000])
@pytest.mark.parametrize(
    ("schema", "variants"), [("keras", 7 * 7), ("keras_v2", 7 * 7 + 1), ("zoo", 4)]
)
def test_every_draw_is_valid(write, schema, variants, steps):
    space = hpo.Space.load(write("space.yaml", f"schema: {schema}\nsteps: {steps}"))
    rng, seen = np.random.default_rng(steps), set()
    for _ in range(500):
        settings = space.draw(
            lambda _, knob: knob.domain.at(min(max(rng.uniform(-0.05, 1.05), 0), 1))
        )
        config = space.config(settings)
        assert text_format.Parse(config.text, message("Optimizer", schema)) == config.message
        assert space.knobs_of(settings)
        seen.add((settings["optimizer"], settings["schedule"]))
        if steps == 100:
            rates = hpo.learning_rates(config, steps)
            assert rates.min() >= 0
            assert math.isclose(
                rates.max(), settings["learning_rate"], rel_tol=0.4 if schema == "zoo" else 1e-5
            )
            assert not list(dead_settings(config, steps))
    assert len(seen) == variants


@pytest.mark.parametrize("schema", ["keras", "keras_v2", "zoo"])
def test_a_rescaled_schedule_keeps_its_shape(write, schema):
    space, rng = (
        hpo.Space.load(write("space.yaml", f"schema: {schema}\nsteps: 20000")),
        np.random.default_rng(0),
    )
    for _ in range(50):
        config = space.config(space.random(rng))
        long, short = (
            hpo.learning_rates(config, 20000),
            hpo.learning_rates(shortened(config, 20000, 2000), 2000),
        )
        assert np.abs(short - long[::10]).mean() < 0.02 * long.max()


def test_what_is_left_out_comes_on_request(write):
    search = (
        "search: {optimizer: adam, schedule: [noisy_linear_cosine_decay], "
        "amsgrad: [true], decay: 0.1, clipnorm: 2}"
    )
    space = hpo.Space.load(write("space.yaml", f"schema: keras_v2\nsteps: 50\n{search}"))
    plan = plan_of(space.config(space.random(np.random.default_rng(0))))
    assert (plan.updates[0].rule, plan.updates[0].schedule.name) == (
        "amsgrad",
        "noisy_linear_cosine_decay",
    )
    assert (plan.clips, plan.updates[0].schedule.decay) == ({"clipnorm": 2}, pytest.approx(0.1))
    space = hpo.Space.load(
        write("space.yaml", "schema: zoo\nsteps: 50\nsearch: {steps_per_epoch: 10}")
    )
    assert ("adam", "poly_epoch_decay") in space.blocks[0].knobs
    with pytest.raises(hpo.InputError, match="nadam has none of these schedules"):
        hpo.Space.load(
            write(
                "s.yaml",
                "schema: keras_v2\nsteps: 5\nsearch: {optimizer: nadam, schedule: cosine_decay}",
            )
        )
    with pytest.raises(hpo.InputError, match="poly_epoch_decay needs steps_per_epoch"):
        hpo.Space.load(
            write("s.yaml", "schema: zoo\nsteps: 5\nsearch: {schedule: poly_epoch_decay}")
        )
