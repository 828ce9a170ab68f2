"""`opt-hpo run pipeline.config`, against the real EasyRec."""

import json
from pathlib import Path

import pytest
from pipelines import SIMPLE, write_rows
from support import EASYREC_PYTHON, cli, needs_easyrec

pytestmark = needs_easyrec
RUN = ("run", "clicks.config", "--python", EASYREC_PYTHON)
CAPTURING = "EasyRec builds the model"


@pytest.fixture(autouse=True)
def rows(write, tmp_path):
    write_rows(tmp_path)


def summary():
    return json.loads(Path("studies/clicks/summary.json").read_text())


def test_a_pipeline_is_tuned_checked_resumed_and_written_back(write):
    write("clicks.config", SIMPLE)
    done = cli(*RUN, "--trials", 10)
    assert CAPTURING in done.stderr
    assert "On the real trainer" in done.stdout
    result = summary()
    assert (result["verdict"], result["steps"]) == ("improved", 32)
    assert result["metric"] == {"name": "auc", "goal": "maximize"}
    assert result["confirmation"]["unseen_rows"]
    assert result["real_trainer"]["best"] == pytest.approx(0.85, abs=0.03)
    assert result["real_trainer"]["baseline"] < 0.78
    assert not Path("mine").exists()
    assert not list(Path("studies").rglob("*.ckpt*"))

    again = cli(*RUN, "--trials", 10)
    assert "Resuming" in again.stderr
    assert CAPTURING not in again.stderr
    assert "real trainer" not in again.stderr
    assert summary() == result

    cli("export", "clicks.config", "--in-place")
    assert Path("clicks.config").read_text() == Path("studies/clicks/best.config").read_text()


def test_a_pipeline_that_cannot_be_replayed_trains_for_real(write):
    write("clicks.config", SIMPLE + "export_config { enable_early_stop: true }")
    done = cli(*RUN, "--trials", 1)
    assert done.stderr.count("itself, and not the engine: its runs end by EasyRec's own") == 1
    assert 0.2 < summary()["baseline"]["value"] < 0.8
    assert "real_trainer" not in summary()
    assert "Saving dict" in Path("studies/clicks/trials/0/log.txt").read_text()


def test_what_init_writes_is_checked_on_the_engine_within_the_users_release(write):
    frozen = SIMPLE.replace("num_steps", 'freeze_gradient: "user_embedding" num_steps')
    write("clicks.config", frozen)
    cli("init", "clicks.config", "--python", EASYREC_PYTHON)
    printed = cli("check", "space.yaml").stdout
    assert "The engine replays the model of EasyRec" in printed
    assert "The model takes a step" in printed
    assert ("lazy_adam" in printed) == ("EasyRec 0.7.1" not in printed)
    assert not Path("studies").exists()
