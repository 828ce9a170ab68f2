"""How busy one coordinator keeps 64 workers on two Ray nodes, with trials that sleep 5 s: python benchmarks/scale.py

It moves itself into a network namespace of its own, with loopback only, and starts the cluster there.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/execute"))

import on_ray

WORKERS, ROUNDS = 64, 10
OBJECTIVE = """
import os, random, time

def objective(trial):
    began = time.time()
    time.sleep(5)
    print(os.getpid(), began, time.time())
    return random.random()
"""

if os.getpid() != 1:
    sys.exit(subprocess.run([*on_ray.NAMESPACE, sys.executable, __file__]).returncode)

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    on_ray.isolate(Path(folder))
    nodes = on_ray.cluster()
    for name in ("head", "second"):
        on_ray.node(nodes, name, WORKERS // 2)
    Path("project").mkdir()
    Path("project/train.py").write_text(OBJECTIVE)
    Path("project/s.yaml").write_text(
        f"steps: 9\ntrain: {{python: train.py:objective}}\nconfirm: false\nsampler: random\ntrials: {WORKERS * ROUNDS}"
    )
    study = on_ray.run("project/s.yaml")
    said = study.communicate()[1]
    assert study.returncode == 0, said[-2000:]
    runs = sorted(
        [*map(float, log.read_text().split())] for log in Path("studies/s/trials").glob("*/log.txt")
    )
    firsts = {pid: began for pid, began, _ in reversed(runs)}
    # From when the last worker has begun, until the last trial does.
    start, end = max(firsts.values()), max(began for _, began, _ in runs)
    busy = (
        sum(max(min(stop, end) - max(began, start), 0) for _, began, stop in runs)
        / (end - start)
        / WORKERS
    )
    print(f"{len(firsts)} workers were {busy:.1%} busy over {end - start:.0f} s.")
