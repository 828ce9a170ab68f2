"""What `opt-hpo check` prints and writes."""

from pathlib import Path

from in_process import command
from support import PIPELINE

import hpo


def checked(*arguments):
    return command("check", *arguments).stdout.splitlines()


def test_a_config_alone_is_checked_by_its_suffix(write):
    write("pipeline.CONFIG", PIPELINE)
    write("solver.prototxt", "base_lr: 0.01")
    assert checked("pipeline.CONFIG") == [
        "pipeline.CONFIG: a valid easyrec config, with no dead settings."
    ]
    assert checked("solver.prototxt") == [
        "solver.prototxt: a well-formed text-proto, with no dead settings.",
        "It does not say how many steps a run has, so its schedule is not checked.",
    ]


def test_a_dead_setting_is_named_for_a_config_and_for_its_space(project, write):
    space = project()
    late_decay = "exponential_decay_learning_rate { decay_steps: 5000 }"
    constant = "constant_learning_rate { learning_rate: 0.0001 }"
    write("pipeline.config", PIPELINE.replace(constant, late_decay))
    first, dead = checked("pipeline.config")
    assert first == "pipeline.config: a valid easyrec config."
    assert dead.startswith("Dead setting: ")
    assert checked(space)[-1] == dead


def test_samples_are_numbered_distinct_and_repeatable(project):
    def sampled(folder):
        lines = checked(space, "--sample", 11, "--out", folder)
        assert lines[-1] == f"Wrote 11 configs to {folder}."
        return {path.name: path.read_text() for path in Path(folder).iterdir()}

    space = project("search: {optimizer: adagrad}")
    samples = sampled("new/folder")
    assert sorted(samples) == [f"pipeline.sample-{index:02}.config" for index in range(11)]
    assert len(set(samples.values())) == 11
    assert all(hpo.Config(text).message.HasField("adagrad_optimizer") for text in samples.values())
    assert sampled("again") == samples


def test_samples_that_cannot_be_written_are_bad_input(project):
    said = command("check", project(), "--sample", 1, "--out", "train.py", status=2).stderr
    assert said == "error: cannot write to train.py: File exists.\n"
