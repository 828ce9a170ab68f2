"""The metric in a JSON file, or in TensorBoard's event files."""

import json
import random

import pytest

from hpo.readings.choice import preference
from hpo.readings.sources import Events, JsonFile


def values(source, has_ended=True):
    return [(reading.step, reading.number.value) for reading in source.poll(has_ended)]


def preferred(source):
    return min(source.poll(True), key=lambda reading: preference(reading.series)).number.value


def write_events(folder, points):
    import tensorflow as tf

    folder.mkdir()
    with tf.io.TFRecordWriter(str(folder / "events.out.tfevents")) as writer:
        for step, value in points:
            forms = [{"simple_value": value}, {"tensor": tf.make_tensor_proto(value)}]
            summary = {"value": [{"tag": "auc", **forms[step % 2]}]}
            writer.write(tf.compat.v1.Event(step=step, summary=summary).SerializeToString())


@pytest.mark.parametrize("form", ["lines", "events"])
def test_a_file_that_is_cut_anywhere_gives_each_value_once(tmp_path, form):
    wanted, path = (
        [(step * step, step / 8) for step in range(1, 9)],
        tmp_path / "live" / "events.out.tfevents",
    )
    write_events(path.parent, wanted)
    if form == "lines":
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
    write_events(tmp_path / "train", [(10, 0.875)])
    write_events(tmp_path / "eval_val", [(10, 0.75)])
    assert preferred(Events("auc", tmp_path)) == 0.75
