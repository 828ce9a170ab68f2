"""The metric in a JSON file, or in TensorBoard's event files."""

import json
import os
import random
import struct

import pytest

from hpo.config.schema import bundled, new
from hpo.job import Extent
from hpo.readings.choice import preference
from hpo.readings.sources import MOST_NAMES, Events, JsonFile


def values(source, has_ended=True):
    return [(reading.step, reading.number.value) for reading in source.poll(has_ended)]


def preferred(source):
    return min(source.poll(True), key=lambda reading: preference(reading.series)).number.value


def append_event(folder, step, **entry):
    """Adds one summary to a folder's event file, with checksums of 0."""
    event = new(bundled("events").type("Event"))
    event.step = step
    event.summary.value.add(**{"tag": "auc"} | entry)
    data = event.SerializeToString()
    folder.mkdir(exist_ok=True)
    with (folder / "events.out.tfevents").open("ab") as file:
        file.write(struct.pack("<QI", len(data), 0) + data + bytes(4))


def write_with_tensorflow(folder, points):
    import tensorflow as tf

    folder.mkdir()
    with tf.io.TFRecordWriter(str(folder / "events.out.tfevents")) as writer:
        for step, value in points:
            forms = [{"simple_value": value}, {"tensor": tf.make_tensor_proto(value)}]
            summary = {"value": [{"tag": "auc", **forms[step % 2]}]}
            writer.write(tf.compat.v1.Event(step=step, summary=summary).SerializeToString())


@pytest.mark.parametrize("form", ["lines", "events", "tensorflow"])
def test_a_file_that_is_cut_anywhere_gives_each_value_once(tmp_path, form):
    wanted = [(step * step, step / 8) for step in range(1, 9)]
    path = tmp_path / "live" / "events.out.tfevents"
    if form == "tensorflow":
        write_with_tensorflow(path.parent, wanted)
    elif form == "events":
        for step, value in wanted:
            append_event(path.parent, step, simple_value=value)
    else:
        path.parent.mkdir()
        path.write_text(
            "\n".join(json.dumps({"step": step, "auc": value}) for step, value in wanted)
        )
    whole, rng = path.read_bytes(), random.Random(0)
    for _ in range(20):
        source = JsonFile("auc", path) if form == "lines" else Events("auc", path.parent)
        found = []
        for cut in [*sorted(rng.sample(range(len(whole)), 6)), len(whole)]:
            path.write_bytes(whole[:cut])
            found += values(source, has_ended=cut == len(whole))
        assert found == wanted


def test_a_json_file_may_be_written_anew(write):
    source = JsonFile("eval.auc", write("m.json", '{"eval": {"auc": [0.5], "loss": [2]}}'))
    assert values(source) == [(None, 0.5)]
    write("m.json", '{"eval": {"auc": [0.5, 0.4], "loss": [2, 3]}}')
    assert values(source) == [(None, 0.4)]


@pytest.mark.parametrize(
    "text",
    [
        '{"loss": [0.1], "val_loss": [0.4]}',
        '{"train": {"loss": 0.1}, "validation": {"loss": "0.4"}}',
        '{"mode": "val", "loss": 0.4}\n{"mode": "train", "loss": 0.1}',
    ],
)
def test_json_gives_the_validation_loss(write, text):
    assert preferred(JsonFile("loss", write("m.json", text))) == 0.4


def test_json_steps_may_start_again_in_each_epoch(write):
    records = [{"epoch": epoch, "step": step, "auc": 1} for epoch in range(2) for step in (5, 10)]
    assert [step for step, _ in values(JsonFile("auc", write("m.json", json.dumps(records))))] == [
        5,
        10,
        15,
        20,
    ]


def test_the_folder_of_an_event_file_tells_validation_from_training(tmp_path):
    append_event(tmp_path / "a_train", 10, simple_value=0.875)
    append_event(tmp_path / "eval_val", 10, simple_value=0.75)
    assert preferred(Events("auc", tmp_path)) == 0.75


@pytest.mark.parametrize(
    ("tensor", "found"),
    [
        ({"float_val": [0.5]}, [(3, 0.5)]),
        ({"double_val": [0.1]}, [(3, 0.1)]),
        ({"dtype": 1, "tensor_content": struct.pack("<f", 0.5)}, [(3, 0.5)]),
        ({"dtype": 2, "tensor_content": struct.pack("<d", 0.1)}, [(3, 0.1)]),
        ({"dtype": 1, "tensor_content": struct.pack("<2f", 1, 2)}, []),
        ({"dtype": 3, "tensor_content": struct.pack("<i", 1)}, []),
        ({"float_val": [1, 2]}, []),
    ],
)
def test_only_tensors_that_hold_one_float_are_scalars(tmp_path, tensor, found):
    append_event(tmp_path, 3, tensor=tensor)
    assert values(Events("auc", tmp_path)) == found


