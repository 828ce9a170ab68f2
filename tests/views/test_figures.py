"""What the figures and the result files hold."""

import csv
import dataclasses
import io
import json

import pytest
from stores import add_trial, new_store, searched

from hpo.job import Outcome
from hpo.study.view import view_of
from hpo.views import formats
from hpo.views.result_files import write_results
from hpo.views.web import curves, marks
from hpo.views.web.parallel import parallel_coordinates
from hpo.views.web.scales import scale_of
from hpo.views.web.slices import Slices


def drawn(store):
    view = view_of(store)
    dots = marks.Dots(view)
    slices = Slices(view, dots)
    figures = [*curves.figures_of(view, marks.leaders(view)), *slices.by_setting()]
    by_title = {figure.title: figure for figure in figures}
    return by_title | {"Progress": slices.progress(), "Parallel": parallel_coordinates(view, dots)}


def traces(figure):
    return {trace["name"]: trace for trace in figure.traces}


def test_the_schedules_of_the_winner_the_best_and_the_baseline_are_drawn():
    lines = traces(drawn(searched("improved"))["Learning rate"])
    assert list(lines) == ["trial 2 (winner)", "trial 1", "baseline"]
    assert lines["trial 2 (winner)"]["x"] == list(range(100))
    assert lines["trial 2 (winner)"]["y"] == pytest.approx([0.02] * 100)
    assert lines["baseline"]["y"] == pytest.approx([0.0001] * 100)


@pytest.mark.parametrize(
    ("setup", "cause"), [({"schema": "text"}, "does not know how"), ({"steps": 0}, "length")]
)
def test_a_missing_schedule_is_explained(setup, cause):
    figure = drawn(searched(**setup))["Learning rate"]
    assert not figure.traces
    assert cause in figure.note


@pytest.mark.parametrize(
    ("curve", "shown"),
    [
        ([(50, 3.0), (100, 1.2)], ([50, 100], [3.0, 1.0])),
        ([(50, 3.0), (90, 1.2)], ([50, 90, 100], [3.0, 1.2, 1.0])),
        ([(-1, 3.0), (-2, 1.2)], ([1, 2, 3], [3.0, 1.2, 1.0])),
        ([(50, 1.0), (100, 1.2)], ([50, 100], [1.0, 1.2])),
    ],
)
def test_a_stored_curve_leads_to_the_value_in_the_table(curve, shown):
    store = new_store()
    add_trial(store, Outcome("complete", 1.0, curve))
    (line,) = drawn(store)["Learning curves"].traces
    assert (line["x"], line["y"]) == shown
    assert [y for y, size in zip(line["y"], line["marker"]["size"], strict=True) if size] == [1.0]


def test_the_engines_curves_are_shifted_to_end_at_the_value():
    store = new_store()
    store.update(dataclasses.replace(store.setup, device="CPU"))
    add_trial(store, Outcome("complete", 1.5, [(50, 2.0), (100, 1.0)]))
    add_trial(store, Outcome("stopped", curve=[(50, 3.0)]))
    view = view_of(store)
    assert [view.curve_of(trial) for trial in view.trials] == [[(50, 2.5), (100, 1.5)], [(50, 3.5)]]


@pytest.mark.parametrize(("steps", "axis"), [((10, 20), "step"), ((-1, -2), "report")])
def test_learning_curves_count_steps_or_reports(steps, axis):
    store = new_store()
    add_trial(store, Outcome("complete", 1.0, [(steps[0], 2.0), (steps[1], 1.0)]))
    figure = drawn(store)["Learning curves"]
    (line,) = figure.traces
    assert (line["x"], line["y"]) == ([abs(step) for step in steps], [2.0, 1.0])
    assert figure.layout["xaxis"]["title"]["text"] == axis


def test_each_finished_trial_is_one_dot_and_those_with_no_value_lie_apart():
    figure = drawn(searched("improved"))["learning_rate of adam"]
    dots = {
        name: (round(10 ** trace["x"][0], 6), trace["y"], trace["yaxis"])
        for name, trace in traces(figure).items()
    }
    assert dots == {
        "baseline": (0.0001, [5.0], "y"),
        "complete": (0.01, [1.0], "y"),
        "winner": (0.02, [2.0], "y"),
        "failed": (0.03, ["no value"], "y2"),
        "diverged": (0.04, ["no value"], "y2"),
        "stopped": (0.05, ["no value"], "y2"),
    }
    assert figure.layout["yaxis"]["domain"][1] < figure.layout["yaxis2"]["domain"][0]
    assert [shape["x0"] for shape in figure.layout["shapes"] if shape["type"] == "line"] == [-5, -1]


def test_a_parallel_line_crosses_each_axis_at_its_trials_value():
    figure = drawn(searched("improved"))["Parallel"]
    assert figure.layout["xaxis"]["ticktext"] == ["learning_rate", "beta1", "loss"]
    assert traces(figure)["winner"]["y"] == [1.0, 0.5, 0.25, None]
    assert traces(figure)["baseline"]["y"] == [0.0, -0.15, 1.0, None]


def test_a_logarithmic_scale_has_a_place_for_zero():
    scale = scale_of([0.0, 1e-4, 0.01])
    assert scale.position(0.0) < scale.position(1e-4) == -4
    assert list(scale.decades().values()) == ["0", "0.0001", "0.001", "0.01"]


def test_a_large_study_is_drawn_from_a_sample_that_has_the_best_and_the_baseline():
    store = new_store()
    for number in range(1000):
        add_trial(store, 1000.0 - number)
    numbers = [trial.number for trial in marks.Dots(view_of(store)).trials]
    assert len(numbers) <= marks.MOST_DOTS
    assert {0, *range(900, 1000)} <= set(numbers)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_terrible_trial_is_drawn_apart(sign):
    store = new_store(sign=sign)
    for loss in (3.0, 1000.0, 2.0, 2.5, 1.0):
        add_trial(store, sign * loss)
    best_so_far, *dots = drawn(store)["Progress"].traces
    assert [trace["y"] for trace in dots if trace["name"] == "off scale"] == [["off scale"]]
    assert best_so_far["y"] == [sign * loss for loss in (3, 3, 2, 2, 1)]
    assert best_so_far["x"] == [1.5, 3.0, 4.5, 6.0, 7.5]


def test_the_best_choice_has_the_first_row_and_its_name_is_no_markup():
    store = new_store()
    for value, optimizer in [(3.0, "adam"), (1.0, "<b>"), (2.0, "adam")]:
        add_trial(store, value, optimizer=optimizer)
    figure = drawn(store)["optimizer"]
    assert figure.layout["yaxis"]["ticktext"] == ["&lt;b&gt; (1)", "adam (2)"]
    winner = traces(figure)["winner"]
    assert (winner["x"], round(winner["y"][0])) == ([1.0], 0)


def test_a_study_without_a_result_has_result_files_but_no_winner():
    folder = write_results(new_store()).folder
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["best"] == {"trial": None, "value": None, "settings": None}
    assert summary["baseline"] == {"trial": 0, "value": None}
    assert (folder / "trials.csv").read_text() == "trial,state,value,seconds\n"
    assert "no trial is complete" in (folder / "report.html").read_text()
    assert not (folder / "best.config").exists()


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)"])
def test_no_text_in_the_csv_is_a_formula(text):
    store = new_store()
    add_trial(store, -2.0, combiner=text)
    (row,) = csv.DictReader(io.StringIO(formats.csv_text(view_of(store))))
    assert (row["combiner"], row["value"]) == (f"'{text}", "-2.0")
