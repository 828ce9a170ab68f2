"""Builds a study in a folder without training anything, for the tests of what reads one."""

import dataclasses
from pathlib import Path

from support import PIPELINE

from hpo.config.edit import Change
from hpo.job import Outcome
from hpo.search.records import Comparison, Confirmation, Record
from hpo.study.store import Findings, Setup, Store

SETUP = Setup(
    schema="easyrec",
    metric="loss",
    sign=1,
    steps=100,
    seed=7,
    identity={"base config": "c0ffee", "steps": "100 None", "seed": "7", "data": ""},
    ranges="",
    rate_ranges={"adam": [1e-5, 0.1]},
    workers=2,
    blocks=["train_config.optimizer_config"],
    space_path="../../space.yaml",
    config_path="../../pipeline.config",
    stand_in=None,
    proxy_steps=None,
    device="",
    versions={"opt-hpo": "0.2.0", "optuna": "5.1.0"},
)
COMPARISON = Comparison(
    gain=3.21456,
    interval=(3.0, 3.42912),
    level=0.9,
    baseline=5.25,
    finalist=2.03544,
    seeds=4,
    unseen_rows=False,
)
EDGE = "learning_rate = 0.1, at the top of 1e-05 to 0.1, log"


def address(path):
    """The address of a dotted path in which no field is repeated."""
    return tuple((name, None) for name in path.split("."))


RATE = address(
    "train_config.optimizer_config.adam_optimizer.learning_rate.constant_learning_rate.learning_rate"
)


def new_store(base_text=PIPELINE, name="space", **setup):
    """A study with no trials in `studies/`, beside its space file and its config."""
    Path("studies").mkdir(exist_ok=True)
    Path("space.yaml").write_text("config: pipeline.config\n")
    Path("pipeline.config").write_bytes(base_text.encode())
    return Store.create(Path("studies", name), name, dataclasses.replace(SETUP, **setup), base_text)


def add_trial(store, outcome, rate=0.0001, changes=None, **settings):
    """Adds a trial of Adam at a constant rate. `outcome` may be a value, or None while it runs."""
    number = len(store.records)
    if changes is None:
        changes = [Change(RATE, str(rate))] if number else []
    settings = {"optimizer": "adam", "schedule": "constant", "learning_rate": rate} | settings
    store.add(Record(number, settings, changes, []), {}, {})
    if isinstance(outcome, float):
        outcome = Outcome("complete", outcome, seconds=1.5)
    if outcome:
        store.finish(number, outcome)


def confirm(store, verdict, **fields):
    """Stores a verdict on the trials that have finished."""
    store.confirmation = Confirmation(verdict, trials=len(store.finished), **fields)


def searched(verdict=None, **setup):
    """A study with a trial in each state.

    Trial 1 leads the search, but confirmation tests trial 2, which has a rate of 0.02.
    """
    store = new_store(**setup)
    add_trial(store, 5.0)
    add_trial(store, 1.0, rate=0.01)
    add_trial(store, 2.0, rate=0.02, beta1=0.8)
    add_trial(store, Outcome("failed", reason="OSError: no data\nat line 3"), rate=0.03)
    add_trial(store, Outcome("diverged", reason="the metric was nan"), rate=0.04)
    add_trial(store, Outcome("stopped", reason="it was behind"), rate=0.05)
    add_trial(store, None, rate=0.06)
    if verdict:
        confirm(store, verdict, comparison=COMPARISON, trial=2, runs=8)
        store.findings = Findings([EDGE])
    return store
