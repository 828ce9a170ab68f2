"""The user's own trainer, through a whole study."""

import json
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import CLI, cli, until

import hpo

PRELUDE = """\
import os, re, subprocess, sys, time
config, out = sys.argv[1:3]
text, trial = open(config).read(), os.path.basename(out)
rate = float(re.search(r"learning_rate: ([\\d.e-]+)", text)[1])
"""
CHILD = 'child = subprocess.Popen(["sleep", "600"]); '
CHILD += 'print(child.pid, os.getpid(), file=open("pids", "a"), flush=True)\n'


@pytest.fixture
def command(project):
    def command(script, keys="", train=""):
        arguments = (
            '["{python}", -S, train.py, "{config}", "{trial_dir}", "{seed} $HOME; {steps} {other}"]'
        )
        search = "search: {optimizer: adam, schedule: constant}"
        return project(
            f"confirm: false\n{search}\n{keys}",
            PRELUDE + script,
            f"{{command: {arguments}, {train}}}",
        )

    return command


def all_gone():
    processes = [
        psutil.Process(pid)
        for pid in map(int, Path("pids").read_text().split())
        if psutil.pid_exists(pid)
    ]
    return all(process.status() == psutil.STATUS_ZOMBIE for process in processes)


def test_each_trial_has_its_folder_and_only_the_best_keep_checkpoints(command):
    script = """
model_dir = re.search(r'model_dir: "(.*?)"', text)[1]
os.makedirs(model_dir)
print(sys.argv[3], "loss =", abs(rate - 0.01))
"""
    result = hpo.run(command(script, train="keep: 2"), 6, quiet=True)
    trials = result.folder / "trials"
    assert {int(path.parent.name) for path in trials.glob("*/model")} == set(
        result.trials["trial"][:2]
    )
    assert len(list(trials.glob("*/pipeline.config"))) == 6
    assert (trials / "0/log.txt").read_text().startswith("0 $HOME; 100 {other} loss")
    assert not Path("experiments").exists()
    assert 'model_dir: "experiments/mine"' in result.best_config


@pytest.mark.parametrize(("pick", "value"), [("last", 0.6), ("best", 0.8)])
def test_the_last_value_counts_or_the_best(command, pick, value):
    lines = '{"step": 7, "auc": 0.8}\n{"step": 90, "auc": 0.6}'
    script = f'open(out + "/m.jsonl", "w").write({lines!r})'
    result = hpo.run(
        command(script, f"metric: {{name: auc, file: m.jsonl, pick: {pick}}}"), 1, quiet=True
    )
    assert result.summary["baseline"]["value"] == value


def test_a_time_limit_ends_the_whole_group(command):
    script = f'if trial == "1":\n    {CHILD}    time.sleep(600)\nprint("loss: 1")'
    result = hpo.run(command(script, train="trial_timeout: 1"), 3, quiet=True)
    assert result.summary["trials"] == {"complete": 2, "stopped": 1, "diverged": 0, "failed": 0}
    until(all_gone, 5)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_run(command, ending):
    with subprocess.Popen(
        [*CLI, "run", command(CHILD + "time.sleep(600)")], stderr=subprocess.PIPE
    ) as run:
        until(lambda: Path("pids").exists() and Path("pids").read_text())
        run.send_signal(ending)
        assert b"Traceback" not in run.stderr.read()
    assert run.returncode == (130 if ending == signal.SIGINT else -9)
    until(all_gone, 5)


def test_parallel_trials_have_a_gpu_each(command):
    script = 'time.sleep(0.3)\nprint("loss:", os.environ["CUDA_VISIBLE_DEVICES"])'
    cli(
        "run",
        command(script, "stopping: none"),
        "--trials",
        6,
        env={"CUDA_VISIBLE_DEVICES": "3,5", "PATH": ""},
    )
    assert {
        row["value"]
        for row in json.loads(cli("show", "space", "--format", "json").stdout)["trials"]
    } == {3, 5}


def test_divergence_is_told_from_a_crash(command):
    script = """
if trial == "1": sys.exit("ERROR:tensorflow:Model diverged with loss = NaN.")
if trial == "2": os.abort()
print("loss =", "nan" if trial == "3" else 1)
"""
    rows = hpo.run(command(script), 5, quiet=True).trials.set_index("trial").sort_index()
    assert list(rows["state"]) == ["complete", "diverged", "failed", "diverged", "complete"]
    assert rows["reason"][2] == "ended by SIGABRT"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            'print("val_los = 1, auc = 2")',
            r"(?s)baseline did not finish: found no loss.*Names found: val_los, auc",
        ),
        (
            'sys.exit("no such table")',
            r"(?s)baseline did not finish: exit status 1.*log\.txt:\nno such table",
        ),
        (
            'print("loss = 1")\nassert trial == "0", "oops"',
            r"(?s)3 trials in a row failed.*AssertionError: oops",
        ),
    ],
)
def test_a_broken_setup_stops_the_study_with_the_logs_tail(command, script, message):
    with pytest.raises(hpo.RunError, match=message):
        hpo.run(command(script), quiet=True)
    assert hpo.run(command('print("loss = 1")'), 2, quiet=True).summary["trials"]["complete"] == 2


@pytest.mark.parametrize(
    ("train", "keys", "message"),
    [
        ("[echo, hello]", "", 'no argument holds "{config}"'),
        ("[no-such-program, '{config}']", "", "cannot find the program"),
        ("[echo, '{config}', --model_dir=experiments/mine]", "", "your own model_dir"),
        ("[echo, '{config}']", "metric: {regex: 'loss'}", "put the value in a group"),
        ("[echo, '{config}']", "metric: {file: /tmp/m.json}", "must lie in the trial's own folder"),
    ],
)
def test_mistakes_are_named_before_anything_runs(project, train, keys, message):
    with pytest.raises(hpo.InputError, match=message):
        hpo.run(project(keys, train=f"{{command: {train}}}"))
    assert not Path("studies/space").exists()


def test_the_environment_reaches_no_study_file(command, monkeypatch):
    monkeypatch.setenv("MY_API_TOKEN", "s3cr3t-v4lue")
    script = 'print("using", os.environ["MY_API_TOKEN"], "loss = 1")\n'
    script += 'assert trial != "1", os.environ["MY_API_TOKEN"]'
    folder = hpo.run(command(script), 3, quiet=True).folder
    assert "using [MY_API_TOKEN]" in (folder / "trials/0/log.txt").read_text()
    assert not [
        path for path in folder.rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()
    ]
