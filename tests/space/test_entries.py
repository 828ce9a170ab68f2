"""What an entry of `search` allows, and what is derived for a field from its name."""

import json

import numpy as np
import pytest
from support import PIPELINE

import hpo
from hpo.space import fields
from hpo.space.domains import Choice, Range, number_domain
from hpo.space.generic_roles import domain_around, starting_value
from hpo.space.params import params_of

DERIVED = Range(1e-4, 1e-1)


@pytest.mark.parametrize(
    ("entry", "domain"),
    [
        (3, Choice((3.0,))),
        ([2, 1, 2], Choice((2.0, 1.0))),
        ({"low": 1e-3}, Range(1e-3, 1e-1)),
        ({"low": 0}, Range(0, 1e-1, "linear")),
        ({"scale": "log(1-x)"}, Range(1e-4, 1e-1, "log(1-x)")),
        ({"low": 1, "high": 9, "type": "int"}, Range(1, 9, whole=True)),
        ({"low": 0.1}, Choice((0.1,))),
    ],
)
def test_what_an_entry_leaves_out_is_derived(entry, domain):
    assert number_domain(entry, DERIVED, whole=False) == domain


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ([], "it is empty"),
        ("1e-3", "is not a number"),
        (True, "is not a number"),
        (1e39, "is not a number"),
        (1.5, "1.5 is not a whole number"),
        ({"hihg": 1}, "hihg: no such key. Did you mean high"),
        ({"low": 1}, "needs both low and high"),
        ({"low": 2, "high": 1}, r"low \(2\) is above high \(1\)"),
        ({"low": 0, "high": 1, "type": "long"}, "type is int or float"),
        ({"low": 0, "high": 1, "scale": "log"}, "the log scale cannot hold 0 to 1"),
        ({"low": 0, "high": 1, "scale": ["log"]}, "no scale is called"),
    ],
)
def test_mistakes_in_an_entry_are_named(entry, message):
    with pytest.raises(hpo.InputError, match=message):
        number_domain(entry, None, whole=True)


@pytest.mark.parametrize(
    ("name", "value", "domain"),
    [
        ("momentum", 0.95, Range(0.75, 0.99, "log(1-x)")),
        ("momentum", 0.3, Range(0.3, 0.86, "log(1-x)")),
        ("decay_factor", 0.8, Range(0.1, 0.96, "log(1-x)")),
        ("gamma", 0.1, Range(0.025, 0.4)),
        ("pct_start", 0.4, Range(0.1, 0.8)),
        ("weight_decay", 0.5, Range(0.05, 1.0)),
        ("div_factor", 30.0, Range(10, 90)),
        ("stepsize", 100, Range(25, 400, whole=True)),
        ("stepsize", 400, Range(100, 500, whole=True)),
        ("stepsize", 5000, Range(31, 5000, whole=True)),
        ("nesterov", True, Choice((False, True))),
        ("momentum", 0.0, None),
        ("mystery", 0.5, None),
        ("lr_policy", "step", None),
    ],
)
def test_a_range_lies_around_the_configs_value(name, value, domain):
    assert domain_around("sgd", name, value, 1000, ()) == domain


def test_a_name_can_have_a_role_under_one_optimizer_only():
    assert domain_around("rmsprop", "alpha", 0.95, 0, ()) == Range(0.75, 0.99, "log(1-x)")
    assert domain_around("adam", "alpha", 0.95, 0, ()) is None


def test_only_enums_that_switch_something_are_searched():
    toggle = ("DEFAULT", "ON", "OFF", "AGGRESSIVE", "EXPERIMENTAL")
    assert domain_around("", "remapping", "AGGRESSIVE", 0, toggle) == Choice(toggle[:4])
    assert domain_around("", "mode", "SLOW", 0, ("SLOW", "FAST")) is None


