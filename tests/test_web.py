"""The report and the dashboard, in real browsers."""

import contextlib
import json
import re
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from in_process import command
from playwright.sync_api import expect, sync_playwright
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from stores import add_trial, confirm, new_store, searched
from support import CLI, OBJECTIVE, PIPELINE, until

import hpo
from hpo.job import Outcome

MARKUP = "<img src=x onerror=console.error(1)>"
NAME = "<b onclick=x>a&b"
CONFIG_NAME = "my pipeline.config"
CURVES = OBJECTIVE.replace(
    "    return 1 +",
    f"    print('``` </script>{MARKUP}')\n"
    "    trial.report(10, 9 if peak < 0.5 else math.nan)\n"
    "    return 1 +",
)
# Trial 2 prints and reports one step for each file that the test makes.
GATED = "import os, time\n" + OBJECTIVE.replace(
    "    peak =",
    """\
    for step in (1, 2, 3) if trial.dir.name == "2" else ():
        print("at step", step)
        trial.report(step, 1 / step)
        while not os.path.exists(f"go-{step}"):
            time.sleep(0.05)
    peak =""",
)

REMOTE_NAME = "trainer.test"
"""A name that the browser takes for another machine's. It leads to loopback."""
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
PATIENCE_SECONDS = 90


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    comment = f"# ``` </script>{MARKUP}\n    use_moving"
    (folder / CONFIG_NAME).write_text(PIPELINE.replace("use_moving", comment))
    (folder / "train.py").write_text(CURVES)
    keys = f"config: {CONFIG_NAME}\ntrain: {{python: train.py:objective}}\nsampler: random"
    (folder / "space.yaml").write_text(f"name: '{NAME}'\n{keys}")
    return hpo.run(folder / "space.yaml", 20, studies=folder / "studies", quiet=True)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    with sync_playwright() as playwright:
        rules = f"--host-resolver-rules=MAP {REMOTE_NAME} 127.0.0.1"
        yield playwright.chromium.launch(
            executable_path=chromium, args=[rules, "--no-proxy-server"]
        )


@pytest.fixture
def new_page(browser):
    """Opens pages, and fails the test if one has an error, goes online, or runs a user's markup."""
    pages, faults = [], []

    def note_error(message):
        # A live page polls, and some tests take its server away.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def note_request(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1", REMOTE_NAME):
            faults.append(request.url)

    def new_page(permissions=("clipboard-read", "clipboard-write"), **options):
        page = browser.new_context(permissions=list(permissions), **options).new_page()
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.on("console", note_error)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", note_request)
        pages.append(page)
        return page

    yield new_page
    for page in pages:
        assert not page.locator("img[src=x], b[onclick]").count()
        page.context.close()
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()


