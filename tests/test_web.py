"""The report and the dashboard, in a real browser."""

import contextlib
import http.client
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from in_process import command
from playwright.sync_api import expect, sync_playwright
from support import CLI, OBJECTIVE, PIPELINE

import hpo

MARKUP = "<img src=x onerror=console.error(1)>"
NAME = "<b onclick=x>a&b"
CURVES = OBJECTIVE.replace(
    "    return 1 +",
    f"    print('``` </script>{MARKUP}')\n"
    "    trial.report(10, 9 if peak < 0.5 else math.nan)\n"
    "    return 1 +",
)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    comment = f"# ``` </script>{MARKUP}\n    use_moving"
    (folder / "pipeline.config").write_text(PIPELINE.replace("use_moving", comment))
    (folder / "train.py").write_text(CURVES)
    keys = "config: pipeline.config\ntrain: {python: train.py:objective}\nsampler: random"
    (folder / "space.yaml").write_text(f"name: '{NAME}'\n{keys}")
    return hpo.run(folder / "space.yaml", 20, studies=folder / "studies", quiet=True)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page, faults = (
        browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page(),
        [],
    )
    expect.set_options(timeout=60_000)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "request",
        lambda r: urlsplit(r.url).hostname not in (None, "127.0.0.1") and faults.append(r.url),
    )
    yield page
    assert not page.locator("img[src=x], b[onclick]").count()
    assert not faults
    page.context.close()


@contextlib.contextmanager
def served(*arguments):
    with subprocess.Popen(
        [*CLI, "dashboard", "--port", "0", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def test_the_report(finished, page, tmp_path):
    command("report", finished.folder, "-o", tmp_path / "alone.html")
    assert (tmp_path / "alone.html").read_bytes() == (finished.folder / "report.html").read_bytes()
    page.goto((tmp_path / "alone.html").as_uri())
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("#verdict")).to_contain_text(
        f"improved: trial {finished.summary['best']['trial']} beats"
    )
    expect(page.locator("#diff")).to_contain_text(MARKUP)
    expect(page.locator("figure .cartesianlayer")).to_have_count(page.locator("figure").count())
    assert page.locator("figure .point").count() > 3 * 20
    page.click("#copy")
    assert (
        page.evaluate("navigator.clipboard.readText()")
        == command("export", finished.folder, "--diff").stdout
    )
    page.click("#trials th >> text=trial")
    assert page.locator("#trials td:first-child").all_inner_texts() == [*map(str, range(20))]
    page.click("#trials th >> text=trial")
    assert page.locator("#trials td:first-child").all_inner_texts()[:2] == ["19", "18"]


def test_a_notebook_shows_the_same_summary(finished):
    assert (
        finished._repr_html_().partition("<h2>")[0] in (finished.folder / "report.html").read_text()
    )
    assert MARKUP not in finished._repr_html_()


def test_the_dashboard(finished, page):
    with served(finished.folder) as address:
        page.goto(address)
        expect(page.locator("#verdict")).to_contain_text("Adopt the winner")
        expect(page.locator(".gtitle", has_text="Learning curves")).to_be_visible()
        page.goto(f"{page.url}/trials?numbers={finished.summary['best']['trial']}")
        for text in ("Against the baseline", "The end of its log", MARKUP):
            expect(page.get_by_text(text).first).to_be_visible()
        whole = page.get_by_text("the whole file").get_attribute("href")
        assert page.request.get(address + whole[1:]).text() == finished.best_config
        page.goto("about:blank")


def test_the_dashboard_sees_a_trial_arrive_during_a_run(project, page):
    # Trial 2 waits for the file `go`. Trial 4 then waits for ever, so that the run stays live.
    waiting = '("4" if os.path.exists("go") else "2")'
    gate = f"    while trial.dir.name == {waiting}: time.sleep(0.05)\n    peak ="
    space = project("", "import os, time\n" + OBJECTIVE.replace("    peak =", gate))
    with (
        subprocess.Popen([*CLI, "run", space], stderr=subprocess.PIPE, text=True) as run,
        served() as address,
    ):
        try:
            assert any(line.startswith("trial 1") for line in run.stderr)
            page.goto(f"{address}dashboard/studies/0/trials")
            expect(page.get_by_text("Trial 1", exact=True)).to_be_visible()
            assert not page.get_by_text("Trial 3", exact=True).count()
            Path("go").touch()
            expect(page.get_by_text("Trial 3", exact=True)).to_be_visible()
            page.goto("about:blank")
        finally:
            run.terminate()


def test_the_dashboard_is_read_only_and_refuses_foreign_hosts(finished):
    def status(method, path, **headers):
        connection = http.client.HTTPConnection(urlsplit(address).netloc)
        connection.request(method, path, headers=headers)
        return connection.getresponse().status

    with served(finished.folder) as address:
        assert address.startswith("http://127.0.0.1:")
        assert status("GET", "/api/studies/0", Host="localhost:9") == 200
        assert {
            status("GET", "/api/studies", Host=h)
            for h in ("example.com", "localhost.example.com", "[")
        } == {403}
        assert {status(method, "/api/studies/0") for method in ("DELETE", "PUT", "POST")} == {405}
        assert status("GET", "/studies/0/99.log") == 404
