"""Users' Keras models on the engine, against `fit` with `hpo.keras_optimizer`."""

import dataclasses
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers, ops
from support import block

import hpo
from hpo.engine import feed
from hpo.engine.batches import joined
from hpo.engine.mode import Mode
from hpo.engine.training import Engine
from hpo.job import Job, Limits
from hpo.optim.lowering import plan_of

RNG = np.random.default_rng(0)
ROWS, BATCH, STEPS = 64, 16, 12
X = RNG.normal(size=(ROWS, 6)).astype("float32")
IDS = RNG.integers(0, 30, (ROWS, 5))
Y = (X[:, :1] + IDS[:, :1] % 2 > 0.5).astype("float32")
WEIGHTS = RNG.uniform(0.2, 2, ROWS).astype("float32")
WORDS = np.array([["red"], ["green"], ["blue"], ["other"]])[IDS[:, 0] % 4]
CONFIG = block("momentumw", 0.05, "weight_decay: 0.01")


def head(**options):
    return layers.Dense(1, activation="sigmoid", **options)


def regularised():
    hidden = layers.Dense(
        8, kernel_regularizer="l2", activity_regularizer="l1", kernel_constraint="unit_norm"
    )
    frozen = layers.Dense(8, trainable=False)
    return keras.Sequential(
        [
            keras.Input((6,)),
            frozen,
            hidden,
            layers.BatchNormalization(),
            layers.Dropout(0.3),
            head(),
        ]
    )


def two_inputs(named):
    x, ids = keras.Input((6,), name="x"), keras.Input((5,), dtype="int32", name="ids")
    table = layers.Embedding(40, 4)
    joined = layers.Concatenate()([x, layers.Flatten()(table(ids)), table(ids[:, 0])])
    return keras.Model({"x": x, "ids": ids} if named else [x, ids], head()(joined))


class Tied(keras.Model):
    def __init__(self):
        super().__init__()
        self.table, self.head = layers.Embedding(30, 4), head()

    def call(self, ids):
        return self.head(ops.mean(self.table(ids), axis=1) @ ops.transpose(self.table.embeddings))


def masked():
    table = layers.Embedding(30, 4, mask_zero=True)
    return keras.Sequential(
        [keras.Input((5,), dtype="int32"), table, layers.GRU(4, return_sequences=True), head()]
    )


def recurrent():
    return keras.Sequential(
        [keras.Input((5,), dtype="int32"), layers.Embedding(30, 4), layers.GRU(4), head()]
    )


def convolving():
    return keras.Sequential(
        [keras.Input((6,)), layers.Reshape((6, 1)), layers.Conv1D(4, 3), layers.Flatten(), head()]
    )


def convolving_causally():
    return keras.Sequential(
        [
            keras.Input((6,)),
            layers.Reshape((6, 1)),
            layers.Conv1D(4, 2, padding="causal", dilation_rate=2, activation="relu"),
            layers.MaxPooling1D(),
            layers.Conv1D(3, 2, padding="same"),
            layers.Flatten(),
            head(),
        ]
    )


def convolving_depthwise():
    return keras.Sequential(
        [
            keras.Input((6,)),
            layers.Reshape((6, 1)),
            layers.Conv1D(4, 2),
            layers.DepthwiseConv1D(2),
            layers.Flatten(),
            head(),
        ]
    )


def looking_up():
    lookup = layers.StringLookup(vocabulary=["red", "green", "blue"])
    return keras.Sequential(
        [
            keras.Input((1,), dtype="string"),
            lookup,
            layers.Embedding(4, 2),
            layers.Flatten(),
            head(),
        ]
    )


def two_outputs():
    x = keras.Input((6,))
    return keras.Model(x, {"a": head(name="a")(x), "b": head(name="b")(x)})


def plain():
    return keras.Sequential([layers.Dense(4, activation="tanh"), head()])


def batched(*arrays, size=BATCH):
    return tf.data.Dataset.from_tensor_slices(arrays).batch(size)


def workload(model, rows, **options):
    keys = {
        "loss": "binary_crossentropy",
        "batch_size": BATCH,
        "shuffle": False,
        "validation": rows,
    } | options
    return hpo.Workload(model, rows, **keys)


def batches_in(segments):
    return [batch for segment in segments for batch in segment.batches()]


def job(text=CONFIG, seed=3, **options):
    return Job("0", text, plan_of(hpo.Config(text)), STEPS, seed, Path(), **options)


