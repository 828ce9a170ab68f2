"""Kills coordinators and workers at random, and checks that nothing is lost: python benchmarks/faults.py [KILLS]"""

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
RUN = [sys.executable, "-m", "hpo", "run", "space.yaml"]


def finished():
    return (
        {r.number: r.value for r in Store(Path("studies/space")).finished}
        if Path("studies/space").exists()
        else {}
    )


def began():
    return [int(name) for name in Path("began").read_text().split()]


def left_behind(folder):
    return [
        p
        for p in psutil.process_iter(["cwd", "status"])
        if p.info["cwd"] == folder and p.pid != os.getpid()
    ]


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    Path("train.py").write_text(OBJECTIVE)
    Path("space.yaml").write_text(
        "{steps: 9, train: {python: train.py:objective}, workers: 2, confirm: false, sampler: random}"
    )
    Path("began").touch()
    rng, kills, done = random.Random(0), int(sys.argv[1]) if len(sys.argv) > 1 else 100, {}
    for kill in range(0, kills, 2):
        before = len(began())
        with psutil.Popen(
            [*RUN, "--trials", "100000"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as run:
            # One run in four is killed as it starts. In the others a worker goes first.
            while kill % 8 and len(began()) == before:
                assert run.poll() is None, run.stderr.read()
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.1 if kill % 8 else 0.8))
            for victim in [*rng.sample(run.children(), min(len(run.children()), 1)), run]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    victim.kill()
                time.sleep(rng.uniform(0, 0.1))
        assert not psutil.wait_procs(left_behind(folder), timeout=5)[1] or not left_behind(
            folder
        ), "a process was left"
        assert not set(began()[before:]) & done.keys(), "a finished trial ran again"
        assert done.items() <= (done := finished()).items(), "a finished trial was lost"
    total = max(began()) + 5
    subprocess.run([*RUN, "--trials", str(total)], check=True, capture_output=True)
    assert finished() == {number: number for number in range(total)}, (
        "an interrupted trial did not run again"
    )
    print(f"{kills} kills, {total} trials: none lost or repeated, and no process left behind.")
