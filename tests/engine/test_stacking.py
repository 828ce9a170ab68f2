"""Trials that are stacked on a leading axis, and the engine on JAX."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import ROOT, block

import hpo
from hpo.engine.backend import backend
from hpo.engine.training import Engine
from hpo.job import Job
from hpo.optim.lowering import plan_of

RNG = np.random.default_rng(0)
ROWS = RNG.integers(0, 30, (64, 5)), RNG.normal(size=(64, 1))


def build():
    table = layers.Embedding(1000, 4)
    # A bias before batch normalisation would get only rounding error, which Adam would blow up.
    middle = [
        layers.Flatten(),
        layers.Dense(8, use_bias=False),
        layers.BatchNormalization(),
        layers.Dropout(0.2),
    ]
    return keras.Sequential([keras.Input((5,), dtype="int32"), table, *middle, layers.Dense(1)])


def job(text):
    return Job("0", text, plan_of(hpo.Config(text)), 20, 0, Path())


@pytest.fixture(scope="module")
def trainer():
    return Engine(hpo.Workload(build, ROWS, ROWS, "mse", batch_size=16), None, 0, print)


@pytest.mark.parametrize("optimizer", ["momentumw", "adamw"])
def test_stacked_trials_equal_single_ones(trainer, optimizer):
    jobs = [
        job(block(optimizer, rate, f"weight_decay: {decay}"))
        for rate, decay in ((0.01, 0), (1e30, 0), (0.003, 0.02))
    ]
    single = [trainer.train([each], lambda *_: None)[0] for each in jobs]
    stacked = trainer.train(jobs, lambda *_: None)
    assert [outcome.state for outcome in stacked] == ["complete", "diverged", "complete"]
    assert [each.value for each in stacked[::2]] == pytest.approx(
        [each.value for each in single[::2]], rel=1e-4
    )


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="JAX can stack a GRU")
def test_the_error_of_a_stacked_gru_is_recognised():
    def recurrent():
        return keras.Sequential(
            [keras.Input((5,), dtype="int32"), layers.Embedding(30, 2), layers.GRU(1)]
        )

    engine = Engine(hpo.Workload(recurrent, ROWS, ROWS, "mse", batch_size=16), None, 0, print)
    with pytest.raises(TypeError) as caught:
        engine.train([job(block()), job(block())], lambda *_: None)
    assert backend.cannot_vectorize(caught.value)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="these are JAX's errors")
def test_the_errors_of_vmap_are_recognised():
    import jax.experimental
    import jax.extend

    for function in (
        jax.extend.core.Primitive("unbatched").bind,
        lambda x: jax.pure_callback(np.sin, x, x),
        lambda x: jax.experimental.io_callback(np.sin, x, x, ordered=True),
    ):
        with pytest.raises((NotImplementedError, ValueError)) as caught:
            backend.vectorized(function)(ops.ones((2, 3)))
        assert backend.cannot_vectorize(caught.value)


@pytest.mark.parametrize(
    "mistake", [lambda x: x @ ops.ones((7, 7)), lambda x: x.no_such_name, lambda x: x + None]
)
def test_a_mistake_in_vectorized_code_is_not_blamed_on_stacking(mistake):
    with pytest.raises((AttributeError, TypeError, ValueError)) as caught:
        backend.vectorized(mistake)(ops.ones((2, 3, 3)))
    assert not backend.cannot_vectorize(caught.value)


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="this is the run on JAX")
def test_the_engine_runs_on_jax_without_tensorflow():
    program = (
        "import sys, pytest; sys.modules['tensorflow'] = None; sys.exit(pytest.main(sys.argv[1:]))"
    )
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            program,
            __file__,
            "tests/engine/test_vectors.py",
            "tests/engine/test_scaled.py",
        ],
        cwd=ROOT,
        env=os.environ | {"KERAS_BACKEND": "jax"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:]