def train(trainer, *jobs):
    return trainer.train(jobs or [job()], lambda *_: None)


MODELS = {
    "dropout, batch norm, penalties, frozen, weighted": (
        regularised,
        (X, Y, WEIGHTS),
        Mode.LOOP,
        None,
    ),
    "dict inputs, shared table": (
        lambda: two_inputs(True),
        ({"x": X, "ids": IDS}, Y),
        Mode.LOOP,
        None,
    ),
    "list inputs": (lambda: two_inputs(False), ([X, IDS], Y), Mode.LOOP, None),
    "subclassed, tied": (Tied, (IDS, Y), Mode.LOOP, "is also read whole"),
    "masked sequences": (masked, (IDS, (IDS[..., None] % 2).astype("float32")), Mode.LOOP, None),
    "recurrent": (recurrent, (IDS, Y), Mode.LOOP, None),
    "convolution": (convolving, (X, Y), Mode.LOOP, None),
    "causal convolution, pooled": (convolving_causally, (X, Y), Mode.LOOP, None),
    "depthwise convolution": (convolving_depthwise, (X, Y), Mode.PLAIN, None),
    "strings": (looking_up, (WORDS.astype(object), Y), Mode.PLAIN, "XLA cannot compile"),
    "two outputs": (two_outputs, (X, {"a": Y, "b": 1 - Y}), Mode.LOOP, None),
    "data frames, unbuilt": (plain, (pd.DataFrame(X), pd.Series(Y[:, 0])), Mode.LOOP, None),
    "tf.data with a short batch": (plain, batched(X, Y, size=24), Mode.LOOP, None),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_trial_matches_fit(name):
    build, rows, mode, note = MODELS[name]
    loss = (
        {"a": "mse", "b": "binary_crossentropy"} if build is two_outputs else "binary_crossentropy"
    )
    said = []
    trainer = Engine(workload(build, rows, loss=loss), None, 0, said.append)
    (outcome,) = train(trainer)
    assert train(trainer) == [outcome]
    assert trainer.mode is mode
    assert [note in text for text in said] == ([True] if note else [])

    keras.utils.set_random_seed(3)
    model = build()
    model(trainer.feed.sample[0])
    for variable, value in zip(
        model.trainable_variables, trainer.network.initial_weights(3)[0], strict=True
    ):
        np.testing.assert_array_equal(variable, value)
    for variable, value in zip(
        model.non_trainable_variables, trainer.network.initial_weights(3)[1], strict=True
    ):
        variable.assign(value)
    model.compile(hpo.keras_optimizer(hpo.parse(CONFIG)), loss, jit_compile=mode is Mode.LOOP)
    if isinstance(rows, tuple):
        x, y, weights = keras.utils.unpack_x_y_sample_weight(rows)
        x = tf.constant(x) if name == "strings" else x
        model.fit(
            x, y, BATCH, STEPS * BATCH // ROWS, sample_weight=weights, shuffle=False, verbose=0
        )
    else:
        model.fit(rows, epochs=STEPS // len(rows), shuffle=False, verbose=0)
    losses = []
    for batch in batches_in(trainer.feed.validation.search):
        x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
        total = model.compute_loss(x, y, model(x), weights)
        losses += [float(total - sum(model.losses))] * len(x if hasattr(x, "shape") else y)
    assert outcome.value == pytest.approx(np.mean(losses), rel=1e-4)


def test_any_keras_metric_with_weights_and_masks():
    build, rows, *_ = MODELS["masked sequences"]
    weighted = (*rows, np.tile(WEIGHTS[:, None], 5))
    keys = {"weighted_metrics": ["accuracy", keras.metrics.AUC(name="auc")]}
    trainer = Engine(workload(build, weighted, **keys), "accuracy", 3, print)
    (outcome,) = train(trainer, job(block(rate=0)))
    keras.utils.set_random_seed(3)
    model = build()
    model.compile(loss="binary_crossentropy", weighted_metrics=["accuracy"])
    x, y, weights = joined(batches_in(trainer.feed.validation.search))
    scores = model.evaluate(x, y, BATCH, sample_weight=weights, verbose=0, return_dict=True)
    assert outcome.value == pytest.approx(scores["accuracy"])
    with pytest.raises(hpo.InputError, match=r"no metric called acuracy\. Did you mean accuracy"):
        Engine(workload(build, weighted, **keys), "acuracy", 0, print)


def test_a_dataset_that_does_not_fit_is_streamed_with_the_same_result(monkeypatch):
    given = workload(plain, batched(X, Y), validation=(X, Y))
    kept = train(Engine(given, None, 0, print))
    monkeypatch.setattr(feed, "memory_budget", lambda: 100)
    said = []
    trainer = Engine(given, None, 0, said.append)
    assert train(trainer) == train(trainer) == kept
    assert ["do not fit in memory" in text for text in said] == [True]


def test_batches_of_varying_length():
    def build():
        table = layers.Embedding(30, 4)
        return keras.Sequential(
            [keras.Input((None,), dtype="int64"), table, layers.GlobalAveragePooling1D(), head()]
        )

    ragged = tf.data.Dataset.from_tensor_slices((IDS, Y, np.arange(ROWS) // 8 % 5 + 1))
    rows = ragged.map(lambda ids, y, length: (ids[:length], y)).padded_batch(8)
    trainer = Engine(workload(build, rows, metrics=["accuracy"]), "accuracy", 0, print)
    (outcome,) = train(trainer, job(holdout=True))
    assert (outcome.state, len(outcome.groups)) == ("complete", 4)


@pytest.fixture(scope="module")
def trainer():
    return Engine(
        workload(plain, (X, X[:, :1] * 10), loss="mse", validation=(X, Y)), None, 0, print
    )


def test_the_search_never_sees_the_verdicts_rows(trainer):
    def rows(batches):
        return {tuple(row) for batch in batches for row in np.asarray(batch[0])}

    validation = trainer.feed.validation
    search, holdout = (rows(batches_in(half)) for half in (validation.search, validation.holdout))
    assert len(search) == len(holdout) == len(search | holdout) / 2 == ROWS / 2


def test_new_numbers_and_schedules_compile_nothing(trainer):
    cosine = "cosine_decay_learning_rate { total_steps: 12 warmup_steps: 2 }"
    texts = [
        CONFIG,
        block("momentum", 0.001),
        f"momentum_optimizer {{ learning_rate {{ {cosine} }} }}",
    ]
    assert len({train(trainer, job(text, seed))[0].value for text in texts for seed in (1, 2)}) == 6
    assert [loop.run.experimental_get_tracing_count() for loop in trainer._loops.values()] == [1]


def test_a_trial_behind_its_limits_stops(trainer):
    (outcome,) = train(trainer, job(limits=Limits([1, STEPS], [0.0])))
    assert (outcome.state, outcome.value, [step for step, _ in outcome.curve]) == (
        "stopped",
        None,
        [STEPS // 2],
    )


def test_divergence_ends_a_trial_at_once():
    def build():
        return keras.Sequential([keras.Input((6,)), layers.Dense(1)])

    trainer = Engine(workload(build, (X, Y), loss="mse"), None, 0, print)
    (outcome,) = train(trainer, dataclasses.replace(job(block("momentum", 1e6)), steps=100_000))
    assert (outcome.state, outcome.value) == ("diverged", None)
    assert int(outcome.reason.split()[-1]) < 20


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return {}


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (lambda: OwnStep([head()]), (X, Y), "its own train_step"),
        (plain, (X, Y[:5]), "5 and 64 rows"),
        (plain, tf.data.Dataset.from_tensor_slices((X, Y[:, 0])), r"Add batch\(N\)"),
        (Tied, (IDS + 20, Y), "too large for its Embedding"),
        (lambda: two_inputs(False), ([X, IDS + 20], Y), "too large for its Embedding"),
    ],
    ids=range(5),
)
def test_mistakes_are_named(model, rows, message):
    with pytest.raises(hpo.InputError, match=message):
        train(Engine(workload(model, rows), None, 0, print))


@pytest.mark.parametrize("jit", [False, True])
def test_the_optimizer_saves_and_loads_with_the_model(tmp_path, jit):
    blocks = f"optimizer_config {{ {block('ftrl')} }} optimizer_config {{ {block()} }}"
    text = f"{blocks} gradient_clipping_by_norm: 0.5"
    model = two_inputs(False)
    model.compile(hpo.keras_optimizer(hpo.Config(text)), "mse", jit_compile=jit)
    model.fit([X, IDS], Y, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit([X, IDS], Y, shuffle=False, verbose=0)
    assert int(loaded.optimizer.iterations) == 4
    for one, other in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5)
