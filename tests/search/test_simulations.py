"""Everything that can happen to a run, in seeded simulations of the real search and coordinator."""

import contextlib
import dataclasses
import itertools
import math
import random
from collections import Counter

import pytest
from scipy import stats

from hpo.errors import InputError, RunError
from hpo.execute.retries import MOST_ATTEMPTS
from hpo.job import Extent, Outcome
from hpo.search import pacing
from hpo.search.records import Confirmation

KILLED = Outcome("failed", reason="ended by SIGKILL", seconds=3.0, was_killed=True)
CRASHED = Outcome("failed", reason="exit status 1", seconds=1.0)
DIVERGED = Outcome("diverged", reason="the metric was nan", seconds=2.0)


def uneven(simulated, seed=0):
    """Training whose runs take from 1 to 100 seconds, so that they end out of order."""
    rng = random.Random(seed)
    return lambda job: simulated.train(job, seconds=10 ** rng.uniform(0, 2))


def except_for(simulated, outcomes):
    """Training in which the jobs of some names have these outcomes."""
    return lambda job: outcomes.get(job.name) or simulated.train(job)


def is_rerun(job):
    return "seed" in job.name


def test_a_study_with_two_finalists_searches_then_chooses_then_tests(simulated):
    study = simulated.study(trials=20, confirm={"finalists": 2, "seeds": 4}).run()
    assert [job.name for job in study.jobs[:20]] == [str(number) for number in range(20)]
    assert study.listener.phases == [
        ("Searching", 0, 20),
        ("Re-running the best", 0, 2),
        ("Testing the winner", 0, 8),
    ]
    confirmation = study.journal.confirmation
    assert (confirmation.verdict, confirmation.trials, confirmation.runs) == ("improved", 20, 10)
    assert [job.holdout for job in study.jobs[20:]] == [False] * 2 + [True] * 8
    assert study.listener.said == ["loss is read from: loss = 1"]


def test_a_plain_win_is_tested_in_four_runs(simulated):
    study = simulated.study(trials=60).run(workers=16)
    assert study.listener.phases == [("Searching", 0, 60), ("Testing the winner", 0, 4)]
    assert (study.verdict, study.journal.confirmation.runs, len(study.jobs)) == ("improved", 4, 64)
    assert study.journal.spent_tests == []


def test_each_test_that_does_not_end_in_a_win_makes_the_next_stricter(simulated):
    def tied_when_tested(job):
        return Outcome("complete", 1.0) if is_rerun(job) else simulated.train(job)

    def margin(study):
        comparison = study.run(trials=12).journal.confirmation.comparison
        return comparison.interval[1] - comparison.gain

    extended = simulated.study(confirm={"seeds": 3}).run(tied_when_tested, trials=10)
    with pytest.raises(KeyboardInterrupt):
        extended.run(tied_when_tested, trials=11, interrupt_after=2)
    assert extended.journal.spent_tests == [10, 11]
    ratio = margin(extended) / margin(simulated.study(confirm={"seeds": 3}))
    assert ratio == pytest.approx(stats.t.isf(0.01 / 6, 2) / stats.t.isf(0.04, 2))


def test_confirmation_pairs_fresh_seeds_and_moves_both_rates_alike(simulated):
    study = simulated.study(trials=20, confirm={"finalists": 2, "seeds": 4}).run()
    choosing, testing = study.jobs[20:22], study.jobs[22:]
    seeds = [job.seed for job in testing]
    assert seeds[::2] == seeds[1::2]
    assert len({0, *(job.seed for job in choosing), *seeds}) == 1 + 1 + 4
    winner = study.journal.records[study.journal.confirmation.trial].settings["learning_rate"]
    for of_baseline, of_winner in itertools.batched(testing, 2, strict=True):
        factor = simulated.rate_of(of_baseline) / 0.0002
        assert 0.0005 <= abs(factor - 1) <= 0.005
        assert simulated.rate_of(of_winner) / winner == pytest.approx(factor, rel=1e-5)


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_any_number_of_workers_gives_the_same_trials_and_verdict(simulated, sampler):
    def results(workers):
        study = simulated.study(sampler=sampler, trials=30)
        return study.run(uneven(simulated, workers), workers).results

    alone = results(1)
    for workers in (2, 16, 256):
        assert results(workers) == alone


