"""The step and the epoch on a line, and how they add up to the length of a run."""

import itertools
import random

import pytest
from printing import read

from hpo.job import Extent
from hpo.readings.counter import StepCounter
from hpo.readings.progress import Step, epoch_on, step_on


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("step 7", Step(7, 0, False)),
        ("Global Step #7 / 1,200", Step(7, 1200, False)),
        ('{"iteration": "1_500"}', Step(1500, 0, False)),
        ("Iter(train) [  7/200]", Step(7, 200, False)),
        ("Iter(val) [7/200]", Step(7, 200, True)),
        ("[test] step 7", Step(7, 0, True)),
        ("train step 7", Step(7, 0, False)),
        ("decay step 900, step 7", Step(7, 0, False)),
        ("Step 2/11", Step(2, 11, False)),
        ("Step 1/1 of the job, step 7", Step(7, 0, False)),
        ("auc: 0.7, best auc: 0.9, step 7", Step(7, 0, False)),
        ("best auc: 0.9 | step 7", Step(7, 0, False)),
        ("step 7, best auc 0.9 at step 3", Step(7, 0, False)),
        ("10:00:01-step 7", Step(7, 0, False)),
        ("Restored the checkpoint from step 10", None),
        ("Step 2/10: evaluating", None),
        ("3ms/step 7", None),
        ("step: 0.25", None),
        ("step 5ms", None),
        ("max_step = 7, steps = 7, warmup step: 7", None),
        ("step=[8, 11]", None),
        ("saved epoch=0-step=19.ckpt", None),
        ("Namespace(lr=0.1, step=30)", None),
        ("Best so far: auc=0.9, step=30", None),
        ("auc: 0.7, best: 0.9 at step 30", None),
        ("auc: 0.7, best: 0.9 (step 30)", None),
        ("auc: 0.7, best step: 30", None),
    ],
)
def test_the_step_on_a_line(line, step):
    assert step_on(line, has_values=False) == step


def test_a_short_run_is_not_taken_for_the_stages_of_a_script():
    assert read("Step 2/3 loss: 1").curve == [(2, 1)]


@pytest.mark.parametrize(
    ("line", "epoch"),
    [
        ("Epoch 3/10", 3),
        ("Epoch: [3][50/200]", 3),
        ("Epoch(train)  [3][50/200]", 3),
        ("{'epoch': 2.5}", 2.5),
        ("max epoch: 90, epoch: 3", 3),
        ("seconds per epoch: 12", None),
        ("the end of the best epoch: 2.", None),
        ("saved epoch=9-val_loss=0.41.keras", None),
        ("epochs: 10", None),
    ],
)
def test_the_epoch_on_a_line(line, epoch):
    assert epoch_on(line) == epoch


def counted(*events):
    """The run's step after each event. "e2" is an epoch, "50/200" a step and "v3" an eval step."""
    counter, steps = StepCounter(), []
    for event in events:
        if event.startswith("e"):
            counter.see_epoch(float(event[1:]))
            continue
        step, _, total = event.removeprefix("v").partition("/")
        counter.see_step(int(step), int(total or 0), is_evaluation=event.startswith("v"))
        counter.see_value()
        steps.append(counter.step)
    return steps


