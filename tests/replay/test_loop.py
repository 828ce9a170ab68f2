"""The loop that updates in place gives the weights that the engine's usual loop does."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from support import block

import hpo
from hpo.engine.batches import Segment
from hpo.engine.loop import Loop
from hpo.engine.mode import Mode
from hpo.engine.model import BackwardPass, VariableSpec
from hpo.engine.tensors import Weights
from hpo.optim.lowering import plan_of
from hpo.replay.loop import InPlaceLoop, in_variables

RNG = np.random.default_rng(0)
FIRST = Weights([tf.constant(RNG.random((200, 3), "float32")), tf.ones(3)], [tf.constant(0)])
SEGMENT = Segment({"ids": tf.constant(RNG.integers(0, 200, (30, 8), "int32"))}, tf.range(30), 30)


def gradient(weights, batch, scale):
    """Of a loss that pulls each row that is looked up towards a vector, and counts the steps."""
    table, vector = weights.trainable
    errors = tf.gather(table, batch["ids"]) - vector
    dense, sparse = {1: -tf.reduce_sum(errors, 0)}, {0: (batch["ids"], errors)}
    return BackwardPass(tf.nn.l2_loss(errors), [weights.non_trainable[0] + 1], dense, sparse)


MODEL = SimpleNamespace(
    variables=[VariableSpec((200, 3), "float32"), VariableSpec((3,), "float32")],
    kinds=["embedding", "dense"],
    multiplied=[True, False],
    sparse_tables={0: 8},
    loss_scaler=None,
    gradient=gradient,
)


# With so low a beta, Adam's scaled moments are rescaled several times.
@pytest.mark.parametrize("text", [block("adamw", numbers="beta1: 0.2"), block("adagrad", 0.1)])
def test_both_loops_agree_and_leave_the_first_weights_alone(text):
    plans = [plan_of(hpo.parse(text, "easyrec"), 60)]
    before = FIRST.trainable[0].numpy().copy()

    def trained(loop, prepare):
        state, hyperparameters = loop.start(FIRST, plans)
        state = prepare(state)
        for steps_done in (0, 30):
            state, _ = loop.advance(state, hyperparameters, plans, SEGMENT, steps_done)
        return loop.weights(state, 0)

    usual = trained(Loop(MODEL, plans[0], Mode.PLAIN, False, False), lambda state: state)
    in_place = trained(InPlaceLoop(MODEL, plans[0]), in_variables)
    assert in_place.non_trainable[0] == 60
    assert np.abs(usual.trainable[0] - before).max() > 0.01
    for ours, expected in zip(in_place.trainable, usual.trainable, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    np.testing.assert_array_equal(FIRST.trainable[0], before)
