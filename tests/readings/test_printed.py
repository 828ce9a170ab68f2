"""What is read from a command's output: which value, at which step, and when that is open."""

import math
import random

import pytest
from printing import read

from hpo.errors import InputError
from hpo.job import Extent
from hpo.readings import flood
from hpo.readings.numbers import number
from hpo.readings.printed import Printed

CAFFE = """\
I0105 10:00:01.1  12 solver.cpp:330] Iteration 0, Testing net (#0)
I0105 10:00:01.2  12 solver.cpp:397]     Test net output #0: loss = 2.3 (* 1 = 2.3 loss)
I0105 10:00:01.3  12 solver.cpp:218] Iteration 0 (0 iter/s, 1s/100 iters), loss = 2.4
I0105 10:00:01.4  12 solver.cpp:237]     Train net output #0: loss = 2.4 (* 1 = 2.4 loss)
I0105 10:00:02.1  12 solver.cpp:330] Iteration 100, Testing net (#0)
I0105 10:00:02.2  12 solver.cpp:397]     Test net output #0: loss = 0.4 (* 1 = 0.4 loss)
I0105 10:00:02.3  12 solver.cpp:218] Iteration 100 (9 iter/s, 1s/100 iters), loss = 0.1
I0105 10:00:02.4  12 solver.cpp:237]     Train net output #0: loss = 0.1 (* 1 = 0.1 loss)
"""
WITH_BOTH_LOSSES = {
    "keras": "19/19 - 0s - 3ms/step - loss: 0.1 - val_loss: 0.4",
    "keras, with a bar": (
        "\x1b[1m 1/19\x1b[0m - loss: 0.9\b\b\r19/19 - loss: 0.1 - val_loss: 0.4\n1/2 - loss: 0.2"
    ),
    "lightning": "Epoch 3: 100%|██| 19/19 [00:01, 9it/s, v_num=0, val_loss=0.4, train_loss=0.1]",
    "lightning, by step": "Epoch 3: [val/loss_epoch=0.4, val/loss_step=0.7, loss=0.1]",
    "caffe": CAFFE,
    "estimator": (
        "INFO:tensorflow:Saving dict for global step 57: auc = 0.7, loss = 0.4\n"
        "INFO:tensorflow:loss = 0.1"
    ),
    "transformers": (
        "{'eval_loss': '0.4', 'epoch': '1'}\n{'loss': '0.1', 'train_loss': '0.2', 'epoch': '1'}"
    ),
    "words": "val loss: 0.4\ntrain loss: 0.1",
    "capitals": "Validation Loss: 0.4 | Training Loss: 0.1",
    "camel case": "valLoss=0.4 trainLoss=0.1",
    "suffix": "Loss/valid: 0.4, Loss/train: 0.1",
    "note": "loss (dev): 0.4, loss (train): 0.1",
    "one word for several values": "valid acc: 0.8 loss: 0.4 | train acc: 0.9 loss: 0.1",
    "tag": "[eval] step 9 loss=0.4\n[train] step 10 loss=0.1",
    "pytorch's example": (
        "Test set: Average loss: 0.4, Accuracy: 98/100\nTrain Epoch: 2 [0/60]\tLoss: 0.1"
    ),
    "validation before test": "val_loss: 0.4\ntest_loss: 0.5",
    "heading": "step 9 loss: 0.2\nEvaluating...\n  loss: 0.4\nstep 10 loss: 0.1",
    "only the best is held out": "train loss: 0.1, best val loss: 0.4",
}


@pytest.mark.parametrize("output", WITH_BOTH_LOSSES.values(), ids=WITH_BOTH_LOSSES)
def test_the_validation_loss_is_read_and_not_the_training_loss(output):
    baseline = read(output)
    assert baseline.value == 0.4
    assert "0.4" in baseline.selection.line
    assert read(output, selection=baseline.selection).value == 0.4


