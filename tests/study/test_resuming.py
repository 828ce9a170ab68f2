"""A real run goes on after an interruption, and keeps what still holds."""

import os
import random
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import optuna
import pytest
from in_process import command
from support import CLI, OBJECTIVE, PIPELINE, ROOT, cli, until

import hpo
from hpo.study.store import Store

FOLDER = Path("studies/space")
JOURNAL = FOLDER / "study.log"


def objective_that_first(*statements):
    """The instant objective, with some statements at its start."""
    start = "".join(f"    {statement}\n" for statement in statements)
    return "import os, time\n" + OBJECTIVE.replace("    peak =", f"{start}    peak =")


SLOW = objective_that_first(
    'print(os.getpid(), trial.dir.name, file=open("began", "a"), flush=True)', "time.sleep(0.05)"
)


def run(space, trials, **options):
    return hpo.run(space, trials, quiet=True, **options)


def began():
    """The process id and the name of each run of `SLOW` so far."""
    if not Path("began").exists():
        return []
    return [line.split() for line in Path("began").read_text().splitlines()]


def values(folder=FOLDER):
    return {record.number: record.value for record in Store(folder).finished}


def test_trials_is_a_total_and_a_resumed_study_equals_a_whole_one(project):
    space = project()
    assert run(space, 6).summary["trials"]["complete"] == 6
    resumed, whole = run(space, 12), run(space, 12, studies="other")
    assert values() == values(whole.folder)
    assert (resumed.verdict, resumed.best_config) == ("improved", whole.best_config)
    journal = JOURNAL.read_bytes()
    assert run(space, 12).best_config == whole.best_config
    assert JOURNAL.read_bytes() == journal


def test_stock_optuna_opens_the_journal(project):
    result = run(project(), 8)
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(JOURNAL))
    )
    study = optuna.load_study(study_name=None, storage=storage)
    assert (len(study.trials), study.best_value) == (8, result.trials["value"].min())
    assert "optimizer" in study.best_params


def test_kills_lose_and_repeat_nothing(project):
    space, rng, finished = project("trials: 30", SLOW), random.Random(0), {}
    for victim in ("coordinator", "worker", "coordinator", "coordinator"):
        before = len(began())
        with subprocess.Popen(
            [*CLI, "run", space], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            until(lambda before=before: len(began()) > before)
            time.sleep(rng.uniform(0, 0.15))
            if victim == "worker":
                os.kill(int(began()[-1][0]), signal.SIGKILL)
                count = len(began())
                until(lambda count=count: len(began()) > count + 1)
            process.kill()
        assert not {int(name) for _, name in began()[before:]} & finished.keys()
        assert finished.items() <= values().items()
        finished = values()
    assert 0 < len(finished) < 30
    assert run(space, 30).summary["trials"] == {
        "complete": 30,
        "stopped": 0,
        "diverged": 0,
        "failed": 0,
    }


def test_a_second_run_is_refused_while_show_works(project):
    space = project("trials: 1000", SLOW)
    with subprocess.Popen([*CLI, "run", space], stderr=subprocess.DEVNULL) as first:
        until(lambda: len(began()) > 2)
        assert "in use by another run" in cli("run", space, status=2).stderr
        assert "unconfirmed" in command("show", space).stdout
        first.send_signal(signal.SIGINT)
    assert first.returncode == 130
    assert (FOLDER / "best.config").exists()


def test_a_torn_journal_loses_only_the_trials_after_the_tear(project):
    run(project("confirm: false"), 5)
    whole, all_values = JOURNAL.read_bytes(), values()
    # A trial is finished by the line that gives its state and its value.
    last_lines = list(re.finditer(rb'(?m)^\{"op_code":6,.*\n', whole))
    assert len(last_lines) == 5
    tears = [
        (last_lines[1].end() + 9, 2),
        (last_lines[3].start() + 9, 3),
        (last_lines[4].end() - 1, 4),
    ]
    for length, kept in tears:
        JOURNAL.write_bytes(whole[:length])
        assert values() == {number: all_values[number] for number in range(kept)}
        assert len(run("space.yaml", 5).trials) == 5
        assert values() == all_values


def test_a_full_disk_stops_the_run_and_it_resumes_whole(project):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    assert (
        "cannot write to studies/space: File too large"
        in cli("run", project(), status=1, preexec_fn=limited).stderr
    )
    kept = values()
    assert 0 < len(kept) < 20
    assert run("space.yaml", 20).summary["trials"]["complete"] == 20
    assert kept.items() <= values().items()


def test_a_native_abort_fails_one_trial(project):
    objective = objective_that_first('if trial.dir.name == "2": os.abort()')
    assert run(project("confirm: false", objective), 5).summary["trials"] == {
        "complete": 4,
        "stopped": 0,
        "diverged": 0,
        "failed": 1,
    }


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("pipeline.config", "0.0001", "0.0002"),
        ("pipeline.config", "num_steps: 100", "num_steps: 200"),
        ("train.py", "return 1", "return 2"),
        ("space.yaml", "metric: loss", "metric: auc"),
    ],
)
def test_results_that_cannot_be_compared_are_kept_apart(project, write, file, old, new):
    run(project("metric: loss\nconfirm: false"), 4)
    before = values()
    write(file, Path(file).read_text().replace(old, new))
    assert len(run("space.yaml", 2).trials) == 2
    assert values(Path("studies/space.1")) == before


def test_a_changed_range_carries_over_the_trials_that_still_fit(project):
    old = run(project("confirm: false\nsampler: random"), 20).trials
    fitting = old[old["optimizer"].isin(["adam", "adagrad"]) & (old["learning_rate"] <= 0.05)]
    search = "search: {optimizer: [adagrad, adam], learning_rate: {high: 0.05}}"
    new = run(project(f"confirm: false\n{search}"), len(fitting) + 1).trials
    assert 1 < len(fitting) < 20
    carried_over = new[new["trial"] < len(fitting)]
    assert list(carried_over["value"].dropna()) == list(fitting["value"].dropna())
    assert len(set(new["value"]) - set(fitting["value"])) == 1
    assert len(values(Path("studies/space.1"))) == 20


def test_the_timeout_covers_confirmation(project):
    objective = objective_that_first(
        'print(time.monotonic(), trial.dir.name, file=open("began", "a"), flush=True)',
        "time.sleep(0.15)",
    )
    space = project("", objective)
    deadline = time.monotonic() + 8
    assert run(space, 10_000, timeout=8).verdict == "improved"
    last_start, last_name = began()[-1]
    assert "seed" in last_name
    assert float(last_start) < deadline


def test_proxy_runs_are_short_and_the_winner_is_judged_at_full_length(project):
    objective = objective_that_first(
        'print(trial.steps, trial.config.steps, file=open("steps", "a"))'
    )
    result = run(project("proxy_steps: 10\nsearch: {schedule: cosine_decay}", objective), 6)
    assert (
        Path("steps").read_text().splitlines()
        == ["10 10"] * 6 + ["100 100"] * result.summary["confirmation"]["runs"]
    )
    assert re.findall(r"total_steps: (\d+)", result.best_config) == ["100"]
    assert hpo.learning_rates(hpo.Config(result.best_config), 100)[50] > 0


def test_a_study_of_format_1_opens():
    folder = ROOT / "tests/fixtures/format-1"
    assert command("export", folder).stdout == (folder / "best.config").read_text() != PIPELINE
    assert command("show", folder, "--format", "csv").stdout == (folder / "trials.csv").read_text()
