"""`improved` is said only of a real gain, whatever happens to the runs."""

import json
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import CLI, cli, until

PLAIN = 'print(f"auc = {0.9 - miss:.4f}")\n'
SEEDED_NOISE = 'print("auc =", random.Random(text[text.index("train_config"):]).gauss(0.75, 0.01))'


def attempts(name):
    return Path("attempts").read_text().split().count(name)


def test_a_trainer_that_seeds_itself_is_not_improved_by_noise(study):
    """`tests/search/test_verdict.py` measures the rate over a thousand studies."""
    verdicts = [study(SEEDED_NOISE, "--seed", seed, trials=8).verdict for seed in range(6)]
    assert verdicts.count("improved") <= 1


def test_a_gain_that_repeats_exactly_is_confirmed(study):
    found = study(PLAIN)
    assert found.verdict == "improved"
    assert found.rate == pytest.approx(0.003, rel=0.5)
    low, high = found.summary["confirmation"]["interval"]
    assert 0 < low < high
    assert f"learning_rate: {found.rate}" in (found.folder / "best.config").read_text()
    assert (found.summary["confirmation"]["runs"], found.summary["mattered"]) == (
        4,
        {"learning_rate": 1},
    )
    best = (found.folder / "best.config").read_text()
    assert best == study.config.replace("0.0001", str(found.rate))


def test_the_verdict_says_which_other_metric_got_worse(study):
    others = "val_recall = {0.5 + 5 * miss:.4f} val_mae = {0.2 + miss:.4f}"
    found = study(f'print(f"val_auc = {{0.9 - miss:.4f}} {others}")', trials=10)
    assert "What mattered: learning_rate (100%)." in found.printed
    assert re.search(r"Other metrics: \w*recall 0.71\d+ -> 0.5\d*, \w*mae 0.24", found.printed)
    assert re.search(r"Clearly worse than with your config: \w*recall\.\n", found.printed)
    assert [each["is_worse"] for each in found.summary["confirmation"]["other_metrics"]] == [
        True,
        False,
    ]


def test_equal_runs_prove_nothing_about_a_setting_that_neighbours_cannot_move(study):
    script = 'print("auc =", random.Random(re.search(r"units: (\\d+)", text)[1]).random())'
    found = study(
        script,
        config=study.config + "units: 1",
        block=[],
        search={"units": list(range(1, 9))},
        trials=8,
    )
    assert found.verdict == "inconclusive"
    assert "use the seed" in found.printed


@pytest.mark.parametrize(
    "death", ["os.kill(os.getpid(), signal.SIGKILL)", "os.kill(os.getpid(), 15)", "sys.exit(137)"]
)
def test_a_run_that_is_killed_is_made_again(study, death):
    found = study(f"if attempt() == 1: {death}\n{PLAIN}", trials=4)
    assert (found.verdict, found.summary["trials"]["complete"]) == ("improved", 4)


@pytest.mark.parametrize(
    "mishap", ['sys.exit("lost the database")', 'print("step 1 auc = 0.1"); sys.exit()']
)
def test_a_confirmation_run_that_crashes_or_ends_early_is_made_again(study, mishap):
    script = f'if is_confirming and attempt() == 1: {mishap}\nprint("step 600", end=" ")\n{PLAIN}'
    assert study(script, trials=4).verdict == "improved"


def test_a_trial_that_is_always_killed_is_given_up(study):
    found = study(
        f'if name == "2" and attempt(): os.kill(os.getpid(), 9)\n{PLAIN}', trials=4, confirm=False
    )
    assert (found.summary["trials"]["failed"], attempts("2")) == (1, 3)
    assert "killed 3 times" in found.said


def test_kills_in_confirmation_leave_the_verdict_open(study):
    script = 'if is_confirming and rate > 0.001 and not os.path.exists("calm"):\n'
    script += f"    os.kill(os.getpid(), 9)\n{PLAIN}"
    assert study(script, trials=4, status=1).verdict == "unconfirmed"
    Path("calm").touch()
    assert study(script, trials=4).verdict == "improved"


@pytest.mark.parametrize(
    "crash",
    [
        'print("best loss so far: inf"); sys.exit("MemoryError")',
        'print("best loss so far: nan"); sys.exit(3)',
        'print("loss scale: inf, skipping"); os.abort()',
        'print("checking that no model diverged"); raise OSError("disk quota exceeded")',
    ],
)
def test_a_crash_is_not_divergence(study, crash):
    found = study(f'if name == "0": {crash}\n{PLAIN}', status=1)
    assert "the baseline did not finish" in found.said
    assert found.summary["trials"] == {"complete": 0, "stopped": 0, "diverged": 0, "failed": 1}


@pytest.mark.parametrize(
    "ending",
    [
        'raise RuntimeError("Graph execution error:\\n\\nTensor had NaN values")',
        'print("loss = nan"); sys.exit("bye")',
    ],
)
def test_an_error_about_a_nan_is_divergence(study, ending):
    found = study(f'if name == "1": {ending}\n{PLAIN}', trials=2, confirm=False)
    assert found.summary["trials"]["diverged"] == 1


def test_a_run_that_gives_up_cannot_win(study):
    found = study(
        'print("step 10 auc = 0.99" if rate > 0.01 else f"step 600 auc = {0.9 - miss:.4f}")'
    )
    assert found.verdict == "improved"
    assert found.rate < 0.01
    assert "it ended at step 10 of 600" in cli("show", "space").stdout


def test_a_timeout_of_a_few_runs_still_ends_with_a_verdict(study):
    found = study(f"time.sleep(0.7)\n{PLAIN}", "--timeout", 9, trials=1000)
    assert found.verdict == "improved"


def test_a_trial_that_hangs_takes_neither_the_verdicts_time_nor_a_resumed_runs(study):
    script = f'if name == "3" and attempt(): time.sleep(600)\n{PLAIN}'
    assert study(script, "--timeout", 7).verdict == "improved"
    assert study(script).summary["trials"] == {
        "complete": 11,
        "stopped": 1,
        "diverged": 0,
        "failed": 0,
    }
    assert attempts("3") == 1


@pytest.mark.parametrize(("ending", "runs"), [(signal.SIGINT, 1), (signal.SIGKILL, 2)])
def test_a_trial_that_hung_does_not_hang_the_resumed_study(study, ending, runs):
    script = f'if name == "2" and attempt(): time.sleep(600)\n{PLAIN}'
    study(script, trials=2, confirm=False)
    with subprocess.Popen(
        [*CLI, "run", "space.yaml", "--trials", "4"], stderr=subprocess.DEVNULL
    ) as run:
        until(Path("attempts").exists)
        time.sleep(3 if ending == signal.SIGINT else 0)
        run.send_signal(ending)
    found = study(script, trials=4, confirm=False)
    assert (found.summary["trials"]["complete"], attempts("2")) == (3, runs)
    assert "it hung" in cli("show", "space").stdout


def test_more_workers_give_the_same_trials_and_the_same_winner(study):
    def trials(workers):
        script = f"time.sleep(random.random() / 20)\n{PLAIN}"
        study(script, "--workers", workers, "--studies", workers, trials=32, confirm=False)
        rows = json.loads(cli("show", f"{workers}/space", "--format", "json").stdout)["trials"]
        return [row | {"seconds": 0} for row in rows]

    assert trials(1) == trials(12)
