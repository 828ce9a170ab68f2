import contextlib
import random

import pytest
from google.protobuf import descriptor_pb2, text_format
from support import PIPELINE, corpus

from hpo.config import paths
from hpo.config.edit import Change, apply
from hpo.config.scanner import Tree, quoted
from hpo.errors import InputError

TEXTS = ["", "plain", "it's", 'a "b"', "# no comment", "} {", "back\\slash", "line\nbreak", "训练"]


def generated(rng, depth=0):
    """The text of a DescriptorProto, in a random mix of every spelling that protobuf accepts."""

    def gap():
        return rng.choice([" ", "  ", "\n", "\r\n  ", "\t", " # a comment with } and ' in it\n"])

    def string():
        return gap().join(quoted(rng.choice(TEXTS)) for _ in range(rng.choice([1, 1, 2])))

    def message(inside):
        opener, closer = rng.choice(["{}", "<>"])
        return f"{opener}{gap()}{inside}{gap()}{closer}"

    fields = [f"name:{gap()}{string()}"]
    for _ in range(rng.randrange(4)):
        span = f"start: {rng.choice(['-3', '0x1F', '7'])}{gap()}end:{rng.randrange(99)}"
        fields.append(
            rng.choice(
                [
                    f"reserved_name: [{string()},{gap()}{string()}]",
                    f"reserved_name{gap()}:{string()}",
                    f"reserved_range: [{message(span)}, {message(span)}]",
                    f"field {message('type: TYPE_BOOL proto3_optional: True')}",
                    f"nested_type{rng.choice([':', ''])}{gap()}"
                    + message(generated(rng, depth + 1) if depth < 3 else ""),
                ]
            )
        )
    rng.shuffle(fields)
    return "".join(field + rng.choice(["", "", ",", ";"]) + gap() for field in fields)


def rebuilt(tree, node, message):
    for child in node.children:
        field = message.DESCRIPTOR.fields_by_name[child.name]
        if child.children is not None:
            rebuilt(tree, child, getattr(message, child.name).add())
        elif field.is_repeated:
            getattr(message, child.name).append(tree.value(child))
        else:
            setattr(message, child.name, tree.value(child))
    return message


def parsed(text):
    return text_format.Parse(text, descriptor_pb2.DescriptorProto())


@pytest.mark.parametrize("seed", range(5))
def test_scanner_and_editor_agree_with_protobuf(seed):
    rng = random.Random(seed)
    for _ in range(60):
        text = generated(rng)
        tree, expected = Tree(text), parsed(text)
        assert rebuilt(tree, tree.root, descriptor_pb2.DescriptorProto()) == expected
        assert apply(tree, []) == text

        expected.name = rng.choice(TEXTS)
        expected.options.deprecated = True
        changes = [
            Change((("name", None),), quoted(expected.name)),
            Change((("options", None),), [("deprecated", "true")]),
        ]
        if expected.field:
            del expected.field[:]
            changes.append(Change((("field", None),), None))
        if expected.reserved_name:
            expected.reserved_name[:] = ["x", "y"]
            changes.append(Change((("reserved_name", None),), '["x", "y"]'))
        if expected.reserved_range:
            expected.reserved_range[1].end = 100
            changes.append(Change((("reserved_range", 1), ("end", None)), "100"))
        assert parsed(apply(tree, changes)) == expected


def test_damaged_text_gives_only_input_errors():
    rng, refused = random.Random(0), 0
    for _ in range(2000):
        text = list(PIPELINE)
        for _ in range(3):
            text[rng.randrange(len(text))] = rng.choice([*"{}<>[]:,;'\"#\\\n\0é", ""])
        refused += 1
        with contextlib.suppress(InputError):
            tree = Tree("".join(text))
            tree.content(tree.root)
            refused -= 1
    assert 500 < refused < 2000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a {\n b: 1\n",
            "line 3: expected a field name, or the } that closes line 1, found the end of the file",
        ),
        ("a = 1", "line 1: expected : or { after a, found '= 1'"),
        ('a: "open\nb: 1', "line 1: expected a value for a"),
        ("a: 1 # one\rb: 2\r", "its lines end in CR alone"),
        ("a {" * 200, "nested deeper than the limit of 100"),
    ],
)
def test_errors_name_the_line(text, message):
    with pytest.raises(InputError, match=message):
        Tree(text)


@pytest.mark.parametrize("text", [r"C:\Users", r"\777"])
def test_a_bad_escape_names_its_line(text):
    tree = Tree(f'a: 1\nmodel_dir: "{text}"')
    with pytest.raises(InputError, match="line 2: model_dir has an escape that is not valid"):
        tree.content(tree.root)


@corpus("[cest]*/*.[cp]*")
def test_spans_cover_each_corpus_file(path):
    tree = Tree(path.read_bytes().decode())
    assert tree.root.children
    assert all(tree.text[node.start :].startswith(node.name) for node in tree.root.children)


@pytest.mark.parametrize(
    ("selector", "indices"),
    [
        ("0", [0]),
        ("-1", [2]),
        (":", [0, 1, 2]),
        ("1:3", [1, 2]),
        (":-2", [0]),
        ("input_names=item", [1]),
        ("input_names[0]>=price", [0, 2]),
        ("embedding_dim<8", [2]),
        ("feature_type=RawFeature", [2]),
    ],
)
def test_selectors(selector, indices):
    found = paths.resolve(Tree(PIPELINE), f"feature_config.features[{selector}].embedding_dim")
    assert [*map(paths.spell, found)] == [
        f"feature_config.features[{i}].embedding_dim" for i in indices
    ]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("data_config.batch_sise", "Did you mean batch_size"),
        ("feature_config.features[9].embedding_dim", "matches none of the 3 features"),
        (
            "data_config.batch_size;feature_config.features[input_names=x].embedding_dim",
            "matches none",
        ),
        ("data_config..batch_size", "cannot read the path"),
    ],
)
def test_a_path_that_matches_nothing_is_an_error(path, message):
    with pytest.raises(InputError, match=message):
        paths.resolve(Tree(PIPELINE), path)


@pytest.mark.parametrize(
    "literal", ["010", "-010", "00", "0", "0x1F", "-0X10", "+5", "17", "08", "-09", "007.5"]
)
def test_a_whole_number_is_read_as_protobuf_reads_it(literal):
    tree = Tree(f"\nnumber: {literal}")
    try:
        expected = text_format.Parse(tree.text, descriptor_pb2.EnumValueDescriptorProto()).number
    except text_format.ParseError:
        with pytest.raises(InputError, match=r"line 2: number: .* octal"):
            tree.value(tree.root.children[0])
    else:
        value = tree.value(tree.root.children[0])
        assert (value, type(value)) == (expected, int)


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        ("True", True),
        ("false", False),
        ("- 5", -5),
        ("1.", 1.0),
        ("-.5e-3f", -0.0005),
        ("ADAM", "ADAM"),
        ("'1'", "1"),
        ('\'a\' # it\'s "no" part\n "\\x62"', "ab"),
    ],
)
def test_a_scalar_has_the_type_of_its_spelling(literal, value):
    tree = Tree(f"a: {literal}")
    found = tree.value(tree.root.children[0])
    assert (found, type(found)) == (value, type(value))


def test_the_values_of_a_list_share_the_span_of_their_field():
    tree = Tree("x: 0; a: [1, 22] ,")
    spans = [(tree.text[node.start : node.end], tree.literal(node)) for node in tree.root.children]
    assert spans == [("x: 0", "0"), ("a: [1, 22]", "1"), ("a: [1, 22]", "22")]
