"""Sparse updates in which thousands of writes go to the same rows, in no fixed order on a GPU."""

import numpy as np
import pytest
from keras import ops, tree
from support import block

import hpo
from hpo.engine.backend import backend
from hpo.engine.tensors import SparseGradient
from hpo.engine.update import Hyperparameters, Updater
from hpo.optim.lowering import plan_of

TABLE_ROWS = 5000
WIDTH = 16
LOOKUPS = 20_000


def after_one_step(optimizer, table, ids, values):
    """The flat table and its slots, as the compiled loop would leave them."""
    plan = plan_of(hpo.Config(block(optimizer)))
    updater = Updater(plan, ["embedding"])
    numbers = Hyperparameters.of(plan)
    slots = [np.full_like(table, value) for value in updater.initial_slots(0, numbers)]
    table_state = updater.initial_table_state(0, TABLE_ROWS, ids_per_step=1)
    assert table_state is not None

    def step(state, table_state, ids, values):
        gradients = [SparseGradient(ids, values, TABLE_ROWS)]
        rates = [ops.convert_to_tensor(0.01)]
        states, _ = updater.step([state], gradients, numbers, rates, ops.ones(()), {0: table_state})
        return states[0]

    arguments = ((table, *slots), table_state, ids, values)
    return backend.compiled(step, xla=True)(*tree.map_structure(ops.convert_to_tensor, arguments))


@pytest.mark.parametrize("optimizer", ["adagrad", "momentum", "adamw"])
def test_repeats_give_what_their_sums_give(optimizer):
    rng = np.random.default_rng(0)
    table = rng.normal(size=TABLE_ROWS * WIDTH).astype("float32")
    ids = (rng.random(LOOKUPS) ** 8 * TABLE_ROWS).astype("int32")
    # Sums of small whole numbers are exact in any order.
    values = rng.integers(-3, 4, (LOOKUPS, WIDTH)).astype("float32")
    unique_ids, positions = np.unique(ids, return_inverse=True)
    sums = np.zeros((len(unique_ids), WIDTH), "float32")
    np.add.at(sums, positions, values)

    repeated = after_one_step(optimizer, table, ids, values)
    summed = after_one_step(optimizer, table, unique_ids, sums)
    assert not np.array_equal(repeated[0], table)
    for got, wanted in zip(repeated, summed, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-7)