@pytest.mark.parametrize(
    ("output", "metric", "value"),
    [
        ("auc: 0.7 | best auc: 0.9", "auc", 0.7),
        ("best auc: 0.9, auc: 0.7", "auc", 0.7),
        ("auc: 0.7\nbest_auc = 0.9\nmax auc = 0.9\nauc (best): 0.9", "auc", 0.7),
        ("val auc: 0.7\nBest so far: epoch=1, val auc=0.9", "auc", 0.7),
        ("best auc: 0.9", "auc", 0.9),
        ("auc: 0.7 | best auc: 0.9", "best auc", 0.9),
        ("max_f1 = 0.6, f1 = 0.5", "max_f1", 0.6),
        ("auc: 0.7\nema auc: 0.8", "auc", 0.7),
        ("step 5 auc: 0.6\nfinal auc: 0.7", "auc", 0.7),
        ("ctr auc: 0.7\ncvr auc: 0.8", "ctr auc", 0.7),
        ("loss: 0.1 - val_loss: 0.4", "train_loss", 0.1),
        ("val_loss: 0.4 eval_loss: 0.5", "eval_loss", 0.5),
        ("train.py:12] eval_utils.py loss = 0.3\ntrain.py:15] loss = 0.2", "loss", 0.2),
        ("AUC: 1e-3", "auc", 0.001),
        ("{'step': 3, 'auc': np.float32(.5)}", "auc", 0.5),
        ('{"auc": "0.25"}', "auc", 0.25),
        ("\x1b[1mauc\x1b[0m=0.25.", "auc", 0.25),
        ("\t+ Recall/AR@100 (small): 0.31", "Recall/AR@100 (small)", 0.31),
        ("auc: 0,73", "auc", 0.73),
        ("auc: 0,731, loss: 2", "auc", 0.731),
        ("auc=0.73,0.74", "auc", 0.73),
        ("loss=1,step=5", "loss", 1),
        ("loss: 1,234.5", "loss", 1234.5),
        ("loss: 1.234,5", "loss", 1234.5),
        ("loss: 1\u202f234,5", "loss", 1234.5),
        ("loss: 1,5e-3", "loss", 0.0015),
        ("loss: 1,234 auc: 0,5", "loss", 1.234),
        ("loss: 1,234 auc: 0.5", "loss", 1234),
        ("loss: 0,5\nloss: 1,234", "loss", 1.234),
        ("loss: \u22120.5", "loss", -0.5),
        ("auc: nan\nauc: 0.7", "auc", 0.7),
    ],
)
def test_the_value_that_is_meant_is_read(output, metric, value):
    assert read(output, metric).value == pytest.approx(value)


@pytest.mark.parametrize(
    "output", ["auc_top: 0.7 gauc = 0.6", "auc: 12:30:01 auc = 3/4 auc: 1.2.3 auc: 5ms"]
)
def test_other_names_and_other_things_than_numbers_are_not_read(output):
    assert read(output, "auc") is None


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("ctr loss: 0.7\ncvr loss: 0.8", ["ctr loss: 0.7", "cvr loss: 0.8"]),
        ("task1: loss=0.7\ntask2: loss=0.8", ["task1", "task2"]),
        ("loss: 0.7 - loss: 0.8", ["loss: 0.7 - loss: 0.8"]),
        ("loss: 0.7\nbest val loss: 0.6", ["loss: 0.7", "best val loss"]),
        (
            CAFFE + "Iteration 100, Testing net (#1)\n  Test net output #0: loss = 0.6",
            ["= 0.4", "= 0.6"],
        ),
        (
            "val loss: 2.3\n" + "train loss: 0.5\n" * 9,
            ["only early", "val loss: 2.3", "train loss: 0.5"],
        ),
        ("loss: 1,234", ["decimal comma", "loss: 1,234", "metric.decimal"]),
    ],
)
def test_output_that_is_ambiguous_is_refused_with_its_lines(output, shown):
    with pytest.raises(InputError) as error:
        read(output)
    assert [text for text in shown if text not in str(error.value)] == []


def test_the_space_file_or_the_baseline_settles_the_decimal_mark():
    assert read("loss: 1,234", decimal=",").value == 1.234
    assert read("loss: 1,234", decimal=".").value == 1234
    assert read("loss: 1,234", selection=read("loss: 0,5").selection).value == 1.234
    assert read("loss: 1,234", selection=read("loss: 987").selection).value == 1234


