"""Nothing of the user's is overwritten, and no secret reaches a study."""

from pathlib import Path

import in_process
import pytest
from support import cli

import hpo

PLAIN = 'print(f"auc = {0.9 - miss:.4f}")\n'
SECRET = "s3cr3t/v4lue"


def test_an_untested_winner_is_not_written_in_place(study):
    best = study(PLAIN, confirm=False).summary["best"]["trial"]
    assert (
        f"add --trial {best}"
        in in_process.command("export", "space.yaml", "--in-place", status=2).stderr
    )
    assert Path("base.config").read_text() == study.config
    in_process.command("export", "space.yaml", "--in-place", "--trial", best)
    assert Path("base.config").read_text() == Path("studies/space/best.config").read_text()


def test_an_output_never_replaces_an_input(study, write):
    write("rows", "1")
    study(PLAIN, trials=2, command=["rows"])
    Path("link").symlink_to("base.config")
    for name in (
        "space.yaml",
        "base.config",
        "link",
        "train.py",
        "rows",
        "studies/space/study.log",
    ):
        before = Path(name).read_bytes()
        assert (
            "would overwrite"
            in in_process.command("export", "space.yaml", "-o", name, status=2).stderr
        )
        assert Path(name).read_bytes() == before
    assert (
        "would overwrite"
        in in_process.command("report", "space", "-o", "base.config", status=2).stderr
    )
    write("tuned.config", "an earlier export")
    in_process.command("export", "space", "-o", "tuned.config")
    assert Path("tuned.config").read_text() == Path("studies/space/best.config").read_text()


WRITERS = """\
train_dir: "mine/train"
snapshot_prefix: "mine/net"
train_input_path: "read/rows"
train_config {
  optimizer { learning_rate: 0.001 }
  fine_tune_checkpoint: "read/checkpoint"
  incr_save_config { dense_save_steps: 10 kafka { server: "mine:9092" topic: "live" } }
  delta_embedding_dump_config {
    output_dir: "mine/dump"
    feature_store_config { project_name: "mine" }
  }
}
eval_config { visualization_export_dir: "mine/images" export_path: "mine/boxes.json" }
dump_fields_path: "mine/fields"
encoder { model_dir: "read/bert" }
data { train_dir: "read/images" }
"""


def test_a_trial_writes_only_inside_its_own_folder(study):
    found = study(PLAIN, config=WRITERS, schema="text", search={}, trials=4)
    trial = found.folder.resolve() / "trials/1"
    config = hpo.Config((trial / "base.config").read_text(), "text")
    assert "mine" not in config.text
    assert config.text.count(f'"{trial}/') == 6
    assert config.text.count('"read/') == 4
    assert config.get("eval_config.export_path").endswith("/boxes.json")
    exported = in_process.command("export", "space", "--trial", 1).stdout
    assert [
        line
        for line in exported.splitlines()
        if line not in WRITERS and "learning_rate" not in line
    ] == []


@pytest.mark.parametrize(
    "arguments", [["--train_dir", "runs"], ["--model-dir=runs"], ["--anything", "out"]]
)
def test_a_command_that_would_share_one_checkpoint_folder_is_refused(study, arguments):
    assert '"{trial_dir}"' in study(PLAIN, command=arguments, status=2).said


def assert_nowhere(secret, *outputs):
    files = [path for path in Path("studies").rglob("*") if path.is_file()]
    assert files
    assert [path for path in files if secret[:8].encode() in path.read_bytes()] == []
    assert [output for output in outputs if secret[:8] in output] == []


LEAKING = """
import os, subprocess, sys

def objective(trial):
    os.environ["LATE_PASSWORD"] = "set-by-" + "dotenv"
    secret, number = os.environ["STORE_TOKEN"], trial.dir.name
    print("using", secret, os.environ["LATE_PASSWORD"])
    subprocess.run(["sh", "-c", "echo child $STORE_TOKEN >&2"])
    if number == "1":
        raise ConnectionError("x" * 575 + secret)
    if number == "3":
        return secret
    return 1.0
"""


def test_a_functions_secrets_reach_no_file(project, monkeypatch):
    monkeypatch.setenv("STORE_TOKEN", SECRET)
    done = cli("run", project("trials: 5", LEAKING))
    assert (
        Path("studies/space/trials/0/log.txt").read_text()
        == "using [STORE_TOKEN] [LATE_PASSWORD]\nchild [STORE_TOKEN]\n"
    )
    assert_nowhere(SECRET, done.stderr)
    assert_nowhere("set-by-dotenv", done.stderr)


DYING = """
import os

def objective(trial):
    print("dying", os.environ["STORE_TOKEN"])
    os.abort()
"""


def test_the_last_words_of_a_function_that_dies_are_logged_and_masked(project, monkeypatch):
    monkeypatch.setenv("STORE_TOKEN", SECRET)
    said = cli("run", project("", DYING), status=1).stderr
    assert "dying [STORE_TOKEN]" in said
    assert_nowhere(SECRET, said)


def test_the_metric_is_read_before_masking(study, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "123456")
    monkeypatch.setenv("AUTH_SCOPE", "val_auc")
    found = study('print("val_auc = 0.123456")', trials=1)
    assert found.summary["baseline"]["value"] == 0.123456
    assert (found.folder / "trials/0/log.txt").read_text() == "[AUTH_SCOPE] = 0.[DB_PASSWORD]\n"


def test_a_secret_in_the_command_reaches_no_file(study):
    command = ["--api-key", SECRET, "postgres://me:pa55word!@host/db"]
    found = study(f"print(sys.argv, end=' ')\n{PLAIN}", command=command, trials=1)
    assert_nowhere(SECRET, found.said)
    assert_nowhere("pa55word!", found.said)
