"""The update rules and what surrounds them, a step at a time, with no model and no compilation."""

import keras
import numpy as np
import pytest
from keras import ops
from support import block

import hpo
from hpo.engine import rules
from hpo.engine.clipping import clipped
from hpo.engine.loss_scale import LossScaler
from hpo.engine.rules import RULES, Step
from hpo.engine.tensors import SparseGradient
from hpo.engine.update import Hyperparameters, Updater, kind_of
from hpo.optim.lowering import plan_of
from hpo.optim.plan import Plan, Update

NUMBERS = {
    "momentum": 0.5,
    "nesterov": 0.0,
    "rho": 0.9,
    "beta1": 0.9,
    "beta2": 0.99,
    "epsilon": 1e-3,
    "l2": 0.0,
    "schedule_decay": 0.004,
    "initial_accumulator_value": 0.1,
    "learning_rate_power": -0.5,
    "l1_reg": 0.0,
    "l2_reg": 0.0,
    "l2_shrinkage_reg": 0.0,
    "beta": 0.0,
    "weight_decay": 0.0,
}
SCHEDULE = plan_of(hpo.parse(block())).updates[0].schedule


def tensor(values):
    return ops.convert_to_tensor(values, "float32")


def trained(rule, gradient_of, rates, start=(1.0, -2.0), **changes):
    """The weight after one step at each rate."""
    numbers = NUMBERS | changes
    weight = tensor(start)
    slots = [ops.full_like(weight, numbers.get(each, each)) for each in RULES[rule].initial_slots]
    for count, rate in enumerate(rates, 1):
        gradient = gradient_of(weight)
        step = Step(gradient, gradient * gradient, rate, tensor(count), numbers)
        weight, *new_slots = RULES[rule].apply(weight, slots, step)
        assert len(new_slots) == len(slots)
        slots = new_slots
    return np.asarray(weight)


def of_a_bowl(weight):
    return weight


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_descends_a_quadratic(rule):
    weight = trained(rule, of_a_bowl, [0.05] * 6)
    assert np.all(np.abs(weight) < [1, 2])


def test_the_two_momentums_differ_only_once_the_rate_changes():
    steady = [0.1, 0.1, 0.1]
    assert trained("sgd", of_a_bowl, steady) == pytest.approx(
        trained("momentum", of_a_bowl, steady)
    )
    # At a rate of 0, TensorFlow 1's stops at once, while Keras's velocity carries it on.
    assert trained("momentum", ops.ones_like, [0.1, 0.0]) == pytest.approx([0.9, -2.1])
    assert trained("sgd", ops.ones_like, [0.1, 0.0]) == pytest.approx([0.85, -2.15])


def test_nesterov_momentum_looks_ahead():
    assert trained("sgd", ops.ones_like, [0.1], nesterov=1.0) == pytest.approx([0.85, -2.15])


@pytest.mark.parametrize(
    ("rule", "change"),
    [
        ("adagrad", 2 / (np.sqrt(4.1) + 0.5)),
        ("adagrad_epsilon_inside", 2 / np.sqrt(4.1 + 0.5)),
        ("rmsprop", 2 / np.sqrt(0.4 + 0.5)),
        ("rmsprop_from_one", 2 / np.sqrt(1.3 + 0.5)),
        ("rmsprop_epsilon_outside", 2 / (np.sqrt(0.4) + 0.5)),
        ("rmsprop_centered", 2 / np.sqrt(0.36 + 0.5)),
        ("rmsprop_centered_epsilon_outside", 2 / (0.6 + 0.5)),
        ("adadelta", 2 * np.sqrt(0.5 / 0.9)),
        ("adam", 0.2 / (0.2 + 0.5)),
        ("adamax", 2 / (2 + 0.5)),
        ("lion", 1),
    ],
)
def test_the_first_step_puts_epsilon_where_the_formula_does(rule, change):
    weight = trained(rule, lambda _: tensor([2.0]), [1.0], start=[0.0], epsilon=0.5)
    assert weight == pytest.approx([-change], rel=1e-5)


def test_ftrls_square_root_is_its_usual_power():
    rates = [0.1] * 3
    usual = trained("ftrl", of_a_bowl, rates)
    assert trained("ftrl_any_power", of_a_bowl, rates) == pytest.approx(usual, rel=1e-5)
    other = trained("ftrl_any_power", of_a_bowl, rates, learning_rate_power=-0.2)
    assert other != pytest.approx(usual, rel=1e-2)


def test_ftrls_l1_sets_weights_to_exactly_zero():
    assert trained("ftrl", of_a_bowl, [0.1], l1_reg=1000.0).tolist() == [0, 0]


@pytest.mark.parametrize("schedule_decay", [0.004, 1.0])
@pytest.mark.parametrize("steps", [1, 2, 50])
def test_nadams_closed_form_is_the_product_of_its_momentums(schedule_decay, steps):
    q = 0.96**schedule_decay
    product = np.prod(0.9 * (1 - q ** np.arange(1, steps + 1) / 2))
    closed = rules._momentum_product(0.9, float(np.log(q)), tensor(steps))
    assert float(closed) == pytest.approx(product, rel=1e-4, abs=0)


