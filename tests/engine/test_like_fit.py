"""Where the engine could differ from `fit` in silence, it does not."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from keras_jobs import RNG, SGD, X, Y, job, linear, rows_of
from support import block, cli

import hpo
from hpo.engine.backend import backend
from hpo.engine.compiled import described
from hpo.engine.training import Engine
from hpo.job import Job
from hpo.optim.from_keras import config_text
from hpo.optim.lowering import plan_of


def train(workload, *jobs, metric=None):
    trainer = Engine(workload, metric, 0, print)
    return trainer, trainer.train(jobs or [job()], lambda *_: None)


@pytest.fixture
def float16():
    keras.mixed_precision.set_global_policy("mixed_float16")
    yield
    keras.mixed_precision.set_global_policy("float32")


@pytest.mark.parametrize(
    ("weight", "rate"), [(1e-8, 5e6), (10.0, 0.005)], ids=["underflow", "overflow"]
)
def test_a_float16_loss_is_scaled(float16, weight, rate):
    workload = hpo.Workload(
        linear, (X, Y), (X, Y), "mse", batch_size=16, loss_weights=weight, shuffle=False
    )
    trainer, (outcome,) = train(workload, job(rate))
    keras.utils.set_random_seed(0)
    model = linear()
    schedule = keras.optimizers.schedules.PolynomialDecay(rate, 32)
    model.compile(keras.optimizers.SGD(schedule), "mse", weight)
    model.fit(X, Y, 16, epochs=2, shuffle=False, verbose=0)
    assert (int(model.optimizer.inner_optimizer.iterations) < 32) == (weight > 1)
    fitted = model.evaluate(*rows_of(trainer.feed.validation.search), 16, verbose=0)
    assert outcome.value == pytest.approx(fitted, rel=0.02)
    assert outcome.value < 0.1 * weight * np.var(Y)
    stacked = trainer.train([job(rate), job(rate / 9)], lambda *_: None)
    assert stacked[0].value == pytest.approx(outcome.value, rel=0.02)


class Noisy(layers.Layer):
    """Its weight goes to the mean of the draws that it has seen."""

    def build(self, shape):
        self.mean = self.add_weight((64,), "zeros")

    def call(self, x, training=False):
        target = keras.random.normal((64,)) if training else 0
        return ops.sum(ops.square(self.mean - target)) * ops.ones_like(x[:, :1])


def test_an_unseeded_draw_is_new_at_every_step_and_repeats_with_the_seed():
    workload = hpo.Workload(
        lambda: keras.Sequential([keras.Input((4,)), Noisy()]), (X, 0 * Y), loss="mae"
    )
    trainer, (outcome,) = train(workload, job(0.1))
    # With one draw for all steps the weight would reach it, and this would be about 64.
    assert 0.5 < outcome.value < 10
    assert trainer.train([job(0.1)], lambda *_: None) == [outcome]


def in_batch(y, predicted):
    """Each row must pick its own label out of the batch's."""
    logits = predicted @ ops.transpose(y)
    return ops.logsumexp(logits, axis=1) - ops.sum(predicted * y, axis=1)


@pytest.mark.parametrize("as_dataset", [False, True])
def test_validation_keeps_the_batch_size(as_dataset):
    rows = tf.data.Dataset.from_tensor_slices((X, Y)).batch(24) if as_dataset else (X, Y)
    workload = hpo.Workload(
        linear, (X, Y), rows, in_batch, ["mae"], batch_size=7 if as_dataset else 24
    )
    keras.utils.set_random_seed(0)
    model = linear()
    model.compile(loss=in_batch, metrics=["mae"])
    for metric in (None, "mae"):
        trainer = Engine(workload, metric, 0, print)
        for holdout, half in (
            (False, trainer.feed.validation.search),
            (True, trainer.feed.validation.holdout),
        ):
            (outcome,) = trainer.train([job(0, steps=1, holdout=holdout)], lambda *_: None)
            scores = model.evaluate(*rows_of(half), 24, verbose=0, return_dict=True)
            assert outcome.value == pytest.approx(scores[metric or "loss"], rel=1e-4)
    assert np.mean(outcome.groups) == pytest.approx(outcome.value, rel=0.1)


@pytest.mark.parametrize("where", ["search half", "holdout half", "frozen table"])
def test_an_id_out_of_range_is_refused_wherever_it_is(where):
    def build():
        table = layers.Embedding(10, 2, trainable=where != "frozen table", name="items")
        return keras.Sequential(
            [keras.Input((1,), dtype="int32"), table, layers.Flatten(), layers.Dense(1)]
        )

    good = RNG.integers(0, 10, (256, 1))
    bad = good.copy()
    bad[np.random.default_rng(0).permutation(256)[0 if where == "search half" else -1]] = 10
    parts = ((bad, Y), (good, Y)) if where == "frozen table" else ((good, Y), (bad, Y))
    with pytest.raises(hpo.InputError, match="the id 10 is too large for its Embedding, items"):
        train(hpo.Workload(build, *parts, "mse"))


