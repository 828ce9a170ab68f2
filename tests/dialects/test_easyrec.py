import numpy as np
import pytest
from support import block, cases

import hpo
from hpo.optim.lint import dead_settings
from hpo.optim.lowering import plan_of, schedule_of
from hpo.optim.rescale import shortened


def scheduled(schedule, optimizer="adam"):
    return f"{optimizer}_optimizer {{ learning_rate {{ {schedule} }} }}"


@cases("schedule_cases")
def test_rates_match_easyrec(case):
    rates = schedule_of(hpo.parse(scheduled(case["config"]))).rates(case["steps"])
    np.testing.assert_allclose(rates, case["lr"], rtol=1e-5, atol=1e-6 * max(case["lr"]))


def test_learning_rates_starts_at_step_0():
    message = hpo.parse(
        scheduled("poly_decay_learning_rate { learning_rate_base: 1 total_steps: 4 power: 1 }")
    )
    assert hpo.learning_rates(message, steps=6).tolist() == [1, 0.75, 0.5, 0.25, 0, 0]


@cases("invalid_cases")
def test_what_easyrec_rejects_is_refused(case):
    text = scheduled(case["config"]) if case["message"] == "LearningRate" else case["config"]
    if case["message"] == "TrainConfig":
        model = "WideAndDeep" if case["model"] == "wide_and_deep" else "DeepFM"
        text = f"train_config {{ {text} }} model_config {{ model_class: '{model}' }}"
    if "_needs_" in case["name"]:
        assert plan_of(hpo.Config(text)).updates
    else:
        with pytest.raises(hpo.InputError):
            plan_of(hpo.Config(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (block(numbers="beta2: 0.99999999"), "adam: beta2 is 1 as a 32-bit float"),
        (block(numbers="\nbeta_1: 0.9"), "line 2: beta_1: no such field. Did you mean beta1"),
        (block(rate=-1), "learning_rate is -1. It cannot be negative"),
        (block(rate="nan"), "Use a finite number"),
        (block("momentum", numbers="momentum_optimizer_value: 1.1"), "at most 1"),
        (
            scheduled("cosine_decay_learning_rate { learning_rate_base: 1e-5 }"),
            "Lower warmup_learning_rate",
        ),
    ],
)
def test_refusals_give_the_reason(text, message):
    with pytest.raises(hpo.InputError, match=message):
        hpo.parse(text)


def test_ftrl_may_reach_a_rate_of_0_only_after_the_run():
    poly = hpo.Config(
        scheduled(
            "poly_decay_learning_rate { learning_rate_base: 1 total_steps: 50 power: 1 }", "ftrl"
        )
    )
    assert plan_of(poly, 50).updates[0].rule == "ftrl"
    with pytest.raises(hpo.InputError, match="the rate is 0 at step 50"):
        plan_of(poly, 51)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (
            scheduled("exponential_decay_learning_rate { decay_steps: 1000 }"),
            "the decay never fires",
        ),
        (scheduled("exponential_decay_learning_rate { decay_steps: 999 }"), None),
        (scheduled("cosine_decay_learning_rate { }"), "the warm-up outlasts the run"),
        (
            scheduled("cosine_decay_learning_rate { total_steps: 500 warmup_steps: 0 }"),
            "ends early",
        ),
        (
            scheduled("cosine_decay_learning_rate { total_steps: 5000 warmup_steps: 0 }"),
            "ends late",
        ),
        (scheduled("manual_step_learning_rate { schedule { step: 1000 } }"), "never fire"),
        (block() + " embedding_learning_rate_multiplier: 100", "Adam divides it out"),
        (block("momentum") + " embedding_learning_rate_multiplier: 100", None),
    ],
)
def test_dead_settings(text, found):
    texts = list(dead_settings(hpo.Config(text), 1000))
    assert found in texts[0] if found else not texts


def test_a_rescaled_schedule_keeps_its_shape(write):
    space, rng = hpo.Space.load(write("space.yaml", "steps: 20000")), np.random.default_rng(0)
    for _ in range(100):
        config = space.config(space.random(rng))
        long, short = (
            hpo.learning_rates(config, 20000),
            hpo.learning_rates(shortened(config, 20000, 2000), 2000),
        )
        assert np.abs(short - long[::10]).mean() < 0.01 * long.max()
