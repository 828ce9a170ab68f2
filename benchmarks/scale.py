"""Measures how busy one coordinator keeps 64 workers on two Ray nodes, with trials of 5 seconds.

Usage: python benchmarks/scale.py

It moves itself into a network namespace of its own, with loopback only, and starts the cluster
there.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/execute"))

import on_ray

WORKERS = 64
ROUNDS = 10
OBJECTIVE = """
import os, random, time

def objective(trial):
    began = time.time()
    time.sleep(5)
    print(os.getpid(), began, time.time())
    return random.random()
"""
SPACE = f"""
steps: 9
train: {{python: train.py:objective}}
confirm: false
sampler: random
trials: {WORKERS * ROUNDS}
"""


class Trial(NamedTuple):
    """What the objective prints."""

    worker: float
    began: float
    ended: float


def run_study(folder):
    """Starts the cluster, runs the study on it, and gives its trials."""
    on_ray.isolate(folder)
    nodes = on_ray.cluster()
    for name in ("head", "second"):
        on_ray.node(nodes, name, WORKERS // 2)
    Path("project").mkdir()
    Path("project/train.py").write_text(OBJECTIVE)
    Path("project/s.yaml").write_text(SPACE)
    study = on_ray.run("project/s.yaml")
    _, said = study.communicate()
    assert study.returncode == 0, said[-2000:]
    logs = Path("studies/s/trials").glob("*/log.txt")
    return [Trial(*map(float, log.read_text().split())) for log in logs]


def report(trials):
    """Prints the busy share, from when the last worker has begun until the last trial does."""
    first_starts = {}
    for trial in sorted(trials):
        first_starts.setdefault(trial.worker, trial.began)
    start = max(first_starts.values())
    end = max(trial.began for trial in trials)
    overlaps = [min(trial.ended, end) - max(trial.began, start) for trial in trials]
    busy_seconds = sum(overlap for overlap in overlaps if overlap > 0)
    share = busy_seconds / (end - start) / WORKERS
    print(f"{len(first_starts)} workers were {share:.1%} busy over {end - start:.0f} s.")


if __name__ == "__main__":
    is_in_namespace = os.getpid() == 1
    if not is_in_namespace:
        sys.exit(subprocess.run([*on_ray.NAMESPACE, sys.executable, __file__]).returncode)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        report(run_study(Path(folder)))