@pytest.mark.parametrize(
    ("limits", "dense", "sparse"),
    [
        ({}, [3, -4], [12]),
        ({"clipvalue": 3.5}, [3, -3.5], [3.5]),
        ({"clipnorm": 6.0}, [3, -4], [6]),
        ({"global_clipnorm": 6.5}, [1.5, -2], [6]),
        ({"global_clipnorm": 14.0}, [3, -4], [12]),
    ],
)
def test_clipping(limits, dense, sparse):
    table_gradient = SparseGradient(np.array([2]), tensor([[12.0]]), table_rows=5)
    first, absent, last = clipped([tensor([3.0, -4.0]), None, table_gradient], limits)
    np.testing.assert_allclose(first, dense, rtol=1e-6)
    np.testing.assert_allclose(last.values, [sparse], rtol=1e-6)
    assert absent is None


def test_clipping_a_zero_gradient_gives_no_nan():
    (gradient,) = clipped([tensor([0.0])], {"clipnorm": 0.0})
    assert np.asarray(gradient).tolist() == [0]


def stepped_table(multiplier=1.0, weight_decay=0.0, **options):
    """Two rows of ones, and their velocity of ones, after a step that looks up the first twice."""
    update = Update("momentum", NUMBERS | {"weight_decay": weight_decay}, SCHEDULE, **options)
    plan = Plan((update,), multiplier)
    gradient = SparseGradient(ops.zeros((2,), "int32"), tensor([[1.0], [2.0]]), table_rows=2)
    state = (ops.ones((2, 1)), ops.ones((2, 1)))
    (new_state,), _ = Updater(plan, ["embedding"]).step(
        [state], [gradient], Hyperparameters.of(plan), [0.1], tensor(1), {}
    )
    return np.asarray(new_state)[..., 0]


@pytest.mark.parametrize(
    ("idle", "weight", "velocity"), [("lazy", 1, 1), ("state", 1, 0.5), ("full", 0.95, 0.5)]
)
def test_repeats_are_summed_and_an_idle_row_moves_as_the_plan_says(idle, weight, velocity):
    wanted = [[0.65, weight], [3.5, velocity]]
    np.testing.assert_allclose(stepped_table(idle=idle), wanted, rtol=1e-6)


@pytest.mark.parametrize(("by_rate", "weights"), [(False, [0.15, 1]), (True, [0.6, 0.95])])
def test_only_decay_by_the_rate_reaches_an_idle_row(by_rate, weights):
    table, _ = stepped_table(weight_decay=0.5, decays_by_rate=by_rate)
    np.testing.assert_allclose(table, weights, rtol=1e-5)


def test_the_embedding_multiplier_scales_the_gradient():
    _, velocity = stepped_table(multiplier=2.0)
    assert velocity.tolist() == [6.5, 1]


def test_each_variable_follows_the_update_that_owns_its_kind():
    updates = (
        Update("momentum", NUMBERS, SCHEDULE, owns=("embedding",)),
        Update("momentum", NUMBERS, SCHEDULE),
    )
    plan = Plan(updates, embedding_multiplier=3.0)
    zero = tensor(0)
    states, _ = Updater(plan, ["dense", "embedding", "dense"]).step(
        [(zero, zero)] * 3, [tensor(1), tensor(1), None], Hyperparameters.of(plan), [10, 1], 1, {}
    )
    assert [float(weight) for weight, _ in states] == [-1, -30, 0]


@pytest.mark.parametrize(("rows", "is_scaled"), [(80, False), (81, True)])
def test_adams_moments_are_scaled_only_in_a_large_table(rows, is_scaled):
    plan = Plan((Update("adam", NUMBERS, SCHEDULE, idle="full"),))
    state = Updater(plan, ["embedding"]).initial_table_state(0, rows, ids_per_step=10)
    assert (state is not None) == is_scaled


def test_a_variables_kind_comes_from_its_name():
    layers = [
        keras.layers.Dense(1, name="wide", use_bias=False),
        keras.layers.Embedding(2, 1, name="items"),
        keras.layers.Embedding(2, 1, name="wide_items"),
    ]
    for layer in layers:
        layer.build((1, 1))
    assert [kind_of(layer.weights[0]) for layer in layers] == ["dense", "embedding", "wide"]


def test_the_loss_scale_doubles_after_finite_steps_and_halves_on_overflow():
    scaler = LossScaler(initial_scale=8, growth_steps=2)
    state = scaler.start()
    scales = []
    for is_finite in (True, True, True, False, True, True):
        state = scaler.next(state, ops.convert_to_tensor(is_finite))
        scales.append(float(state.scale))
    assert scales == [8, 16, 16, 8, 8, 16]
    assert int(state.skipped_steps) == 1


def test_loss_scaling_follows_the_compiled_optimizer():
    sgd = keras.optimizers.SGD()
    scaled = keras.optimizers.LossScaleOptimizer(sgd, initial_scale=4, dynamic_growth_steps=7)
    assert LossScaler.of(keras.Sequential(), scaled) == LossScaler(4, 7)
    assert LossScaler.of(keras.Sequential(), sgd) is None
