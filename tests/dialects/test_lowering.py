"""Which rule each optimizer means, how its weight decay is rescaled, and its form as code."""

import json
import math

import pytest
from support import block

import hpo
from hpo.optim import from_keras
from hpo.optim.lint import dead_settings
from hpo.optim.lowering import plan_of
from hpo.optim.rescale import shortened

CONSTANT = "constant { learning_rate: 0.5 }"


def keras_text(optimizer="sgd", numbers="", schedule=CONSTANT, beside=""):
    return f"{optimizer} {{ learning_rate {{ {schedule} }} {numbers} }} {beside}"


def pipeline(*blocks, more=""):
    entries = " ".join(f"optimizer_config {{ {each} }}" for each in blocks)
    return hpo.Config(f"train_config {{ {entries} }} {more}")


@pytest.mark.parametrize(
    ("schema", "text", "rule", "idle"),
    [
        ("easyrec", block("adamw"), "adam", "full"),
        ("easyrec", block("adam_asyncw"), "adam", "lazy"),
        ("easyrec", block("ftrl"), "ftrl", "lazy"),
        ("easyrec", block("ftrl", numbers="learning_rate_power: -0.3"), "ftrl_any_power", "lazy"),
        ("keras", keras_text("adamw", "amsgrad: true"), "amsgrad", "full"),
        ("keras", keras_text("adagrad"), "adagrad_epsilon_inside", "lazy"),
        ("keras", keras_text("rmsprop", "centered: true"), "rmsprop_centered", "full"),
        ("keras_v2", keras_text("sgd"), "sgd", "lazy"),
        ("keras_v2", keras_text("rmsprop"), "rmsprop_epsilon_outside", "state"),
        ("keras_v2", keras_text("rmsprop", "momentum: 0.5"), "rmsprop", "lazy"),
        ("zoo", keras_text("adam", schedule="default {}"), "adam_l2", "full"),
    ],
)
def test_an_optimizers_numbers_choose_its_rule(schema, text, rule, idle):
    (update,) = plan_of(hpo.Config(text, schema)).updates
    assert (update.rule, update.idle) == (rule, idle)


@pytest.mark.parametrize(
    ("model", "count", "owners"),
    [
        ("DeepFM", 2, [("wide", "embedding"), ("dense",)]),
        ("WideAndDeep", 2, [("wide",), ("embedding", "dense")]),
        ("WideAndDeep", 3, [("wide",), ("embedding",), ("dense",)]),
    ],
)
def test_several_entries_share_the_variables_out(model, count, owners):
    config = pipeline(*[block()] * count, more=f'model_config {{ model_class: "{model}" }}')
    assert [update.owns for update in plan_of(config).updates] == owners


def test_a_fault_in_one_of_several_entries_names_it():
    with pytest.raises(hpo.InputError, match=r"^optimizer_config\[1\]: adam: beta1 is 1 "):
        plan_of(pipeline(block(), block(numbers="beta1: 1")))


def test_only_the_first_entrys_multiplier_is_read():
    config = pipeline(block("adagrad"), block() + " embedding_learning_rate_multiplier: 3")
    assert plan_of(config).embedding_multiplier == 1
    assert list(dead_settings(config, 0)) == [
        "optimizer_config[1]: embedding_learning_rate_multiplier is ignored: "
        "only the first entry's is read"
    ]


def test_clipping_at_0_is_off_in_keras_3_only():
    text = keras_text(beside="clipvalue: 0")
    assert plan_of(hpo.Config(text, "keras")).clips == {}
    assert plan_of(hpo.Config(text, "keras_v2")).clips == {"clipvalue": 0}


def test_only_optimizer_v2_clips_by_value_and_by_norm_at_once():
    text = keras_text(beside="clipvalue: 1 clipnorm: 2")
    assert plan_of(hpo.Config(text, "keras_v2")).clips == {"clipvalue": 1, "clipnorm": 2}
    with pytest.raises(hpo.InputError, match="clipvalue and clipnorm exclude each other"):
        hpo.parse(text, "keras")


