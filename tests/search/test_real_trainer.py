"""A replay's verdict stands only if the real trainer bears it out."""

import math
import random
import re

import pytest
from pipelines import SIMPLE

from hpo.errors import RunError
from hpo.job import Outcome
from hpo.search.real_trainer import checked
from hpo.search.records import Confirmation


def auc_of(job):
    rate = float(re.search(r"learning_rate: ([\d.e-]+)", job.text)[1])
    noise = random.Random(f"{job.name} {job.seed}").gauss(0, 0.002)
    return 0.85 - 0.03 * math.log10(rate / 0.01) ** 2 + noise


def trainer(real):
    def train(job):
        if job.on_real_trainer:
            return real(job)
        return Outcome("complete", auc_of(job), on_all_rows=auc_of(job), seconds=1)

    return train


def faithful(job):
    return Outcome("complete", auc_of(job), seconds=30)


@pytest.fixture
def study(simulated):
    search = {"optimizer": "adam", "schedule": "constant"}
    keys = {"schema": "easyrec", "train": {"easyrec": True}, "search": search}
    return simulated.study(config=SIMPLE, **keys)


def real_jobs(study):
    return [job for job in study.jobs if job.on_real_trainer]


def test_the_very_configs_run_for_real_and_only_once(study):
    study.run(trainer(faithful)).run(trainer(faithful))
    assert study.verdict == "improved"
    winner = next(job for job in study.jobs if job.name == str(study.journal.confirmation.trial))
    assert [job.text for job in real_jobs(study)] == [SIMPLE, winner.text]
    study.run(trainer(faithful), trials=30)
    assert study.attempts("0-real") == 1


@pytest.mark.parametrize(
    ("real", "verdict", "reason"),
    [
        (lambda job: 0.6, "inconclusive", "is not ahead of the baseline"),
        (lambda job: auc_of(job) - 0.1, "inconclusive", "gave the baseline 0.4"),
        (lambda job: min(auc_of(job), 0.7), "inconclusive", "gave the finalist 0.7,"),
        (lambda job: auc_of(job) if job.name == "0-real" else None, "keep_baseline", "not finish"),
    ],
)
def test_a_contradiction_is_never_improved(study, real, verdict, reason):
    study.run(trainer(lambda job: Outcome("complete" if real(job) else "diverged", real(job))))
    assert study.verdict == verdict
    assert reason in study.journal.confirmation.reason


def test_a_baseline_that_fails_for_real_leaves_no_verdict(study):
    with pytest.raises(RunError, match="the baseline did not finish"):
        study.run(trainer(lambda job: Outcome("failed", reason="no such op")))
    assert study.verdict == "unconfirmed"


def test_a_timeout_keeps_time_for_the_real_runs_or_gives_no_verdict(study):
    study.run(trainer(lambda job: Outcome("complete", 0.5, seconds=500)), workers=2, timeout=100)
    assert study.verdict == "unconfirmed"
    study.run(trainer(faithful), workers=2, timeout=100, trials=400)
    assert study.verdict == "improved"
    assert study.workers.now <= 100


@pytest.mark.parametrize("gain", [4, 10])
def test_a_faithful_replay_is_seldom_doubted(gain):
    rng = random.Random(0)

    def run(mean):
        value = rng.gauss(mean, 1)
        return Outcome("complete", value, on_all_rows=value)

    def verdict():
        engine_runs = tuple([run(mean) for _ in range(4)] for mean in (0, gain))
        return checked(Confirmation("improved"), engine_runs, (run(0), run(gain)), -1).verdict

    assert sum(verdict() != "improved" for _ in range(1000)) <= 25
