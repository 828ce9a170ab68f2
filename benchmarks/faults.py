"""Kills coordinators and workers at random, and checks that nothing is lost.

Usage: python benchmarks/faults.py [KILLS]
"""

import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from hpo.study.store import Store

OBJECTIVE = """
import os, time

def objective(trial):
    print(trial.dir.name, file=open("began", "a"), flush=True)
    time.sleep(0.02)
    return float(trial.dir.name)
"""
SPACE = """
steps: 9
train: {python: train.py:objective}
workers: 2
confirm: false
sampler: random
"""
RUN = [sys.executable, "-m", "hpo", "run", "space.yaml"]
STUDY = Path("studies/space")
KILLS_PER_RUN = 2
"""A worker, and then the coordinator."""


def finished():
    """The value of each finished trial, by its number."""
    if not STUDY.exists():
        return {}
    return {record.number: record.value for record in Store(STUDY).finished}


def began():
    """The numbers of the trials that have begun, once for each time that they did."""
    return [int(name) for name in Path("began").read_text().split()]


def left_behind(folder):
    """The other processes that work in this folder."""
    return [
        process
        for process in psutil.process_iter(["cwd", "status"])
        if process.info["cwd"] == folder and process.pid != os.getpid()
    ]


def run_and_kill(rng, during_start):
    """Resumes the study and kills it, either as it starts or once a new trial has begun."""
    count_before = len(began())
    command = [*RUN, "--trials", "100000"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        if during_start:
            time.sleep(rng.uniform(0, 0.8))
        else:
            while len(began()) == count_before:
                assert run.poll() is None, run.stderr.read()
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.1))
        workers = run.children()
        victims = [rng.choice(workers), run] if workers else [run]
        for victim in victims:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
            time.sleep(rng.uniform(0, 0.1))


def check(folder, kills):
    """Kills the study again and again, and then lets it finish."""
    Path("train.py").write_text(OBJECTIVE)
    Path("space.yaml").write_text(SPACE)
    Path("began").touch()
    rng = random.Random(0)
    for index, _ in enumerate(range(0, kills, KILLS_PER_RUN)):
        count_before = len(began())
        finished_before = finished()
        run_and_kill(rng, during_start=index % 4 == 0)

        _, still_alive = psutil.wait_procs(left_behind(folder), timeout=5)
        assert not still_alive or not left_behind(folder), "a process was left"
        began_in_this_run = set(began()[count_before:])
        assert began_in_this_run.isdisjoint(finished_before), "a finished trial ran again"
        assert finished_before.items() <= finished().items(), "a finished trial was lost"

    total = max(began()) + 5
    subprocess.run([*RUN, "--trials", str(total)], check=True, capture_output=True)
    expected = {number: number for number in range(total)}
    assert finished() == expected, "an interrupted trial did not run again"
    print(f"{kills} kills, {total} trials: none lost or repeated, and no process left behind.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        check(folder, kills=int(sys.argv[1]) if len(sys.argv) > 1 else 100)
