import math

import numpy as np
import pytest

import hpo
from hpo.search import findings
from hpo.search.records import Record
from hpo.search.trials import SAMPLERS


def search(space, sampler, objective, trials, seed=0):
    chosen, tried, values = (
        SAMPLERS[sampler](space, seed),
        [space.baseline()],
        [objective(space.baseline())],
    )
    while len(tried) < trials and (settings := chosen.ask(tried, values, [])):
        tried.append(settings)
        values.append(objective(settings))
    return tried, values


def bowl(settings):
    """Best for Adagrad at a rate of 0.4. Any rate above 0.8 diverges."""
    if settings["learning_rate"] > 0.8:
        return math.inf
    return math.log10(settings["learning_rate"] / 0.4) ** 2 + 0.3 * (
        settings["optimizer"] != "adagrad"
    )


@pytest.mark.parametrize("schema", ["easyrec", "keras", "keras_v2"])
def test_the_default_sampler_finds_the_best_sooner_than_chance(write, schema):
    space = hpo.Space.load(write("space.yaml", f"schema: {schema}\nsteps: 1000"))
    guided, chance = (
        [min(search(space, s, bowl, 25, seed)[1]) for seed in range(3)] for s in ("auto", "random")
    )
    assert np.median(guided) < min(0.02, np.median(chance))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_seed_repeats_and_draws_stay_in_the_space(write, sampler):
    space = hpo.Space.load(
        write(
            "space.yaml", "steps: 100\nsearch: {learning_rate: {low: 0.001, high: 3}, beta1: 0.8}"
        )
    )
    tried, _ = search(space, sampler, bowl, 14)
    assert tried == search(space, sampler, bowl, 14)[0]
    assert all(map(space.knobs_of, tried[1:]))


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_divergence_teaches_the_sampler(write, sampler):
    space = hpo.Space.load(
        write("space.yaml", "steps: 100\nsearch: {optimizer: adam, learning_rate: {high: 1e4}}")
    )
    _, values = search(space, sampler, bowl, 50)
    assert np.isinf(values[25:]).mean() < 0.4


@pytest.mark.parametrize("sampler", ["auto", "grid"])
def test_a_small_space_is_tried_once_and_ends(write, sampler):
    entries = "{optimizer: adagrad, schedule: constant, learning_rate: [0.1, 0.2, 0.3], "
    entries += "initial_accumulator_value: [1, 2]}"
    tried, _ = search(
        hpo.Space.load(write("space.yaml", f"steps: 9\nsearch: {entries}")), sampler, bowl, 50
    )
    assert len(tried) == len({str(settings) for settings in tried}) == 7


def test_an_edge_is_named_only_for_a_setting_that_the_trainer_surely_reads(write):
    space = hpo.Space.load(write("space.yaml", "steps: 100\nsearch: {optimizer: adam}"))
    top = Record(0, space.nearest({"learning_rate": 99, "beta1": 0}), [], [])
    assert findings.edges(space, top) == [
        "adam.learning_rate = 0.1, at the top of 0.0001 to 0.1, log"
    ]