@pytest.mark.parametrize(
    ("events", "steps"),
    [
        pytest.param("5 5 10 10", [5, 5, 10, 10], id="each line twice"),
        pytest.param("5 10 20 15 25", [5, 10, 20, 15, 25], id="a late worker"),
        pytest.param("5 10 3 10", [5, 10, 13, 20], id="a pass that starts lower"),
        pytest.param("9 3 6 5", [9, 3, 6, 5], id="a first step that is out of order"),
        pytest.param("5 10 3 9 4", [5, 10, 13, 19, 14], id="a late worker in a later pass"),
        pytest.param("9 3 6 7 5", [9, 3, 6, 7, 5], id="a late worker after a stray step"),
        pytest.param("9 3 6 3", [9, 3, 6, 9], id="a restart after a stray step"),
        pytest.param("e1 5 10 e2 7 9 7", [5, 10, 17, 19, 26], id="a pass with a new first step"),
        pytest.param("e0 e0 5 e1 5", [5, 10], id="epochs from 0"),
        pytest.param("e1 5 10 e2 7", [5, 10, 17], id="a new epoch that starts higher"),
        pytest.param("e1 5 10 e2 10 7", [5, 10, 10, 17], id="the old step in a new epoch"),
        pytest.param("e1 5 e2 10 15 12", [5, 10, 15, 12], id="a count that goes on"),
        pytest.param("e1 9 e2 9 9 e3 9", [9, 18, 18, 27], id="one step in each epoch, twice"),
        pytest.param("e1.2 5 10 e1.7 7", [5, 10, 7], id="a fraction of the same epoch"),
        pytest.param("e2 5 10 e1 e2 7", [5, 10, 7], id="an earlier epoch that is mentioned"),
        pytest.param("e0 0 e1 0 e2 0", [0, 0, 0], id="nothing but step 0"),
        pytest.param("5 v10 v20", [5, 10, 20], id="evaluations at training steps"),
        pytest.param("5/40 v10/40 v20", [5, 10, 20], id="evaluations with the run's total"),
        pytest.param("5 v10/40", [5, 10], id="only evaluations have a total"),
        pytest.param("5/40 v10/99 15/40", [5, 5, 15], id="batches with a total of their own"),
        pytest.param("e1 v5 v9 e2 v5", [5, 9, 14], id="evaluations in a count that restarts"),
    ],
)
def test_the_trainers_numbers_become_steps_of_the_run(events, steps):
    assert counted(*events.split()) == steps


@pytest.mark.parametrize("seed", range(10))
def test_epochs_of_any_length_add_up(seed):
    rng = random.Random(seed)
    length, every = rng.randrange(50, 500), rng.randrange(1, 25)
    counter = StepCounter()
    for epoch, step in itertools.product(range(5), range(every, length + 1, every)):
        counter.see_epoch(epoch)
        counter.see_step(step, length)
        counter.see_value()
        assert counter.step == epoch * length + step
    assert counter.extent == Extent(counter.step, every + length % every, 4)


def test_a_step_counts_only_once_something_is_measured():
    counter = StepCounter()
    counter.see_value()
    assert (counter.step, counter.extent) == (None, Extent())
    counter.see_step(900)
    assert (counter.step, counter.extent) == (900, Extent())


def test_steps_that_are_only_mentioned_are_no_pass():
    counter = StepCounter()
    for step, is_measured in [(5, True), (10, True), (5, False), (10, False), (5, True)]:
        counter.see_step(step)
        if is_measured:
            counter.see_value()
    assert counter.step == 15


def test_another_value_than_the_metric_shows_how_far_the_run_came():
    assert read("step 5 auc: 1\nstep 9 acc: 1", "auc").extent.steps == 9
    assert read("step 5 auc: 1\nstep 9\ntotal_Loss: 1", "auc").extent.steps == 9
    assert read("step 5 auc: 1\nstep 9\nseconds: 1", "auc").extent.steps == 5
    assert read("step 5 auc: 1\nstep 9\nauc: 1", "auc").extent.steps == 9


def test_the_extent_is_the_furthest_step_and_the_widest_gap():
    counter = StepCounter()
    for step in (5, 20, 10):
        counter.see_step(step)
        counter.see_value()
    assert counter.extent == Extent(steps=20, spacing=15)


def test_epoch_0_is_no_progress():
    assert read("epoch 0 loss: 1").extent == Extent(reports=1)


def test_a_step_with_no_total_adds_nothing_to_its_pass():
    counter = StepCounter()
    for epoch in (0, 1):
        counter.see_epoch(epoch)
        counter.see_step(0)
        counter.see_value()
    assert counter.step == 0


def test_a_first_evaluation_gives_its_step():
    assert read("eval step 100 loss: 1").curve == [(100, 1)]
