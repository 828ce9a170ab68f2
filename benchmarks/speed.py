"""Trials a second against Optuna + Keras, and what else must stay fast: python benchmarks/speed.py [PART ...]"""

import dataclasses
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import sides
import workloads
from workloads import SPEED

import hpo

ADAGRAD = "adagrad_optimizer { learning_rate { constant_learning_rate { } } }"
WHOLE = {"stopping": "none", "confirm": False, "sampler": "tpe"}
LIKE_THE_RIVALS = {"optimizer": ["adamw", "momentum", "adagrad"], "schedule": "cosine_decay"}


def rate(trials, skipped):
    """Whole trials a second, after the first few, which include starting and compiling."""
    return sum(trial["value"] is not None for trial in trials[skipped:]) / (
        trials[-1]["at"] - trials[skipped - 1]["at"]
    )


def arithmetic_limit():
    """Operations a second of a large float32 matrix product, on all cores."""
    from lab import backend

    product, square = (
        backend.compiled(lambda a: a @ a, True),
        backend.take(np.ones((1, 2048), "float32"), [0] * 2048),
    )
    return 2 * 2048**3 / min(seconds_of(lambda: np.asarray(product(square))) for _ in range(20))


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def trials():
    """Both sides draw at random from three optimizers for 10 trials, and then by TPE."""
    limit = arithmetic_limit()
    for (name, task), count in zip(SPEED.items(), (120, 40, 30), strict=True):
        theirs = rate(sides.rival(name, "plain", 0, 12)["trials"], 2)
        own = rate(sides.ours(name, 0, count, search=LIKE_THE_RIVALS, **WHOLE)["trials"], 10)
        widths = [10 * task.model.keywords["width"], *task.model.keywords["hidden"], 1]
        operations = 6 * np.dot(widths[:-1], widths[1:]) * task.batch_size * task.steps
        print(
            f"{name}: {own:.2f}/s against {theirs:.2f}: {own / theirs:.1f}x; {own * operations / limit:.0%} of limit"
        )
    print(f"The limit is {limit / 1e9:.0f} GFLOP/s, on {sides.hardware()}.")


def step_seconds(lab, text, steps=2000):
    """Of each further step: what a run costs once is taken out."""
    times = []
    for lab.steps in (steps, 3 * steps):
        lab.train(hpo.Config(text), 0)
        times.append(min(seconds_of(lambda: lab.train(hpo.Config(text), 0)) for _ in range(3)))
    return (times[1] - times[0]) / (2 * steps)


def tables():
    from lab import Lab

    times = []
    for rows in (17_000, 1_000_000):
        model = functools.partial(SPEED["medium"].model, rows=rows)
        workloads.TASKS["table"] = dataclasses.replace(SPEED["medium"], model=model)
        lab = Lab("table")
        lab.trainer._stops = lambda steps: (steps,)
        times.append(step_seconds(lab, ADAGRAD))
    print(
        f"A step with a million rows takes {times[1] / times[0]:.2f}x one with 17,000 ({times[0] * 1e6:.0f} us)."
    )


def own_model():
    """DeepFM, built in and as a user would write it, in turns on the same rows."""
    from lab import Lab

    from hpo.data.encoded import Encoded
    from hpo.engine import models

    task = SPEED["medium"]
    parts = [({"ids": x}, y) for x, y in task.split()]
    data = Encoded(*parts[:2], max(int(x["ids"].max()) for x, _ in parts) + 1, "binary", 1, 1.0)
    labs = [Lab("medium"), Lab("medium")]
    built_in = models.workload(data, "deepfm", (128, 64), 16, task.batch_size)
    labs[1].trainer = type(labs[0].trainer)(built_in, None, 0, print)
    times = [
        [seconds_of(lambda lab=lab: lab.train(hpo.Config(ADAGRAD), 0)) for lab in labs]
        for _ in range(15)
    ]
    own, given = np.median(times, axis=0)
    print(f"A trial of the user's Keras model takes {own / given:.2f}x one of the built-in model.")


def command():
    with tempfile.TemporaryDirectory() as folder:
        space = sides.space_file(
            folder, "small", train={"command": ["echo", "loss = 1 {config}"]}, confirm=False
        )
        seconds = [
            seconds_of(lambda n=n: hpo.run(space, n, studies=Path(folder, str(n)), quiet=True))
            for n in (1, 2, 102)
        ]
    print(f"Our own cost for a command trial is {10 * (seconds[2] - seconds[1]):.0f} ms.")


def memory():
    sizes = {}
    with tempfile.TemporaryDirectory() as folder:
        run = [
            sys.executable,
            "-m",
            "hpo",
            "run",
            sides.space_file(folder, "small", trials=305, confirm=False, sampler="random"),
        ]
        with psutil.Popen(
            run, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            for line in process.stderr:
                if line.startswith(("trial 30 ", "trial 300 ")):
                    sizes[line.split()[1]] = (
                        sum(each.memory_info().rss for each in (process, *process.children())) >> 20
                    )
    print(f"Memory: {sizes['30']} MB after 30 trials, and {sizes['300']} MB after 300.")


def first_result():
    with tempfile.TemporaryDirectory() as folder:
        run = [sys.executable, "-m", "hpo", "run", sides.HERE.parent / "search_spaces/flights.yaml"]
        began = time.perf_counter()
        with subprocess.Popen(
            run, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            lines = [(line, time.perf_counter() - began) for line in process.stdout]
        first = next(at for line, at in lines if line.startswith("trial"))
        busy = statistics.fsum(
            float(line.split(" s  ")[0].split()[-1])
            for line, _ in lines
            if line.startswith("trial ")
        )
    print(
        f"Demo: first result at {first:.1f} s, end at {lines[-1][1]:.0f} s; {busy / sides.CORES:.0f} s in trials."
    )
    print(*(line for line, _ in lines[-4:-2]), sep="", end="")


PARTS = {part.__name__: part for part in (trials, own_model, command, memory, first_result, tables)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
