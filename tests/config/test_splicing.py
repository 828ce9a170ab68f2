import re

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, text_format
from support import PIPELINE, SHARED, block, corpus, message

import hpo
from hpo.config import paths
from hpo.config.messages import differences, fields_of
from hpo.config.schema import Schema


def spliced(text, new):
    config = hpo.Config(text)
    return config.changed(differences(config.tree, config.addresses[0], config.message, new)).text


def test_a_changed_number_changes_nothing_else():
    new = hpo.parse(block(rate=0.03) + " use_moving_average: false")
    assert spliced(PIPELINE, new) == PIPELINE.replace("0.0001", "0.03")


def test_a_new_field_gets_a_line_of_its_own():
    new = hpo.parse(block(rate=0.0001, numbers="beta1: 0.8"))
    assert spliced(PIPELINE, new) == PIPELINE.replace(
        "      }\n    }", "      }\n      beta1: 0.8\n    }"
    )


@pytest.mark.parametrize(("unit", "end"), [("  ", "\n"), ("\t", "\r\n"), ("    ", "\n")])
def test_a_new_optimizer_is_written_whole_in_the_files_style(unit, end):
    def styled(text):
        return "\ufeff" + re.sub(r"(?m)^( {2})+", lambda m: unit * (len(m[0]) // 2), text).replace(
            "\n", end
        )

    start, stop = PIPELINE.index("    adam_optimizer"), PIPELINE.index("    use_moving")
    whole = """\
    adagrad_optimizer: {
      learning_rate: {
        constant_learning_rate: {
          learning_rate: 0.05
        }
      }
      initial_accumulator_value: 0.1
    }
"""
    assert spliced(styled(PIPELINE), hpo.parse(block("adagrad", 0.05))) == styled(
        PIPELINE[:start] + whole + PIPELINE[stop:]
    )


def test_the_last_of_a_oneof_wins_and_overridden_members_cannot_undo_an_edit():
    text = f"{block(numbers='beta1: 0.5')}\n{block('momentum')}\n{block(rate=0.2)}\n"
    assert hpo.parse(text).adam_optimizer.beta1 == pytest.approx(0.9)
    new = hpo.parse(block(rate=0.2, numbers="beta1: 0.7"))
    assert fields_of(text_format.Merge(spliced(text, new), message("Optimizer"))) == fields_of(new)


@corpus("easyrec/*.config")
def test_samples_of_real_files_differ_only_inside_the_blocks(path, write):
    text = path.read_bytes().decode()
    if "optimizer_config" not in text:
        with pytest.raises(hpo.InputError, match="no optimizer block"):
            hpo.Config(text)
        return
    space = hpo.Space.load(
        write("space.yaml", f"config: {path}\nsteps: {hpo.Config(text).steps or 1000}")
    )

    def outside(config):
        nodes = [paths.nodes_at(config.tree.root, address)[0] for address in config.addresses]
        cuts = [0, *(at for node in nodes for at in (node.value_start, node.value_end)), None]
        return [config.text[a:b] for a, b in zip(cuts[::2], cuts[1::2], strict=True)]

    rng = np.random.default_rng(0)
    for _ in range(20):
        sample = space.config(space.random(rng))
        assert outside(sample) == outside(space.base)
        assert ("\r\n" in text) == ("\n" not in sample.text.replace("\r\n", ""))
        whole = text_format.Merge(sample.text, message("EasyRecConfig"), allow_unknown_field=True)
        assert list(whole.train_config.optimizer_config) == sample.blocks


def test_our_schema_is_easyrecs_on_the_wire():
    seeds = sorted(SHARED.glob("seeds/000_*"))
    if not seeds:
        pytest.skip("../shared/seeds is absent")

    def table(messages):
        return {
            message.name: (
                {
                    (
                        f.name,
                        f.number,
                        f.type,
                        f.label,
                        f.type_name,
                        f.HasField("oneof_index"),
                        default(f),
                    )
                    for f in message.field
                },
                table(message.nested_type),
            )
            for message in messages
        }

    def default(field):
        return (
            field.default_value
            if field.type == field.TYPE_BOOL
            else np.float32(field.default_value or "0")
        )

    ours = descriptor_pb2.FileDescriptorProto.FromString(
        message("Optimizer").DESCRIPTOR.file.serialized_pb
    )
    theirs = table(
        descriptor_pb2.FileDescriptorSet.FromString(Schema.load(seeds[0]).files)
        .file[-1]
        .message_type
    )
    assert len(theirs) == 18
    assert {name: table(ours.message_type)[name] for name in theirs} == theirs