@pytest.mark.parametrize("workers", [1, 3, 32, 256])
def test_a_sampler_that_learns_nothing_keeps_every_worker_busy(simulated, workers):
    study = simulated.study(trials=2 * workers + 1, confirm=False, stopping="none")
    study.run(workers=workers)
    assert study.workers.most_at_once == workers
    # The baseline runs alone, and then come two full rounds.
    assert study.workers.now == 30


def test_more_workers_end_sooner_but_no_more_than_the_lag_run_at_once(simulated):
    def run(workers):
        study = simulated.study(sampler="auto", trials=40, confirm=False, stopping="none")
        return study.run(workers=workers).workers

    few, many = run(2), run(256)
    assert many.now < 0.55 * few.now
    assert many.most_at_once == pacing.lag(39) == 6


def test_the_engines_baseline_does_not_run_alone(simulated):
    config = "adam_optimizer { learning_rate { constant_learning_rate { learning_rate: 0.001 } } }"
    keys = {"schema": "easyrec", "steps": 100, "train": {"keras": "model.py:make"}}
    study = simulated.study(config=config, trials=4, confirm=False, **keys)
    study.run(lambda job: Outcome("complete", 1.0, seconds=10.0), workers=4)
    assert study.workers.now == 10


@pytest.mark.parametrize("workers", [1, 5, 256])
@pytest.mark.parametrize("seed", range(3))
def test_a_study_that_is_interrupted_again_and_again_equals_a_whole_one(simulated, seed, workers):
    whole = simulated.study(seed, sampler="auto").run()
    study, rng, recorded = simulated.study(seed, sampler="auto"), random.Random(seed), Counter()
    while study.verdict == "unconfirmed":
        with contextlib.suppress(KeyboardInterrupt):
            study.run(workers=workers, interrupt_after=rng.randrange(1, 8))
        recorded.update(study.listener.recorded)
    assert study.results == whole.results
    assert set(recorded.values()) == {1}


def test_a_finished_study_runs_nothing_and_a_grown_one_is_tested_on_new_seeds(simulated):
    study = simulated.study(trials=10).run()
    first_jobs = list(study.jobs)
    assert study.run().jobs == first_jobs
    new_jobs = study.run(trials=12).jobs[len(first_jobs) :]
    assert [job.name for job in new_jobs[:2]] == ["10", "11"]
    assert study.journal.confirmation.trials == 12
    assert {job.seed for job in new_jobs[2:]}.isdisjoint(job.seed for job in first_jobs)


def test_a_verdict_of_the_first_release_is_made_anew(simulated):
    study = simulated.study(trials=5).run(confirm=False)
    study.journal.confirmation = Confirmation("keep_baseline", reason="old", trials=5)
    assert study.run().verdict == "improved"


@pytest.mark.parametrize("workers", [1, 4, 256])
@pytest.mark.parametrize("seed", range(4))
def test_kills_change_nothing_but_the_time(simulated, seed, workers):
    rng, kills = random.Random(seed), Counter()

    def preemptible(job):
        if kills[job.name] < MOST_ATTEMPTS - 1 and rng.random() < 0.4:
            kills[job.name] += 1
            return KILLED
        return simulated.train(job)

    study = simulated.study(seed, stopping="none").run(preemptible, workers)
    assert study.results == simulated.study(seed, stopping="none").run().results
    assert kills.total() == sum("runs again" in text for text in study.listener.said) > 0


