"""Evaluations that print a running mean while they go through their batches."""

import pytest
from printing import read

from hpo.job import Job, Limits
from hpo.readings.printed import Printed
from hpo.readings.tracker import Goal, Tracker

TQDM = "\rValidation: {share}%|###  | {done}/10 [00:01<00:02, 9.1it/s, loss={value}]"
METER = "Test: [{done:>3}/10]  Time: 0.1 (0.1)  Loss: 9.9 ({value})\n"
MEANS = [[0.9, 0.7, 0.6], [0.1, 0.3, 0.4], [0.2, 0.6, 0.5]]
"""Three evaluations. The second has the best result, and a far better first batch."""


def log(line, counts, heading="step {step}\n"):
    text = ""
    for index, means in enumerate(MEANS):
        text += heading.format(step=100 * (index + 1))
        for done, value in zip(counts, means[-len(counts) :], strict=True):
            text += line.format(share=10 * done, done=done, value=value)
        text += "\n"
    return text


@pytest.mark.parametrize("line", [TQDM, METER])
@pytest.mark.parametrize("counts", [(1, 5, 10), (1, 5, 9), (1, 9, 9)])
@pytest.mark.parametrize("heading", ["step {step}\n", ""])
def test_each_evaluation_counts_with_its_last_mean(line, counts, heading):
    output = log(line, counts, heading)
    assert read(output, pick="best").value == 0.4
    assert read(output, pick="last").value == 0.5


def test_evaluations_that_each_show_one_mean_are_told_apart_by_their_step():
    assert read(log(TQDM, [9]), pick="best").value == 0.4


def test_a_summary_takes_the_place_of_a_bar_that_was_cleared():
    output = TQDM.format(share=10, done=1, value=0.1) + "\nValidation loss: 0.4\n"
    assert read(output, pick="best").value == 0.4


def test_a_count_of_epochs_is_no_progress_bar():
    output = "Val [1/3] loss: 0.6\nVal [2/3] loss: 0.4\nVal [3/3] loss: 0.5\n"
    assert read(output, pick="best").value == 0.4


def test_the_value_on_a_training_bar_is_a_whole_evaluation():
    bar = "\rEpoch 0: {0}0%|### | {0}/10 [00:01<00:02, val_loss={1}]"
    assert read(bar.format(2, 0.4) + bar.format(8, 0.5), pick="best").value == 0.4


def test_a_bad_first_batch_does_not_stop_a_trial():
    def early_end(limit):
        job = Job("1", "", None, 100, 0, None, limits=Limits([1, 1000], [limit]))
        tracker = Tracker(job, lambda *_: None, Goal("loss"))
        for reading in Printed("loss").take(log(TQDM, (1, 5, 10)).encode()):
            tracker.add(reading)
        return tracker.early_end

    assert early_end(limit=0.65) is None
    assert early_end(limit=0.55).state == "stopped"
