"""The table of dialects, and what every dialect in it owes. Cases come from the table."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from support import PIPELINE, ROOT, block

import hpo
from hpo import dialects
from hpo.config import schema
from hpo.config.blocks import short_name
from hpo.config.messages import chosen
from hpo.init import recognised
from hpo.optim.lint import dead_settings
from hpo.optim.lowering import plan_of
from hpo.space.file import SpaceFile

STEPS = 2000
KNOWN = [name for name in dialects.names() if dialects.named(name).knows_maths]
each_known = pytest.mark.parametrize("name", KNOWN)


def members(descriptor):
    return {short_name(field.name): field.message_type for field in descriptor.oneofs[0].fields}


def schedules_in_proto(name):
    """Each schedule's type, with the first optimizer that takes it."""
    found = {}
    for optimizer, descriptor in members(schema.named(name).type("Optimizer")).items():
        rate = descriptor.fields_by_name["learning_rate"].message_type
        for schedule, schedule_type in members(rate).items():
            found.setdefault(schedule, (optimizer, schedule_type))
    return found


each_schedule = pytest.mark.parametrize(
    ("name", "schedule"),
    [(name, each) for name in KNOWN for each in dialects.named(name).schedules],
)


@pytest.mark.parametrize("name", [*dialects.names(), dialects.OWN])
def test_a_dialect_has_the_name_of_its_row(name):
    assert dialects.named(name).name == name


def test_what_each_dialect_can_do():
    def able(ability):
        return [name for name in dialects.names() if getattr(dialects.named(name), ability)]

    assert able("knows_maths") == ["easyrec", "keras", "keras_v2", "zoo", "torch"]
    assert able("runs_on_engine") == ["easyrec", "keras", "keras_v2", "zoo"]
    assert able("can_paste") == ["keras", "keras_v2", "zoo", "torch"]
    assert able("is_native_to_keras") == ["keras"]
    assert able("tunes_step_time") == ["rewriter"]


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(hpo.InputError, match=r"Did you mean keras\? Schemas: easyrec, .*, text\.$"):
        dialects.named("kerass")


def test_a_users_own_schema_cannot_be_asked_for_by_name():
    with pytest.raises(hpo.InputError, match="no schema is called own"):
        hpo.Config("", "own")


def test_the_table_loads_nothing_heavy():
    code = "import sys, hpo.dialects; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "google.protobuf", "hpo.dialects.easyrec"} & set(loaded)


def test_no_code_outside_the_dialects_names_a_schema():
    quoted_name = re.compile(r'"(easyrec|keras_v2|zoo|torch|rewriter)"')
    others = [path for path in (ROOT / "hpo").rglob("*.py") if path.parent.name != "dialects"]
    naming = [path.name for path in others if quoted_name.search(path.read_text())]
    # The table of trainers has a key that is spelled like EasyRec's schema.
    assert naming == ["capabilities.py"]


@each_known
def test_its_tables_have_a_row_for_each_member_of_its_proto(name):
    dialect = dialects.named(name)
    assert dialect.optimizers.keys() == members(schema.named(name).type("Optimizer")).keys()
    assert dialect.schedules.keys() == schedules_in_proto(name).keys()


@each_known
def test_its_default_config_is_adam_at_the_usual_rate(name):
    config = hpo.Config(dialects.named(name).default_config, name)
    assert short_name(chosen(config.message)[0]) == "adam"
    assert plan_of(config).updates[0].rule.startswith("adam") == config.dialect.runs_on_engine
    assert hpo.learning_rates(config, 3) == pytest.approx([0.001] * 3)
    assert list(dead_settings(config, 100)) == []
    assert dialects.of_message(config.message) is config.dialect


@each_known
def test_its_portfolio_is_in_the_names_of_the_dialect_that_it_comes_from(name):
    source = dialects.named(dialects.named(name).portfolio)
    lists = json.loads((ROOT / "hpo/search/portfolio.json").read_text())[source.name]
    for start in lists["embeddings"] + lists["dense"]:
        assert start["optimizer"] in source.optimizers
        assert start["schedule"] in source.schedules


@each_schedule
def test_a_recipe_gives_every_field_of_its_message(name, schedule):
    _, descriptor = schedules_in_proto(name)[schedule]
    assert dialects.named(name).schedules[schedule].recipe.keys() == set(descriptor.fields_by_name)


@each_schedule
def test_a_curve_describes_the_rates_that_its_recipe_gives(write, name, schedule):
    spec = dialects.named(name).schedules[schedule]
    optimizer, _ = schedules_in_proto(name)[schedule]
    search = {"optimizer": optimizer, "schedule": schedule}
    if spec.needs_setting:
        search[spec.needs_setting] = 20
    if "initial_variance" in spec.recipe:
        search["initial_variance"] = 0
    keys = {"schema": name, "steps": STEPS, "search": search}
    space = hpo.Space.load(write("space.yaml", json.dumps(keys)))
    settings = space.nearest({"learning_rate": 0.01, "final_ratio": 0.1, "hold": 0.3, "power": 2})
    shares = hpo.learning_rates(space.config(settings), STEPS) / 0.01
    expected = spec.curve(settings, STEPS)
    # Zoo squares its linear decay and its cosine, which the curves leave out.
    is_squared = name == "zoo" and schedule in ("linear", "cosine")
    mean = np.sqrt(shares).mean() if is_squared else shares.mean()
    assert shares.max() == pytest.approx(1, rel=0.01)
    assert shares[-1] == pytest.approx(expected.last, abs=0.01)
    assert mean == pytest.approx(expected.mean, abs=0.16 if "linear_cosine" in schedule else 0.02)


def test_only_a_message_has_a_dialect():
    with pytest.raises(TypeError, match="not a str"):
        hpo.learning_rates("adam {}", 1)


def test_a_message_of_another_schema_has_no_maths():
    with pytest.raises(hpo.InputError, match="maths of easyrec, keras, keras_v2, zoo, torch are"):
        plan_of(hpo.Config("", "rewriter"))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (PIPELINE, "easyrec"),
        (block("adagrad"), "easyrec"),
        ("adam { learning_rate { constant { learning_rate: 1 } } }", "keras"),
        ("adamax { learning_rate { constant { learning_rate: 1 } } }", "keras_v2"),
        ("adam { learning_rate { default { lr: 1 } } }", "zoo"),
        ("adam { learning_rate { constant { lr: 1 } } }", "torch"),
        ("adam { unheard_of: 1 }", "text"),
        ("base_lr: 0.1 momentum: 0.9", "text"),
        ("train_config { optimizer { adam_optimizer {} } }", "text"),
    ],
)
def test_a_config_is_recognised_by_its_fields(write, text, name):
    assert recognised(write("mine.config", text)).dialect.name == name


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ("", "keras"),
        ("config: keras.config", "keras"),
        ("config: easyrec.config", "easyrec"),
        ("schema: zoo", "zoo"),
    ],
)
def test_a_keras_model_has_keras_schema_unless_another_shows(write, keys, name):
    write("keras.config", dialects.named("keras").default_config)
    write("easyrec.config", block())
    file = SpaceFile(write("space.yaml", f"train: {{keras: model.py:make}}\n{keys}"))
    assert file.schema.name == name