def test_a_trial_that_is_always_killed_fails_and_one_that_crashes_is_not_run_again(simulated):
    study = simulated.study().run(except_for(simulated, {"3": KILLED, "6": CRASHED}))
    assert (study.attempts("3"), study.attempts("6")) == (3, 1)
    assert study.journal.records[3].outcome.reason.startswith("killed 3 times")
    assert (study.states.count("failed"), study.verdict) == (2, "improved")


@pytest.mark.parametrize("outcome", [CRASHED, KILLED, Outcome("stopped", reason="too slow")])
def test_a_baseline_that_does_not_finish_stops_the_study(simulated, outcome):
    study = simulated.study()
    with pytest.raises(RunError, match=f"the baseline did not finish: .*{outcome.reason}"):
        study.run(except_for(simulated, {"0": outcome}), workers=8)
    assert study.states == [outcome.state]


def test_three_failures_in_a_row_stop_the_study_and_it_resumes(simulated):
    study = simulated.study()
    with pytest.raises(RunError, match=r"3 trials in a row failed\. Trial 6: exit status 1"):
        study.run(except_for(simulated, dict.fromkeys("12456", CRASHED)))
    assert len(study.states) == 7
    assert study.run().verdict == "improved"


def test_any_finalist_beats_a_baseline_that_always_diverges(simulated):
    def train(job):
        return DIVERGED if job.name.partition("-")[0] == "0" else simulated.train(job)

    study = simulated.study().run(train)
    assert study.verdict == "improved"
    assert "baseline diverged" in study.journal.confirmation.reason
    assert study.journal.reference.extent.steps == 100


def test_a_study_in_which_all_diverges_has_no_result(simulated):
    with pytest.raises(RunError, match="every trial diverged or failed"):
        simulated.study().run(lambda job: DIVERGED)


def test_with_no_trial_ahead_nothing_is_run_again(simulated):
    study = simulated.study().run(except_for(simulated, {"0": Outcome("complete", 0.0)}))
    assert (study.verdict, study.journal.confirmation.runs) == ("keep_baseline", 0)
    assert not any(map(is_rerun, study.jobs))


def test_a_lucky_trial_loses_its_place_to_a_good_one(simulated):
    plain = simulated.study(trials=40, stopping="none").run()
    worst = plain.journal.ranked()[-1].number
    lucky = Outcome("complete", 0.5, seconds=10.0)
    study = simulated.study(trials=40, stopping="none")
    study.run(except_for(simulated, {str(worst): lucky}))
    assert study.journal.ranked()[0].number == worst
    assert (study.verdict, study.journal.confirmation.trial != worst) == ("improved", True)


@pytest.mark.parametrize(
    ("outcome", "attempts"),
    [(CRASHED, 3), (Outcome("stopped", reason="it ended", extent=Extent(3)), 3), (DIVERGED, 1)],
)
def test_a_finalist_that_keeps_going_wrong_is_not_adopted(simulated, outcome, attempts):
    def train(job):
        is_finalist = is_rerun(job) and not job.name.startswith("0-")
        return outcome if is_finalist else simulated.train(job)

    study = simulated.study(trials=10).run(train)
    assert study.verdict == "keep_baseline"
    assert outcome.reason in study.journal.confirmation.reason
    assert study.attempts(study.jobs[-1].name) == attempts


@pytest.mark.parametrize(("side", "outcome"), [(0, CRASHED), (0, KILLED), (1, KILLED)])
def test_a_confirmation_run_that_says_nothing_leaves_the_verdict_open(simulated, side, outcome):
    whole = simulated.study(trials=10).run()
    victim = whole.jobs[-2 + side].name
    study = simulated.study(trials=10)
    with pytest.raises(RunError, match="did not finish"):
        study.run(except_for(simulated, {victim: outcome}))
    assert (study.verdict, study.journal.rerun(victim)) == ("unconfirmed", None)
    assert study.run().results == whole.results


