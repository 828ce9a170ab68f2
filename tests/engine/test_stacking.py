import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from support import ROOT, block

import hpo
from hpo.engine.training import Engine
from hpo.job import Job, Outcome
from hpo.optim.lowering import plan_of
from hpo.trainers.engine import EngineTrainer

RNG = np.random.default_rng(0)
ROWS = RNG.integers(0, 30, (64, 5)), RNG.normal(size=(64, 1))


def build():
    table = layers.Embedding(1000, 4)
    # A bias before batch normalisation has only rounding error for a gradient, which Adam would blow up.
    middle = [
        layers.Flatten(),
        layers.Dense(8, use_bias=False),
        layers.BatchNormalization(),
        layers.Dropout(0.2),
    ]
    return keras.Sequential([keras.Input((5,), dtype="int32"), table, *middle, layers.Dense(1)])


def job(text):
    return Job("0", text, plan_of(hpo.Config(text)), 20, 0, Path())


@pytest.mark.parametrize("optimizer", ["momentumw", "adamw"])
def test_stacked_trials_equal_single_ones(optimizer):
    trainer = Engine(hpo.Workload(build, ROWS, ROWS, "mse", batch_size=16), None, 0, print)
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


@pytest.mark.parametrize(
    ("error", "sizes"), [(MemoryError, [7, 4, 2, 2, 2, 1]), (ValueError, [7, *[1] * 7])]
)
def test_a_stack_that_fails_shrinks(error, sizes):
    class Small:
        def train(self, jobs, report):
            tried.append(len(jobs))
            if len(jobs) > 2:
                raise error
            return [Outcome("complete", each) for each in jobs]

    tried, runner = [], EngineTrainer("", Path(), "loss", 0)
    vars(runner).update(
        _trainer=Small(),
        _stack=8,
        _say=print,
        _is_out_of_memory=lambda e: isinstance(e, MemoryError),
    )
    assert [outcome.value for outcome in runner.run(range(7), print)] == list(range(7))
    assert tried == sizes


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
