"""What `export --format python|json` gives, trained by stock Keras 3, against the engine."""

import json

import keras
import numpy as np
import pytest
from keras import layers
from support import keras_block

import hpo
from hpo import dialects
from hpo.engine.feed import feed_of
from hpo.engine.loop import Loop
from hpo.engine.mode import Mode
from hpo.engine.network import Network
from hpo.optim.lowering import plan_of

RNG = np.random.default_rng(0)
# Each batch repeats some ids and misses others, and the last rows of the table are never named.
ROWS = RNG.integers(0, 40, (32, 4)), RNG.normal(size=(32, 1)).astype("float32")
STEPS = 8


def scheduled(name, **kwargs):
    return {"learning_rate": {"class_name": name, "kwargs": kwargs}}


CASES = [
    ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.5}),
    (
        "SGD",
        {"clipvalue": 0.01}
        | scheduled("PiecewiseConstantDecay", boundaries=[2, 4], values=[0.3, 0.2, 0.1]),
    ),
    (
        "Adam",
        scheduled(
            "CosineDecay",
            initial_learning_rate=0.001,
            decay_steps=5,
            warmup_target=0.05,
            warmup_steps=3,
        ),
    ),
    ("Adam", {"learning_rate": 0.02, "amsgrad": True, "beta_2": 0.5, "clipnorm": 0.05}),
    (
        "AdamW",
        {"weight_decay": 0.7}
        | scheduled("CosineDecayRestarts", initial_learning_rate=0.05, first_decay_steps=2),
    ),
    ("Adagrad", {"learning_rate": 0.1, "initial_accumulator_value": 1e-4, "epsilon": 1e-3}),
    ("Adagrad", {"learning_rate": 0.1, "initial_accumulator_value": 1e-4, "weight_decay": 0.5}),
    (
        "RMSprop",
        scheduled("ExponentialDecay", initial_learning_rate=0.02, decay_steps=3, decay_rate=0.5),
    ),
    ("RMSprop", {"learning_rate": 0.01, "momentum": 0.6, "centered": True, "global_clipnorm": 0.1}),
    (
        "Nadam",
        {"beta_1": 0.8}
        | scheduled("InverseTimeDecay", initial_learning_rate=0.02, decay_steps=3, decay_rate=1),
    ),
    (
        "Lion",
        {"weight_decay": 0.5}
        | scheduled("PolynomialDecay", initial_learning_rate=0.02, decay_steps=3, cycle=True),
    ),
]


def build():
    return keras.Sequential(
        [
            keras.Input((4,), dtype="int32"),
            layers.Embedding(50, 3),
            layers.Flatten(),
            layers.Dense(1),
        ]
    )


@pytest.fixture(scope="module")
def engine():
    workload = hpo.Workload(build, ROWS, ROWS, "mse", batch_size=8, shuffle=False)
    feed = feed_of(workload)
    network = Network(workload, feed, 0)

    def train(block):
        plan = plan_of(block)
        loop = Loop(network, plan, Mode.LOOP, False, False)
        state, hyperparameters = loop.start(network.initial_weights(0), [plan])
        (segment,) = feed.segments(0, (STEPS,))
        return network.initial_weights(0)[0], loop.weights(
            loop.advance(state, hyperparameters, [plan], segment, 0)[0], 0
        )[0]

    return train


@pytest.mark.parametrize("index", range(len(CASES)), ids=[name for name, _ in CASES])
def test_an_export_trains_in_stock_keras_as_in_the_trial(engine, index):
    block = hpo.parse(keras_block(*CASES[index]), "keras")
    start, trained = engine(block)
    dialect = dialects.of_message(block)
    pasted = eval(dialect.paste(block, "python"))
    loaded = keras.optimizers.deserialize(json.loads(dialect.paste(block, "json")))
    assert pasted.get_config() | {"name": ""} == loaded.get_config() | {"name": ""}
    model = build()
    model.set_weights(start)
    model.compile(pasted, "mse", jit_compile=index == 2)
    model.fit(*ROWS, batch_size=8, epochs=2, shuffle=False, verbose=0)
    for ours, stock in zip(trained, model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, stock, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "adam_weight_decay"])
def test_zoos_rules_follow_their_formulas(optimizer):
    schedule = "default { lr: 0.1 }" if optimizer == "adam" else "constant { lr: 0.1 total: 9 }"
    ours = hpo.keras_optimizer(
        hpo.parse(f"{optimizer} {{ learning_rate {{ {schedule} }} weight_decay: 0.3 }}", "zoo")
    )
    w, m, v = np.array([1.0, -2.0]), 0, 0
    variable = keras.Variable(w, dtype="float32")
    for t, g in enumerate(np.array([[0.5, 0.1], [-1, 0.2], [0.3, 0]], "float32"), 1):
        ours.apply([keras.ops.convert_to_tensor(g)], [variable])
        g = g + 0.3 * w * (optimizer == "adam")
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        if optimizer == "adam":
            w = w - 0.1 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)
        else:
            w = w - 0.1 * (m / (np.sqrt(v) + 1e-6) + 0.3 * w)
    np.testing.assert_allclose(variable.numpy(), w, rtol=1e-4)


def test_a_config_of_pytorch_is_refused():
    config = hpo.Config("adam { learning_rate { constant { lr: 0.1 } } }", "torch")
    with pytest.raises(hpo.InputError, match="Keras cannot train the optimizers of torch"):
        hpo.keras_optimizer(config)
