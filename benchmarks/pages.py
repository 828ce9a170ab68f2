"""How fast the pages of a large study open, and whether watching a run slows it.

    python benchmarks/pages.py

It needs `chromium` on the PATH and the `dev` extra, and takes under two minutes.
"""

import contextlib
import json
import math
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from hpo.job import Outcome
from hpo.search.records import Confirmation, Record
from hpo.study.store import Store

TRIALS = 5000
CURVE_POINTS = 20
TARGET_SECONDS = 2.0
WATCHED_TRIALS = 60
PAIRS_OF_RUNS = 3

CLI = [sys.executable, "-m", "hpo"]
SPACE = "steps: 100\nsampler: random\nconfirm: false\nworkers: 1\n"
SPACE += "train: {python: train.py:objective}"
TRAINER = """
import math
import hpo

def objective(trial):
    peak = hpo.learning_rates(trial.config, trial.steps).max()
    for step in range(10, 101, 10):
        sum(range(400_000))  # Keeps a core busy, as training does.
        trial.report(step, 100 / step)
    return 1 + (math.log10(peak) + 2) ** 2
"""

IS_OPEN = "() => document.querySelector('.scatterlayer .trace')"
"""A page counts as open once its first chart is drawn. Its text is all there by then."""
OPEN_THE_STUDY_ONCE_LISTED = """
() => document.addEventListener("page-updated", () => document.querySelector("tbody a")?.click())
"""
IS_DRAWN = "() => !document.querySelector('.plot:not(:has(.cartesianlayer))')"


def run(folder: Path, studies: str) -> float:
    """Runs a small study, and gives the seconds that it took."""
    began = time.monotonic()
    command = [*CLI, "run", "space.yaml", "--trials", str(WATCHED_TRIALS), "--studies", studies]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.monotonic() - began


def enlarge(small: Path, large: Path) -> None:
    """Makes a study of many trials, which repeat the settings of a real one with new curves."""
    source = Store(small)
    large.parent.mkdir()
    store = Store.create(large, large.name, source.setup, source.base_text)
    rng = random.Random(0)
    for number in range(TRIALS):
        index = number % len(source.records)
        model, stock = source.records[index], source.optuna_trials[index]
        record = Record(number, model.settings, model.changes, model.rates)
        store.add(record, stock.params, stock.distributions)
        value = (model.value or 9) + rng.random()
        steps = [100 * (point + 1) // CURVE_POINTS for point in range(CURVE_POINTS)]
        curve = [(step, value + math.log(100 / step)) for step in steps]
        store.finish(number, Outcome("complete", value, curve, seconds=1.0))
    store.confirmation = Confirmation("improved", reason="it is made up", trial=1, trials=TRIALS)


@contextlib.contextmanager
def served(studies: Path) -> Iterator[str]:
    command = [*CLI, "dashboard", "--port", "0", "--studies", str(studies)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as dashboard:
        try:
            yield dashboard.stdout.readline().strip()
        finally:
            dashboard.terminate()


def time_page(browser: Browser, name: str, url: str) -> str:
    """Opens a page with an empty cache, prints how long that took, and gives its final address."""
    with browser.new_context() as context:
        page = context.new_page()
        began = time.monotonic()
        page.goto(url, wait_until="commit")
        page.wait_for_selector(".verdict")
        readable = time.monotonic() - began
        page.wait_for_function(IS_OPEN)
        opened = time.monotonic() - began
        page.wait_for_function(IS_DRAWN)
        drawn = time.monotonic() - began
        seconds = {"verdict": readable, "open": opened, "all_charts": drawn}
        figures = {f"{moment}_seconds": round(value, 2) for moment, value in seconds.items()}
        print(json.dumps({"page": name, **figures, "meets_target": opened <= TARGET_SECONDS}))
        return page.url


def time_pages(browser: Browser, folder: Path) -> None:
    run(folder, "small")
    study = folder / "large/space"
    enlarge(folder / "small/space", study)
    subprocess.run([*CLI, "report", study], check=True, capture_output=True)
    with served(study.parent) as address:
        url = time_page(browser, "study, from a dashboard that has just started", address)
        time_page(browser, "study", url)
        time_page(browser, "trial", f"{url}/trials/{TRIALS - 1}")
    time_page(browser, "report", (study / "report.html").as_uri())


def time_watching(browser: Browser, folder: Path) -> None:
    """Runs the same study in turns with nobody watching, and with its page open."""
    alone, watched = [], []
    for pair in range(PAIRS_OF_RUNS):
        alone.append(run(folder, f"alone-{pair}"))
        with served(folder / f"watched-{pair}") as address, browser.new_context() as context:
            page = context.new_page()
            page.goto(address)
            page.evaluate(OPEN_THE_STUDY_ONCE_LISTED)
            watched.append(run(folder, f"watched-{pair}"))
            page.wait_for_selector("#trials tr")
    for name, seconds in (("alone", alone), ("watched", watched)):
        print(json.dumps({"run": name, "median_seconds": round(statistics.median(seconds), 2)}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        project = Path(scratch)
        (project / "space.yaml").write_text(SPACE)
        (project / "train.py").write_text(TRAINER)
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        time_pages(chromium, project)
        time_watching(chromium, project)