SCHEDULES = keras.optimizers.schedules
COMPILED = [
    lambda: keras.optimizers.SGD(0.1, momentum=0.8, nesterov=True, clipnorm=0.5),
    lambda: keras.optimizers.Adam(
        SCHEDULES.CosineDecay(0.0, 20, warmup_target=0.1, warmup_steps=4), weight_decay=0.1
    ),
    lambda: keras.optimizers.RMSprop(
        SCHEDULES.PiecewiseConstantDecay([9], [0.1, 0.01]), centered=True
    ),
    lambda: keras.optimizers.Adagrad(SCHEDULES.ExponentialDecay(0.5, 4, 0.5, staircase=True)),
]


@pytest.mark.parametrize("optimizer", COMPILED)
def test_a_compiled_optimizer_becomes_a_config_that_trains_alike(optimizer):
    text = config_text(described(optimizer()), "keras")
    trainer, (outcome,) = train(
        hpo.Workload(linear, (X, Y), (X, Y), "mse", batch_size=16, shuffle=False),
        Job("0", text, plan_of(hpo.Config(text, "keras")), 16, 0, Path()),
    )
    keras.utils.set_random_seed(0)
    model = linear()
    model.compile(optimizer(), "mse")
    model.fit(X, Y, 16, shuffle=False, verbose=0)
    assert outcome.value == pytest.approx(
        model.evaluate(*rows_of(trainer.feed.validation.search), verbose=0), rel=1e-3
    )


@pytest.mark.parametrize(
    ("optimizer", "schema", "message"),
    [
        (lambda: keras.optimizers.Adadelta(), "keras", "compiled with Adadelta"),
        (lambda: keras.optimizers.Adam(use_ema=True), "keras", "Adam with use_ema"),
        (lambda: keras.optimizers.Adam(lambda: 0.1), "keras", "a schedule of your own"),
        (lambda: keras.optimizers.Adam(), "zoo", "Write schema: keras"),
        (lambda: hpo.keras_optimizer(hpo.parse(block())), "keras", "Write schema: easyrec"),
    ],
)
def test_a_compiled_optimizer_that_no_config_can_say_is_refused(optimizer, schema, message):
    with pytest.raises(hpo.InputError, match=message):
        config_text(described(optimizer()), schema)


def test_an_optimizer_of_the_users_own_or_with_exclusions_is_not_described():
    class Adam(keras.optimizers.Adam):
        pass

    assert described(Adam()) == {"unsupported": "Adam, which is not one of Keras's own"}
    adamw = keras.optimizers.AdamW()
    assert described(keras.optimizers.LossScaleOptimizer(adamw))["class_name"] == "AdamW"
    adamw.exclude_from_weight_decay(var_names=["bias"])
    assert described(adamw) == {"unsupported": "AdamW with exclude_from_weight_decay"}


def test_setting_the_cores_too_late_is_harmless_but_other_errors_are_raised(monkeypatch):
    def fail(_):
        raise RuntimeError("no driver")

    ops.zeros(1)
    threads = tf.config.threading.get_inter_op_parallelism_threads()
    backend.use_cores(threads + 1)
    assert tf.config.threading.get_inter_op_parallelism_threads() == threads
    monkeypatch.setattr(tf.config.threading, "set_inter_op_parallelism_threads", fail)
    with pytest.raises(RuntimeError, match="no driver"):
        backend.use_cores(1)


MODEL = """
import keras, numpy as np, hpo

def build():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(int(open("width").read()))])
    model.compile(keras.optimizers.SGD(RATE), LOSS)
    return model

def make():
    x = np.random.default_rng(0).normal(size=(500, 4))
    return hpo.Workload(build, (x, x.sum(axis=1) + 5))
"""


@pytest.fixture
def model(write):
    """Writes a project outside the working folder. Its `build` reads a file by a relative path."""

    def model(rate=0.1, loss='"mse"', **keys):
        Path("project").mkdir()
        write("project/width", "1")
        write("project/model.py", MODEL.replace("RATE", str(rate)).replace("LOSS", loss))
        space = {"train": {"keras": "model.py:make"}, "steps": 50, "trials": 3}
        return write("project/space.yaml", json.dumps(space | keys))

    return model


def test_the_compiled_optimizer_is_the_baseline_and_build_finds_its_files(model):
    done = cli("run", model(rate=1e-5))
    assert "sgd constant 1e-05  (baseline)" in done.stderr
    assert "improved" in done.stdout


def test_a_config_keeps_the_keras_schema(model, write):
    space = model(config="mine.config")
    write("project/mine.config", SGD.format(rate=0.3))
    assert "Baseline: sgd polynomial_decay 0.3" in cli("check", space).stdout
    write("project/mine.config", block())
    assert "trains with EasyRec's maths" in cli("check", space).stdout


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("lambda y, out: out[:, 7]", "model.py: line 6"),
        ("lambda y, out: keras.ops.log(-y * y * out * out)", "one step"),
    ],
)
def test_check_catches_a_model_that_cannot_take_one_step(model, loss, message):
    assert message in cli("check", model(loss=loss), status=2).stderr
