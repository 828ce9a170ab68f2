"""Configs whose own spelling could hide a part of the result."""

import hpo
from hpo.study.texts import blocks_only


def test_a_block_that_is_written_twice_is_exported_whole():
    text = "optimizer { lr: 1 }\noptimizer { momentum: 2 }"
    assert blocks_only(text, ["optimizer"]) == "lr: 1\nmomentum: 2\n"


def test_a_field_that_is_named_like_a_column_does_not_replace_it(write):
    write("base.config", "value: 7")
    write("train.py", "def objective(trial): return 0.5")
    keys = "schema: text, config: base.config, search: {value: [7, 8]}, trials: 1"
    space = write("space.yaml", f"{{{keys}, train: {{python: train.py:objective}}}}")
    row = hpo.run(space, quiet=True).trials.iloc[0]
    assert (row["value"], row["search.value"]) == (0.5, 7)
