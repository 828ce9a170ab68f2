"""Reading a scanned text into a message, and writing the difference between two messages."""

import random

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, struct_pb2, text_format
from support import block, message

from hpo.config.edit import apply
from hpo.config.messages import chosen, differences, fields_of, float32, merge
from hpo.config.scanner import Tree
from hpo.errors import InputError


def merged(text, into, **options):
    tree = Tree(text)
    merge(tree, tree.root, into, **options)
    return into


def test_a_float_is_written_as_shortly_as_it_can_be_read_back():
    assert float32(float(np.float32(0.9))) == 0.9
    assert float32(1e39) == float("inf")
    for value in 10 ** np.random.default_rng(0).uniform(-30, 30, 200):
        assert np.float32(float32(value)) == np.float32(value)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('name: "a" name: "b"', descriptor_pb2.FileDescriptorProto),
        ('dependency: ["a", "b"] dependency: "c"', descriptor_pb2.FileDescriptorProto),
        ('message_type: [{name: "a"}, {}] options {}', descriptor_pb2.FileDescriptorProto),
        ('fields: [{key: "a" value {bool_value: true}}, {key: "b"}]', struct_pb2.Struct),
    ],
)
def test_a_text_is_read_as_protobuf_reads_it(text, kind):
    assert merged(text, kind()) == text_format.Merge(text, kind())


def test_extensions_are_skipped_and_partial_skips_unknown_fields_of_the_top_level_alone():
    kind = descriptor_pb2.FileDescriptorProto
    assert merged('[my.extension]: 1 name: "a"', kind()) == kind(name="a")
    assert merged('other: 1 name: "a"', kind(), partial=True) == kind(name="a")
    with pytest.raises(InputError, match="line 1: other: no such field"):
        merged("options { other: 1 }", kind(), partial=True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("nmae: 1", "nmae: no such field. Did you mean name? Fields of FieldDescriptorProto: "),
        ("name: 1", "name: 1: write text in quotes."),
        ("number: 1.5", "number: 1.5: write a whole number, with no decimal point."),
        ("number: [1]", "number: [1]: write a whole number, with no decimal point, and no list."),
        ("proto3_optional: 7", "proto3_optional: 7: write true or false."),
        ("label: NONE", "label: NONE: write one of LABEL_OPTIONAL, "),
        ("options: 1", "options is a message, not a single value. Write options { ... } with: "),
    ],
)
def test_a_wrong_value_says_what_to_write(text, said):
    with pytest.raises(InputError) as error:
        merged(f"\n{text}", descriptor_pb2.FieldDescriptorProto())
    assert str(error.value).startswith(f"line 2: {said}")


def test_a_oneof_with_no_member_lists_them():
    with pytest.raises(InputError, match=r"no optimizer is chosen\. Add one of: .*adam_optimizer"):
        chosen(message("Optimizer"))


def test_an_unset_field_with_no_default_differs_from_zero():
    kind = descriptor_pb2.DescriptorProto.ReservedRange
    assert fields_of(kind(start=0)) == [("start", "0")]
    tree = Tree("start: 0 ")
    edited = apply(tree, differences(tree, (), kind(start=0), kind(end=0)))
    assert text_format.Parse(edited, kind()) == kind(end=0)


def random_block(rng):
    rate = rng.choice([0.1, 0.01, 3e-4])
    if rng.random() < 0.5:
        return block(rng.choice(["adam", "adagrad"]), rate)
    steps = sorted(rng.sample(range(1, 5), rng.randrange(3)))
    entries = " ".join(f"schedule {{ step: {step} learning_rate: {rate} }}" for step in steps)
    schedule = f"manual_step_learning_rate {{ {entries} }}"
    beta = rng.choice(["", "beta1: 0.5", "beta1: 0.9"])
    return f"adam_optimizer {{\n  learning_rate {{ {schedule} }}\n  {beta}\n}}"


@pytest.mark.parametrize("seed", range(5))
def test_the_differences_turn_any_block_into_any_other(seed):
    rng = random.Random(seed)
    for _ in range(40):
        tree = Tree(random_block(rng))
        old = merged(tree.text, message("Optimizer"))
        new = merged(random_block(rng), message("Optimizer"))
        edited = apply(tree, differences(tree, (), old, new))
        assert fields_of(text_format.Parse(edited, message("Optimizer"))) == fields_of(new)
        assert differences(tree, (), old, old) == []
