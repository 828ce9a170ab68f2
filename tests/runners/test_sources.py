import json
import random

import pytest

from hpo.errors import InputError
from hpo.runners.sources import Events, JsonFile, Output


def values(source, name="auc", ended=True):
    return [(reading.step, reading.value) for reading in source.read(ended) if reading.name == name]


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("Saving dict for global step 50: auc = 0.7234773, global_step = 50, loss = 0.5", [(50, 0.7234773)]),
        ("auc: 1e-3", [(None, 0.001)]),
        ("{'step': 3, 'auc': np.float32(.5)}", [(3, 0.5)]),
        ("\x1b[1mauc\x1b[0m=0.25.", [(None, 0.25)]),
        ("Iteration 500, Testing net\n    Test net output #0: auc = 0.9", [(500, 0.9)]),
        ("val_auc = 0.5 train/auc: 0.6 auc_top: 0.7", []),
        ("auc: 12:30:01 auc = 3/4", []),
    ],
)
def test_output(write, line, found):
    assert values(Output(write("log", line), "auc", None)) == found


def test_a_regex_may_name_its_step(write):
    log = write("log", "epoch 2: AUC is 0.75 (auc = 9)")
    assert values(Output(log, "auc", r"epoch (?P<step>\d+): AUC is (\S+)")) == [(2, 0.75)]
    with pytest.raises(InputError, match="not numbers"):
        values(Output(log, "auc", r"AUC (\S+)"))


@pytest.mark.parametrize("form", ["output", "lines", "events"])
def test_a_file_that_is_cut_anywhere_gives_each_value_once(tmp_path, form):
    wanted, path = [(step * step, step / 8) for step in range(1, 9)], tmp_path / "live" / "events.out.tfevents"
    path.parent.mkdir()
    if form == "events":
        import tensorflow as tf

        with tf.io.TFRecordWriter(str(path)) as writer:
            for step, value in wanted:
                forms = [{"simple_value": value}, {"tensor": tf.make_tensor_proto(value)}]
                summary = {"value": [{"tag": "auc", **forms[step % 2]}]}
                writer.write(tf.compat.v1.Event(step=step, summary=summary).SerializeToString())
    else:
        lines = (json.dumps({"step": s, "auc": v}) if form == "lines" else f"step {s} auc={v}" for s, v in wanted)
        path.write_text("\n".join(lines))
    whole, rng = path.read_bytes(), random.Random(0)
    for _ in range(20):
        source = {"output": Output(path, "auc", None), "lines": JsonFile(path), "events": Events(path.parent, "auc")}
        found = []
        for cut in [*sorted(rng.sample(range(len(whole)), 6)), len(whole)]:
            path.write_bytes(whole[:cut])
            found += values(source[form], ended=cut == len(whole))
        assert found == wanted


def test_a_json_file_may_be_written_anew(write):
    source = JsonFile(write("m.json", '{"eval": {"auc": [0.5], "loss": [2]}}'))
    assert values(source, "eval.auc") == [(None, 0.5)]
    write("m.json", '{"eval": {"auc": [0.5, 0.4], "loss": [2, 3]}}')
    assert values(source, "eval.auc") == [(None, 0.4)]