@pytest.mark.parametrize("workers", [1, 2, 8, 256])
@pytest.mark.parametrize("runs", [8, 12, 30])
def test_a_timeout_is_kept_and_ends_with_a_verdict(simulated, runs, workers):
    study = simulated.study(trials=600, timeout=10 * runs).run(workers=workers)
    assert study.verdict == "improved"
    assert study.workers.now <= 10 * runs
    has_run_out_of_trials = len(study.states) == 600
    assert has_run_out_of_trials or study.workers.now >= 0.5 * 10 * runs


@pytest.mark.parametrize("seed", range(10))
def test_a_timeout_is_kept_however_uneven_the_runs_are(simulated, seed):
    study = simulated.study(seed, trials=1000, timeout=1500)
    study.run(uneven(simulated, seed), workers=1 + seed % 3)
    assert study.workers.now <= 1500.001
    assert study.verdict == "improved" or "no time for a verdict" in study.listener.said[-1]


def test_a_short_timeout_tests_on_fewer_seeds(simulated):
    keys = {"trials": 1000, "confirm": {"seeds": 4}}
    studies = [simulated.study(timeout=timeout, **keys).run() for timeout in (80, 300)]
    seeds = [study.journal.confirmation.comparison.seeds for study in studies]
    assert seeds == [2, 4]


def test_a_test_that_is_cut_short_is_judged_on_its_whole_pairs(simulated):
    def slowing(job):
        return simulated.train(job, seconds=40.0 if is_rerun(job) else 10.0)

    keys = {"stopping": "none", "confirm": {"seeds": 4}}
    study = simulated.study(trials=10, timeout=100 + 40 * 7.5, **keys).run(slowing)
    confirmation = study.journal.confirmation
    assert (confirmation.comparison.seeds, confirmation.runs) == (3, 7)


@pytest.mark.parametrize("timeout", [15, 35])
def test_a_timeout_too_short_for_a_verdict_says_so(simulated, timeout):
    study = simulated.study(timeout=timeout).run(lambda job: simulated.train(job, noise=0))
    assert study.verdict == "unconfirmed"
    assert "no time for a verdict" in study.listener.said[-1]


def test_a_timeout_shorter_than_the_baseline_is_an_error(simulated):
    with pytest.raises(RunError, match="no trial finished within the timeout"):
        simulated.study(timeout=5).run()


def hanging(simulated, name):
    return lambda job: simulated.train(job, seconds=math.inf if job.name == name else 10.0)


def test_a_trial_that_hangs_is_given_up_in_time_for_the_verdict(simulated):
    study = simulated.study(timeout=1000, stopping="none").run(hanging(simulated, "7"))
    assert (study.verdict, study.states[7:]) == ("improved", ["stopped"])
    assert "it hung" in study.journal.records[7].outcome.reason
    assert (study.run(timeout=None).attempts("7"), len(study.states)) == (1, 20)


def test_a_trial_that_was_interrupted_before_it_seemed_to_hang_gets_a_limit(simulated):
    study = simulated.study(stopping="none")
    with pytest.raises(KeyboardInterrupt):
        study.run(hanging(simulated, "1"), workers=2, interrupt_after=3)
    assert study.states[1] is None
    study.run(hanging(simulated, "1"))
    assert (study.states[1], study.journal.records[1].outcome.seconds) == ("stopped", 100)


def test_a_trial_timeout_stops_a_trial_and_replaces_the_limit_on_hanging(simulated):
    train = {"command": "train {config}", "trial_timeout": 5000}
    study = simulated.study(train=train).run(hanging(simulated, "2"))
    outcome = study.journal.records[2].outcome
    assert (outcome.seconds, outcome.reason) == (5000, "over the trial_timeout of 5000 s")


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_early_stopping_saves_time_and_spares_the_winner(simulated, goal):
    sign = 1 if goal == "minimize" else -1

    def train(job):
        limits = job.limits
        as_losses = dataclasses.replace(limits, values=[sign * v for v in limits.values], sign=1)
        outcome = simulated.train(dataclasses.replace(job, limits=as_losses))
        curve = [(step, sign * value) for step, value in outcome.curve]
        return dataclasses.replace(
            outcome, value=outcome.value and sign * outcome.value, curve=curve
        )

    keys = {"trials": 60, "confirm": False, "metric": {"name": "score", "goal": goal}}
    whole = simulated.study(stopping="none", **keys).run(train)
    stopped = simulated.study(**keys).run(train)
    assert stopped.workers.now < 0.6 * whole.workers.now
    assert stopped.journal.ranked()[0].number == whole.journal.ranked()[0].number


