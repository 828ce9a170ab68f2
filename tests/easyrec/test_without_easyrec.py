"""What is known of a pipeline, and said about it, before any EasyRec runs."""

import ast
import os
from pathlib import Path

import pytest
from pipelines import EVERYTHING, SIMPLE, write_rows
from support import PIPELINE, cli

import hpo
from hpo.easyrec import pipeline
from hpo.easyrec.installation import find_python
from hpo.space.file import SpaceFile
from hpo.space.implied import space_file_for
from hpo.space.space import Space
from hpo.trainers.base import Cache
from hpo.trainers.capture import SCRIPT
from hpo.trainers.choose import trainer_of


@pytest.fixture(autouse=True)
def project(write, tmp_path, monkeypatch):
    write_rows(tmp_path)
    write("clicks.config", SIMPLE)
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def program(path, script="exit 0"):
    Path(path).write_text(f"#!/bin/sh\n{script}\n")
    Path(path).chmod(0o755)


def capture_of(file):
    return trainer_of(file, 0, print, Cache(Path("capture"), dict)).capture


def test_the_capture_script_suits_an_old_python_and_needs_nothing_of_ours():
    tree = ast.parse(SCRIPT.read_text(), feature_version=(3, 6))
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    modules |= {node.names[0].name for node in ast.walk(tree) if isinstance(node, ast.Import)}
    standard = "functools gc inspect itertools json os pathlib re runpy shutil sys traceback typing"
    others = {module.partition(".")[0] for module in modules} - set(standard.split())
    assert others == {"easy_rec", "numpy", "tensorflow"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no Python on the PATH has EasyRec. Name the Python that has it, as --python PATH"),
        (["--python", "bin/none"], "there is no program"),
        (["--python", "./bin"], "is a folder. Name the program"),
        (["--python", "bin/other"], "cannot import easy_rec"),
    ],
)
def test_a_run_says_how_to_name_the_python(arguments, message):
    program("bin/other", "exit 1")
    assert message in cli("run", "clicks.config", *arguments, status=2).stderr


def test_the_first_python_with_easyrec_is_found(tmp_path):
    program("bin/python3", "exit 1")
    program("bin/python3-config")
    program("bin/python3.9")
    assert find_python(tmp_path) == str(tmp_path / "bin/python3.9")


def test_init_and_check_work_before_easyrec_is_there():
    assert "Next: opt-hpo run space.yaml" in cli("init", "clicks.config").stderr
    for checked in ("space.yaml", "clicks.config"):
        assert "It cannot be run here yet: no Python" in cli("check", checked).stdout


def test_missing_data_and_other_configs_are_refused_at_once(write):
    program("bin/python")
    Path("eval.csv").unlink()
    with pytest.raises(hpo.InputError, match=r"eval_input_path: no file matches eval\.csv"):
        hpo.run("clicks.config")
    with pytest.raises(hpo.InputError, match="only a whole EasyRec pipeline"):
        hpo.run(write("part.config", PIPELINE))
    with pytest.raises(hpo.InputError, match="--python goes with"):
        hpo.run(write("space.yaml", "train: {command: x}"), python="python")


def test_an_easyrec_that_cannot_start_shows_its_own_error():
    program("bin/python", '[ "$1" = -c ] || { echo "ImportError: no libfoo"; exit 1; }')
    assert "no libfoo" in cli("run", "clicks.config", status=2).stderr


def test_a_capture_publishes_nothing_and_spares_the_users_model(write):
    program("bin/python", '[ "$1" = -c ] || { /bin/cat "${2%/*}"/*/pipeline.config > seen; }')
    write("clicks.config", SIMPLE + 'train_config { incr_save_config { kafka { topic: "live" } } }')
    cli("run", "clicks.config", status=2)
    seen = Path("seen").read_text()
    assert "model_config" in seen
    assert "live" not in seen
    assert '"mine"' not in seen


def test_a_long_capture_says_how_far_it_has_come(tmp_path, monkeypatch):
    program("bin/python", '[ "$1" = -c ] || { echo Captured 1200 eval batches; /bin/sleep 0.3; }')
    monkeypatch.setattr("hpo.trainers.capture.PROGRESS_SECONDS", 0)
    said = []
    with pytest.raises(hpo.InputError, match="cannot start"):
        capture_of(space_file_for(Path("clicks.config"))).make(tmp_path, said.append)
    assert said == ["EasyRec has read 1,200 evaluation batches."]


def test_paths_start_from_the_working_folder_or_else_from_the_configs(tmp_path, write):
    Path("configs").mkdir()
    assert space_file_for(write("configs/a.config", SIMPLE)).folder == tmp_path
    os.chdir("configs")
    file = space_file_for(Path("../clicks.config"))
    assert (file.folder, file.name, file.length.steps) == (tmp_path, "clicks", 32)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SIMPLE, ("auc", -1)),
        (SIMPLE.replace("auc {}", "mean_squared_error {}"), ("mean_squared_error", 1)),
        (SIMPLE.replace("metrics_set { auc {} }", ""), ("loss", 1)),
        (SIMPLE + 'export_config { best_exporter_metric: "gauc" }', ("gauc", -1)),
        (SIMPLE + 'export_config { best_exporter_metric: "x" metric_bigger: false }', ("x", 1)),
        (EVERYTHING, ("gauc", -1)),
    ],
)
def test_the_metric_is_the_pipelines_own(text, expected):
    assert pipeline.own_metric(hpo.Config(text)) == expected


@pytest.mark.parametrize(
    ("search", "obstacle"),
    [
        ("{train_config.gradient_clipping_by_norm: [1, 5]}", ""),
        ("{data_config.batch_size: [32, 64]}", "the search changes data_config.batch_size"),
    ],
)
def test_a_search_beyond_the_optimizer_goes_to_the_real_trainer(write, search, obstacle):
    program("bin/python")
    path = write("s.yaml", f"config: clicks.config\ntrain: {{easyrec: true}}\nsearch: {search}")
    assert capture_of(SpaceFile(path)).obstacle.partition(",")[0] == obstacle


def test_a_new_optimizer_needs_no_new_capture_but_a_new_model_does(write):
    program("bin/python")
    texts = [SIMPLE, SIMPLE.replace("adam", "momentum"), SIMPLE.replace("[8]", "[9]")]
    first, tuned, other = (
        capture_of(space_file_for(write("clicks.config", text))).depends_on for text in texts
    )
    assert first == tuned != other


def test_the_space_keeps_to_what_the_users_release_has(write):
    def space(search):
        file = SpaceFile(write("s.yaml", f"config: clicks.config\nsearch: {search}"))
        file.optimizer_fields = {
            "adam_optimizer": ["learning_rate", "beta1", "beta2"],
            "adagrad_optimizer": ["learning_rate"],
        }
        return Space(file)

    knobs = dict(space("{}").knobs())
    assert knobs["optimizer"].domain.values == ("adam", "adagrad")
    assert "initial_accumulator_value" not in knobs
    written = space("{}").config(space("{}").nearest({"optimizer": "adagrad"})).text
    assert "adagrad_optimizer" in written
    assert "initial_accumulator_value" not in written
    with pytest.raises(hpo.InputError, match=r"search\.optimizer: your release .* no lazy_adam\."):
        space("{optimizer: [adam, lazy_adam]}")
    with pytest.raises(hpo.InputError, match=r"has no adagrad\.initial_accumulator_value"):
        space("{initial_accumulator_value: 0.5}")
