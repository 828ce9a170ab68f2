"""The words in which the terminal shows a study and a run."""

import dataclasses

import pytest
from stores import COMPARISON, EDGE, SETUP, add_trial, confirm, new_store, searched

from hpo.job import Outcome
from hpo.space.file import SpaceFile
from hpo.space.space import Space
from hpo.study.view import view_of
from hpo.views.terminal import space, summary, words
from hpo.views.terminal.progress import Progress

GAIN = "loss 5.25 -> 2.0354 on 4 fresh seeds: a gain of 3.21 (90% interval 3 to 3.43)."
STAND_IN = "This result is for the built-in mlp, which stood in for the config's own model."


def verdict_lines(store):
    return summary.verdict(view_of(store)).plain.splitlines()


@pytest.mark.parametrize(
    ("verdict", "meaning"),
    [
        ("improved", "trial 2 beats the baseline."),
        ("inconclusive", "trial 2 is ahead of the baseline, but within the noise."),
        ("keep_baseline", "your config stays as it is."),
    ],
)
def test_a_verdict_gives_its_comparison(verdict, meaning):
    tested = "Trial 2 was tested, and did not beat it. " if verdict == "keep_baseline" else ""
    assert verdict_lines(searched(verdict)) == [f"{verdict}: {meaning}", tested + GAIN]


def test_a_verdict_without_a_comparison_gives_its_reason():
    store = searched()
    confirm(store, "inconclusive", reason="the runs were all equal", trial=2)
    assert verdict_lines(store) == [
        "inconclusive: trial 2 is ahead of the baseline, but that is not proven.",
        "Why: the runs were all equal.",
    ]


def test_a_verdict_names_unseen_rows_and_a_stand_in():
    store = searched(stand_in="mlp")
    comparison = dataclasses.replace(COMPARISON, unseen_rows=True)
    confirm(store, "improved", comparison=comparison, trial=2)
    _, gain, stand_in = verdict_lines(store)
    assert "on 4 fresh seeds and rows that the search never saw: a gain" in gain
    assert stand_in == STAND_IN


@pytest.mark.parametrize(
    ("sign", "meaning"),
    [
        (1, "trial 1 was best in the search, but has not been tested on fresh runs."),
        (-1, "no trial has beaten your config so far."),
    ],
)
def test_without_confirmation_the_best_of_the_search_is_named(sign, meaning):
    assert verdict_lines(searched(sign=sign)) == [f"unconfirmed: {meaning}"]


def test_a_study_without_a_result_says_what_went_wrong_first():
    store = new_store()
    assert summary.facts(view_of(store)) == ["Trials: none finished."]
    add_trial(store, Outcome("diverged", reason="the metric was nan\nat step 3"))
    add_trial(store, Outcome("failed", reason="no data"))
    assert summary.closing(view_of(store)).plain.splitlines() == [
        "Trials: 1 diverged, 1 failed.",
        "The first to go wrong: the metric was nan",
        "unconfirmed: no trial is complete.",
    ]
    add_trial(store, 0.5)
    assert summary.facts(view_of(store))[0].endswith("In the search, loss none -> 0.5.")


def test_a_run_closes_with_the_diff_the_facts_and_the_verdict():
    view = view_of(searched("improved"))
    assert summary.closing(view).plain.removeprefix(view.diff).splitlines() == [
        "",
        "Trials: 3 complete, 1 stopped, 1 diverged, 1 failed. In the search, loss 5 -> 2.",
        f"On an edge: {EDGE}. A wider range in search may do better.",
        "improved: trial 2 beats the baseline.",
        GAIN,
    ]


def test_the_table():
    assert summary.table(view_of(searched())).splitlines() == [
        "trial  state     loss  seconds  settings",
        "1      complete  1     1.5      adam constant 0.01",
        "2      complete  2     1.5      adam constant 0.02 beta1=0.8",
        "0      complete  5     1.5      adam constant 0.0001 (baseline)",
        "5      stopped         0.0      adam constant 0.05 (it was behind)",
        "4      diverged        0.0      adam constant 0.04 (the metric was nan)",
        "3      failed          0.0      adam constant 0.03 (OSError: no data)",
    ]


def test_a_named_trial_comes_with_its_caveats():
    view = view_of(searched(stand_in="mlp"))
    caveats = [summary.caveats(view, trial) for trial in view.trials]
    assert caveats[1] == [STAND_IN]
    assert caveats[4] == [STAND_IN, "Trial 4 did not complete: it is diverged."]
    assert caveats[6] == [STAND_IN, "Trial 6 did not complete: it is unfinished."]


def test_a_trainers_text_cannot_drive_the_terminal():
    store = new_store()
    add_trial(store, Outcome("failed", reason="\x1b[2Jgone\x07\x9b"))
    view = view_of(store)
    assert summary.table(view).endswith("([2Jgone)")
    assert "wrong: [2Jgone\n" in summary.closing(view).plain


@pytest.mark.parametrize(
    ("value", "shown"),
    [(0.123456789, "0.12346"), (1234567.0, "1234600"), (1e-7, "1e-07"), (0.0, "0"), (None, "")],
)
def test_numbers_have_five_digits(value, shown):
    assert words.number(value) == shown


def test_a_trial_without_a_tuned_block_is_named_by_its_fields():
    assert words.brief({"net.width": 8, "net.dropout": 0.25}) == "net.width=8 net.dropout=0.25"


def test_progress_outside_a_terminal_is_a_line_for_each_trial(capsys, project):
    length = SpaceFile(project()).length
    records = searched().records
    with Progress("loss", quiet=False) as progress:
        progress.begin(dataclasses.replace(SETUP, proxy_steps=10, device="CPU"), length)
        progress.phase("Searching", done=1, total=5)
        for record in records[:4]:
            progress.finished(f"trial {record.number}", record, record.outcome, records[1])
        progress.phase("Testing the winner", done=8, total=8)
    assert capsys.readouterr().err.splitlines() == [
        "Minimizing loss after 10 steps (in full, 100), up to 2 at a time. Device: CPU.",
        "Searching: 4 to run.",
        "trial 0   loss 5           1.5 s  adam constant 0.0001  (baseline)",
        "trial 1   loss 1           1.5 s  adam constant 0.01  (best)",
        "trial 2   loss 2           1.5 s  adam constant 0.02",
        "trial 3   failed           0.0 s  adam constant 0.03: OSError: no data",
    ]


def test_a_space_says_which_choices_a_setting_is_for(project):
    search = "search: {optimizer: [adam, adagrad], schedule: [constant, cosine_decay], beta2: 0.99}"
    baseline, *rest = space.lines(Space(SpaceFile(project(search))))
    assert baseline == "Baseline: adam constant 0.0001, for 100 steps."
    by_name = {line.split()[0]: line for line in rest}
    assert by_name["warmup"].endswith("  (for cosine_decay)")
    assert by_name["adam.beta2"].endswith("0.99 (pinned)")
    assert "(for" not in by_name["optimizer"] + by_name["adam.learning_rate"]


def test_progress_in_a_terminal_keeps_only_the_lines_worth_reading(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    records = searched().finished
    progress = Progress("loss", quiet=False)
    for record in records:
        progress.finished(f"trial {record.number}", record, record.outcome, records[1])
    kept = [line.split()[1] for line in capsys.readouterr().err.splitlines()]
    assert kept == ["0", "1", "3"]


def test_quiet_progress_prints_nothing(capsys):
    with Progress("loss", quiet=True) as progress:
        progress.phase("Searching", done=0, total=5)
        progress.say("a note")
    assert capsys.readouterr() == ("", "")
