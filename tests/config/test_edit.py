"""A change alters one field, and is written in the style of the text around it."""

import json
import random

import pytest
from support import PIPELINE

from hpo.config import paths
from hpo.config.edit import Change, apply
from hpo.config.scanner import Tree

MESSAGE = [("x", "1"), ("inner", [("y", "2")])]


def changed(text, path, value, rename=None):
    address = tuple((name, None) for name in path.split("."))
    return apply(Tree(text), [Change(address, value, rename)])


@pytest.mark.parametrize(
    ("text", "value", "result"),
    [
        ("a :  1  # note\n", "2", "a :  2  # note\n"),
        ("a: 1 a: 3", "2", "a: 1 a: 2"),
        ("a: [1, 2]\nb: 0\na: [3, 4]\n", "[5]", "\nb: 0\na: [5]\n"),
        ("a { z: 0 }\n", MESSAGE, "a { x: 1 inner { y: 2 } }\n"),
        ("b: 0 a: {\n}", MESSAGE, "b: 0 a: { x: 1 inner: { y: 2 } }"),
        ("a {}", MESSAGE, "a {\n  x: 1\n  inner {\n    y: 2\n  }\n}"),
        ("a {\r\n\tz: 0\r\n}", MESSAGE, "a {\r\n\tx: 1\r\n\tinner {\r\n\t\ty: 2\r\n\t}\r\n}"),
        ("\ta {\n    z: 0\n\t}", [("x", "1")], "\ta {\n\t\tx: 1\n\t}"),
    ],
)
def test_a_field_is_replaced(text, value, result):
    assert changed(text, "a", value) == result


def test_a_message_with_no_indented_field_takes_the_unit_of_its_parent():
    result = changed("p {\n    a { z: 0\n    }\n}", "p.a", [("x", "1")], rename="b")
    assert result == "p {\n    b {\n        x: 1\n    }\n}"


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("p {}", "p { a: 1 }"),
        ("p { z: 0 }", "p { z: 0 a: 1 }"),
        ("p {\n  z: 0 }", "p {\n  z: 0 a: 1 }"),
        ("p {\n  z: 0;  # note\n}", "p {\n  z: 0;  # note\n  a: 1\n}"),
        ("p {\r\n\tz: 0 # note\r\n}", "p {\r\n\tz: 0 # note\r\n\ta: 1\r\n}"),
        ("p { y: 0 } p { z: 0 }", "p { y: 0 } p { z: 0 a: 1 }"),
    ],
)
def test_a_field_is_added_at_the_end_of_its_parent(text, result):
    assert changed(text, "p.a", "1") == result


def test_a_field_is_added_to_a_text_that_has_none():
    assert changed("# empty\n", "a", "1") == " a: 1 # empty\n"


def test_fields_that_are_added_together_keep_their_order():
    changes = [Change(((name, None),), "1") for name in "cb"]
    assert apply(Tree("a: 1"), changes) == "a: 1\nc: 1\nb: 1"


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("x: 0\n  a: 1  \ny: 0\n", "x: 0\ny: 0\n"),
        ("x: 0\r\n  a {\r\n  }\r\ny: 0\r\n", "x: 0\r\ny: 0\r\n"),
        ("x: 0\na: 1  # note\n", "x: 0\n  # note\n"),
        ("x: 0, a: 1, y: 0", "x: 0,  y: 0"),
        ("x: 0\ny: 0 a: 1\n", "x: 0\ny: 0 \n"),
        ("x: 0\na: [1, 2]\na: 3\n", "x: 0\n"),
        ("x: 0\n", "x: 0\n"),
    ],
)
def test_a_field_is_removed_with_its_line_if_it_was_alone_there(text, result):
    assert changed(text, "a", None) == result


def test_a_field_can_be_added_where_the_last_one_is_removed():
    changes = [Change((("b", None),), None), Change((("c", None),), "3")]
    assert apply(Tree("a: 1\nb: 2\n"), changes) == "a: 1\nc: 3\n"


def test_a_change_survives_json():
    change = Change((("a", 0),), MESSAGE, "b")
    restored = Change.from_json(json.loads(json.dumps(change)))
    assert restored.address == change.address
    assert apply(Tree("a { z: 0 }"), [restored]) == "b { x: 1 inner { y: 2 } }"


@pytest.mark.parametrize("seed", range(10))
def test_any_scalars_can_be_changed_and_changed_back(seed):
    rng, tree = random.Random(seed), Tree(PIPELINE)
    literals = {
        address: tree.literal(node)
        for address, node, _ in paths.walk(tree.root)
        if node.children is None
    }
    picked = rng.sample(list(literals), 5)
    edited = Tree(apply(tree, [Change(address, "123456") for address in picked]))
    for address, literal in literals.items():
        [node] = paths.nodes_at(edited.root, address)
        assert edited.literal(node) == ("123456" if address in picked else literal)
    assert apply(edited, [Change(address, literals[address]) for address in picked]) == PIPELINE
