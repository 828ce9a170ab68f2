"""Small convolutions as matrix products: their values, and which models get them."""

import random
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from support import block

import hpo
from hpo.engine import convolutions
from hpo.engine.convolutions import Convolution
from hpo.engine.feed import feed_of
from hpo.engine.mode import Mode
from hpo.engine.network import Network
from hpo.engine.training import Engine
from hpo.job import Job
from hpo.optim.lowering import plan_of

CONFIG = block("momentumw", 0.05, "weight_decay: 0.01")
STEPS = 8


def random_convolution(seed):
    choose = random.Random(seed).choice
    draw = np.random.default_rng(seed).normal
    axes = range(choose([1, 2, 2, 3]))
    kernel_sizes = [choose([1, 2, 3]) for _ in axes]
    dilations = [choose([1, 1, 2]) for _ in axes]
    lengths = [choose([5, 6, 7, 8]) for _ in axes]
    channels = choose([1, 3])
    return Convolution(
        inputs=tf.constant(draw(size=(2, *lengths, channels)), "float32"),
        kernel=tf.constant(draw(size=(*kernel_sizes, channels, 2)), "float32"),
        strides=choose([1, 2, [choose([1, 2, 4]) for _ in axes]]),
        padding=choose(["valid", "same"]),
        data_format="channels_last",
        dilation_rate=dilations,
    )


def result_and_gradients(convolution, compute):
    arguments = [convolution.inputs, convolution.kernel]
    with tf.GradientTape() as tape:
        tape.watch(arguments)
        result = compute(convolution)
        loss = ops.sum(ops.sin(result))
    return result, *tape.gradient(loss, arguments)


@pytest.mark.parametrize("seed", range(60))
def test_a_product_has_the_value_and_the_gradients_of_the_convolution(seed):
    convolution = random_convolution(seed)
    expected = result_and_gradients(convolution, Convolution.natively)
    found = result_and_gradients(convolution, Convolution.as_product)
    for ours, native in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, native, atol=1e-3, strict=True)


def workload(make_layers, batch_size=16):
    def build():
        head = [layers.GlobalAveragePooling2D(), layers.Dense(1)]
        return keras.Sequential([keras.Input((16, 16, 4)), *make_layers(), *head])

    images = np.random.default_rng(0).normal(size=(256, 16, 16, 4)).astype("float32")
    rows = (images, images.mean(axis=(1, 2, 3)))
    return hpo.Workload(build, rows, rows, "mse", batch_size=batch_size)


def products_of(given):
    feed = feed_of(given)
    return convolutions.as_products(Network(given, feed, 0), feed.sample)


def small():
    return [layers.Conv2D(8, 3, padding="same")]


def pooled():
    return [*small(), layers.MaxPooling2D()]


@pytest.mark.parametrize(
    ("make_layers", "values_per_pixel"), [(small, 3 * 3 * 4 + 8), (pooled, 3 * 3 * 4 + 3 * 8)]
)
def test_the_largest_batch_follows_from_the_patches_and_the_outputs(make_layers, values_per_pixel):
    largest = products_of(workload(make_layers)).largest_batch_size
    assert largest == 2**20 // (16 * 16 * values_per_pixel)
    assert products_of(workload(make_layers, batch_size=largest + 1)) is None


@pytest.mark.parametrize(
    "make_layers",
    [
        lambda: [layers.Conv2D(2, 7)],
        lambda: [layers.Conv2D(4, 3, groups=2)],
        lambda: [layers.Conv2D(4, 3, data_format="channels_first")],
        lambda: [layers.SeparableConv2D(4, 3)],
        lambda: [*small(), layers.Conv2DTranspose(2, 2)],
    ],
    ids=["a wide kernel", "groups", "channels first", "separable", "transposed"],
)
def test_other_convolutions_are_left_as_they_are(make_layers):
    assert products_of(workload(make_layers)) is None


def loss_after_training(engine, batch_size):
    plan = plan_of(hpo.Config(CONFIG))
    job = Job("0", CONFIG, plan, STEPS, 3, Path(), batch_size=batch_size)
    (outcome,) = engine.train([job], lambda *_: None)
    return outcome.value


def test_a_searched_batch_size_gets_products_only_while_it_is_small(monkeypatch):
    engine = Engine(workload(small), None, 0, print)
    monkeypatch.setattr(convolutions, "MOST_VALUES", 0)
    native = Engine(workload(small), None, 0, print)
    assert (engine.mode, native.mode) == (Mode.LOOP, Mode.PLAIN)
    assert engine.network.fingerprint == native.network.fingerprint

    for batch_size in (32, 128):
        expected = loss_after_training(native, batch_size)
        assert loss_after_training(engine, batch_size) == pytest.approx(expected, rel=1e-4)
    networks = [loop._network for loop in engine._loops.values()]
    assert [convolutions.has_convolutions(network) for network in networks] == [False, True]