@contextlib.contextmanager
def started(*arguments):
    """Runs the command line in a process of its own, until the block ends."""
    with subprocess.Popen([*CLI, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as run:
        try:
            yield run
        finally:
            run.terminate()


@contextlib.contextmanager
def served(*arguments, port=0):
    with started("dashboard", "--port", port, *arguments) as dashboard:
        yield dashboard.stdout.readline().strip()


def report_of(study):
    command("report", study.folder, "-o", "report.html")
    return Path("report.html").resolve().as_uri()


def copied(page, label):
    """What a button puts on the clipboard."""
    page.evaluate("document.getElementById('toast').hidden = true")
    page.get_by_role("button", name=label, exact=True).first.click()
    expect(page.locator("#toast")).to_be_visible()
    return page.evaluate("navigator.clipboard.readText()")


def downloaded(page, label):
    with page.expect_download() as download:
        page.get_by_text(label, exact=True).click()
    return download.value.path().read_bytes().decode()


def wait_for_figures(page):
    expect(page.locator(".plot .cartesianlayer")).to_have_count(page.locator(".plot").count())


def figure(page, title):
    return page.locator("figure", has=page.get_by_text(title, exact=True))


def shown_trials(page):
    cells = page.locator("#trials tbody tr:visible td:first-child").all_inner_texts()
    return [int(cell.split()[0]) for cell in cells]


def test_the_report_says_what_to_do_and_its_diff_applies(finished, page):
    page.goto(report_of(finished))
    assert Path("report.html").read_bytes() == (finished.folder / "report.html").read_bytes()
    expect(page.locator("h1")).to_have_text(NAME)
    winner = finished.summary["best"]["trial"]
    expect(page.locator("#verdict")).to_contain_text(f"improved: trial {winner} beats")
    expect(page.locator("#change")).to_contain_text(MARKUP)
    assert copied(page, "Copy") == f"opt-hpo export '{finished.folder}' --in-place"
    first_row = shown_trials(page)[0]
    assert copied(page, "Copy command") == f"opt-hpo export '{finished.folder}' --trial {first_row}"

    shutil.copy(finished.folder / "base.config", CONFIG_NAME)
    subprocess.run(["patch", "--batch"], input=copied(page, "Copy the diff").encode(), check=True)
    assert Path(CONFIG_NAME).read_text() == finished.best_config
    assert downloaded(page, "Download the config") == finished.best_config

    wait_for_figures(page)
    assert page.locator("figure .point").count() > 3 * 20
    curve = figure(page, "Learning curves").locator(".plot").evaluate("plot => plot.data[0].y")
    assert curve[-1] == finished.summary["best"]["value"]


def test_a_notebook_shows_the_same_verdict(finished):
    verdict = re.search('<section id="verdict".*?</section>', finished._repr_html_(), re.DOTALL)[0]
    assert verdict in (finished.folder / "report.html").read_text()
    assert MARKUP not in finished._repr_html_()


def test_a_denied_clipboard_is_shown(new_page):
    page = new_page(permissions=())
    page.goto(report_of(searched("improved")))
    session = page.context.new_cdp_session(page)
    context_id = session.send("Target.getTargetInfo")["targetInfo"]["browserContextId"]
    denial = {"permission": {"name": "clipboard-write"}, "setting": "denied"}
    session.send("Browser.setPermission", denial | {"browserContextId": context_id})
    page.get_by_text("Copy the diff").click()
    expect(page.locator("dialog")).to_be_visible()
    expect(page.locator("dialog textarea")).to_have_value(
        command("export", "space", "--diff").stdout
    )


def test_the_table_sorts_by_the_number_and_filters(page):
    store = new_store()
    for value in (10.0, 1.0000003, 1.0000001, 1.0000002, *[20.0] * 30):
        add_trial(store, value)
    add_trial(store, Outcome("failed", reason="no data"))
    confirm(store, "improved", trial=3, reason="it was tested")
    page.goto(report_of(store))
    for column in ("trial", "loss"):
        page.get_by_role("button", name=column, exact=True).click()
    assert shown_trials(page)[:4] == [2, 3, 1, 0]
    page.get_by_role("button", name="loss", exact=True).click()
    expect(page.locator("tr.winner:visible")).to_contain_text("3 ★ winner")
    page.click("#more")
    assert shown_trials(page)[-5:] == [0, 1, 3, 2, 34]
    page.get_by_role("button", name="failed 1").click()
    assert shown_trials(page) == [34]


def test_failed_trials_are_drawn_apart_and_a_missing_chart_is_explained(page):
    page.goto(report_of(searched("keep_baseline", schema="text")))
    expect(page.locator("#verdict")).to_contain_text("Trial 2 was tested, and did not beat it")
    expect(page.locator("#next")).to_contain_text("nothing to export")
    expect(figure(page, "Learning rate")).to_contain_text("There is no chart, since")
    rates = figure(page, "learning_rate of adam")
    expect(rates.locator(".xy2 .point")).to_have_count(3)
    expect(rates.locator(".xy .point")).to_have_count(3)
    band, axis = (rates.locator(f".{name} .scatterlayer").bounding_box() for name in ("xy2", "xy"))
    assert band["y"] + band["height"] < axis["y"]


def test_from_the_list_to_the_winners_file_with_only_controls_that_work(page):
    store = searched("improved")
    add_trial(new_store(name=NAME), 4.0, momentum=1 - 0.02180000000000004)
    Path("studies/empty").mkdir()
    Path("studies/empty/study.log").touch()
    with served() as address:
        page.goto(address)
        expect(page.locator("tr", has_text="empty")).to_contain_text("unreadable")
        expect(page.locator("tr", has_text="space")).to_contain_text(
            re.compile(r"improved.*3\.21", re.S)
        )
        expect(page.locator("#compare")).to_be_disabled()
        for box in page.get_by_role("checkbox").all():
            box.check()
        page.click("#compare")
        momentum = page.locator("#winners tr", has_text="momentum").locator("td").first
        expect(momentum).to_have_text("0.9782")
        wait_for_figures(page)

        page.get_by_role("link", name="space", exact=True).click()
        assert (
            downloaded(page, "Download trials.csv")
            == command("show", "space", "--format", "csv").stdout
        )
        report_of(store)
        assert downloaded(page, "Download the report") == Path("report.html").read_text()

        # Trial 1 leads the search, but the winner is trial 2.
        page.click("#change h2 a")
        expect(page.locator("h1")).to_have_text("Trial 2 ★ winner")
        page.wait_for_load_state()
        exported = command("export", "space").stdout
        assert (
            copied(page, "Copy the config") == downloaded(page, "Download the config") == exported
        )
        page.goto(page.url.removesuffix("2") + "3")
        expect(page.locator("#ending")).to_contain_text("OSError: no data")


def test_watching_a_run_through_ctrl_c_to_its_verdict(project, page):
    # With a time limit of its own, an interrupted trial is never taken for one that hung.
    train = "{python: train.py:objective, trial_timeout: 900}"
    space = project("trials: 12\nworkers: 1\nsampler: random", GATED, train)
    with served() as address:
        with started("run", space) as run:
            page.goto(address)
            page.get_by_role("link", name="space", exact=True).click()
            expect(page.locator("#verdict")).to_contain_text("Searching: 2 of 12 done")
            expect(page.locator("#progress")).to_contain_text(re.compile("left in|expected to"))
            study_url = page.url

            page.locator("tr[data-state=running] a").click()
            points = figure(page, "Learning curves").locator(".trace").first.locator(".point")
            expect(points).to_have_count(1)
            Path("go-1").touch()
            expect(points).to_have_count(2)
            expect(page.locator("#log")).to_contain_text("at step 2")

            page.goto(study_url)
            run.send_signal(signal.SIGINT)
            assert run.wait() == 130
        expect(page.locator("#verdict strong")).to_have_text("Interrupted")
        expect(page.locator("tr[data-state=running]")).to_have_count(0)
        expect(page.locator("#next")).to_contain_text("opt-hpo run space.yaml --trials 12")
        assert "<strong>Interrupted" in Path("studies/space/report.html").read_text()

        page.get_by_role("button", name="trial", exact=True).click()
        Path("go-2").touch()
        Path("go-3").touch()
        with started("run", space) as run:
            assert run.wait() == 0
        expect(page.locator("#verdict strong")).to_have_text("Adopt the winner")
        assert not re.search("unconfirmed|Running|Interrupted", page.inner_text("main"))
        assert shown_trials(page) == list(range(12))

        resumed = next(
            trial
            for trial in json.loads(command("show", "space", "--format", "json").stdout)["trials"]
            if trial["trial"] == 2
        )
        page.goto(f"{study_url}/trials/2")
        expect(page.locator("#ending")).to_contain_text(f"after {resumed['seconds']:.1f} s")


def test_a_failed_baseline_shows_its_error_and_the_next_step(project, page):
    space = project("", "def objective(trial):\n    raise OSError('no such table')\n")
    with pytest.raises(hpo.RunError):
        hpo.run(space, quiet=True)
    page.goto(Path("studies/space/report.html").resolve().as_uri())
    expect(page.locator("#verdict strong")).to_have_text("The run failed")
    expect(page.locator("#verdict .error")).to_contain_text("no such table")
    expect(page.locator("#next")).to_contain_text("studies/space/trials/0/log.txt")


def test_an_open_tab_keeps_its_study_through_a_restart_and_a_rerun(page):
    folder = searched("improved").folder
    with served(folder) as address:
        page.goto(address)
    expect(page.locator("#connection")).to_be_visible()
    folder.rename("studies/space.1")
    add_trial(new_store(), 7.0)
    with served(folder, port=urlsplit(address).port):
        expect(page.locator("h1")).to_have_text("space.1")
        expect(page.locator("#connection")).to_be_hidden()
        expect(page.locator("#next")).to_contain_text("export studies/space.1 --in-place")


def test_on_a_phone_the_verdict_is_in_view_and_the_page_scrolls(finished, new_page):
    page = new_page(color_scheme="dark", **PHONE)
    with served(finished.folder) as address:
        page.goto(address)
        study_url = page.url
        expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)
        for url in (f"{address}studies", f"{study_url}/trials/1", report_of(finished)):
            page.goto(url)
            wait_for_figures(page)
            assert page.evaluate("document.documentElement.scrollWidth") == 360

    # A swipe that starts on a chart.
    plot = page.locator(".plot").first
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    before = page.evaluate("scrollY")
    session = page.context.new_cdp_session(page)
    touches = [("touchStart", 330), *[("touchMove", y) for y in range(310, 100, -20)]]
    for kind, y in touches:
        session.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    until(lambda: page.evaluate("scrollY") > before + 50, PATIENCE_SECONDS)


def test_with_a_token_the_pages_follow_the_study_and_copy_over_plain_http(new_page):
    store = searched()
    page, stranger = new_page(), new_page()
    # This spelling of loopback is not known as such, so it gets a token and yet exposes nothing.
    with served("--host", "127.1") as address:
        address = address.replace("127.1", REMOTE_NAME)
        assert stranger.goto(address.partition("?")[0]).status == 401
        page.goto(address)
        assert "token" not in page.url
        assert not page.evaluate("isSecureContext")
        store.finish(6, Outcome("complete", 0.125))
        expect(page.locator("#verdict")).to_contain_text("0.125")
        page.get_by_text("Copy the diff").click()
        expect(page.locator("#toast")).to_be_visible()
        page.evaluate("document.querySelector('dialog').showModal()")
        page.locator("textarea").evaluate("field => field.readOnly = false")
        page.locator("textarea").press("Control+V")
        expect(page.locator("textarea")).to_have_value(command("export", "space", "--diff").stdout)


def test_copying_in_firefox():
    firefox, geckodriver = shutil.which("firefox"), shutil.which("geckodriver")
    if not (firefox and geckodriver):
        pytest.skip("there is no firefox with a geckodriver on PATH")
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    options.binary_location = str(Path(firefox).resolve())
    with webdriver.Firefox(options, webdriver.FirefoxService(geckodriver)) as driver:
        driver.get(report_of(searched("improved")))
        driver.find_element("xpath", "//button[.='Copy the diff']").click()
        until(
            lambda: driver.execute_script("return toast.textContent") == "Copied.", PATIENCE_SECONDS
        )
        field = driver.execute_script(
            "return document.body.appendChild(document.createElement('textarea'))"
        )
        field.send_keys(Keys.CONTROL, "v")
        assert field.get_property("value") == command("export", "space", "--diff").stdout
