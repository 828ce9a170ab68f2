"""The status of a run, what the pages advise, and the list of studies."""

import csv
import io
import json
import shlex
import subprocess
import time
from pathlib import Path

import pytest
from in_process import command
from stores import add_trial, new_store, searched
from support import PIPELINE, until

from hpo.errors import RunError
from hpo.job import Outcome
from hpo.study import status
from hpo.study.status import RunStatus, StatusWriter, read_status
from hpo.study.texts import unified_diff
from hpo.study.view import view_of
from hpo.views import advice


def commands_of(view):
    return [step.command for step in advice.next_steps(view)]


@pytest.mark.parametrize(
    ("verdict", "commands"),
    [
        ("improved", ["export studies/space --in-place"]),
        ("keep_baseline", ["run space.yaml --trials 12"]),
        (
            "inconclusive",
            ["run space.yaml --trials 12", "export studies/space --in-place --trial 2"],
        ),
        (None, ["run space.yaml", "export studies/space --in-place --trial 1"]),
    ],
)
def test_each_verdict_has_its_next_steps(verdict, commands):
    view = view_of(searched(verdict), RunStatus("finished"))
    assert commands_of(view) == [f"opt-hpo {words}" for words in commands]


@pytest.mark.parametrize("verdict", ["improved", "inconclusive"])
def test_the_advised_export_works_as_it_is_written(verdict):
    view = view_of(searched(verdict, name="it's $mine"))
    command(*shlex.split(commands_of(view)[-1])[1:])
    assert Path("pipeline.config").read_text() == PIPELINE.replace("0.0001", "0.02")


def test_a_study_with_no_status_file_is_judged_by_its_journal():
    assert view_of(searched("improved")).status.state == "finished"
    assert view_of(searched(name="cut")).status.state == "interrupted"
    store = new_store(name="broken")
    add_trial(store, Outcome("failed", reason="OSError: no data\nat line 3"))
    (store.folder / status.STATUS).write_text("{")
    assert view_of(store).status.error == "the baseline failed: OSError: no data"


@pytest.mark.parametrize(
    ("raised", "state", "error"),
    [
        (KeyboardInterrupt(), "interrupted", ""),
        (RunError("it used hunter2\nThe end of the log"), "failed", "it used [PASSWORD]"),
    ],
)
def test_the_status_says_how_a_run_ended(raised, state, error):
    writer = StatusWriter(5, lambda: None)
    with (
        pytest.raises(type(raised)),
        writer.writing_to(Path(), lambda text: text.replace("hunter2", "[PASSWORD]")),
    ):
        assert read_status(Path()).state == "running"
        raise raised
    ended = read_status(Path())
    assert (ended.state, ended.error) == (state, error)


def test_a_run_that_has_fallen_silent_was_interrupted():
    long_ago = time.time() - 2 * status.SILENT_SECONDS
    Path(status.STATUS).write_text(json.dumps({"state": "running", "written_at": long_ago}))
    assert read_status(Path()).state == "interrupted"


@pytest.mark.parametrize(("to_timeout", "expected"), [(None, 75.0), (20.0, 20.0)])
def test_the_time_left_follows_the_pace_of_this_run(monkeypatch, to_timeout, expected):
    now = 0.0
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: now)
        writer = StatusWriter(20, lambda: to_timeout)
        writer.phase("Searching", 10, 20)
        now = 20.0
        writer.finished("10")
        writer.finished("11")
        now = 25.0
        with writer.writing_to(Path(), str):
            running = read_status(Path())
    assert (running.done, running.total, running.seconds_left) == (12, 20, expected)
    said = advice.progress(view_of(new_store(), running))
    assert said == f"Searching: 12 of 20 done. About {expected:.0f} s left in this phase."


def test_a_live_curve_stays_short_and_starts_anew_with_its_job():
    writer = StatusWriter(5, lambda: None)
    with writer.writing_to(Path(), str):
        for step in range(5000):
            writer.point("1", step, 1.0)
            writer.point("2", step % 4999, 2.0)
        until(lambda: read_status(Path()).curves)
    curves = read_status(Path()).curves
    assert len(curves["1"]) <= status.MAX_LIVE_POINTS
    assert (curves["1"][0], curves["1"][-1], curves["2"]) == ([0, 1.0], [4999, 1.0], [[0, 2.0]])


@pytest.mark.parametrize("name", ["my model.config", 'a "b"\\\tc.config', "配置.config"])
@pytest.mark.parametrize("tool", [["patch", "--batch"], ["git", "apply", "-p0"]])
def test_a_diff_finds_its_file_whatever_the_name(name, tool):
    Path(name).write_text("a\nb\n")
    subprocess.run(tool, input=unified_diff("a\nb\n", "a\nc\n", name).encode(), check=True)
    assert Path(name).read_text() == "a\nc\n"


def test_list_gives_the_same_studies_in_each_format():
    searched("improved", name="=good")
    searched(name="cut")
    Path("studies/empty").mkdir()
    Path("studies/empty/study.log").touch()
    listed = json.loads(command("list", "--format", "json").stdout)
    assert [[study[key] for key in ("name", "state", "verdict", "gain")] for study in listed] == [
        ["=good", "finished", "improved", 3.21456],
        ["cut", "interrupted", "unconfirmed", None],
        ["empty", "unreadable", None, None],
    ]
    rows = list(csv.DictReader(io.StringIO(command("list", "--format", "csv").stdout)))
    assert [row["name"] for row in rows] == ["'=good", "cut", "empty"]
    assert rows[0]["date"] == listed[0]["date"]
    header, first, _, last = command("list").stdout.splitlines()
    assert header.split() == list(listed[0])
    day = listed[0]["date"][:10]
    assert first.split()[:7] == ["=good", "finished", "improved", "loss", "3.21", "6", day]
    assert "empty or damaged" in last


def test_an_empty_list_says_where_it_looked():
    printed = command("list", "--format", "json", "--studies", "elsewhere")
    assert json.loads(printed.stdout) == []
    assert "no studies in elsewhere" in printed.stderr