def test_a_trial_never_falls_back_on_the_training_loss():
    assert read("loss: 0.1", selection=read("loss: 0.1 - val_loss: 0.4").selection) is None


def test_a_value_that_is_not_finite_is_divergence_unless_the_baseline_began_so():
    output = "auc: nan\nauc: 0.7"
    assert read(output, "auc", selection=read("auc: 0.5", "auc").selection).state == "diverged"
    assert read(output, "auc", selection=read(output, "auc").selection).value == 0.7
    assert read("auc: 0.7\nauc: nan", "auc").state == "diverged"


@pytest.mark.parametrize("seed", range(20))
def test_a_number_in_any_locale_is_read_as_itself(seed):
    rng = random.Random(seed)
    for _ in range(50):
        value = round(rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 8), rng.choice([1, 2, 4]))
        english = f"{value:,.4f}"
        spellings = [
            f"{value}",
            f"{value:e}",
            english,
            english.replace(",", "_"),
            f"{value:.4f}".replace(".", ","),
        ]
        spellings += [english.translate({ord(","): mark, ord("."): ","}) for mark in ".\u00a0"]
        for spelling in spellings:
            line = rng.choice(["loss: {}", "loss={}, lr=1", "'loss': '{}'", "loss = {}."]).format(
                spelling
            )
            assert read(line).value == pytest.approx(value, rel=1e-6), line
            assert number(spelling).value == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize(
    ("lines", "steps"),
    [
        (
            ["step 1,500", "global_step: 2,000", "Iteration 2500,", "{'step': '3000',"],
            [1500, 2000, 2500, 3000],
        ),
        (
            ["epoch 0 step 50", "epoch 0 step 100", "epoch 1 step 50", "epoch 1 step 100"],
            [50, 100, 150, 200],
        ),
        (["step 50", "step 100", "step 50", "step 100"], [50, 100, 150, 200]),
        (["epoch 1 step 100", "epoch 2 step 100", "epoch 3 step 100"], [100, 200, 300]),
        (["Epoch 1/2\nstep 50/120", "step 100/120", "Epoch 2/2\nstep 50/120"], [50, 100, 170]),
        (
            ["epoch 0 step 50", "epoch 0 step 100", "epoch 1 step 100", "epoch 1 step 150"],
            [50, 100, 100, 150],
        ),
        (["step 50", "step 100", "eval step 1 n=1\neval step 150 n=1\nstep 150"], [50, 100, 150]),
        (["schedule { step: 900 }\nschedule { step: 1200 }\nstep 10", "step 20"], [10, 20]),
        (["step 50", "Step 3/3: saving\nseconds per step: 2,"], [50, 50]),
    ],
)
def test_steps_are_counted_from_the_start_of_the_run(lines, steps):
    outcome = read("".join(f"{line} loss = 1\n" for line in lines))
    assert [step for step, _ in outcome.curve] == steps
    assert outcome.extent.steps == steps[-1]


@pytest.mark.parametrize(
    ("whole", "short", "reason"),
    [
        ("step 600 loss=1", "step 10 loss=0", "it ended at step 10 of 600"),
        ("step 600 loss=1", "loss=0", "it ended at step 0 of 600"),
        ("Epoch 10/10\nloss=1", "Epoch 2/10\nloss=0", "it ended in epoch 2 of 10"),
        ("loss=1\n" * 20, "loss=0", "it ended after 1 of the usual 20 reports"),
    ],
)
def test_a_run_that_ends_far_short_has_no_value(whole, short, reason):
    held = {"usual_extent": read(whole).extent, "least_share": 0.5}
    assert read(whole, **held).value == 1
    outcome = read(short, **held)
    assert (outcome.state, outcome.value, outcome.reason) == ("stopped", None, reason)


def test_a_regex_may_name_its_step():
    output = "epoch 2: AUC is 0,75 (auc = 9)"
    assert read(output, "auc", r"epoch (?P<step>\d+): AUC is (\S+)").curve == [(2, 0.75)]
    with pytest.raises(InputError, match="not numbers"):
        read(output, "auc", r"AUC (\S+)")