def test_each_series_of_events_counts_its_own_steps(tmp_path):
    source = Events("auc", tmp_path)
    assert source.extent == Extent()
    append_event(tmp_path / "train", 99, tag="lr", simple_value=1)
    for folder, step in [("train", 10), ("train", 30), ("eval", 5), ("eval", 20)]:
        append_event(tmp_path / folder, step, simple_value=1)
    assert values(source) == [(5, 1), (20, 1), (10, 1), (30, 1)]
    assert source.extent == Extent(30, 20)
    assert list(source.names) == ["auc", "lr"]


def test_a_json_file_that_is_missing_or_being_rewritten_repeats_nothing(write, tmp_path):
    source = JsonFile("auc", tmp_path / "m.json")
    assert values(source) == []
    write("m.json", '\ufeff{"auc": [0.5, 0.5]}')
    assert values(source) == [(None, 0.5), (None, 0.5)]
    write("m.json", '{"auc": [0.')
    assert values(source) == []
    write("m.json", '{"auc": [0.5, 0.5, 0.5]}')
    assert values(source) == [(None, 0.5)]


def test_the_file_is_read_at_the_end_even_if_its_time_and_size_are_the_same(write):
    path = write("m.json", '{"auc": 0.5}')
    source, status = JsonFile("auc", path), path.stat()
    assert values(source, has_ended=False) == [(None, 0.5)]
    write("m.json", '{"auc": 0.6}')
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert values(source, has_ended=False) == []
    assert values(source, has_ended=True) == [(None, 0.6)]


def test_a_damaged_line_does_not_hide_the_later_ones(write):
    path = write("m.json", '{"auc": 0.5}\n{"auc": 0.\nresumed\n{"auc": 0.7}\n')
    assert values(JsonFile("auc", path)) == [(None, 0.5), (None, 0.7)]


def test_only_numbers_are_values(write):
    path = write("m.json", '{"auc": [true, null, "high", "0,5", 2], "step": NaN, "epoch": "x"}')
    source = JsonFile("auc", path)
    assert values(source) == [(None, 0.5), (None, 2)]
    assert source.extent == Extent()


def test_an_inner_object_has_the_step_and_the_split_of_the_outer_one(write):
    record = {"step": "7", "iter": 1, "epoch": 2, "phase": "Test", "scores": {"auc": 0.5}}
    source = JsonFile("scores.auc", write("m.json", json.dumps(record)))
    [reading] = source.poll(has_ended=True)
    assert (reading.step, reading.series.split.name) == (7, "TEST")
    assert reading.line == "scores.auc = 0.5"
    assert source.extent == Extent(7, 7, 2)


def test_mmengine_numbers_its_evaluations_by_epoch(write):
    records = []
    for epoch in (1, 2, 3):
        records.append({"loss": 1, "time": 1, "epoch": epoch, "step": epoch * 100 - 50})
        records.append({"loss": 1, "time": 1, "epoch": epoch, "step": epoch * 100})
        records.append({"accuracy/top1": epoch / 4, "time": 1, "step": epoch})
    source = JsonFile("accuracy/top1", write("m.json", json.dumps(records)))
    assert values(source) == [(1, 0.25), (2, 0.5), (3, 0.75)]
    assert source.extent.steps == 300


def test_only_so_many_names_are_kept(write):
    source = JsonFile("auc", write("m.json", json.dumps(dict.fromkeys(range(500), 1))))
    assert values(source) == []
    assert len(source.names) == MOST_NAMES


def test_a_record_with_no_step_has_none_even_after_one_that_has(write):
    source = JsonFile("auc", write("m.json", '{"step": 5, "auc": 0.5}\n{"auc": 0.7}'))
    assert values(source) == [(5, 0.5), (None, 0.7)]
    assert source.extent.steps == 5


def test_an_evaluation_numbered_0_does_not_restart_the_count(write):
    text = '{"step": 5, "loss": 1}\n{"step": 9, "loss": 1}\n{"step": 0, "auc": 0.7}'
    assert values(JsonFile("auc", write("m.json", text))) == [(0, 0.7)]
