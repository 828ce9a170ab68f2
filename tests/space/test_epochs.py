"""A run's length in epochs, and a batch size that is searched on the engine."""

import re

import pytest
from support import PIPELINE, cli

import hpo
from hpo.config.length import TrainingData
from hpo.space.file import SpaceFile
from hpo.space.space import Space
from hpo.trainers.choose import trainer_of

TABLE = "train: {data: rows.csv, label: y, validation: rows.csv}\n"
KERAS = "train: {keras: model.py:make}\n"
SEARCH = "search: {batch_size: [16, 32, 128], optimizer: adam, schedule: cosine_decay}\n"
MODEL = """
import keras, numpy as np, hpo

def make():
    x = np.random.default_rng(0).normal(size=(100, 2))
    rows = x, x.sum(axis=1)
    build = lambda: keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    stopping = keras.callbacks.EarlyStopping(patience=5)
    return hpo.Workload(build, rows, rows, "mse", batch_size=32, epochs=2, callbacks=[stopping])
"""


@pytest.fixture
def space_of(tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{i},{i % 2}\n" for i in range(100)))

    def space_of(text, config="", data=None):
        if config:
            (tmp_path / "pipeline.config").write_text(config)
            text += "config: pipeline.config\n"
        (tmp_path / "space.yaml").write_text(text)
        file = SpaceFile(tmp_path / "space.yaml")
        Space(file)
        if data:
            file.use_training_data(data)
        else:
            trainer_of(file, 0, print)
        return Space(file)

    return space_of


def with_batch_size(space, size):
    settings = space.nearest({"batch_size": size, "warmup": 0, "hold": 0})
    assert space.batch_size_of(settings) == size
    return space.steps_of(settings), space.config(settings)


def test_a_tables_epochs_become_steps_for_each_batch_size(space_of):
    space = space_of(f"{TABLE}epochs: 32\nproxy_steps: 5\n{SEARCH}")
    assert space.length.explanation().startswith("A run has 13 steps: 32 epochs of 100 rows")
    steps, config = with_batch_size(space, 16)
    assert steps == 200
    assert re.search(r"total_steps: 200\b", config.text)


def test_a_configs_batch_size_and_steps_are_both_written(space_of):
    space = space_of(TABLE + SEARCH, PIPELINE)
    steps, config = with_batch_size(space, 128)
    assert (steps, config.steps, config.get("data_config.batch_size")) == (50, 50, 128)


def test_a_workloads_epochs_are_counted_as_by_fit(space_of):
    data = TrainingData(32, rows=100, epochs=500, keeps_epochs_apart=True)
    space = space_of(f"{KERAS}proxy_steps: 1500\n{SEARCH}", data=data)
    assert (space.steps, space.baseline()["batch_size"]) == (2000, 32)
    assert with_batch_size(space, 16)[0] == 3500


def test_a_command_is_told_the_steps_of_the_configs_rows(space_of, tmp_path):
    (tmp_path / "train.csv").write_text("1,2\n" * 640)
    config = PIPELINE.replace("num_steps: 100", "") + 'train_input_path: "train.csv"\n'
    config = config.replace("batch_size: 64", "batch_size: 64 input_type: CSVInput")
    command = 'train: {command: [echo, "{config}", "{steps}"]}\nepochs: 3\n'
    assert space_of(command, config).steps == 30


@pytest.mark.parametrize(
    ("text", "config", "data", "message"),
    [
        (f"{TABLE}epochs: 2\nsteps: 5\n", "", None, "steps and epochs both"),
        (f"{TABLE}epochs: 2\n", PIPELINE, None, "line 2: epochs: 2 epochs are 4 steps"),
        ("train: {python: f.py:f}\nepochs: 2\n", "", None, "epochs: the training rows cannot"),
        (KERAS, "", TrainingData(32, rows=100), "does not say how many steps"),
        (f"{KERAS}steps: 9\n{SEARCH}", "", TrainingData(32), "comes in batches of its own"),
        (f"{TABLE}steps: 9\nsearch: {{batch_size: [0, 8]}}", "", None, "cannot have 0 rows"),
    ],
)
def test_mistakes_are_named(space_of, text, config, data, message):
    with pytest.raises(hpo.InputError, match=message):
        space_of(text, config, data)


def test_a_study_takes_its_length_from_the_workload_and_says_that_it_uses_fit(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    search = "search: {batch_size: [16], optimizer: adam}\n"
    (tmp_path / "space.yaml").write_text(f"{KERAS}{search}confirm: false\ntrials: 2\n")
    printed = cli("run", "space.yaml", cwd=tmp_path).stderr
    assert "under Keras's fit" in printed
    assert "A run has 8 steps: 2 epochs of 100 rows in batches of 32." in printed
    assert "batch_size" in (tmp_path / "studies/space/trials.csv").read_text()
