import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import optuna
import pytest
from support import CLI, OBJECTIVE, PIPELINE, ROOT, cli, until

import hpo
from hpo.study.store import Store

FOLDER = Path("studies/space")
SLOW = OBJECTIVE.replace(
    "    peak =",
    '    print(os.getpid(), trial.dir.name, file=open("began", "a"), flush=True)\n    time.sleep(0.05)\n    peak =',
).replace("import math", "import os, time, math")


def run(space, trials, **options):
    return hpo.run(space, trials, quiet=True, **options)


def began():
    return (
        [line.split() for line in Path("began").read_text().splitlines()]
        if Path("began").exists()
        else []
    )


def values(folder=FOLDER):
    return {record.number: record.value for record in Store(folder).finished}


def test_trials_is_a_total_and_a_resumed_study_equals_a_whole_one(project):
    space = project()
    assert run(space, 6).summary["trials"]["complete"] == 6
    resumed, whole = run(space, 12), run(space, 12, studies="other")
    assert values() == values(whole.folder)
    assert (resumed.verdict, resumed.best_config) == ("improved", whole.best_config)
    journal = (FOLDER / "study.log").read_bytes()
    assert run(space, 12).best_config == whole.best_config
    assert (FOLDER / "study.log").read_bytes() == journal


def test_stock_optuna_opens_the_journal(project):
    result = run(project(), 8)
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(FOLDER / "study.log"))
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
        assert "unconfirmed" in cli("show", space).stdout
        first.send_signal(signal.SIGINT)
    assert first.returncode == 130
    assert (FOLDER / "best.config").exists()


def test_a_torn_journal_is_mended(project):
    run(project("confirm: false"), 5)
    whole = (FOLDER / "study.log").read_bytes()
    for cut in random.Random(0).sample(range(len(whole) // 2, len(whole)), 3):
        (FOLDER / "study.log").write_bytes(whole[:cut])
        assert len(values()) <= 5
        assert len(run("space.yaml", 6).trials) == len(values()) == 6


def test_a_full_disk_stops_the_run_and_it_resumes_whole(project):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    assert (
        "cannot write to studies/space: File too large"
        in cli("run", project(), status=1, preexec_fn=limited).stderr
    )
    kept = values()
    assert run("space.yaml", 20).summary["trials"]["complete"] == 20
    assert {} != kept.items() <= values().items()


def test_a_native_abort_fails_one_trial(project):
    objective = OBJECTIVE.replace(
        "    peak =", '    if trial.dir.name == "2": __import__("os").abort()\n    peak ='
    )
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
    assert len(set(new["value"]) - set(fitting["value"])) == 1
    assert len(values(Path("studies/space.1"))) == 20


def test_the_timeout_covers_confirmation(project):
    result = run(project("", SLOW.replace("0.05", "0.15")), 10_000, timeout=8)
    assert result.verdict == "improved"
    assert len(result.trials) + 2 * result.summary["confirmation"]["seeds"] < 8 / 0.15


def test_proxy_runs_are_short_and_the_winner_is_judged_at_full_length(project):
    objective = OBJECTIVE.replace(
        "    peak =",
        '    print(trial.steps, trial.config.steps, file=open("steps", "a"))\n    peak =',
    )
    result = run(project("proxy_steps: 10\nsearch: {schedule: cosine_decay}", objective), 6)
    assert Path("steps").read_text().splitlines() == ["10 10"] * 6 + ["100 100"] * 8
    assert "total_steps: 10" in result.best_config
    assert hpo.learning_rates(hpo.Config(result.best_config), 100)[50] > 0


def test_a_study_of_format_1_opens():
    folder = ROOT / "tests/fixtures/format-1"
    assert cli("export", folder).stdout == (folder / "best.config").read_text() != PIPELINE
    assert cli("show", folder, "--format", "csv").stdout == (folder / "trials.csv").read_text()