def test_a_small_space_ends_early_and_is_confirmed(simulated):
    search = {"learning_rate": [0.001, 0.003], "momentum": 0.9}
    study = simulated.study(sampler="grid", search=search).run(workers=8)
    assert (len(study.states), study.verdict) == (3, "improved")
    assert study.listener.said[-1] == "Every config of the space has been tried."


def test_short_trials_are_confirmed_at_full_length(simulated):
    study = simulated.study(trials=10, proxy_steps=20).run()
    assert {(is_rerun(job), job.steps) for job in study.jobs} == {(False, 20), (True, 100)}
    assert {job.usual_extent.steps for job in study.jobs[1:]} == {20, 100}


EPOCHS = "optimizer { learning_rate: 0.0002 } num_epochs: 2 batch_size: 10"


@pytest.mark.parametrize("config", [EPOCHS, "learning_rate: 0.0002 num_epochs: 2 batch_size: 10"])
def test_the_baseline_shows_the_length_and_each_batch_size_has_its_own(simulated, config):
    def train(job):
        steps = 400 if "batch_size: 5" in job.text else 200
        return simulated.train(dataclasses.replace(job, steps=steps))

    search = {"batch_size": [5, 10]}
    study = simulated.study(config=config, search=search, stopping="none").run(train)
    assert "The baseline ran 200 steps, so schedules are fitted to that." in study.listener.said
    assert {job.steps for job in study.jobs[1:]} == {200, 400}
    assert {record.outcome.curve[-1][0] for record in study.journal.records} == {200}


def test_a_trial_with_larger_batches_may_end_as_much_sooner(simulated):
    config = "learning_rate: 0.0002 batch_size: 10"
    study = simulated.study(config=config, steps=100, search={"batch_size": [5, 40]}).run()
    shares = {("batch_size: 40" in job.text, job.least_share) for job in study.jobs}
    assert shares == {(False, 0.5), (True, 0.125)}


def test_a_baseline_that_contradicts_the_given_length_is_an_error(simulated):
    study = simulated.study(config=EPOCHS, steps=500)
    with pytest.raises(InputError, match="the baseline ran 200 steps, and not 500"):
        study.run(lambda job: simulated.train(dataclasses.replace(job, steps=200)))


@pytest.mark.parametrize("seed", range(25))
def test_whatever_happens_the_records_stay_sound(simulated, seed):
    rng = random.Random(seed)

    def anything(job):
        if job.name == "0":
            return simulated.train(job)
        mishaps = [KILLED, CRASHED, DIVERGED, simulated.train(job, seconds=1e6)]
        return rng.choice(mishaps) if rng.random() < 0.2 else uneven(simulated, rng.random())(job)

    study, finished = simulated.study(seed, trials=30), {}
    for _ in range(200):
        with contextlib.suppress(KeyboardInterrupt, RunError):
            timeout = rng.choice([None, 100, 1000])
            study.run(anything, rng.choice([1, 3, 256]), rng.choice([None, 7]), timeout=timeout)
        now = {record.number: record.outcome for record in study.journal.finished}
        assert finished.items() <= now.items()
        finished = now
        if len(finished) == 30 and study.verdict != "unconfirmed":
            break
    assert [record.number for record in study.journal.finished] == list(range(30))
    assert not any(outcome.was_killed for outcome in study.journal.reruns.values())
    winner = study.journal.confirmation.trial
    assert study.states[winner] == "complete"