@pytest.mark.parametrize(
    ("name", "steps", "value"),
    [
        ("total_steps", 1000, 1000),
        ("decay_steps", 1000, 250),
        ("warmup_steps", 1000, 50),
        ("warmup_steps", 0, None),
        ("beta_1", 0, 0.9),
        ("hold", 1000, None),
        ("mystery", 1000, None),
    ],
)
def test_a_new_members_field_is_filled_or_not_guessed(name, steps, value):
    assert starting_value("adam", name, steps) == value


def test_an_address_with_no_index_overlaps_every_index():
    whole, first, second = ((("a", index),) for index in (None, 0, 1))
    assert fields.overlap(whole, (*second, ("b", None)))
    assert not fields.overlap(first, second)
    assert not fields.is_same(whole, (*whole, ("b", None)))


@pytest.mark.parametrize("value", ["two words", "1", "a}"])
def test_a_word_that_would_not_read_back_is_not_written(value):
    with pytest.raises(hpo.InputError, match="cannot be written"):
        fields.literal(value, is_quoted=False)


@pytest.fixture
def space_with(write):
    def space_with(search, config=PIPELINE, schema="easyrec"):
        write("mine.config", config)
        keys = {"config": "mine.config", "schema": schema, "search": search}
        return hpo.Space.load(write("space.yaml", json.dumps(keys)))

    return space_with


def test_the_most_specific_key_applies(space_with):
    keys = ["adam.constant.learning_rate", "adam.learning_rate", "constant.learning_rate"]
    search = {key: rank for rank, key in enumerate([*keys, "learning_rate"], start=1)}
    knobs = space_with(search).blocks[0].knobs
    variants = [(o, s) for o in ("adam", "adagrad") for s in ("constant", "poly_decay")]
    assert [knobs[variant]["learning_rate"].usual for variant in variants] == [1, 2, 3, 4]


def test_a_family_shares_its_knobs_and_all_share_the_shapes(space_with):
    knobs = space_with({}).blocks[0].knobs
    adam, adamw, adagrad = (knobs[name, "cosine_decay"] for name in ("adam", "adamw", "adagrad"))
    assert adam["learning_rate"] is adamw["learning_rate"]
    assert adam["learning_rate"].name != adagrad["learning_rate"].name
    assert adam["warmup"] is adagrad["warmup"]


def test_the_knobs_come_in_the_order_that_stored_studies_hash(space_with):
    search = {"optimizer": "adam", "schedule": "exponential_decay", "decay_steps": [5, 10]}
    assert [name for name, _ in space_with(search).ranges()] == [
        "optimizer",
        "schedule",
        "adam.learning_rate",
        "decay_steps",
        "final_ratio",
        "warmup",
        "drops",
        "adam.beta1",
        "adam.beta2",
    ]


def test_a_larger_batch_or_fewer_epochs_may_shorten_a_run(space_with):
    config = "optimizer { lr: 0.1 } batch_size: 32 epochs: 10"
    space = space_with({"batch_size": [16, 64], "epochs": [5, 20]}, config, "text")
    assert space.share_of_usual_length({"batch_size": 64, "epochs": 5}) == 0.25
    assert space.share_of_usual_length({"batch_size": 16, "epochs": 20}) == 1


def test_blocks_are_prefixed_with_the_part_of_their_paths_that_differs(space_with):
    config = "train { dense_optimizer { lr: 0.1 } sparse_optimizer { lr: 0.2 } }"
    assert space_with({}, config, "text").baseline() == {
        "dense_optimizer.learning_rate": 0.1,
        "sparse_optimizer.learning_rate": 0.2,
    }


def test_a_config_with_no_known_role_lists_its_candidates(space_with):
    with pytest.raises(hpo.InputError, match=r"nothing to search.*Candidates: depth\.$"):
        space_with({}, 'depth: 3 name: "x"', "text")


def test_only_a_point_of_the_space_has_optuna_parameters(space_with):
    space = space_with({"optimizer": "adam"})
    point = space.random(np.random.default_rng(0))
    params, distributions = params_of(space, point)
    assert params["adam.learning_rate"] == point["learning_rate"]
    assert params.keys() == distributions.keys()
    assert params_of(space, point | {"learning_rate": 99}) == ({}, {})
