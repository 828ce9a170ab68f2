"""What a tracker makes of readings: the value, the curve, the reports, and when a trial ends."""

import math
import random
from pathlib import Path

import pytest
from printing import read

from hpo.errors import InputError
from hpo.job import Extent, Job, Limits
from hpo.readings import choice, tracker
from hpo.readings.names import Reading, Series, Split
from hpo.readings.numbers import Number
from hpo.readings.tracker import Goal, Tracker

LOSS = Goal("loss")
UNSPECIFIED = Series()
VALIDATION = Series(Split.VALIDATION)
PLAIN = read("loss: 1").selection


class Run:
    """A tracker, and the reports that it has sent."""

    def __init__(self, goal=LOSS, **job):
        self.reports = []
        self.tracker = Tracker(Job("7", "", None, 100, 0, Path(), **job), self._report, goal)

    def _report(self, *report):
        self.reports.append(report)

    def add(self, step, value, series=UNSPECIFIED):
        self.tracker.add(Reading(series, step, Number(value), f"loss: {value}"))
        return self.tracker.early_end


def test_a_tracker_with_no_readings_has_no_curve():
    run = Run()
    assert (run.tracker.has_readings, run.tracker.curve) == (False, [])


@pytest.mark.parametrize(
    ("pick", "sign", "value"), [("last", 1, 2), ("last", -1, 2), ("best", 1, 1), ("best", -1, 5)]
)
def test_the_last_or_the_best_value_counts(pick, sign, value):
    assert read("loss: 3\nloss: 1\nloss: 5\nloss: 2", pick=pick, sign=sign).value == value


@pytest.mark.parametrize(
    ("decimal", "sign", "value"), [(",", 1, 1.234), (",", -1, 7), (".", 1, 7), (".", -1, 2500)]
)
def test_the_best_value_is_found_once_the_decimal_mark_is_known(decimal, sign, value):
    output = "loss: 2,500\nloss: 7\nloss: 1,234"
    assert read(output, pick="best", sign=sign, decimal=decimal).value == value


def test_only_the_series_that_is_preferred_so_far_is_reported():
    run = Run()
    run.add(1, 0.9)
    run.add(2, 0.8, VALIDATION)
    run.add(3, 0.7)
    assert run.reports == [("7", 1, 0.9), ("7", 2, 0.8)]
    assert run.tracker.curve == [(2, 0.8)]


def test_values_that_come_fast_are_reported_by_the_clock(monkeypatch):
    clock = [10.0]
    monkeypatch.setattr(tracker.time, "monotonic", lambda: clock[0])
    run = Run()
    for step in range(1, 201):
        run.add(step, 1.0)
    clock[0] += 0.06
    run.add(201, 1.0)
    run.add(202, 1.0)
    assert [step for _, step, _ in run.reports] == [*range(1, 101), 201]


@pytest.mark.parametrize("count", [1999, 2000, 2001, 4002, 9001])
def test_a_long_curve_is_evenly_spaced_and_ends_at_the_last_value(count):
    run = Run()
    for step in range(1, count + 1):
        run.add(step, 1 / step)
    stride = {1999: 1, 2000: 2, 2001: 2, 4002: 4, 9001: 8}[count]
    steps = sorted({*range(stride, count + 1, stride), count})
    assert run.tracker.curve == [(step, 1 / step) for step in steps]


def test_a_trial_is_stopped_at_the_first_value_beyond_its_limit():
    run = Run(limits=Limits([10, 20, 30], [0.5, 0.4]), selection=PLAIN)
    assert run.add(5, 0.9) is None
    assert run.add(10, 0.5) is None
    stopped = run.add(20, 0.45)
    assert (stopped.state, stopped.curve) == ("stopped", [(5, 0.9), (10, 0.5), (20, 0.45)])
    assert run.add(25, 0.44) is stopped


def test_with_pick_best_the_limit_holds_for_the_best_value_so_far():
    run = Run(Goal("loss", pick="best"), limits=Limits([10, 30], [0.5]), selection=PLAIN)
    run.add(10, 0.4)
    assert run.add(20, 0.9) is None


def test_a_value_with_no_step_never_stops_a_trial():
    run = Run(limits=Limits([-9, 30], [0.5]), selection=PLAIN)
    assert run.add(None, 0.9) is None


def test_a_trial_that_ends_by_itself_just_after_its_stop_is_complete():
    run = Run(limits=Limits([10, 30], [0.5]), selection=PLAIN)
    assert run.add(10, 0.9).state == "stopped"
    run.add(30, 0.3)
    assert run.tracker.finished(Extent()).value == 0.3


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_trial_that_has_diverged_stays_so(value):
    run = Run(selection=PLAIN)
    run.add(1, 0.5)
    diverged = run.add(2, value)
    assert (diverged.state, diverged.curve) == ("diverged", [(1, 0.5)])
    assert diverged.reason == f"the metric was {value}"
    run.add(3, 0.4)
    assert run.tracker.finished(Extent()) == diverged


