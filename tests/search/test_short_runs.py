"""Searching on short runs: the check against whole ones, and what follows if it fails."""

import dataclasses
import math

import pytest

from hpo.job import Outcome

KEYS = {"trials": 48, "proxy_steps": 25, "sampler": "auto", "stopping": "none"}


def overfitting(simulated):
    """Short runs like the highest rate, and whole runs like 0.001."""

    def train(job):
        best_rate = 0.001 if job.steps == 100 else 1.0
        outcome = simulated.train(job, seconds=job.steps)
        loss = 1 + math.log10(simulated.rate_of(job) / best_rate) ** 2
        return dataclasses.replace(outcome, value=loss)

    return train


def test_short_runs_that_agree_go_on_and_take_a_share_of_the_rows(simulated):
    study = simulated.study(**KEYS).run()
    assert [job.steps for job in study.jobs[:12]] == [25] * 8 + [100] * 3 + [25]
    assert {(job.steps, job.row_share) for job in study.jobs} == {(25, 0.25), (100, 1.0)}
    assert (study.verdict, len(study.states)) == ("improved", 48)
    assert study.listener.phases[1:3] == [("Re-running the best", 0, 3), ("Searching", 8, 48)]
    assert len({job.name for job in study.jobs}) == len(study.jobs)


@pytest.mark.parametrize("seed", range(4))
def test_short_runs_that_mislead_hand_their_budget_to_whole_ones(simulated, seed):
    agreeing = simulated.study(seed, **KEYS).run()
    study = simulated.study(seed, **KEYS).run(overfitting(simulated), workers=2)
    short_trials = [job.steps for job in study.jobs].count(25)
    assert short_trials in (8, 16)
    assert (study.verdict, len(study.states)) == ("improved", 6 + (48 - short_trials) / 4)
    assert 0.0005 < study.winner.settings["learning_rate"] < 0.002

    def cost_of_search(jobs):
        return sum(job.steps for job in jobs if not job.holdout)

    assert cost_of_search(study.jobs) <= cost_of_search(agreeing.jobs) + 100


def test_a_check_that_is_interrupted_goes_on_where_it_was(simulated):
    study = simulated.study(**KEYS)
    with pytest.raises(KeyboardInterrupt):
        study.run(overfitting(simulated), interrupt_after=9)
    study.run(overfitting(simulated))
    assert study.results == simulated.study(**KEYS).run(overfitting(simulated)).results
    assert study.attempts("0-seed-0") == 1


def test_the_best_whole_run_of_the_check_stays_a_finalist(simulated):
    def train(job):
        is_late_trial_run_whole = job.steps == 100 and int(job.name.split("-")[0]) >= 8
        return Outcome("diverged") if is_late_trial_run_whole else simulated.train(job)

    study = simulated.study(**KEYS | {"trials": 16}).run(train)
    assert study.verdict == "improved"
    assert study.winner.number < 8 <= study.journal.ranked()[0].number


def test_a_timeout_that_ends_before_the_check_is_kept(simulated):
    study = simulated.study(timeout=700, **KEYS).run(overfitting(simulated))
    assert study.workers.now <= 700.001
