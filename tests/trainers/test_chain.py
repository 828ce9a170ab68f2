"""A command may be a chain, such as training and then evaluation."""

import json

import pytest
from support import block

from hpo.errors import InputError
from hpo.job import Job, Limits
from hpo.space.file import SpaceFile
from hpo.study.inputs import Inputs
from hpo.trainers.choose import trainer_of

TRAIN = (
    "echo step 50 loss: 0.2 val_loss: 0.9; printf 'step 100 loss: 0.1 val_loss: 0.8'; "
    "echo 0.5 > {trial_dir}/model"
)
EVALUATE = "echo step 1; echo step 2; echo loss: $(cat {trial_dir}/model) f1: 0.25"


def space_file(folder, command):
    (folder / "space.yaml").write_text(f"steps: 100\ntrain: {{command: {json.dumps(command)}}}")
    return SpaceFile(folder / "space.yaml")


def run(folder, *scripts, **options):
    trainer = trainer_of(space_file(folder, [["sh", "-c", each] for each in scripts]), 0, print)
    trainer.start(print)
    job = Job("0", block(), None, 100, 0, folder / "0", **options)
    return trainer.run([job], lambda *_: None)[0]


def test_the_evaluation_gives_the_metric_and_the_training_gives_the_length(tmp_path):
    baseline = run(tmp_path, TRAIN, EVALUATE, "echo exported")
    assert (baseline.value, baseline.curve, baseline.extent.steps) == (0.5, [(100, 0.5)], 100)
    later = run(tmp_path, TRAIN, EVALUATE, selection=baseline.selection, holdout=True)
    assert (later.value, later.curve) == (0.5, [(100, 0.5)])
    assert later.other_metrics == {"f1": 0.25}
    assert "0.8\nstep 1\n" in (tmp_path / "0/log.txt").read_text()


def test_a_validation_curve_runs_on_into_the_evaluation(tmp_path):
    outcome = run(tmp_path, TRAIN, "echo val_loss: 0.5")
    assert outcome.curve == [(50, 0.9), (100, 0.8), (100, 0.5)]


@pytest.mark.parametrize(
    ("training", "options", "state", "reason"),
    [
        (f"{TRAIN}; exit 3", {}, "failed", "command 1 of the chain: exit status 3"),
        ("echo step 1 loss: nan", {}, "diverged", "the last loss was nan"),
        (TRAIN, {"limits": Limits([1, 100], [0.0])}, "stopped", ""),
    ],
)
def test_a_command_that_goes_wrong_ends_the_chain(tmp_path, training, options, state, reason):
    outcome = run(tmp_path, training, "touch {trial_dir}/evaluated", **options)
    assert (outcome.state, outcome.reason) == (state, reason)
    assert not (tmp_path / "0/evaluated").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([["echo", "{config}"], "echo"], "each command as a list of its own"),
        ([["echo", "{config}"], []], "expected a program and its arguments"),
        ([["echo", "{config}"], ["no-such-program"]], "cannot find the program"),
        ([["echo", "{config}"], ["echo", "--model_dir", "mine"]], "that one folder"),
        ("echo {config} && echo", "Write a chain"),
    ],
)
def test_a_bad_chain_is_refused(tmp_path, command, message):
    with pytest.raises(InputError, match=f"line 2: train.command: .*{message}"):
        trainer_of(space_file(tmp_path, command), 0, print)


def test_each_command_is_watched_and_masked_and_one_alone_keeps_its_identity(tmp_path):
    (tmp_path / "evaluate.py").write_text("")
    first = ["echo", "{config}"]
    file = space_file(tmp_path, [first, ["{python}", "evaluate.py", "--token", "abcdefgh"]])
    assert "evaluate.py" in Inputs(file, tmp_path / "studies").digests()
    assert trainer_of(file, 0, print).masker().text("abcdefgh") == "[token]"
    alone = trainer_of(space_file(tmp_path, first), 0, print)
    assert alone.start(print).identity == {"command": "['echo', '{config}']"}
