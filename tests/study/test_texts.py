"""A trial's config as blocks, as a diff, and merged into a file that the user has edited."""

import subprocess
from pathlib import Path

import pytest
from stores import RATE, address
from support import PIPELINE

from hpo import InputError
from hpo.config.edit import Change
from hpo.config.scanner import Tree
from hpo.study.texts import blocks_only, merged, unified_diff

BLOCKS = ["train_config.optimizer_config"]
ITEM_WIDTH = (("feature_config", None), ("features", 1), ("embedding_dim", None))
CHANGES = [Change(RATE, "0.02"), Change(ITEM_WIDTH, "16")]

TWO_BLOCKS = """\
train {
    optimizer {
        rate: 1
        inner { decay: 2 }
    }
    optimizer {rate: 3}
}
"""


def tuned(text):
    text = text.replace("0.0001", "0.02")
    return text.replace('"item" embedding_dim: 8', '"item" embedding_dim: 16')


def conflict(base, edited, changes=CHANGES, blocks=BLOCKS):
    """The place that a refused merge names."""
    with pytest.raises(InputError, match="has changed since the study") as raised:
        merged(Tree(base), edited, changes, blocks)
    return str(raised.value).partition(" has changed")[0]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_one_block_is_given_by_its_inside(line_end):
    text = TWO_BLOCKS.replace("\n", line_end)
    assert blocks_only(text, ["train.optimizer[0]"]) == "rate: 1\ninner { decay: 2 }\n"
    assert blocks_only(text, ["train.optimizer[1]"]) == "rate: 3\n"


def test_several_blocks_keep_their_names():
    assert blocks_only(TWO_BLOCKS, ["train.optimizer[0]", "train.optimizer[1]"]) == (
        "optimizer {\n  rate: 1\n  inner { decay: 2 }\n}\noptimizer {\n  rate: 3\n}\n"
    )


def test_a_file_that_is_one_block_is_given_whole():
    assert blocks_only("# mine\r\nbase_lr: 0.1", [""]) == "# mine\r\nbase_lr: 0.1"


def test_a_diff_has_the_usual_form():
    assert unified_diff("a\nb\n", "a\nc\n", "f") == "--- f\n+++ f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n"
    assert unified_diff("a\n", "a\n", "f") == ""


@pytest.mark.parametrize(
    "before",
    ["a: 1\nrate: 1\n", "a: 1\r\nrate: 1\r\n", "a: 1\nrate: 1", "# \f \r \u2028\nrate: 1\nb: 2"],
    ids=["line feeds", "carriage returns", "no last line end", "other separators"],
)
def test_git_applies_the_diff(before):
    after = before.replace("rate: 1", "rate: 2")
    Path("my.config").write_bytes(before.encode())
    diff = unified_diff(before, after, "my.config")
    subprocess.run(["git", "apply", "-p0"], input=diff.encode(), check=True, capture_output=True)
    assert Path("my.config").read_bytes() == after.encode()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("experiments/mine", "experiments/other"),
        ("batch_size: 64", "batch_size: 32"),
        ("    use_moving", "    # a remark\n    use_moving"),
        ("train_config {", "seed: 3\n\ntrain_config   {"),
    ],
    ids=["a path", "the batch size", "a comment in the block", "a new field"],
)
def test_other_edits_are_kept(old, new):
    edited = PIPELINE.replace(old, new)
    assert merged(Tree(PIPELINE), edited, CHANGES, BLOCKS) == tuned(edited) != tuned(PIPELINE)


def test_a_file_that_has_the_values_keeps_its_own_spelling():
    edited = tuned(PIPELINE).replace("0.02", "2e-2")
    assert merged(Tree(PIPELINE), edited, CHANGES, BLOCKS) == edited


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("0.0001", "0.0003", "train_config.optimizer_config"),
        ("average: false", "average: true", "train_config.optimizer_config"),
        ("num_steps: 100", "num_steps: 900", "train_config.num_steps"),
        ("  num_steps: 100\n", "", "train_config.num_steps"),
        ("batch_size: 64", "batch_size: 64 num_epochs: 2", "data_config.num_epochs"),
        ('"item" embedding_dim: 8', '"item" embedding_dim: 4', "feature_config.features"),
        ("feature_config {", 'feature_config { features { name: "a" }', "feature_config.features"),
    ],
    ids=["tuned", "beside it", "steps", "no steps", "new epochs", "a field", "a shifted list"],
)
def test_an_edit_of_what_was_tuned_for_is_refused(old, new, place):
    assert conflict(PIPELINE, PIPELINE.replace(old, new)) == place


def test_the_first_of_several_conflicts_is_named():
    edited = PIPELINE.replace("0.0001", "0.0003").replace("num_steps: 100", "num_steps: 900")
    assert conflict(PIPELINE, edited) == "train_config.optimizer_config"


def test_the_batch_size_counts_where_epochs_bound_the_run():
    base = PIPELINE.replace("batch_size: 64", "batch_size: 64 num_epochs: 2")
    assert conflict(base, base.replace("size: 64", "size: 32")) == "data_config.batch_size"


def test_a_tuned_field_outside_the_block_counts_but_its_neighbour_does_not():
    base = "optimizer { rate: 1 }\nnet { width: 8 depth: 2 }"
    changes = [Change(address("net.width"), "16")]
    deeper = merged(Tree(base), base.replace("depth: 2", "depth: 3"), changes, ["optimizer"])
    assert deeper == "optimizer { rate: 1 }\nnet { width: 16 depth: 3 }"
    assert conflict(base, base.replace("8", "4"), changes, ["optimizer"]) == "net.width"


def test_any_edit_of_a_file_that_is_one_block_is_refused():
    changes = [Change(address("base_lr"), "0.2")]
    base = "base_lr: 0.1\nmomentum: 0.9\n"
    assert conflict(base, base.replace("0.9", "0.8"), changes, [""]) == "the block"
