"""A small regression, and jobs that train on it, for the tests that hold the engine to `fit`."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

import hpo
from hpo.engine.batches import joined
from hpo.job import Job
from hpo.optim.lowering import plan_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(256, 4)).astype("float32")
Y = X @ np.array([[1], [-2], [3], [0]], "float32")
SGD = """
sgd {{ learning_rate {{ polynomial_decay {{ initial_learning_rate: {rate} decay_steps: 32 }} }} }}
"""


def job(rate=0.05, steps=32, **options):
    text = SGD.format(rate=rate)
    return Job("0", text, plan_of(hpo.Config(text, "keras")), steps, 0, Path(), **options)


def linear():
    return keras.Sequential([keras.Input((4,)), layers.Dense(1)])


def rows_of(segments):
    return joined([batch for segment in segments for batch in segment.batches()])


def batches_of(rows, size):
    x, y = rows
    for start in range(0, len(x), size):
        yield x[start : start + size], y[start : start + size]


def plain_fit(build, *data, **options):
    """A model that stock Keras has trained, with the seed and the optimizer of `job()`."""
    keras.utils.set_random_seed(0)
    model = build()
    schedule = keras.optimizers.schedules.PolynomialDecay(0.05, 32)
    model.compile(keras.optimizers.SGD(schedule), "mse")
    model.fit(*data, shuffle=False, verbose=0, **options)
    return model
