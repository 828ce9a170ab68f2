"""Grafting one text's message onto another's."""

import random
from collections import defaultdict

import pytest

from hpo.config.edit import apply
from hpo.config.grafting import grafted
from hpo.config.scanner import Tree


def random_text(rng, depth=0):
    """As under a schema, a name is either always a scalar or always a message."""
    fields = []
    for _ in range(rng.randrange(5)):
        if depth < 3 and rng.random() < 0.4:
            fields.append(f"{rng.choice('mn')} {{ {random_text(rng, depth + 1)} }}")
        else:
            value = rng.choice(["1", "2.5", "'a b'", "ON", "[1, 2]"])
            fields.append(f"{rng.choice('xyz')}: {value}")
    return rng.choice([" ", "\n", " # a remark\n"]).join(fields)


def meaning(tree, node):
    if node.children is None:
        return tree.value(node)
    fields = defaultdict(list)
    for child in node.children:
        fields[child.name].append(meaning(tree, child))
    return fields


@pytest.mark.parametrize("seed", range(3))
def test_the_grafted_text_means_what_the_other_does(seed):
    rng = random.Random(seed)
    for _ in range(300):
        tree, other = Tree(random_text(rng)), Tree(random_text(rng))
        result = Tree(apply(tree, grafted(tree, (), other, [other.root])))
        assert meaning(result, result.root) == meaning(other, other.root), (tree.text, other.text)


def test_what_is_the_same_stays_as_it_is_written():
    tree, other = Tree("a: 1e-3  # mine\nb { c: 2 }"), Tree("b { c: 3 } a: 0.001")
    assert apply(tree, grafted(tree, (), other, [other.root])) == "a: 1e-3  # mine\nb { c: 3 }"
