"""What the generic dialect makes of a config, from the usual names of its fields."""

from pathlib import Path

import pytest

import hpo
from hpo.config import blocks, outputs, paths
from hpo.config.scanner import Tree
from hpo.optim.lint import dead_settings
from hpo.optim.neighbours import differ_in_what_moves, neighbour
from hpo.optim.rescale import says_its_length, shortened


def text(config):
    return hpo.Config(config, "text")


@pytest.mark.parametrize(
    ("config", "found"),
    [
        ("base_lr: 1", [""]),
        ("train { optimizer { adam_optimizer {} } }", ["train.optimizer"]),
        ("sparse_optimizer {} optim {} optim {}", ["sparse_optimizer", "optim[0]", "optim[1]"]),
    ],
)
def test_blocks_are_found_by_name(config, found):
    assert [paths.spell(address) for address in text(config).addresses] == found


@pytest.mark.parametrize(
    ("config", "steps"),
    [
        ("max_iter: 7", 7),
        ("max_iter: 7 max_iter: 8", 8),
        ("steps: 3 train_config { num_steps: 9 }", 9),
        ("eval_config { num_steps: 9 }", 0),
        ("max_iter: -1", 0),
        ('steps: "many"', 0),
    ],
)
def test_the_length_is_found_by_name(config, steps):
    assert text(config).steps == steps
    assert says_its_length(text(config)) == (steps > 0)


@pytest.mark.parametrize(
    ("name", "counts_steps"),
    [
        ("warmup_steps", True),
        ("T_max", True),
        ("decay_size", True),
        ("gradient_accumulation_steps", False),
        ("eval_steps", False),
        ("hidden_size", False),
    ],
)
def test_which_fields_count_a_schedules_steps(name, counts_steps):
    assert blocks.counts_schedule_steps(name) == counts_steps


@pytest.mark.parametrize(
    ("config", "sentence"),
    [
        ("warmup_size: 100", "the warm-up outlasts the run: warmup_size is 100"),
        ("stepvalue: 50 stepvalue: 100 stepvalue: 200", "the entries from step 100 on never fire"),
        ("cosine { T_max: 94 }", "the schedule ends early: at step 94"),
        ("cosine { T_max: 107 }", "the schedule ends late: at step 107"),
        ("stepsize: 100", "the decay never fires: its first drop is at step 100"),
    ],
)
def test_dead_settings_are_named(config, sentence):
    (found,) = dead_settings(text(config), 100)
    assert found.startswith(sentence)
    assert list(dead_settings(text(config), 0)) == []


@pytest.mark.parametrize(
    "config",
    [
        "warmup_size: 99 stepsize: 99 stepvalue: 99",
        "T_max: 95",
        "T_max: 106",
        "T_max: 3 by_epoch: true",
        "decay_steps: 500 staircase: false",
    ],
)
def test_settings_that_fit_the_run_are_not_dead(config):
    assert list(dead_settings(text(config), 100)) == []


def test_a_schedule_in_epochs_counts_steps_in_a_short_run():
    schedule = "sparse_optimizer { cosine { T_max: 4 by_epoch: true } }"
    short = shortened(text(f"train_config {{ {schedule} num_epochs: 8 }}"), 800, 50)
    assert short.get("train_config.sparse_optimizer.cosine") == [("T_max", 25), ("by_epoch", False)]
    assert short.get("train_config.num_steps") == 50
    assert short.epochs == 0


def test_a_trainer_that_runs_whole_epochs_gets_fewer():
    config = text("epochs: 8 decay_size: 4 by_epoch: true")
    assert shortened(config, 800, 200).text == "epochs: 2 decay_size: 1 by_epoch: true"
    with pytest.raises(hpo.InputError, match="Give a multiple of 100 steps"):
        shortened(config, 800, 150)


def test_a_schedule_in_epochs_needs_their_number():
    with pytest.raises(hpo.InputError, match="does not say how many a run has"):
        shortened(text("max_iter: 800 T_max: 4 by_epoch: true"), 800, 50)


def test_an_interval_that_divided_the_run_still_does():
    short = shortened(text("max_iter: 1000 test_interval: 250 snapshot: 300"), 1000, 90)
    assert short.text == "max_iter: 90 test_interval: 18 snapshot: 27"


def test_a_neighbour_moves_the_rates_only():
    config = text('base_lr: 0.5 momentum: 0.9 lr_policy: "0.5"')
    assert neighbour(config, 1.002, []).text == 'base_lr: 0.501 momentum: 0.9 lr_policy: "0.5"'


def test_with_no_rate_a_neighbour_moves_what_was_changed_and_stays_below_1():
    config = text("keep: 0.99 noise: 0.25 other: 0.25")
    changed = [(("keep", None),), (("noise", None),)]
    assert neighbour(config, 1.5, changed).text == "keep: 0.985 noise: 0.375 other: 0.25"


def test_only_what_a_neighbour_moves_counts_as_a_difference():
    base = text("base_lr: 0.5 momentum: 0.9")
    assert differ_in_what_moves(base, text("base_lr: 0.4 momentum: 0.9"), [])
    assert not differ_in_what_moves(base, text("base_lr: 0.5 momentum: 0.8"), [])


@pytest.mark.parametrize(
    ("config", "written"),
    [
        ('model_dir: "a" log_file: "b" name: "c"', ["a", "b"]),
        ('train_config { checkpoint_dir: "a" } backbone { checkpoint_dir: "b" }', ["a"]),
        ('pretrained_export_dir: "a" click_log_path: "b" output_dir: ""', []),
        ('train_dir: "a" val_dir: "b"', []),
        ('train_dir: "a"', ["a"]),
    ],
)
def test_outputs_are_told_from_inputs(config, written):
    assert [output.path for output in outputs.outputs_of(Tree(config))] == written


def test_outputs_are_redirected_and_streams_removed():
    config = text('model_dir: "a" log_file: "x/run.log" incr_save_config { save_path: "c" }')
    changes, folders = outputs.redirected(config.tree, Path("/trial"))
    assert config.changed(changes).text.split() == [
        "model_dir:",
        '"/trial/model"',
        "log_file:",
        '"/trial/outputs/log_file/run.log"',
    ]
    assert folders == [Path("/trial/outputs/log_file")]
