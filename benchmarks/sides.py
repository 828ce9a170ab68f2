"""Runs either side of a comparison as whole processes, and times them."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
            rows = [json.loads(line) | {"at": round(clock.seconds, 2)} for line in process.stdout if line[0] == "{"]
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
    return rows


def rival(name, variant, seed, trials=60):
    """One study by the rival: its time and its trials, in the order in which they finished."""
    with tempfile.TemporaryDirectory() as folder, Stopwatch() as clock, ThreadPoolExecutor() as pool:
        commands = [
            [
                sys.executable,
                str(HERE / "rival.py"),
                name,
                variant,
                str(seed),
                str(worker),
                f"{folder}/log",
                str(trials),
            ]
            for worker in range(1 if variant == "hyperband" else CORES)
        ]
        rows = [row for rows in pool.map(lambda command: lines_of(command, clock), commands) for row in rows]
        return {"seconds": round(clock.seconds, 1), "trials": sorted(rows, key=lambda row: row["at"])}
