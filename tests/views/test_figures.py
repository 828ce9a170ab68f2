"""What the figures and the result files hold."""

import csv
import io
import json

import pytest
from stores import add_trial, new_store, searched

from hpo.job import Outcome
from hpo.study.view import view_of
from hpo.views import formats
from hpo.views.result_files import write_results
from hpo.views.web.figures import figures


def drawn(store):
    return {figure.title: figure for figure in figures(view_of(store))}


def traces(figure):
    return {trace["name"]: trace for trace in figure.traces}


def test_the_schedules_of_the_winner_the_best_and_the_baseline_are_drawn():
    lines = traces(drawn(searched("improved"))["Learning rate"])
    assert list(lines) == ["trial 2 (winner)", "trial 1", "baseline"]
    assert lines["trial 2 (winner)"]["x"] == list(range(100))
    assert lines["trial 2 (winner)"]["y"] == pytest.approx([0.02] * 100)
    assert lines["baseline"]["y"] == pytest.approx([0.0001] * 100)


def test_a_schema_of_unknown_maths_has_no_schedule_to_draw():
    assert list(drawn(searched(schema="text"))) == [
        "By optimizer, with the count of trials",
        "By schedule, with the count of trials",
        "adam",
        "Progress",
    ]


@pytest.mark.parametrize(("steps", "axis"), [((10, 20), "step"), ((-1, -2), "report")])
def test_learning_curves_count_steps_or_reports(steps, axis):
    store = new_store()
    add_trial(store, Outcome("complete", 1.0, [(steps[0], 2.0), (steps[1], 1.0)]))
    figure = drawn(store)["Learning curves"]
    (line,) = figure.traces
    assert (line["x"], line["y"]) == ([abs(step) for step in steps], [2.0, 1.0])
    assert figure.layout["xaxis"]["title"]["text"] == axis


def test_each_finished_trial_is_one_dot_of_its_kind():
    figure = drawn(searched("improved"))["adam"]
    dots = {name: (trace["x"], trace["y"]) for name, trace in traces(figure).items()}
    assert dots == {
        "baseline": ([0.0001], [5.0]),
        "complete": ([0.01], [1.0]),
        "winner": ([0.02], [2.0]),
        "failed": ([0.03], [5.0]),
        "diverged": ([0.04], [5.0]),
        "stopped": ([0.05], [5.0]),
    }
    assert [line["x0"] for line in figure.layout["shapes"]] == [1e-5, 0.1]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_terrible_trial_is_drawn_at_the_rim(sign):
    store = new_store(sign=sign)
    for loss in (3.0, 1000.0, 2.0, 2.5, 1.0):
        add_trial(store, sign * loss)
    progress = traces(drawn(store)["Progress"])
    assert progress["worse than shown"]["y"] == [sign * 4.0]
    assert progress["best so far"]["y"] == [sign * loss for loss in (3, 3, 2, 2, 1)]
    assert progress["best so far"]["x"] == [1.5, 3.0, 4.5, 6.0, 7.5]


def test_the_best_choice_has_the_first_row_and_its_name_is_no_markup():
    store = new_store()
    for value, optimizer in [(3.0, "adam"), (1.0, "<b>"), (2.0, "adam")]:
        add_trial(store, value, optimizer=optimizer)
    figure = drawn(store)["By optimizer, with the count of trials"]
    assert figure.layout["yaxis"]["ticktext"] == ["&lt;b&gt; (1)", "adam (2)"]
    winner = traces(figure)["winner"]
    assert (winner["x"], round(winner["y"][0])) == ([1.0], 0)


def test_a_study_without_a_result_has_result_files_but_no_winner():
    folder = write_results(new_store()).folder
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["best"] == {"trial": None, "value": None, "settings": None}
    assert summary["baseline"] == {"trial": 0, "value": None}
    assert (folder / "trials.csv").read_text() == "trial,state,value,seconds\n"
    assert "No result yet" in (folder / "report.html").read_text()
    assert not (folder / "best.config").exists()


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)"])
def test_no_text_in_the_csv_is_a_formula(text):
    store = new_store()
    add_trial(store, -2.0, combiner=text)
    (row,) = csv.DictReader(io.StringIO(formats.csv_text(view_of(store))))
    assert (row["combiner"], row["value"]) == (f"'{text}", "-2.0")