def test_nan_is_harmless_only_before_the_first_value():
    selection = read("loss: nan\nloss: 1").selection
    assert read("loss: nan\nloss: 2\nloss: nan\nloss: 1", selection=selection).state == "diverged"
    assert not read("loss: 2\nloss: nan\nloss: 1").selection.starts_undefined


def test_only_the_baseline_gives_a_selection():
    assert read("loss: 2", selection=PLAIN).selection is None


def test_a_trial_reads_only_the_label_that_the_baseline_chose():
    output = "auc: 0.7\nema auc: 0.8\nbest auc: 0.9"
    assert read(output, "auc", selection=read(output, "auc").selection).curve == [(-1, 0.7)]


def test_a_label_does_not_matter_where_the_baseline_had_no_namesake():
    selection = read("warm auc: 0.7\ntrain auc: 0.9", "auc").selection
    assert read("warm auc: 0.5\ncold auc: 0.6", "auc", selection=selection).value == 0.6


def test_the_count_of_a_best_so_far_is_no_measure_of_length():
    assert read("best loss: 2\nbest loss: 1").extent.reports == 0
    assert read("loss: 2\nloss: 1").extent.reports == 2


def test_endless_labels_cannot_crowd_out_a_series_that_is_known():
    run = Run()
    run.add(1, 0.9)
    for index in range(2 * tracker.MOST_SERIES):
        run.add(1, 0.1, Series(label=f"user{index}"))
    run.add(2, 0.8)
    assert run.tracker.finished(Extent()).curve == [(1, 0.9), (2, 0.8)]


def test_a_best_held_out_value_has_no_rival_in_a_best_value_that_names_no_rows():
    assert read("best val auc: 0.7\nbest auc: 0.9", "auc").value == 0.7


def test_values_with_an_equal_claim_may_agree():
    assert read("ctr auc: 0.7\ncvr auc: 0.7", "auc").value == 0.7


@pytest.mark.parametrize(("before", "most_after"), [(0, 3), (1, 2), (5, 10)])
def test_the_last_evaluation_must_come_after_a_third_of_the_training(before, most_after):
    output = "loss: 1\n" * before + "val loss: 2\n" + "loss: 1\n" * most_after
    assert read(output).value == 2
    with pytest.raises(InputError, match="evaluated only early"):
        read(output + "loss: 1\n")


@pytest.mark.parametrize(("evaluated", "last"), [(1, 1), (2, 9)])
def test_an_evaluation_in_the_only_epoch_or_an_earlier_one_may_be_too_early(evaluated, last):
    with pytest.raises(InputError, match="evaluated only early"):
        read(f"epoch {evaluated} val loss: 2\n" + f"epoch {last} loss: 1\n" * 9)


def test_a_clash_shows_each_line_once_and_how_to_choose():
    with pytest.raises(InputError) as error:
        read("  ctr loss: 0.7 cvr loss: 0.8  \nctr loss: 0.7 cvr loss: 0.8\ntrain loss: 0.1")
    assert str(error.value) == (
        "metric: more than one value could be loss. The baseline reported:\n"
        "  ctr loss: 0.7 cvr loss: 0.8\n"
        "Name the one that you mean: in full in metric.name, by a pattern in metric.regex, "
        "or by its folder in metric.events."
    )


def test_a_long_line_is_shown_by_its_end():
    assert choice.shown(" " + "x" * 300) == "x" * 300
    assert choice.shown("y" + "x" * 300) == "..." + "x" * 300


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_the_series_does_not_change_which_is_read(seed):
    ranked = ["val auc", "test auc", "best test auc", "train auc", "best train auc"]
    rng = random.Random(seed)
    for first in range(len(ranked)):
        lines = [f"{name}: {rank}" for rank, name in enumerate(ranked)][first:]
        rng.shuffle(lines)
        assert read("\n".join(lines), "auc").value == first


def test_a_trial_reports_its_values_with_the_baselines_decimal_mark():
    run = Run(selection=read("loss: 0,5").selection)
    run.tracker.add(Reading(UNSPECIFIED, 1, Number(1234, is_ambiguous=True), "loss: 1,234"))
    assert run.reports == [("7", 1, 1.234)]


def test_a_trial_does_not_mix_the_best_so_far_into_its_values():
    selection = read("auc: 0.7\nbest auc: 0.9", "auc").selection
    assert read("best auc: 0.9", "auc", selection=selection) is None


def test_a_baseline_keeps_only_so_many_series():
    run = Run()
    for index in range(tracker.MOST_SERIES):
        run.add(1, 0.1, Series(label=f"user{index}"))
    run.add(2, 0.8, VALIDATION)
    assert run.tracker.curve == [(1, 0.1)]


def test_what_follows_the_evaluation_of_the_last_epoch_is_not_training():
    assert read("epoch 1 loss: 1\nepoch 2 val loss: 2\n" + "loss: 1\n" * 9).value == 2
