"""The command line, on a study that it really ran."""

import csv
import io
import json
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from in_process import command
from support import OBJECTIVE, PIPELINE, cli

import hpo

CONFIG = ("\ufeff# 配置 [bold]\n" + PIPELINE).replace("\n", "\r\n").encode()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "pipeline.config").write_bytes(CONFIG)
    (folder / "train.py").write_text(OBJECTIVE)
    search = "search: {'feature_config.features[1].combiner': ['=1+1']}"
    (folder / "space.yaml").write_text(
        f"config: pipeline.config\ntrain: {{python: train.py:objective}}\n{search}"
    )
    return folder, cli("run", "space.yaml", "--trials", 12, cwd=folder)


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Path("studies/space")


def test_run_ends_with_the_diff_and_the_verdict(finished, study):
    assert "-        constant_learning_rate { learning_rate: 0.0001 }" in finished[1].stdout
    assert "improved: trial" in finished[1].stdout
    assert "trial 0" in finished[1].stderr
    summary = json.loads((study / "summary.json").read_text())
    assert (summary["format"], summary["verdict"], summary["baseline"]["trial"]) == (
        1,
        "improved",
        0,
    )
    assert summary["best"]["value"] < summary["baseline"]["value"]
    assert summary["trials"] == {"complete": 12, "stopped": 0, "diverged": 0, "failed": 0}


def test_show_lists_the_best_first(study):
    rows = list(
        csv.DictReader(io.StringIO(command("show", "space.yaml", "--format", "csv").stdout))
    )
    assert list(rows[0])[:4] == ["trial", "state", "value", "seconds"]
    assert [float(row["value"]) for row in rows] == sorted(float(row["value"]) for row in rows)
    assert rows[0]["feature_config.features[1].combiner"] == "'=1+1"
    assert command("show", study).stdout.splitlines()[1].split()[0] == rows[0]["trial"]


def test_the_folder_alone_is_enough_to_export(study):
    shutil.move(study, "moved")
    Path("pipeline.config").unlink()
    assert command("export", "moved").stdout.encode() == Path("moved/best.config").read_bytes()
    assert command("export", "moved", "--trial", 0).stdout.encode() == CONFIG
    assert (
        hpo.parse(command("export", "moved", "--block").stdout)
        == hpo.Config(command("export", "moved").stdout).message
    )
    assert "no trial 99" in command("export", "moved", "--trial", 99, status=2).stderr


def test_in_place_keeps_permissions_and_other_edits(study):
    config = Path("pipeline.config")
    config.write_bytes(CONFIG.replace(b"batch_size: 64", b"batch_size: 32"))
    config.chmod(0o640)
    command("export", study, "--in-place")
    assert config.read_bytes() == (study / "best.config").read_bytes().replace(
        b"size: 64", b"size: 32"
    )
    assert config.stat().st_mode & 0o777 == 0o640
    assert "unchanged" in command("export", study, "--in-place").stderr


@pytest.mark.parametrize("edit", [(b"0.0001", b"0.0003"), (b"num_steps: 100", b"num_steps: 900")])
def test_in_place_refuses_edits_that_touch_what_was_tuned(study, edit):
    Path("pipeline.config").write_bytes(CONFIG.replace(*edit))
    assert "has changed since the study" in command("export", study, "--in-place", status=2).stderr
    assert Path("pipeline.config").read_bytes() == CONFIG.replace(*edit)


def test_with_no_gain_the_users_file_stays(project):
    cli("run", project("", "def objective(trial): return 1.0"), "--trials", 3)
    done = command("export", "space.yaml")
    assert (done.stdout, done.stderr.partition(":")[0]) == (PIPELINE, "keep_baseline")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["check", "space.yaml"],
        ["check", "r.yaml"],
        ["show", "space"],
        ["export", "space"],
        ["report", "space"],
    ],
    ids=" ".join,
)
def test_only_training_imports_tensorflow(study, arguments):
    Path("r.yaml").write_text("schema: rewriter\ntrain: {keras: train.py:make}")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hpo", *arguments],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-500:]
    assert not {"tensorflow", "keras", "jax"} & {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nothing.yaml"], "nothing.yaml: No such file"),
        (["run", "space.yaml", "--timeout", "-1"], "timeout: it should be greater than 0"),
        (["check", "pipeline.config", "--sample", "2"], "--sample needs a space file"),
        (["show", "spase"], "Did you mean space"),
        (["export", "space", "--format", "python"], "is for keras, keras_v2"),
    ],
)
def test_mistakes_exit_with_2(study, arguments, message):
    run = cli if arguments[0] == "run" else command
    assert message in run(*arguments, status=2).stderr


def test_require_improved_exits_with_3_on_any_other_verdict(study):
    cli("run", "space.yaml", "--trials", 12, "--require", "improved")
    refused = cli(
        "run", "space.yaml", "--trials", 1, "--studies", "other", "--require", "improved", status=3
    )
    assert "--require asks for improved" in refused.stderr
    assert Path("other/space/report.html").exists()


def test_version():
    assert command("--version").stdout == f"opt-hpo {metadata.version('opt-hpo')}\n"
