import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pipelines import SIMPLE, write_rows
from support import EASYREC_PYTHON

import hpo

SCRIPT = Path(__file__).with_name("on_ray.py")
NAMESPACE = runpy.run_path(SCRIPT)["NAMESPACE"]

TRAINER = """
import os, time
from neighbour import VALUE

def objective(trial):
    print(os.environ["NODE"], "gpu", os.environ["CUDA_VISIBLE_DEVICES"], "in", os.getcwd())
    time.sleep(0 if os.path.exists("{lost}") else 0.7)
    return VALUE

if __name__ == "__main__":
    print("loss =", open("ignored.txt").read())
"""

WAITING_TRAINER = """
import os, time

def objective(trial):
    print("said on the node")
    trial.report(1, 7.25)
    while not os.path.exists("{go}"):
        time.sleep(0.05)
    return 3
"""


@pytest.fixture
def can_start_a_cluster():
    pytest.importorskip("ray")
    if (
        not (shutil.which("ip") and shutil.which("unshare"))
        or subprocess.run([*NAMESPACE, "true"]).returncode
    ):
        pytest.skip("a network namespace needs ip, unshare and the right to make one")


@pytest.mark.usefixtures("can_start_a_cluster")
def test_the_dashboard_follows_a_run_on_a_cluster(write, tmp_path):
    Path("project").mkdir()
    write("project/train.py", WAITING_TRAINER.format(go=tmp_path / "go"))
    write(
        "project/space.yaml",
        "steps: 5\nconfirm: false\ntrials: 2\ntrain: {python: train.py:objective}",
    )
    script = SCRIPT.with_name("watching_ray.py")
    subprocess.run([*NAMESPACE, sys.executable, script], check=True, timeout=400)
    seen = json.loads(Path("seen.json").read_text())
    assert "Searching: 0 of 2 done" in seen["running study"]
    assert "<strong>Running</strong>" in seen["running trial"]
    assert '"y": [7.25]' in seen["running trial"]
    assert "Trials: 2 complete" in seen["finished study"]
    assert "said on the node" in seen["finished trial"]


@pytest.mark.usefixtures("can_start_a_cluster")
def test_every_runner_on_two_nodes_that_join_and_leave(write, tmp_path):
    Path("project").mkdir()
    write("project/train.py", TRAINER.format(lost=tmp_path / "lost"))
    write("project/train.sh", '#!/bin/sh\nexec "$@"\n').chmod(0o755)
    write("project/neighbour.py", "VALUE = 3")
    write("project/ignored.txt", "4")
    write("project/.gitignore", "ignored.txt")
    write("project/rows.csv", "x,y\n" + "".join(f"{i / 7},{i % 2}\n" for i in range(100)))
    trains = {
        "function": ("{python: train.py:objective}", 60),
        "command": ("{command: [./train.sh, '{python}', train.py, '{config}']}", 2),
        "data": ("{data: rows.csv, label: y, stack: 1}", 1),
    }
    if Path(EASYREC_PYTHON).exists():
        write_rows(tmp_path / "project")
        write("project/clicks.config", SIMPLE.replace("num_steps: 1000", "num_steps: 5"))
        trains["easyrec"] = (f"{{easyrec: {EASYREC_PYTHON}}}\nconfig: clicks.config", 1)
    for name, (train, trials) in trains.items():
        write(
            f"project/{name}.yaml",
            f"steps: 5\nsampler: random\nconfirm: false\ntrials: {trials}\ntrain: {train}",
        )
    others = [name for name in trains if name != "function"]
    subprocess.run([*NAMESPACE, sys.executable, SCRIPT, *others], check=True, timeout=400)
    said = json.loads(Path("said.json").read_text())
    for name, (_, trials) in trains.items():
        assert Path(f"studies/{name}/summary.json").exists(), said[name]
        assert (
            json.loads(Path(f"studies/{name}/summary.json").read_text())["trials"]["complete"]
            == trials
        ), said[name]
    logs = [log.read_text().split() for log in Path("studies/function/trials").glob("*/log.txt")]
    assert {tuple(log[:3]) for log in logs} == {("head", "gpu", "0"), ("second", "gpu", "0")}
    assert not any(log[-1].startswith(str(tmp_path / "project")) for log in logs)
    if "easyrec" in trains:
        assert "Saving dict" in Path("studies/easyrec/trials/0-real/log.txt").read_text()
    assert "node is gone" in said["function"]


@pytest.mark.parametrize("address", ["local", ""])
def test_no_cluster_is_ever_started(project, address):
    pytest.importorskip("ray")
    with pytest.raises(hpo.InputError, match="Give a running cluster's HOST:PORT"):
        hpo.run(project(), ray=address)
