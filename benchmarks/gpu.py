"""Checks and times stacked trials on this machine's device, against `fit` one trial at a time.

Usage: python benchmarks/gpu.py [STACK]

It needs no data package, and runs with KERAS_BACKEND=jax too.
"""

import sys
import time
from pathlib import Path

import keras
import numpy as np
from workloads import SPEED

import hpo
from hpo.engine.backend import backend
from hpo.engine.training import Engine
from hpo.job import Job
from hpo.optim.lowering import plan_of

stack = int(sys.argv[1]) if len(sys.argv) > 1 else 32
task = SPEED["medium"]
rng = np.random.default_rng(0)
x = rng.integers(0, 17_000, (task.steps * task.batch_size, 10), dtype="int32")
y = (x[:, :1] % 2).astype("float32")
rates = np.geomspace(1e-4, 1e-2, stack)
texts = [f"adam {{ learning_rate {{ constant {{ learning_rate: {rate} }} }} }}" for rate in rates]
jobs = [Job("", "", plan_of(hpo.parse(text, "keras")), task.steps, 0, Path()) for text in texts]
workload = hpo.Workload(
    lambda: task.model(x),
    (x, y),
    (x[:8192], y[:8192]),
    task.keras_loss(),
    batch_size=task.batch_size,
)
trainer = Engine(workload, None, 0, print)


def values(jobs):
    """Trains the jobs as one stack, and gives their losses."""
    return [outcome.value for outcome in trainer.train(jobs, lambda *_: None)]


def fit(rate):
    """One trial as Keras runs it."""
    model = task.model(x)
    model.compile(keras.optimizers.Adam(float(rate)), task.keras_loss(), steps_per_execution=100)
    model.fit(x, y, batch_size=task.batch_size, verbose=0)


def each_second(count, work):
    """Trials a second, for work that runs `count` of them."""
    began = time.perf_counter()
    work()
    return count / (time.perf_counter() - began)


print(f"{backend.gpu() or 'No GPU: the CPU'}, {backend.NAME}")
np.testing.assert_allclose(values(jobs)[0], values(jobs[:1])[0], rtol=0.02)
print("A stacked trial equals a single one.")
fit(rates[0])  # Its first call pays for starting up, as the engine's has above.
ours = each_second(stack, lambda: values(jobs))
theirs = each_second(2, lambda: [fit(rate) for rate in rates[:2]])
ratio = ours / theirs
print(f"{ours:.2f} trials/s in stacks of {stack}, against {theirs:.2f} for fit: {ratio:.1f}x.")
