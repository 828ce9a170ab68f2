"""A new schema is one proto, one module and one row. Everything else follows from those."""

import os
import pickle
from pathlib import Path

import pytest
from support import OBJECTIVE

import hpo
from hpo import dialects
from hpo.init import recognised
from hpo.optim.lowering import plan_of
from hpo.optim.neighbours import neighbour
from hpo.optim.ranges import Choice, Range
from hpo.optim.rescale import shortened
from hpo.search.starts import starts_of

TOY = Path(__file__).with_name("toy")
RAMP = "ball { learning_rate { ramp { lr: 0.1 ramp_steps: 100 end_lr: 0.01 } } inertia: 0.5 }"


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    """Adds the toy's row to a copy of the table, and lets workers import its module."""
    monkeypatch.syspath_prepend(TOY)
    monkeypatch.setenv("PYTHONPATH", str(TOY), prepend=os.pathsep)
    monkeypatch.setattr(dialects, "_TABLE", dict(dialects._TABLE))
    dialects.register("toy", "toy_dialect:DIALECT")


@pytest.fixture
def space(write):
    return hpo.Space.load(write("space.yaml", "schema: toy\nsteps: 100"))


def test_it_is_tuned_through_a_function_in_a_worker(write):
    write("train.py", OBJECTIVE)
    keys = "schema: toy\nsteps: 100\ntrain: {python: train.py:objective}"
    result = hpo.run(write("space.yaml", keys), trials=10, quiet=True)
    assert result.verdict == "improved"
    winner = hpo.Config(result.best_config, "toy")
    assert 0.002 < hpo.learning_rates(winner, 100).max() < 0.05
    assert (result.folder / "report.html").exists()


def test_its_space_is_derived_from_its_tables(space):
    ranges = dict(space.ranges())
    assert ranges["optimizer"] == Choice(("ball", "signs"))
    assert ranges["schedule"] == Choice(("steady", "ramp"))
    assert ranges["ball.inertia"] == Range(0.5, 0.995, "log(1-x)")
    assert ranges["signs.learning_rate"] == Range(1e-6, 1e-3)
    assert ranges["signs.memory"] == Range(0.6, 0.95, "linear")


def test_it_starts_from_another_dialects_portfolio(space):
    starts = starts_of(space)
    assert {(start["optimizer"], start["schedule"]) for start in starts} <= {
        ("ball", "steady"),
        ("ball", "ramp"),
    }
    assert starts
    assert all(space.knobs_of(start) for start in starts)


def test_it_is_lowered_under_the_common_names():
    (update,) = plan_of(hpo.parse(RAMP, "toy")).updates
    assert (update.rule, update.numbers["momentum"]) == ("momentum", 0.5)
    assert update.schedule.rates([0, 50, 200]) == pytest.approx([0.1, 0.055, 0.01])


def test_its_faults_are_named():
    with pytest.raises(hpo.InputError, match="ramp: ramp_steps is 0 or missing"):
        hpo.parse("ball { learning_rate { ramp { lr: 0.1 } } }", "toy")


def test_it_is_shortened_and_nudged():
    config = hpo.Config(RAMP, "toy")
    assert shortened(config, 100, 10).text == RAMP.replace("100", "10")
    nudged = neighbour(config, 2.0, [])
    assert nudged.text == RAMP.replace("lr: 0.1", "lr: 0.2").replace("0.01", "0.02")


def test_init_recognises_its_blocks(write):
    assert recognised(write("mine.config", RAMP)).dialect.name == "toy"


def test_a_pickled_config_brings_its_row_along():
    pickled = pickle.dumps(hpo.Config(RAMP, "toy"))
    del dialects._TABLE["toy"]
    config = pickle.loads(pickled)
    assert hpo.learning_rates(config.message, 1) == pytest.approx([0.1])
