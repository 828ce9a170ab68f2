"""Adam on a large table, whose moments the loop holds scaled, against the plain rule."""

import keras
import numpy as np
import pytest
from keras import layers
from support import block, keras_block

import hpo
from hpo.engine.backend import backend
from hpo.engine.feed import feed_of
from hpo.engine.loop import Loop
from hpo.engine.mode import Mode
from hpo.engine.network import Network
from hpo.engine.update import Updater
from hpo.optim.lowering import plan_of

RNG = np.random.default_rng(0)
# Some ids come many times in a batch, some once an epoch, and some never.
ROWS = (
    (RNG.random((200, 3)) ** 4 * 150).astype("int32"),
    RNG.normal(size=(200, 1)).astype("float32"),
)
BETAS = [(0.9, 0.999), (0.5, 0.9), (0.0, 0.999), (0.99, 0.0)]
CONFIGS = {
    "easyrec": lambda a, b: hpo.Config(
        block("adamw", 0.001, f"beta1: {a} beta2: {b} weight_decay: 0.001")
    ),
    "keras": lambda a, b: hpo.Config(
        keras_block("AdamW", {"beta_1": a, "beta_2": b, "epsilon": 0.01}), "keras"
    ),
}


def build():
    table = layers.Embedding(200, 3)
    return keras.Sequential(
        [keras.Input((3,), dtype="int32"), table, layers.Flatten(), layers.Dense(1)]
    )


CASES = [("easyrec", Mode.LOOP, False), ("keras", Mode.LOOP, True), ("keras", Mode.STEP, False)]
if backend.HAS_PLAIN_GRAPHS:
    CASES.append(("easyrec", Mode.PLAIN, False))


@pytest.fixture(scope="module")
def feed_and_network():
    workload = hpo.Workload(build, ROWS, ROWS, "mse", batch_size=8)
    feed = feed_of(workload)
    return feed, Network(workload, feed, 0)


@pytest.mark.parametrize(("schema", "mode", "stacked"), CASES)
def test_scaled_moments_give_the_same_weights(feed_and_network, schema, mode, stacked, monkeypatch):
    feed, network = feed_and_network
    all_betas = BETAS if schema == "keras" else BETAS[:3]
    plans = [plan_of(CONFIGS[schema](*betas)) for betas in all_betas]

    def tables(is_scaled):
        loop = Loop(network, plans[0], mode, stacked, False)
        for group in [plans] if stacked else [[plan] for plan in plans]:
            state, hyperparameters = loop.start(network.initial_weights(0), group)
            assert bool(state.table_states) == is_scaled
            # Long enough for the usual betas to rescale, and in two calls.
            for done, segment in zip((0, 150), feed.segments(0, (150, 300)), strict=True):
                state, _ = loop.advance(state, hyperparameters, group, segment, done)
            yield from (np.asarray(loop.weights(state, trial)[0][0]) for trial in range(len(group)))

    scaled = list(tables(True))
    monkeypatch.setattr(Updater, "initial_table_state", lambda *_: None)
    for got, wanted in zip(scaled, tables(False), strict=True):
        assert np.abs(wanted - network.initial_weights(0)[0][0]).max() > 0.01
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=2e-5, equal_nan=False)
