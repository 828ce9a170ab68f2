"""What the compiled loop cannot do trains under `fit`, with the config's optimizer."""

import dataclasses
import math
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers
from keras_jobs import X, Y, job, linear, plain_fit, rows_of

import hpo
from hpo.engine.callbacks import Callbacks
from hpo.engine.feed import feed_of
from hpo.engine.fit import FitEngine
from hpo.engine.training import Engine
from hpo.job import Limits

ROWS = (X[:100], Y[:100])
VALIDATION = (X[100:140], Y[100:140])
WORKLOAD = hpo.Workload(linear, ROWS, VALIDATION, "mse", batch_size=16, shuffle=False, epochs=3)
on_tensorflow = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="its train_step is written for TensorFlow"
)


def under_fit(metric=None, **keys):
    workload = dataclasses.replace(WORKLOAD, **keys)
    given = Callbacks(workload.callbacks, print)
    options = {"metric": metric, "sign": 1, "seed": 0, "schema": "keras", "code": "", "say": print}
    return FitEngine(workload, feed_of(workload), given, **options)


def outcome_of(engine, steps=21, **options):
    return engine.train([job(steps=steps, **options)], lambda *_: None)[0]


def test_a_run_for_the_verdict_is_the_engines():
    metrics = [keras.metrics.RootMeanSquaredError("rmse")]
    compiled = Engine(dataclasses.replace(WORKLOAD, metrics=metrics), "rmse", 0, print)
    expected = outcome_of(compiled, steps=17, holdout=True)
    outcome = outcome_of(under_fit("rmse", metrics=metrics), steps=17, holdout=True)
    assert outcome.value == pytest.approx(expected.value, rel=1e-4)
    assert outcome.groups == pytest.approx(expected.groups, abs=1e-3)
    assert outcome.other_metrics == pytest.approx(expected.other_metrics, rel=1e-4)
    assert [step for step, _ in outcome.curve] == [7, 14, 17]


def test_early_stopping_sees_only_the_searchs_rows_and_keeps_no_state():
    def stopping():
        return callbacks.EarlyStopping(patience=1, restore_best_weights=True)

    # The validation labels are such that training only gets worse after its first epoch.
    engine = under_fit(validation=(X[100:140], 0.3 * Y[100:140]), callbacks=[stopping()])
    search_rows = rows_of(engine.feed.validation.search)
    model = plain_fit(
        linear, *ROWS, batch_size=16, epochs=3, validation_data=search_rows, callbacks=[stopping()]
    )
    losses = model.history.history["val_loss"]
    assert len(losses) == 2
    first = outcome_of(engine)
    assert first.value == pytest.approx(losses[0], rel=1e-4)
    assert [value for _, value in first.curve] == pytest.approx([losses[0]] * 3, rel=1e-4)
    assert first.on_all_rows != first.value
    assert outcome_of(engine) == first


class Doubling(keras.Sequential):
    def train_step(self, data):
        x, y = data
        return super().train_step((x, 2 * y))


@on_tensorflow
def test_a_built_model_with_its_own_train_step_starts_each_run_afresh():
    def build():
        return Doubling([keras.Input((4,)), layers.Dense(1)])

    keras.utils.set_random_seed(0)
    engine = under_fit(model=build())
    assert outcome_of(engine, rate=1e20).state == "diverged"
    assert outcome_of(engine, limits=Limits([1, 21], [0.0])).state == "stopped"
    model = plain_fit(build, *ROWS, batch_size=16, epochs=3)
    expected = model.evaluate(*rows_of(engine.feed.validation.search), verbose=0)
    assert outcome_of(engine).value == pytest.approx(expected, rel=1e-4)


def test_a_callback_keeps_no_state_and_overwrites_no_file(tmp_path, monkeypatch):
    seen = []
    weight = keras.Variable(1.0)

    class Writing(callbacks.Callback):
        def __init__(self):
            super().__init__()
            self.epochs = []
            self.weight = weight

        def on_epoch_end(self, epoch, logs):
            self.epochs.append(epoch)
            self.weight.assign_add(1.0)
            seen.append((len(self.epochs), float(weight.numpy())))
            Path("models/best.txt").write_text("a trial's")

    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    Path("models/best.txt").write_text("mine")
    engine = under_fit(callbacks=[Writing(), callbacks.CSVLogger(tmp_path / "log.csv")])
    outcome_of(engine, steps=4, row_share=0.3)
    outcome_of(engine, steps=7)
    assert seen == [(1, 2.0), (2, 3.0), (1, 2.0)]
    assert Path("models/best.txt").read_text() == "mine"
    assert not Path("log.csv").exists()


def test_rows_may_vary_in_length():
    def batches():
        for length in (2, 2, 2, 3):
            yield np.repeat(X[:4, None], length, axis=1), Y[:4]

    def build():
        pooling = layers.GlobalAveragePooling1D()
        return keras.Sequential([keras.Input((None, 4)), pooling, layers.Dense(1)])

    engine = under_fit(model=build, train=batches, validation=batches, class_weight={0: 2})
    assert math.isfinite(outcome_of(engine, steps=8).value)


class Setting(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        self.model.optimizer.learning_rate = 0.1


class Assigning(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        self.model.optimizer.learning_rate.assign(0.1)


class Idle(keras.Sequential):
    def train_step(self, data):
        return {"loss": tf.constant(1.0)}


class OwnTracker(Doubling):
    def __init__(self, layers):
        super().__init__(layers)
        self.tracker = keras.metrics.Mean("loss")

    @property
    def metrics(self):
        return [self.tracker]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"callbacks": [callbacks.ReduceLROnPlateau()]}, "ReduceLROnPlateau sets the learning"),
        ({"callbacks": [Setting()]}, "would undo the schedule"),
        ({"callbacks": lambda: [Assigning()]}, "would undo the schedule"),
        ({"callbacks": ["early"]}, "holds a str"),
        ({"metric": "mea"}, "no metric called mea"),
        pytest.param(
            {"model": lambda: Idle([layers.Dense(1)])}, "never uses self.opt", marks=on_tensorflow
        ),
        pytest.param(
            {"model": lambda: OwnTracker([layers.Dense(1)])}, "Add a test_step", marks=on_tensorflow
        ),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(hpo.InputError, match=message):
        outcome_of(under_fit(**keys), steps=1)


def test_callbacks_that_only_record_leave_the_compiled_loop_in_use():
    said = []
    given = [callbacks.ModelCheckpoint("best.keras"), callbacks.TerminateOnNaN()]
    assert Callbacks(given, said.append).names == ""
    assert said == ["Trials run without ModelCheckpoint, so they leave your own records alone."]
