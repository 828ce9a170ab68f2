"""A schema is loaded from a `.proto`, a descriptor set or a generated file that is never run."""

import pytest
from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from hpo.config import descriptors
from hpo.config.messages import merge
from hpo.config.scanner import Tree
from hpo.errors import InputError

PART = text_format.Parse(
    """
    name: "pkg/part.proto" package: "pkg"
    message_type { name: "Part" field { name: "size" number: 1 type: TYPE_INT32 } }
    enum_type { name: "Kind" value { name: "BIG" number: 1 } }
    """,
    FileDescriptorProto(),
)
MAIN = text_format.Parse(
    """
    name: "pkg/main.proto" package: "pkg" dependency: "pkg/part.proto"
    message_type {
      name: "Main"
      nested_type { name: "Inner" field { name: "rate" number: 1 type: TYPE_FLOAT } }
      field { name: "inner" number: 1 type: TYPE_MESSAGE type_name: ".pkg.Main.Inner" }
      field { name: "part" number: 2 type: TYPE_MESSAGE type_name: ".pkg.Part" }
      field { name: "kind" number: 3 type: TYPE_ENUM type_name: ".pkg.Kind" default_value: "BIG" }
    }
    """,
    FileDescriptorProto(),
)
TEXT = "inner { rate: 0.5 } part { size: 3 } kind: BIG"


def generated(path, file, form="pool.AddSerializedFile({!r})"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"raise SystemExit\nDESCRIPTOR = {form.format(file.SerializeToString())}\n")
    return path


def names(loaded):
    return [file.name for file in FileDescriptorSet.FromString(loaded).file]


def read_with(loaded):
    """What is left of `TEXT` when it is read by a schema, on one line."""
    pool = descriptor_pool.DescriptorPool()
    for file in FileDescriptorSet.FromString(loaded).file:
        pool.Add(file)
    main = message_factory.GetMessageClass(pool.FindMessageTypeByName("pkg.Main"))()
    tree = Tree(TEXT)
    merge(tree, tree.root, main)
    return text_format.MessageToString(main, as_one_line=True)


@pytest.mark.parametrize("form", ["pool.AddSerializedFile({!r})", "File(serialized_pb=_b({!r}))"])
@pytest.mark.parametrize("folder", ["project/pkg", "copied"])
def test_a_generated_file_is_read_with_its_imports(tmp_path, form, folder):
    generated(tmp_path / folder / "part_pb2.py", PART, form)
    loaded = descriptors.load(generated(tmp_path / folder / "main_pb2.py", MAIN, form))
    assert names(loaded)[-2:] == ["pkg/part.proto", "pkg/main.proto"]
    assert read_with(loaded) == TEXT


def test_fields_of_an_import_that_is_not_found_are_skipped(tmp_path):
    main = generated(tmp_path / "here/main_pb2.py", MAIN)
    generated(tmp_path / "here/part_pb2.py", FileDescriptorProto(name="another/part.proto"))
    generated(tmp_path / "elsewhere/pkg/part_pb2.py", PART)
    assert read_with(descriptors.load(main)) == "inner { rate: 0.5 }"
    assert read_with(descriptors.load(main, [tmp_path / "elsewhere"])) == TEXT


def test_a_descriptor_set_is_read(tmp_path):
    path = tmp_path / "schema.desc"
    path.write_bytes(FileDescriptorSet(file=[PART, MAIN]).SerializeToString())
    assert read_with(descriptors.load(path)) == TEXT


@pytest.mark.parametrize("content", ["", "print('hello')", "AddSerializedFile(b'\\xff')"])
def test_a_file_with_no_schema_is_refused(write, content):
    with pytest.raises(InputError, match=r"other\.py holds no schema"):
        descriptors.load(write("other.py", content))


def test_a_proto_finds_its_imports_from_the_root_of_its_project(write, tmp_path):
    (tmp_path / "pkg").mkdir()
    main = write("pkg/main.proto", 'syntax = "proto3";\nimport "pkg/part.proto";')
    with pytest.raises(InputError, match=r"does not compile: .* Name the folder that its imports"):
        descriptors.load(main)
    write("pkg/part.proto", 'syntax = "proto3";')
    assert names(descriptors.load(main)) == ["pkg/part.proto", "pkg/main.proto"]
