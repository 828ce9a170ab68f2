"""Paths and addresses. `test_scanner.py` has the selectors on a real pipeline."""

import random

import pytest
from support import PIPELINE

from hpo.config import paths
from hpo.config.scanner import Tree
from hpo.errors import InputError

LAYERS = Tree("""
layer { name: "a" size: 8 frozen: true shape { rows: 1 } }
layer { name: "b.c" size: 1 size: 16 frozen: false }
layer { size: 32 }
""")


def indices(selector):
    return [index for ((_, index),) in paths.resolve(LAYERS, f"layer[{selector}]")]


@pytest.mark.parametrize(
    ("selector", "found"),
    [
        ("size=16", [1]),
        ("size == 1.6e1", [1]),
        ("size!=16", [0, 2]),
        ("size>16", [2]),
        ("size>=16", [1, 2]),
        ("size<=16", [0, 1]),
        ("name='b.c'", [1]),
        ("name!=a", [1]),
        ("frozen=True", [0]),
        ("shape.rows=1", [0]),
        (" -3 ", [0]),
        ("-2:", [1, 2]),
        ("0:99", [0, 1, 2]),
    ],
)
def test_a_selector_picks_these_entries(selector, found):
    assert indices(selector) == found


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("3", r"\[3\] matches none of the 3 layer"),
        ("-4", "matches none"),
        ("shape=1", "matches none"),
        ("first", r"cannot read the selector \[first\]"),
        ("size=big", "size is a number, and cannot be compared with 'big'"),
    ],
)
def test_a_selector_that_picks_nothing_says_why(selector, message):
    with pytest.raises(InputError, match=message):
        indices(selector)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("", "cannot read the path at ''"),
        ("layer.", "cannot read the path at 'layer.'"),
        ("layers", "no layers in the top level. Did you mean layer?"),
        ("layer[2].name", r"no name in layer\[2\]. Fields there: size\. "),
    ],
)
def test_a_path_that_leads_nowhere_says_where_it_ended(path, message):
    with pytest.raises(InputError, match=message):
        paths.resolve(LAYERS, path)


def test_entries_that_lack_the_field_are_passed_over():
    found = paths.resolve(LAYERS, "layer[:].name; layer[2].size")
    assert [*map(paths.spell, found)] == ["layer[0].name", "layer[1].name", "layer[2].size"]
    assert [*map(paths.dotted, found)] == ["layer.name", "layer.name", "layer.size"]


def test_a_message_that_is_written_twice_is_one():
    tree = Tree("a { b: 1 } c: 0 a { b: 2 }")
    [address] = paths.resolve(tree, "a.b[1]")
    assert [tree.value(node) for node in paths.nodes_at(tree.root, address)] == [2]


@pytest.mark.parametrize("seed", range(3))
def test_the_spelling_of_every_address_leads_back_to_its_node(seed):
    rng = random.Random(seed)
    lines = PIPELINE.splitlines()
    features = [line for line in lines if line.startswith("  features")]
    tree = Tree(PIPELINE + "\n".join(rng.choices(features, k=9)))
    for address, node, parent in paths.walk(tree.root):
        assert paths.resolve(tree, paths.spell(address)) == [address]
        assert paths.nodes_at(tree.root, address) == [node]
        assert paths.nodes_at(tree.root, address[:-1]) == [parent]
