"""All views of a study say the same, and a study of format 1 is shown as it always was."""

import csv
import html
import io
import json
import re
import shutil
from pathlib import Path

import pytest
from in_process import command
from stores import EDGE, searched
from support import PIPELINE, ROOT

from hpo.study.status import StatusWriter
from hpo.study.store import Store
from hpo.views.result_files import write_results
from hpo.views.web.dashboard import application

ROW_ORDER = [1, 2, 0, 5, 4, 3]
INTERRUPTED = 6


@pytest.mark.parametrize(
    ("verdict", "winner", "rate", "advice"),
    [
        ("improved", 2, "0.02", "Adopt the winner"),
        ("inconclusive", 2, "0.02", "Not proven"),
        ("keep_baseline", 0, "0.0001", "Keep your config"),
        ("unconfirmed", 1, "0.01", "Not confirmed"),
    ],
)
def test_all_views_agree(verdict, winner, rate, advice):
    is_confirmed = verdict != "unconfirmed"
    store = searched(verdict if is_confirmed else None)
    with StatusWriter(7, lambda: None).writing_to(store.folder, str):
        pass
    folder = write_results(store).folder
    dashboard = application(lambda: [folder], token=None).test_client()
    url = dashboard.get("/").location
    summary = json.loads((folder / "summary.json").read_text())
    table_csv = (folder / "trials.csv").read_text()
    report = (folder / "report.html").read_text()
    table, verdict_text = command("show", "space").stdout.split("\n\n")
    shown_json = json.loads(command("show", "space", "--format", "json").stdout)
    live_page = dashboard.get(url).text
    (listed,) = json.loads(command("list", "--format", "json").stdout)

    # The verdict.
    assert summary["verdict"] == shown_json["verdict"] == verdict_text.partition(":")[0] == verdict
    assert command("export", "space").stderr == verdict_text
    assert listed["verdict"] == verdict
    assert f'class="badge {verdict}"' in dashboard.get("/studies").text
    for page in (report, live_page):
        assert f"<strong>{advice}</strong>" in page
        for line in verdict_text.splitlines():
            assert f"<p>{line}</p>" in html.unescape(page)

    # The winner.
    winner_text = PIPELINE.replace("0.0001", rate)
    assert summary["best"]["trial"] == winner
    assert (folder / "best.config").read_text() == command("export", "space").stdout == winner_text
    assert dashboard.get(f"{url}/trials/{winner}/config").text == winner_text
    diff = command("export", "space", "--diff").stdout
    for page in (report, live_page):
        assert re.findall(r'class="winner"><td data-number="(\d+)', page) == [str(winner)]
        to_copy = re.findall("data-copy='([^']*)'>Copy the diff", page)
        assert "".join(map(json.loads, to_copy)) == diff

    # The trials.
    assert [int(row["trial"]) for row in csv.DictReader(io.StringIO(table_csv))] == ROW_ORDER
    assert [int(line.split()[0]) for line in table.splitlines()[1:]] == ROW_ORDER
    assert [row["trial"] for row in shown_json["trials"]] == ROW_ORDER
    assert summary["trials"] == {"complete": 3, "stopped": 1, "diverged": 1, "failed": 1}
    assert summary["edges"] == ([EDGE] if is_confirmed else None)
    for text in (report, live_page):
        assert [*map(int, re.findall(r'data-trial="(\d+)', text))] == [*ROW_ORDER, INTERRUPTED]
        assert "Trials: 3 complete, 1 stopped, 1 diverged, 1 failed." in text
        assert (EDGE in text) == is_confirmed

    # The files that a run wrote, against those that are made from the folder later.
    assert shown_json["summary"] == summary
    assert command("show", "space", "--format", "csv").stdout == table_csv
    assert dashboard.get(f"{url}/trials.csv").text == table_csv
    command("report", "space", "-o", "later.html")
    assert dashboard.get(f"{url}/report.html").text == Path("later.html").read_text() == report


def test_a_study_of_format_1_gives_the_same_bytes():
    fixture = ROOT / "tests/fixtures/format-1"
    results = ("best.config", "summary.json", "trials.csv")
    folder = shutil.copytree(fixture, Path("copy"), ignore=shutil.ignore_patterns(*results))
    write_results(Store(folder))
    for name in (*results, "study.log"):
        assert (folder / name).read_bytes() == (fixture / name).read_bytes()
