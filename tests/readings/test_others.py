"""The other validation metrics of a run are found, and nothing else is."""

import json
from pathlib import Path

import pytest

from hpo.job import Job
from hpo.readings.printed import Printed
from hpo.readings.sources import JsonFile
from hpo.readings.tracker import Goal, Tracker


def others(source, readings, output="", holdout=True):
    job = Job("0", "", None, 0, 0, Path(), holdout=holdout)
    tracker = Tracker(job, lambda *_: None, Goal(source.metric))
    for reading in readings:
        tracker.add(reading)
    return tracker.finished(source.extent, source.records(output)).other_metrics


def printed(output, metric="auc", **options):
    source = Printed(metric)
    return others(source, source.take(output.encode()), output, **options)


OUTPUTS = {
    "keras": (
        "Namespace(val_split=0.2, val_gamma=0.5)\n"
        "9/9 - 1s - auc: 0.6 - loss: 0.9 - val_auc: 0.5 - val_loss: 0.8 - learning_rate: 0.1\n"
        "9/9 - 1s - auc: 0.8 - loss: 0.3 - val_auc: 0.7 - val_loss: 0.4 - learning_rate: 0.1\n",
        {"val_loss": 0.4},
    ),
    "estimator": (
        "step = 90, loss = 0.1, lr = 0.01\nglobal_step/sec: 31.5\n"
        "Saving dict for global step 100: auc = 0.7, global_step = 100, ks = 0.3, loss = 0.4\n",
        {"ks": 0.3, "loss": 0.4},
    ),
    "transformers": (
        "{'eval_loss': 0.4, 'eval_auc': 0.7, 'eval_runtime': 1.5, "
        "'eval_samples_per_second': 66.5, 'epoch': 2.5}\n{'train_loss': 0.2}\n",
        {"eval_loss": 0.4},
    ),
    "one a line": (
        "precision: 16\nstep 5 loss: 0.1\naccuracy: 0.9\nauc: 0.7\nf1: 0.5\n"
        "time: 3.5\ngamma: 0.5\n",
        {"accuracy": 0.9, "f1": 0.5},
    ),
    "heading": (
        "Evaluating\nauc: 0.7\nerror_rate: 0.2\nkappa: 0.6\nrows: 500\ntook: 1.5\nbest f1: 0.9\n",
        {"error_rate": 0.2, "kappa": 0.6},
    ),
    "test rows and nan": (
        "val_auc: 0.6 val_f1: 0.4\nval_auc: 0.7 val_f1: nan val_acc: 0.8 test_acc: 0.9\n",
        {"val_acc": 0.8},
    ),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_printed_metrics_are_told_from_other_numbers(name):
    output, expected = OUTPUTS[name]
    assert printed(output) == expected


def test_the_metric_of_another_task_keeps_its_label():
    assert printed("ctr auc: 0.7, cvr auc: 0.6\n", "ctr auc") == {"cvr auc": 0.6}


def test_a_search_trial_does_not_look_for_them():
    assert printed("auc: 0.7 f1: 0.5\n", holdout=False) == {}


def test_a_json_file_gives_them(tmp_path):
    records = [
        {"step": 1, "auc": 0.6, "f1": 0.1},
        {"step": 2, "auc": 0.7, "f1": 0.2, "seconds": 1.5, "args": {"alpha": 0.5}},
    ]
    (tmp_path / "m.json").write_text("\n".join(map(json.dumps, records)))
    source = JsonFile("auc", tmp_path / "m.json")
    assert others(source, source.poll(has_ended=True)) == {"f1": 0.2}
