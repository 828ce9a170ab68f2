"""The choice of a finalist, and the trials that put needless settings back."""

import dataclasses
import math
import random

import numpy as np
import pytest

from hpo.job import Outcome
from hpo.search import findings
from hpo.search.choice import Choice

EASYREC = {"schema": "easyrec", "sampler": "auto"}
CONSTANT = "constant_learning_rate { learning_rate: 0.0001 }"
DECAYING = """exponential_decay_learning_rate {
  initial_learning_rate: 0.0001 decay_steps: 100000 decay_factor: 0.5 min_learning_rate: 0.00001
}"""


def pipeline(schedule):
    block = f"optimizer_config {{ adam_optimizer {{ learning_rate {{ {schedule} }} }} }}"
    return f"train_config {{ {block} num_steps: 100 }}"


def reading_only_the_rate(job):
    peak = job.plan.updates[0].schedule.rates(np.arange(job.steps)).max()
    noise = random.Random(f"{job.seed} {job.text}").gauss(0, 0.001)
    return Outcome("complete", 1 + math.log10(peak / 0.003) ** 2 / 10 + noise, seconds=10)


@pytest.mark.parametrize("schedule", [CONSTANT, DECAYING])
@pytest.mark.parametrize(("trials", "seed"), [(10, 0), (14, 1), (20, 2), (30, 3)])
def test_a_trainer_that_reads_only_the_rate_gets_that_one_number(simulated, trials, seed, schedule):
    study = simulated.study(seed, pipeline(schedule), trials=trials, **EASYREC)
    study.run(reading_only_the_rate)
    (change,) = study.winner.changes
    assert (study.verdict, len(study.states)) == ("improved", trials)
    assert 0.001 < float(change.value) < 0.01
    mattered = findings.mattered(study.space(), study.winner, study.journal.finished)
    assert mattered == {"learning_rate": 1.0}


def reading_the_momentum_too(simulated):
    def train(job):
        outcome = simulated.train(dataclasses.replace(job, limits=type(job.limits)()))
        momentum = float(job.text.split("momentum: ")[1].split()[0])
        miss = math.log10((1 - momentum) / 0.02) ** 2
        return dataclasses.replace(outcome, value=outcome.value + 2 * miss)

    return train


@pytest.mark.parametrize("seed", range(3))
def test_a_setting_that_matters_is_not_put_back(simulated, seed):
    config = "learning_rate: 0.0002 momentum: 0.9 weight_decay: 0.0005 num_steps: 100"
    study = simulated.study(seed, config, trials=30, sampler="auto")
    study.run(reading_the_momentum_too(simulated))
    assert study.winner.value < 1.1
    mattered = findings.mattered(study.space(), study.winner, study.journal.finished)
    assert set(mattered) == {"learning_rate", "momentum"}


def test_a_simplified_trial_that_falls_behind_is_not_chosen(simulated):
    def train(job):
        outcome = reading_only_the_rate(job)
        is_simplified = job.name in ("18", "19")
        return dataclasses.replace(outcome, value=outcome.value + 0.1 * is_simplified)

    study = simulated.study(0, pipeline(CONSTANT), trials=20, **EASYREC).run(train)
    assert [record.is_simplified for record in study.journal.records[17:]] == [False, True, True]
    assert study.winner.number < 18


def test_nothing_is_put_back_to_what_search_rules_out(simulated):
    search = {"optimizer": "adam", "beta1": [0.5, 0.7]}
    study = simulated.study(0, pipeline(CONSTANT), trials=12, search=search, **EASYREC)
    assert study.run(reading_only_the_rate).winner.settings["beta1"] in (0.5, 0.7)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_timeout_leaves_time_to_simplify(simulated, workers):
    study = simulated.study(0, pipeline(CONSTANT), trials=500, timeout=400 / workers, **EASYREC)
    study.run(reading_only_the_rate, workers)
    assert (study.verdict, len(study.winner.changes)) == ("improved", 1)
    assert study.workers.now <= 400 / workers


def test_the_simplified_trials_do_not_depend_on_workers_or_interruptions(simulated):
    def new():
        return simulated.study(0, pipeline(CONSTANT), trials=16, **EASYREC)

    resumed = new()
    with pytest.raises(KeyboardInterrupt):
        resumed.run(reading_only_the_rate, workers=8, interrupt_after=15)
    assert resumed.run(reading_only_the_rate).results == new().run(reading_only_the_rate).results


@pytest.mark.parametrize("more", [1, 8])
def test_an_extended_study_ends_with_one_number_again(simulated, more):
    study = simulated.study(0, pipeline(CONSTANT), trials=16, **EASYREC).run(reading_only_the_rate)
    study.run(reading_only_the_rate, trials=16 + more)
    assert (len(study.states), len(study.winner.changes)) == (16 + more, 1)


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_few_rows_all_help_to_choose_and_the_verdict_says_so(simulated, goal, sign):
    halves = {"0": (9.0, 9.0), "1": (1.0, 3.0), "2": (2.0, 2.0), "3": (10.0, 0.0)}

    def train(job):
        value, on_all_rows = (sign * each for each in halves[job.name.split("-")[0]])
        return Outcome("complete", value, groups=[value] * 2, on_all_rows=on_all_rows)

    study = simulated.study(trials=4, metric={"name": "score", "goal": goal}).run(train)
    assert (study.verdict, study.winner.number) == ("improved", 2)
    assert not study.journal.confirmation.comparison.unseen_rows


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_few_rows_all_help_to_choose_among_finalists_that_are_run_again(simulated, goal, sign):
    halves = {"0": (9.0, 9.0), "1": (1.0, 3.0), "2": (2.0, 2.0), "3": (3.0, 1.9)}

    def train(job):
        value, on_all_rows = (sign * each for each in halves[job.name.split("-")[0]])
        # Trial 3 was lucky in the search.
        if job.name.startswith("3-"):
            on_all_rows += sign
        return Outcome("complete", value, groups=[value] * 2, on_all_rows=on_all_rows)

    keys = {"metric": {"name": "score", "goal": goal}, "confirm": {"finalists": 3}}
    assert simulated.study(trials=4, **keys).run(train).winner.number == 2


@pytest.mark.parametrize(("finalists", "candidates"), [(1, 5), (3, 5), (8, 8)])
def test_every_trial_that_the_holdout_rows_may_favour_is_counted(simulated, finalists, candidates):
    def train(job):
        value = 20.0 - int(job.name)
        return Outcome("complete", value, on_all_rows=value)

    study = simulated.study(trials=12, confirm=False).run(train)
    choice = Choice(study.space(), study.journal.finished)
    assert choice.candidates(study.journal.ranked()[:finalists]) == candidates