def test_optimizer_v2_takes_an_epsilon_of_0_as_its_default():
    (update,) = plan_of(hpo.Config(keras_text("adam", "epsilon: 0"), "keras_v2")).updates
    assert update.numbers["epsilon"] == 1e-7


def test_a_keras_warmup_needs_its_target():
    cosine = "cosine_decay { initial_learning_rate: 1 decay_steps: 100 warmup_steps: 10 }"
    config = hpo.Config(keras_text(schedule=cosine), "keras")
    assert list(dead_settings(config, 100)) == ["warmup_steps is ignored without warmup_target"]


@pytest.mark.parametrize(
    ("schema", "text", "rescaled"),
    [
        ("easyrec", block("adamw", numbers="weight_decay: 0.5"), 0.75),
        ("keras", keras_text("adamw", "weight_decay: 0.5"), 1.0),
        ("zoo", keras_text("adam", "weight_decay: 0.5", "default {}"), 0.5),
    ],
    ids=["per step", "by the rate", "as an L2 penalty"],
)
def test_a_run_of_half_the_length_keeps_the_total_decay(schema, text, rescaled):
    short = shortened(hpo.Config(text, schema), 100, 50)
    assert short.get(f"{text.split()[0]}.weight_decay") == rescaled


def test_drops_that_would_fall_on_one_step_stay_apart():
    piecewise = "piecewise_constant_decay { boundaries: [10, 20, 900] values: [4, 3, 2, 1] }"
    short = shortened(hpo.Config(keras_text(schedule=piecewise), "keras"), 1000, 10)
    assert short.get("sgd.learning_rate.piecewise_constant_decay.boundaries") == [1, 2, 9]


def test_a_block_is_pasted_with_its_defaults_spelled_out():
    config = hpo.Config(keras_text(numbers="momentum: 0.9", beside="clipnorm: 1"), "keras")
    assert config.dialect.paste(config.message, "python") == (
        "keras.optimizers.SGD(\n"
        "    learning_rate=0.5,\n"
        "    momentum=0.9,\n"
        "    nesterov=False,\n"
        "    clipnorm=1.0,\n"
        ")\n"
    )


def test_a_natural_decay_is_pasted_as_the_exponential_one_that_it_equals():
    natural = "natural_exp_decay { learning_rate: 0.5 decay_steps: 7 decay_rate: 2 }"
    config = hpo.Config(keras_text(schedule=natural), "keras_v2")
    pasted = json.loads(config.dialect.paste(config.message, "json"))
    assert pasted["config"]["learning_rate"] == {
        "class_name": "ExponentialDecay",
        "config": {
            "initial_learning_rate": 0.5,
            "decay_steps": 7,
            "decay_rate": math.exp(-2),
            "staircase": False,
        },
    }


def test_a_pasted_block_reads_back_as_the_same_maths():
    decay = "exponential_decay { initial_learning_rate: 0.5 decay_steps: 7 decay_rate: 0.9 }"
    config = hpo.Config(keras_text("rmsprop", "rho: 0.8", decay, "clipvalue: 2"), "keras")
    described = json.loads(config.dialect.paste(config.message, "json"))
    assert plan_of(hpo.Config(from_keras.config_text(described, "keras"), "keras")) == plan_of(
        config
    )


def test_a_compiled_adam_with_weight_decay_is_adamw():
    adam = {"class_name": "Adam", "config": {"learning_rate": 0.5, "weight_decay": 0.25}}
    assert (
        hpo.Config(from_keras.config_text(adam, "keras"), "keras").get("adamw.weight_decay") == 0.25
    )


@pytest.mark.parametrize(
    ("class_name", "arguments", "schema", "message"),
    [
        ("Muon", {}, "keras", "compiled with Muon, and the keras schema cannot"),
        ("SGD", {"use_ema": True}, "keras", "compiled with SGD with use_ema,"),
        ("SGD", {}, "zoo", "Write schema: keras, or name the baseline"),
    ],
)
def test_a_compiled_optimizer_that_no_config_stands_for_is_refused(
    class_name, arguments, schema, message
):
    described = {"class_name": class_name, "config": {"learning_rate": 0.5, **arguments}}
    with pytest.raises(hpo.InputError, match=message):
        from_keras.config_text(described, schema)
