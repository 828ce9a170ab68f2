"""A small regression, and jobs that train on it, for the tests that hold the engine to `fit`."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

import hpo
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
