"""Reading a space file, and writing one with `init`."""

from pathlib import Path

import pytest
from support import PIPELINE, block

import hpo
from hpo import dialects
from hpo.config.length import PLACEHOLDER_STEPS, Origin
from hpo.errors import InputError
from hpo.init import init
from hpo.space.file import SpaceFile


def space_file(text, **overrides):
    return SpaceFile(Path("space.yaml"), text=text, **overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- a list", "space.yaml: expected a space file"),
        ("steps: 1\n\ttrials: 2", "space.yaml: line 2: not valid YAML"),
        ("steps: 1\ntrails: 2", "space.yaml: line 2: trails: no such key. Did you mean trials?"),
        ("steps: 0\ntrails: 2", "space.yaml: line 2: trails: no such key."),
        ("command: x", "space.yaml: line 1: command: no such key. It belongs under train."),
        ("metric:\n  name: auc\n  gaol: x", "space.yaml: line 3: metric.gaol: no such key."),
        ("train: 3", "space.yaml: line 1: train: expected keys and values, not 3."),
        ("trials: 0", "space.yaml: line 1: trials: it should be greater than 0, not 0."),
        ("name: ../up", "space.yaml: line 1: name: '../up' cannot name a folder."),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(hpo.InputError) as raised:
        space_file(text)
    assert str(raised.value).startswith(message)


def test_an_override_replaces_a_key_and_is_named_by_itself():
    assert space_file("trials: 5\nseed: 3", trials=7, seed=None).spec.trials == 7
    assert space_file("trials: 5\nseed: 3", trials=7, seed=None).spec.seed == 3
    with pytest.raises(hpo.InputError, match=r"^trials: it should"):
        space_file("trials: 5", trials=0)


def test_values_come_as_plain_python_in_yaml_1_2():
    search = space_file("search: {a: [1e-3, 0x10, ON, &yes true, *yes, null]}").spec.search
    assert [(type(value), value) for value in search["a"]] == [
        (float, 0.001),
        (int, 16),
        (str, "ON"),
        (bool, True),
        (bool, True),
        (type(None), None),
    ]


def test_text_alone_needs_a_config():
    with pytest.raises(hpo.InputError, match=r"config: it is missing\. With schema: text"):
        _ = space_file("schema: text").config


def test_a_new_default_config_replaces_one_that_was_read():
    file = space_file("steps: 10")
    assert file.config.text == dialects.named("easyrec").default_config
    file.use_default_config(block("adagrad"))
    assert file.config.text == block("adagrad")


def test_a_length_that_only_the_baseline_can_show_has_a_placeholder(write):
    write("mine.config", block())
    length = space_file("config: mine.config\ntrain: {command: [train]}").length
    assert (length.steps, length.origin) == (PLACEHOLDER_STEPS, Origin.UNKNOWN)


@pytest.mark.parametrize(
    "keys", ["train: {python: train.py:run}", "train: {command: [train]}\nproxy_steps: 5"]
)
def test_a_length_that_is_needed_before_the_baseline_must_be_given(write, keys):
    write("mine.config", block())
    with pytest.raises(hpo.InputError, match="does not say how many steps"):
        _ = space_file(f"config: mine.config\n{keys}").length


def test_a_proxy_must_be_shorter_than_the_run():
    with pytest.raises(hpo.InputError, match="proxy_steps: it must be below the full length of 9"):
        _ = space_file("steps: 9\nproxy_steps: 9").length


@pytest.fixture
def initialised(write):
    """Runs `init` on a config, and gives the space file's lines and what the user is told."""

    def initialised(config, schema=None, message=None, steps=None, output="space.yaml"):
        told = init(write("my.config", config), Path(output), schema, message, [], None, steps)
        return Path(output).read_text().splitlines(), told

    return initialised


def test_init_writes_the_derived_space_as_comments(initialised):
    lines, told = initialised(PIPELINE)
    assert lines[:2] == ["config: my.config", "schema: easyrec"]
    assert "#   adam.beta1: {low: 0.5, high: 0.99, scale: log(1-x)}" in lines
    assert told[0] == (
        "Wrote space.yaml. It tunes train_config.optimizer_config[0], for runs of 100 steps."
    )


def test_init_gives_the_configs_path_from_the_space_file(initialised, tmp_path):
    (tmp_path / "spaces").mkdir()
    lines, _ = initialised(PIPELINE, output="spaces/mine.yaml")
    assert lines[0] == "config: ../my.config"


def test_init_tells_dead_settings_for_the_length_that_it_is_given(initialised):
    lines, told = initialised("base_lr: 0.1 stepsize: 50", steps=20)
    assert "steps: 20" in lines
    assert told[1].startswith("Dead setting: the decay never fires")


def test_init_takes_a_dialects_own_steps_and_way_of_training(initialised):
    lines, _ = initialised("remapping: ON", schema="rewriter")
    assert lines[1:4] == ["schema: rewriter", "steps: 200", "# train: {keras: model.py:make}"]


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("# only a comment", {}, "it has no fields"),
        (PIPELINE, {"schema": "easyrec", "message": "Optimizer"}, "go with --schema PATH"),
        (PIPELINE, {"schema": "keras"}, "my.config: "),
        (PIPELINE, {"output": "absent/space.yaml"}, "cannot write absent/space.yaml"),
    ],
    ids=["empty", "a message", "another schema", "no folder"],
)
def test_init_writes_nothing_after_a_mistake(initialised, config, options, message):
    with pytest.raises(hpo.InputError, match=message):
        initialised(config, **options)
    assert not Path("space.yaml").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```yaml\ntrials: 5\n```\n", "line 1: ``` is a Markdown code fence"),
        ("steps: 5\ntrials:\u00a05\n", "line 2: it has a no-break space"),
        ("train:\n\u00a0\u00a0data: rows.csv\n", "line 2: it has a no-break space"),
    ],
)
def test_the_marks_of_pasted_text_are_named(write, text, message):
    with pytest.raises(InputError, match=message):
        SpaceFile(write("space.yaml", text))
