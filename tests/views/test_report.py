"""The report's HTML, read without a browser."""

import re

import pytest
from stores import add_trial, new_store, searched
from support import PIPELINE

from hpo.job import Outcome
from hpo.study.view import view_of
from hpo.views.web import pages

MARKUP = "</script><img src=x>"


def page_of(store):
    """The report without its scripts."""
    return pages.report(view_of(store)).partition("<script>")[0]


def reproduction_of(store):
    return dict(re.findall(r"<tr><th>([^<]+)</th><td>(.*?)</td>", page_of(store)))


def test_it_says_how_to_reproduce_the_study():
    assert reproduction_of(new_store()) == {
        "versions": "opt-hpo 0.2.0, optuna 5.1.0",
        "seed": "7, with 2 at a time",
        "device": "whatever the trainer chose",
        "steps": "100",
        "base config fingerprint": "c0ffee",
    }


@pytest.mark.parametrize(
    ("setup", "steps"), [({"proxy_steps": 10}, "100; 10 in the search"), ({"steps": 0}, None)]
)
def test_it_names_short_runs_and_no_unknown_length(setup, steps):
    assert reproduction_of(new_store(**setup)).get("steps") == steps


def test_each_row_has_a_cell_for_each_column():
    table = page_of(searched("improved")).partition('id="trials"')[2].partition("</table>")[0]
    columns = re.findall(r"<th>(?:<button data-sort>)?([^<]+)", table)
    winner = re.search(r'class="winner">(.*?)</tr>', table, re.DOTALL)[1]
    cells = [re.sub("<.*?>", "", cell) for cell in re.findall(r"<td.*?</td>", winner, re.DOTALL)]
    assert dict(zip(columns, cells, strict=True)) == {
        "trial": "2 ★ winner",
        "state": "complete",
        "loss": "2",
        "seconds": "1.5",
        "optimizer": "adam",
        "schedule": "constant",
        "learning_rate": "0.02",
        "export": "Copy command",
        "other settings": "beta1=0.8",
    }


def test_only_the_changed_lines_of_the_diff_are_marked():
    page = page_of(searched("improved"))
    marked = re.findall(r"<(ins|del)>.*learning_rate: ([\d.]+)", page)
    assert marked == [("del", "0.0001"), ("ins", "0.02")]
    assert page.count("<ins>") == page.count("<del>") == 1


def test_a_section_is_left_out_when_it_has_nothing_to_show():
    assert re.findall(r"<h2>(.*?)</h2>", page_of(new_store())) == [
        "What to do next",
        "To reproduce it",
    ]


def test_no_text_of_the_users_becomes_markup():
    store = new_store(PIPELINE.replace("0.0001 }", f"0.0001 }} # {MARKUP}"), metric=MARKUP)
    add_trial(store, 2.0)
    add_trial(store, 1.0, rate=0.01, combiner=MARKUP)
    add_trial(store, Outcome("failed", reason=MARKUP))
    page = pages.report(view_of(store))
    assert MARKUP not in page
    assert "&lt;/script&gt;&lt;img src=x&gt;" in page


def test_a_notebook_gets_the_top_of_the_report_with_no_script_or_button():
    fragment = pages.fragment(view_of(searched("improved")))
    assert "Adopt the winner" in fragment
    assert "<ins>" in fragment
    assert not re.search("<script|<button", fragment)
