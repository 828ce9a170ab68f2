"""Runs either side of a comparison as whole processes, and times them."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workloads import TASKS

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
RUN = [sys.executable, "-m", "hpo", "run"]
TICK_SECONDS = 0.02
LONGEST_TICK_SECONDS = 0.25
"""A tick that takes longer shows that the benchmark was suspended."""


class Stopwatch:
    """Wall time, less any time for which the benchmark was suspended.

    Ctrl-Z stops the processes that it times too.
    """

    def __enter__(self):
        self.seconds = 0.0
        self._running = True
        threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._running = False

    def _tick(self):
        last = time.monotonic()
        while self._running:
            time.sleep(TICK_SECONDS)
            now = time.monotonic()
            if now - last < LONGEST_TICK_SECONDS:
                self.seconds += now - last
            last = now


def lines_of(command, clock):
    """The JSON lines that a command prints, each with the time at which it came."""
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            rows = [
                json.loads(line) | {"at": round(clock.seconds, 2)}
                for line in process.stdout
                if line.startswith("{")
            ]
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
    return rows


def rival(name, variant, seed, trials=60, script="rival.py", processes=CORES):
    """One study by the rival: its time and its trials, in the order in which they finished."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Stopwatch() as clock,
        ThreadPoolExecutor(processes) as pool,
    ):
        start = [sys.executable, str(HERE / script), name, variant, str(seed)]
        workers = 1 if variant == "hyperband" else processes
        journal = f"{folder}/log"
        commands = [[*start, str(worker), journal, str(trials)] for worker in range(workers)]
        rows = []
        for rows_of_a_worker in pool.map(lambda command: lines_of(command, clock), commands):
            rows += rows_of_a_worker
        return {
            "seconds": round(clock.seconds, 1),
            "trials": sorted(rows, key=lambda row: row["at"]),
        }


def space_file(folder, name, steps=None, **keys):
    """Writes a task's space file: its schema's default space, with Adam at 1e-3 as the baseline."""
    call = f"workloads.workload({name!r}, {keys.get('seed', 0)})"
    code = f"import sys\nsys.path.insert(0, {str(HERE)!r})\nimport workloads\nmake = lambda: {call}"
    Path(folder, "task.py").write_text(code)
    usual = {
        "schema": TASKS[name].schema,
        "train": {"keras": "task.py:make"},
        "steps": steps or TASKS[name].steps,
    }
    Path(folder, "space.yaml").write_text(json.dumps(usual | keys))
    return Path(folder, "space.yaml")


def ours(name, seed, trials, **keys):
    """One `opt-hpo run`, from start to exit: its time, its trials as they ended, and its winner."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*RUN, space_file(folder, name, seed=seed, trials=trials, **keys)]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with Stopwatch() as clock, subprocess.Popen(command, cwd=folder, **streams) as process:
            lines = [(line, round(clock.seconds, 2)) for line in process.stderr]
        if process.returncode:
            raise SystemExit("".join(line for line, _ in lines))
        trial_lines = [(line, at) for line, at in lines if re.match(r"trial \d+ ", line)]
        study = Path(folder, "studies/space")
        return {
            "seconds": round(clock.seconds, 1),
            "trials": [{"value": loss_on(line), "at": at} for line, at in trial_lines],
            "verdict": json.loads((study / "summary.json").read_text())["verdict"],
            "winner": " ".join((study / "best.config").read_text().split()),
        }


def loss_on(line):
    """The loss on a line of progress such as "trial 3  loss 0.5", or None if it has none."""
    words = line.split()
    return float(words[3]) if words[2] == "loss" else None


def hardware():
    processor = re.search("model name.*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return f"{CORES} cores of {processor}"
