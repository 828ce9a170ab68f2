"""Trials a second against Optuna + Keras, and what else must stay fast.

Usage: python benchmarks/speed.py [PART ...]

`lab` starts TensorFlow, so only the parts that train in this process import it.
"""

import dataclasses
import functools
import math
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
TIMED_TRIALS = {"small": 120, "medium": 40, "large": 30}
MATRIX_SIDE = 2048
ID_FIELDS = 10
"""How many ids a row of the flights has."""


def rate(trials, skipped):
    """Whole trials a second, after the first few, which include starting and compiling."""
    finished = [trial for trial in trials[skipped:] if trial["value"] is not None]
    return len(finished) / (trials[-1]["at"] - trials[skipped - 1]["at"])


def arithmetic_limit():
    """Operations a second of a large float32 matrix product, on all cores."""
    from lab import backend

    product = backend.compiled(lambda matrix: matrix @ matrix, True)
    square = backend.take(np.ones((1, MATRIX_SIDE), "float32"), [0] * MATRIX_SIDE)
    quickest = min(seconds_of(lambda: np.asarray(product(square))) for _ in range(20))
    return 2 * MATRIX_SIDE**3 / quickest


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def dense_operations(task):
    """The operations in the dense layers of one trial: six for each weight and row."""
    sizes = task.model.keywords
    widths = [ID_FIELDS * sizes["width"], *sizes["hidden"], 1]
    weights = np.dot(widths[:-1], widths[1:])
    return 6 * weights * task.batch_size * task.steps


def trials():
    """Trials a second. Both sides draw at random from three optimizers 10 times, then by TPE."""
    limit = arithmetic_limit()
    for name, task in SPEED.items():
        their_run = sides.rival(name, "plain", seed=0, trials=12)
        our_run = sides.ours(name, 0, TIMED_TRIALS[name], search=LIKE_THE_RIVALS, **WHOLE)
        theirs = rate(their_run["trials"], skipped=2)
        own = rate(our_run["trials"], skipped=10)
        share = own * dense_operations(task) / limit
        print(
            f"{name}: {own:.2f}/s against {theirs:.2f}: {own / theirs:.1f}x; {share:.0%} of limit"
        )
    print(f"The limit is {limit / 1e9:.0f} GFLOP/s, on {sides.hardware()}.")


def trial_seconds(lab):
    """The time of one trial with Adagrad."""
    return seconds_of(lambda: lab.train(hpo.Config(ADAGRAD), 0))


def step_seconds(lab, steps=2000):
    """The time of each further step: what a run costs once is taken out."""
    times = []
    for length in (steps, 3 * steps):
        lab.steps = length
        trial_seconds(lab)  # The first trial compiles.
        times.append(min(trial_seconds(lab) for _ in range(3)))
    short, long = times
    return (long - short) / (2 * steps)


def tables():
    """Whether a step slows down as the embedding table grows."""
    from lab import Lab

    times = []
    for rows in (17_000, 1_000_000):
        model = functools.partial(SPEED["medium"].model, rows=rows)
        workloads.TASKS["table"] = dataclasses.replace(SPEED["medium"], model=model)
        lab = Lab("table")
        # A run is scored only at its end, so that both lengths pay the same for that.
        lab.trainer._stops = lambda steps, _: (steps,)
        times.append(step_seconds(lab))
    small, large = times
    print(
        f"A step with a million rows takes {large / small:.2f}x one with 17,000 "
        f"({small * 1e6:.0f} us)."
    )


def own_model():
    """DeepFM, built in and as a user would write it, in turns on the same rows."""
    from lab import Lab

    from hpo.data.encoded import Encoded
    from hpo.engine import models
    from hpo.engine.training import Engine

    task = SPEED["medium"]
    parts = [({"ids": x}, y) for x, y in task.split()]
    train, validation, _ = parts
    vocabulary = max(int(x["ids"].max()) for x, _ in parts) + 1
    data = Encoded(train, validation, vocabulary, "binary", 1, 1.0)
    workload = models.workload(data, "deepfm", (128, 64), 16, task.batch_size)

    users_lab = Lab("medium")
    built_in_lab = Lab("medium")
    built_in_lab.trainer = Engine(workload, None, 0, print)
    times = [(trial_seconds(users_lab), trial_seconds(built_in_lab)) for _ in range(15)]
    users, built_in = np.median(times, axis=0)
    ratio = users / built_in
    print(f"A trial of the user's Keras model takes {ratio:.2f}x one of the built-in model.")


def command():
    """Our own cost for a trial of a command that does nothing."""
    with tempfile.TemporaryDirectory() as folder:
        train = {"command": ["echo", "loss = 1 {config}"]}
        space = sides.space_file(folder, "small", train=train, confirm=False)

        def study_seconds(trials):
            studies = Path(folder, str(trials))
            return seconds_of(lambda: hpo.run(space, trials, studies=studies, quiet=True))

        study_seconds(1)  # The first study pays for the imports.
        short = study_seconds(2)
        long = study_seconds(102)
    seconds_each = (long - short) / 100
    print(f"Our own cost for a command trial is {1000 * seconds_each:.0f} ms.")


def memory():
    """Whether memory grows with the number of trials."""
    megabytes = {}
    with tempfile.TemporaryDirectory() as folder:
        space = sides.space_file(folder, "small", trials=305, confirm=False, sampler="random")
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with psutil.Popen([*sides.RUN, space], cwd=folder, **streams) as process:
            for line in process.stderr:
                if line.startswith(("trial 30 ", "trial 300 ")):
                    trial = int(line.split()[1])
                    family = [process, *process.children()]
                    megabytes[trial] = sum(each.memory_info().rss for each in family) // 2**20
    print(f"Memory: {megabytes[30]} MB after 30 trials, and {megabytes[300]} MB after 300.")


def seconds_on(line):
    """The time that a trial took, from its line of progress."""
    before_unit = line.split(" s  ")[0]
    return float(before_unit.split()[-1])


def first_result():
    """The demo: when its first result comes, when it ends, and how long each core is in trials."""
    with tempfile.TemporaryDirectory() as folder:
        run = [*sides.RUN, sides.HERE.parent / "search_spaces/flights.yaml"]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        began = time.perf_counter()
        with subprocess.Popen(run, cwd=folder, **streams) as process:
            lines = [(line, time.perf_counter() - began) for line in process.stdout]
    trial_lines = [(line, at) for line, at in lines if line.startswith("trial ")]
    _, first = trial_lines[0]
    _, end = lines[-1]
    busy = math.fsum(seconds_on(line) for line, _ in trial_lines) / sides.CORES
    print(f"Demo: first result at {first:.1f} s, end at {end:.0f} s; {busy:.0f} s in trials.")
    for closing_line, _ in lines[-4:-2]:
        print(closing_line, end="")


def fit_forms():
    """A trial with each argument of `fit`, in turns with the same run under plain `fit`."""
    import fit_forms

    fit_forms.compare()


PARTS = {
    part.__name__: part
    for part in (trials, own_model, command, memory, first_result, tables, fit_forms)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