@pytest.mark.parametrize("pick", ["last", "best"])
def test_a_flood_of_lines_keeps_the_value_that_counts_and_a_bounded_curve(monkeypatch, pick):
    monkeypatch.setattr(flood, "LINES_READ_IN_FULL", 100)
    values = [round(2 + math.sin(step), 4) for step in range(1, 10_001)]
    lines = [
        f"step {step} val_loss = {value:.4f}\nstep {step} loss = 0.1\n"
        for step, value in enumerate(values, 1)
    ]
    outcome = read(
        ["".join(lines[start : start + 500]) for start in range(0, len(lines), 500)], pick=pick
    )
    assert outcome.value == (values[-1] if pick == "last" else min(values))
    assert outcome.curve[-1] == (10_000, values[-1])
    assert len(outcome.curve) <= 2000


@pytest.mark.parametrize("seed", range(10))
def test_any_text_gives_a_value_an_input_error_or_nothing(seed):
    rng = random.Random(seed)
    parts = [
        "loss",
        "val",
        "best",
        "step",
        "epoch",
        "_",
        " ",
        ": ",
        "=",
        ",",
        ".",
        "'",
        "(",
        ")",
        "/",
        "\n",
        "nan",
    ]
    for _ in range(300):
        output = "".join(
            rng.choice([*parts, str(rng.randrange(2000)), "loss=1"]) for _ in range(30)
        )
        try:
            outcome = read(output)
        except InputError as error:
            assert str(error).startswith("metric: ")
        else:
            assert outcome is None or outcome.state == "diverged" or math.isfinite(outcome.value)
            assert outcome is None or outcome.extent >= Extent()


@pytest.mark.parametrize(
    ("regex", "curve"),
    [
        (r"is (\S+)", [(7, 0.5), (7, 0.4)]),
        (r"(is) (?P<value>\S+)", [(7, 0.5), (7, 0.4)]),
        (r"is (\S+) in (?P<step>\d+)", [(1, 0.5), (2, 0.4)]),
        (r"is (\S+)(?: in (?P<step>1))?", [(1, 0.5), (7, 0.4)]),
    ],
)
def test_the_groups_of_a_regex(regex, curve):
    outcome = read("step 7: it is 0.5, in 1; it is 0.4. in 2", regex=regex)
    assert (outcome.curve, outcome.extent.steps) == (curve, 7)


def test_the_step_of_a_regex_gives_the_length_where_nothing_else_does():
    outcome = read("round 1 is 0.5\nround 4 is 0.4", regex=r"round (?P<step>\d+) is (\S+)")
    assert outcome.extent == Extent(epochs=4, reports=2)


def test_a_group_that_matched_nothing_is_an_error():
    with pytest.raises(InputError, match=r"metric\.regex matched 'is', whose groups are not"):
        read("is", regex=r"is( \d)?")


def test_a_heading_ends_at_a_line_about_training():
    assert read("Evaluating\nloss: 0.4\nTraining again\nloss: 0.1").value == 0.4


def test_a_heading_ends_at_the_next_epoch():
    assert read("Evaluating\nloss: 0.4\nEpoch 2\nloss: 0.1").value == 0.4


def test_a_heading_holds_over_a_remark():
    assert read("loss: 0.1\nEvaluating\nnext step\nloss: 0.4").curve == [(-1, 0.4)]


def test_a_line_that_spells_numbers_both_ways_does_not_settle_the_decimal_mark():
    with pytest.raises(InputError, match="decimal comma"):
        read("loss: 1,234 auc: 0,5 lr: 0.1")


def test_the_names_that_were_printed_are_kept_for_the_message():
    source = Printed("auc")
    list(source.take(b"step = 1, loss = 2\nother = 3\n"))
    assert list(source.names) == ["loss"]
    source.note_names("\x1b[1mother\x1b[0m = 3\nlast: 4")
    assert list(source.names) == ["loss", "other", "last"]


@pytest.mark.parametrize(
    ("output", "is_nan"),
    [("loss: NaN", True), ("loss: nan\nloss: 1", False), ("val_loss: nan", False), ("", False)],
)
def test_a_last_loss_of_nan_is_noted_whatever_the_metric(output, is_nan):
    source = Printed("auc")
    assert list(source.take(output.encode())) == []
    assert source.is_loss_nan is is_nan
