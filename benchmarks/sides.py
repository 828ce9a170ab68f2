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


class Stopwatch:
    """Wall time, less any time for which the benchmark was suspended (Ctrl-Z stops the processes that it times too)."""

    def __enter__(self):
        self.seconds, self._running = 0.0, True
        threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._running = False

    def _tick(self):
        last = time.monotonic()
        while self._running:
            time.sleep(0.02)
            now = time.monotonic()
            self.seconds += now - last if now - last < 0.25 else 0
            last = now


def lines_of(command, clock):
    """The JSON lines that a command prints, each with the time at which it came."""
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            rows = [
                json.loads(line) | {"at": round(clock.seconds, 2)}
                for line in process.stdout
                if line[0] == "{"
            ]
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
    return rows


def rival(name, variant, seed, trials=60):
    """One study by the rival: its time and its trials, in the order in which they finished."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Stopwatch() as clock,
        ThreadPoolExecutor() as pool,
    ):
        script = [sys.executable, str(HERE / "rival.py"), name, variant, str(seed)]
        workers = range(1 if variant == "hyperband" else CORES)
        commands = [[*script, str(worker), f"{folder}/log", str(trials)] for worker in workers]
        rows = [
            row
            for rows in pool.map(lambda command: lines_of(command, clock), commands)
            for row in rows
        ]
        return {
            "seconds": round(clock.seconds, 1),
            "trials": sorted(rows, key=lambda row: row["at"]),
        }


def space_file(folder, name, steps=None, **keys):
    """A space for a task: its schema's whole default space, with Adam at 1e-3 as the baseline."""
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
    """One `opt-hpo run`, from its start to its exit: its time, its trials as they finished, and its winner."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "hpo",
            "run",
            space_file(folder, name, seed=seed, trials=trials, **keys),
        ]
        options = {
            "cwd": folder,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.PIPE,
            "text": True,
        }
        with Stopwatch() as clock, subprocess.Popen(command, **options) as process:
            lines = [(line, round(clock.seconds, 2)) for line in process.stderr]
        if process.returncode:
            raise SystemExit("".join(line for line, _ in lines))
        found = [(re.match(r"trial \d+ ", line) and line.split(), at) for line, at in lines]
        study = Path(folder, "studies/space")
        return {
            "seconds": round(clock.seconds, 1),
            "trials": [
                {"value": float(row[3]) if row[2] == "loss" else None, "at": at}
                for row, at in found
                if row
            ],
            "verdict": json.loads((study / "summary.json").read_text())["verdict"],
            "winner": " ".join((study / "best.config").read_text().split()),
        }


def hardware():
    return (
        f"{CORES} cores of {re.search('model name.*: (.*)', Path('/proc/cpuinfo').read_text())[1]}"
    )
