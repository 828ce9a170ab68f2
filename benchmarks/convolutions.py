"""A training step of small convolutional models, as matrix products and in a plain graph.

Usage: python benchmarks/convolutions.py [MODEL ...]

Both ways take turns, with a trial on each core. The engine's size limit is lifted here, so that the
table also shows the models that it keeps in the plain graph.
"""

import dataclasses
import statistics
import sys
import time
from unittest import mock

from lab import Lab
from race import keras_config, print_row
from sides import CORES
from workloads import RACE, TASKS, sized

import hpo
from hpo.engine import convolutions
from hpo.engine.mode import Mode

STEPS = 150
ROUNDS = 5
ADAMW = {"optimizer": "adamw", "rate": 0.003, "warmup": 0.05, "weight_decay": 0.1}
CONFIG = hpo.Config(keras_config(ADAMW, STEPS), "keras")
HEADINGS = ("model", "plain graph", "products", "ratio", "the engine takes")


def classifier(x, make_layers):
    import keras

    layers = [*make_layers(keras.layers), keras.layers.Flatten(), keras.layers.Dense(10)]
    return keras.Sequential([keras.Input(x.shape[1:]), *layers])


def text(layers):
    return [
        layers.Reshape((49, 16)),
        layers.Conv1D(32, 5, activation="relu"),
        layers.GlobalMaxPooling1D(),
    ]


def causal(layers):
    stack = [
        layers.Conv1D(16, 2, padding="causal", dilation_rate=rate, activation="relu")
        for rate in (1, 2, 4)
    ]
    return [layers.Reshape((56, 14)), *stack]


def small_images(layers):
    return [
        layers.Cropping2D(8),
        layers.Conv2D(12, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(24, 3, activation="relu"),
    ]


def larger_images(layers):
    return [
        layers.Conv2D(16, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
    ]


MODELS = {"race": RACE["convolutions"].model} | {
    make_layers.__name__: sized(classifier, make_layers=make_layers)
    for make_layers in (text, causal, small_images, larger_images)
}


def lab_with_limit(name, most_values):
    with mock.patch.object(convolutions, "MOST_VALUES", most_values):
        return Lab(name, STEPS)


def milliseconds(lab, round_number):
    """The time of a step. Each round has seeds of its own, since a lab remembers its runs."""
    runs = [(CONFIG, round_number * CORES + core) for core in range(CORES)]
    for _, seed in runs:
        lab.trainer.network.initial_weights(seed)
    began = time.perf_counter()
    lab.losses(runs)
    return 1000 * (time.perf_counter() - began) / STEPS


def row_of(name):
    TASKS[name] = dataclasses.replace(RACE["convolutions"], model=MODELS[name])
    labs = [lab_with_limit(name, 0), lab_with_limit(name, 2**40)]
    _compiling, *rounds = [[milliseconds(lab, each) for lab in labs] for each in range(ROUNDS + 1)]
    plain, products = map(statistics.median, zip(*rounds, strict=True))
    choice = "products" if Lab(name).trainer.mode is Mode.LOOP else "the plain graph"
    return name, f"{plain:.1f}", f"{products:.1f}", f"{plain / products:.1f}x", choice


if __name__ == "__main__":
    print_row(HEADINGS)
    print_row("---" for _ in HEADINGS)
    for name in sys.argv[1:] or MODELS:
        print_row(row_of(name))
