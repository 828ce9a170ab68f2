"""Epochs, class weights, a `PyDataset`, a generator and another batch size act as in `fit`."""

import dataclasses
import itertools

import keras
import numpy as np
import pytest
from keras_jobs import X, Y, batches_of, job, linear, plain_fit, rows_of

import hpo
from hpo.engine import feed, sources
from hpo.engine.feed import feed_of
from hpo.engine.training import Engine

LABELS = (Y > 1).astype("float32")
ROWS = (X[:100], LABELS[:100])
VALIDATION = (X[100:], LABELS[100:])
WEIGHTS = {1: 5.0}
WORKLOAD = hpo.Workload(linear, ROWS, VALIDATION, "mse", batch_size=16, shuffle=False, epochs=3)


class Rotating(keras.utils.PyDataset):
    """Moves its rows on after each epoch, in place."""

    def __init__(self):
        super().__init__()
        self.order = np.arange(100)

    def __len__(self):
        return 7

    def __getitem__(self, index):
        positions = self.order[16 * index :][:16]
        return X[positions], LABELS[positions]

    def on_epoch_end(self):
        self.order[:] = np.roll(self.order, 10)


def endless():
    return itertools.cycle(batches_of(ROWS, 20))


def assert_like_fit(workload, engine_job, *data, **options):
    engine = Engine(workload, None, 0, print)
    (outcome,) = engine.train([engine_job], lambda *_: None)
    model = plain_fit(linear, *data, **options)
    assert int(model.optimizer.iterations) == engine_job.steps
    expected = model.evaluate(*rows_of(engine.feed.validation.search), verbose=0)
    assert outcome.value == pytest.approx(expected, rel=1e-4)


def test_epochs_class_weights_and_a_searched_batch_size():
    workload = dataclasses.replace(WORKLOAD, class_weight=WEIGHTS)
    steps = feed_of(workload).training_data().steps(batch_size=24)
    searched = job(steps=steps, batch_size=24)
    assert_like_fit(workload, searched, *ROWS, epochs=3, batch_size=24, class_weight=WEIGHTS)


def test_a_py_dataset_with_class_weights():
    class AsFitSeesIt(Rotating):
        """`fit` also calls `on_epoch_end` once before it starts."""

        def __init__(self):
            super().__init__()
            self.order = np.roll(self.order, -10)

    workload = dataclasses.replace(WORKLOAD, train=Rotating(), class_weight=WEIGHTS)
    steps = feed_of(workload).training_data().steps()
    assert_like_fit(workload, job(steps=steps), AsFitSeesIt(), epochs=3, class_weight=WEIGHTS)


def test_an_endless_generator():
    workload = dataclasses.replace(WORKLOAD, train=endless(), steps_per_epoch=4)
    generator = (batch for batch in endless())
    assert_like_fit(workload, job(steps=12), generator, epochs=3, steps_per_epoch=4)


def first_column(given, seed, steps):
    return np.asarray(rows_of(given.segments(seed, (steps,)))[0])[:, 0].tolist()


@pytest.mark.parametrize("batch_size", [7, 16, 50, 128])
def test_every_batch_size_sees_each_row_once_an_epoch(batch_size):
    given = feed_of(dataclasses.replace(WORKLOAD, shuffle=True))
    steps = given.training_data().steps(batch_size)
    segments = given.segments(0, (2, steps), batch_size=batch_size)
    assert 2 in np.cumsum([segment.steps for segment in segments])
    for epoch in np.split(np.asarray(rows_of(segments)[0])[:, 0], 3):
        assert sorted(epoch) == sorted(X[:100, 0])


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    "make", [Rotating, lambda: batches_of(ROWS, 16), lambda: lambda: batches_of(ROWS, 16)]
)
def test_no_run_starts_where_another_ended(make, streams, monkeypatch):
    if streams:
        monkeypatch.setattr(feed, "memory_budget", lambda: 0)
    given = feed_of(dataclasses.replace(WORKLOAD, train=make()))
    assert given.training_data().steps() == 21
    first = first_column(given, 0, 21)
    assert first[:100] == X[:100, 0].tolist()
    assert first_column(given, 1, 21) == first
    assert given.streams == streams


def test_a_generator_may_fill_the_same_array_again():
    def reusing():
        x = np.empty((20, 4), "float32")
        for x[:], y in batches_of(ROWS, 20):
            yield x, y

    given = feed_of(dataclasses.replace(WORKLOAD, train=reusing()))
    assert first_column(given, 0, 5) == X[:100, 0].tolist()


def test_validation_steps_end_an_endless_generator():
    given = feed_of(dataclasses.replace(WORKLOAD, validation=endless(), validation_steps=4))
    halves = [*given.validation.search, *given.validation.holdout]
    assert sum(segment.rows for segment in halves) == 80


def test_a_compiled_model_gains_the_workloads_metrics():
    def compiled():
        model = linear()
        model.compile("sgd", "mse", loss_weights=3.0, metrics=["mae"])
        return model

    workload = hpo.Workload(compiled, ROWS, VALIDATION, metrics=["mse"])
    (outcome,) = Engine(workload, None, 0, print).train(
        [job(steps=2, holdout=True)], lambda *_: None
    )
    assert outcome.other_metrics.keys() == {"mae", "mse"}
    assert outcome.value == pytest.approx(3 * outcome.other_metrics["mse"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"epochs": 0}, "Workload.epochs is 0"),
        ({"class_weight": "balanced"}, "Give a dict from each class's index"),
        ({"class_weight": WEIGHTS, "train": (*ROWS, LABELS[:100])}, "a sample_weight too"),
        ({"class_weight": WEIGHTS, "train": (X, [Y, Y])}, "one array of labels"),
        ({"train": endless}, "Workload.train: .* Give Workload.steps_per_epoch"),
        ({"train": iter([])}, "Workload.train: it gives no batches"),
        ({"train": endless()}, "Give the function that makes it"),
    ],
)
def test_mistakes_are_named(keys, message, monkeypatch):
    monkeypatch.setattr(sources, "MOST_BATCHES_COUNTED", 50)
    monkeypatch.setattr(sources, "memory_budget", lambda: 5000)
    with pytest.raises(hpo.InputError, match=message):
        feed_of(dataclasses.replace(WORKLOAD, **keys)).training_data()
