"""The engine on a GPU, against Optuna + Keras on the same GPU. Both sides run on JAX.

Usage: KERAS_BACKEND=jax python benchmarks/gpu.py PART [WORKLOAD ...]

    trials   trials a second in stacks of several sizes, against `fit` and against the floor
    studies  whole studies of 60 trials: their time, and their winners' loss on the test rows
"""

import argparse
import dataclasses
import math
import os
import statistics
import time
from pathlib import Path

import numpy as np
import race
import sides
from workloads import TASKS, workload

import hpo
from hpo.execute.process import engine_environment
from hpo.job import Job
from hpo.optim.lowering import plan_of

WORKLOADS = ("clicks", "vocabulary", "dense", "convolutions", "sequences")

TIMED_STEPS = 2000
STACKS = (1, 8, 32)
REPEATS = 3
ADAMW = {"optimizer": "adamw", "rate": 1e-3, "warmup": 0.05, "weight_decay": 0.01}
STACKED_TOLERANCE = 0.02
"""How far a stacked trial's loss may lie from a single one's. They round differently."""

MATRIX_SIDE = 8192
COPIED_FLOATS = 2**28
OPERATIONS_PER_WEIGHT = 6
"""A multiplication and an addition, once on the way forward and twice on the way back."""
BYTES_PER_WEIGHT = 16
"""Adam must at least read a weight and its two moments, and write the weight."""

STUDY_TRIALS = 60
RIVAL_PROCESSES = {"pruned": 8, "expert": 2}
FRESH_SEEDS = (101, 102, 103)


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_seconds(work):
    return statistics.median(seconds_of(work) for _ in range(REPEATS))


def ceilings():
    """Operations a second of a large float32 matrix product, and bytes a second of a large copy."""
    import jax

    key = jax.random.key(0)
    matrix = jax.random.normal(key, (MATRIX_SIDE, MATRIX_SIDE))
    vector = jax.random.normal(key, (COPIED_FLOATS,))
    product = jax.jit(lambda values: values @ values)
    copy = jax.jit(lambda values: values + 1)
    product_seconds = min(seconds_of(lambda: product(matrix).block_until_ready()) for _ in range(9))
    copy_seconds = min(seconds_of(lambda: copy(vector).block_until_ready()) for _ in range(9))
    return 2 * MATRIX_SIDE**3 / product_seconds, 2 * vector.nbytes / copy_seconds


def floor_seconds(model, task, operations_per_second, bytes_per_second):
    """The time of a trial's matrix products or of its updates' memory traffic, if that is more."""
    weight_uses = 0
    for layer in model.layers:
        positions = math.prod(layer.output.shape[1:-1])
        kernels = [weight for weight in layer.weights if "kernel" in weight.name]
        weight_uses += positions * sum(math.prod(kernel.shape) for kernel in kernels)
    arithmetic = OPERATIONS_PER_WEIGHT * weight_uses * task.batch_size / operations_per_second
    memory = BYTES_PER_WEIGHT * model.count_params() / bytes_per_second
    return task.steps * max(arithmetic, memory)


def job_of(text, schema, steps, seed=0):
    return Job("", "", plan_of(hpo.Config(text, schema), steps), steps, seed, Path())


def losses_of(engine, jobs):
    """Trains the jobs as one stack, and gives their losses. A diverged one has infinity."""
    outcomes = engine.train(jobs, lambda *_: None)
    return [math.inf if outcome.value is None else outcome.value for outcome in outcomes]


def stack_rates(engine):
    """Trials a second for each size of stack, once it is compiled and checked."""
    rates = ADAMW["rate"] * np.geomspace(1, 3, max(STACKS))
    texts = [race.keras_config(ADAMW | {"rate": rate}, TIMED_STEPS) for rate in rates]
    jobs = [job_of(text, "keras", TIMED_STEPS) for text in texts]
    first_losses = [losses_of(engine, jobs[:stack])[0] for stack in STACKS]
    np.testing.assert_allclose(first_losses, first_losses[0], rtol=STACKED_TOLERANCE)
    return [
        stack / median_seconds(lambda stack=stack: losses_of(engine, jobs[:stack]))
        for stack in STACKS
    ]


def fit_rates(name):
    """Trials a second of `fit`: on a newly compiled model, and on one that is reused."""
    import gpu_rival

    def fit(trainer):
        trainer.fit(trainer.fresh(ADAMW, seed=0), seed=0, on_epoch=lambda *_: None)

    expert = gpu_rival.Expert(name)
    fit(expert)
    reused_seconds = median_seconds(lambda: fit(expert))
    # `Trainer.fresh` on the same object compiles a new model, but not the scoring again.
    model_seconds = seconds_of(
        lambda: expert.fit(gpu_rival.Trainer.fresh(expert, ADAMW, 0), 0, lambda *_: None)
    )
    return 1 / model_seconds, 1 / reused_seconds


def trials(names):
    """Prints trials a second. Each is AdamW for `TIMED_STEPS` steps, with its scoring."""
    from hpo.engine.backend import backend
    from hpo.engine.training import Engine

    operations_per_second, bytes_per_second = ceilings()
    print(
        f"{backend.gpu()}, {backend.NAME}: {operations_per_second / 1e12:.0f} TFLOP/s, "
        f"{bytes_per_second / 1e12:.1f} TB/s."
    )
    stack_headings = [f"stack of {stack}" for stack in STACKS]
    print_row("workload", "fit, new model", "fit, reused", *stack_headings, "floor")
    for name in names:
        task = TASKS[name] = dataclasses.replace(TASKS[name], steps=TIMED_STEPS)
        engine = Engine(workload(name), None, 0, print)
        floor = floor_seconds(engine.network.model, task, operations_per_second, bytes_per_second)
        rates = [*fit_rates(name), *stack_rates(engine), 1 / floor]
        print_row(name, *(f"{rate:.3g}" for rate in rates))


def studies(names):
    """Prints the time of each side's study, and the loss of its winner."""
    runs = {}
    for name in names:
        runs[name, "ours"] = sides.ours(name, seed=0, trials=STUDY_TRIALS)
        for variant, processes in RIVAL_PROCESSES.items():
            runs[name, variant] = sides.rival(
                name, variant, 0, STUDY_TRIALS, script="gpu_rival.py", processes=processes
            )
    # Only now does this process touch the GPU.
    print_row("workload", "side", "seconds", "test loss")
    for name in names:
        engine = judging_engine(name)
        for side in ("ours", *RIVAL_PROCESSES):
            run = runs[name, side]
            text, schema = race.winner(run | {"workload": name})
            jobs = [job_of(text, schema, TASKS[name].steps, seed) for seed in FRESH_SEEDS]
            loss = statistics.mean(losses_of(engine, [job])[0] for job in jobs)
            print_row(name, side, run["seconds"], f"{loss:.4g}")


def judging_engine(name):
    """An engine that scores on all of the test rows, which neither side's search sees."""
    from hpo.engine.training import Engine

    _, _, test_rows = TASKS[name].split()
    engine = Engine(dataclasses.replace(workload(name), validation=test_rows), None, 0, print)
    validation = engine.feed.validation
    validation.search.extend(validation.holdout)
    return engine


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


PARTS = {"trials": trials, "studies": studies}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    arguments = parser.parse_args()
    # The back end reads these as it is imported, and the processes of both sides inherit them.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.update(engine_environment(fills_machine=False))
    PARTS[arguments.part](arguments.workloads)
