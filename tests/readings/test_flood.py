"""Which lines are still read when there are too many, or when one is too long."""

import re

import pytest
from printing import read

from hpo.job import Extent
from hpo.readings import flood
from hpo.readings.flood import Sieve
from hpo.readings.printed import Printed


@pytest.fixture
def flooded(monkeypatch):
    """Thins out all but the first two lines."""
    monkeypatch.setattr(flood, "LINES_READ_IN_FULL", 2)


def sifted(lines, pattern=None, needs_every_value=False):
    sieve = Sieve("auc", pattern and re.compile(pattern), needs_every_value)
    assert sieve.worth_reading(b"step 1\nstep 2\n") == [b"step 1", b"step 2"]
    assert not sieve.has_thinned
    return [line.decode() for line in sieve.worth_reading("\n".join(lines).encode())]


def test_lines_with_no_hint_are_not_parsed():
    assert sifted(["hello", "AUC: 1", "Testing", "bye"]) == ["AUC: 1", "Testing"]
    assert sifted(["hello", "bye"]) == []


def test_a_pattern_may_match_any_line():
    assert read("score is 0.5", "auc", r"is (\S+)").value == 0.5


def test_of_lines_that_differ_in_digits_the_last_is_kept(flooded):
    lines = ["auc: 1 id a3", "loss: 1", "auc: 2 id 9f", "loss: 2", "auc: 10 id 00"]
    assert sifted(lines) == lines[2:]


def test_every_value_is_kept_where_the_best_counts(flooded):
    lines = ["loss: 1", "AUC: 1", "AUC: 2", "loss: 2"]
    assert sifted(lines, needs_every_value=True) == lines[1:]


def test_a_pattern_finds_its_lines_in_a_flood_despite_colours(flooded):
    lines = ["x 1", "is \x1b[1m1", "is \x1b[1m2", "x 2"]
    assert sifted(lines, r"is (\d)", needs_every_value=True) == lines[1:]


def test_chatter_of_many_forms_cannot_hide_the_metric(flooded):
    training = [f"auc: 1 {'x' * length}" for length in range(80)]
    chatter = [f"step {'x' * length}" for length in range(80)]
    kept = sifted(["val auc: 1", "val loss: 1", *training, *chatter])
    assert kept == ["val auc: 1", *training[-flood.MOST_FORMS :], *chatter[-flood.MOST_FORMS :]]


def test_steps_that_restart_in_a_flood_are_not_added_up(flooded):
    chunks = [f"epoch {n} step 5 loss: 1\nepoch {n} step 10 loss: 1\n" for n in (1, 2, 3)]
    assert read(chunks).extent == Extent(epochs=3, reports=6)
    assert read("".join(chunks)).extent.steps == 30
    assert read([f"step {step} loss: 1" for step in range(9)]).extent.steps == 8


@pytest.mark.parametrize(("before", "after"), [(0, 50_000), (50_000, 0), (50_000, 50_000)])
def test_the_metric_is_found_anywhere_in_a_very_long_line(before, after):
    line = f"{' ' * before}val AUC = 0.75{' ' * after}"
    selection = read(line, "auc").selection
    assert (selection.split, selection.line.strip()) == (0, "val AUC = 0.75")
    assert len(selection.line) <= flood.LONGEST_LINE


def test_a_flood_starts_at_the_limit_and_is_thinned_unless_the_best_value_counts(flooded):
    source = Printed("auc")
    counts = [len(list(source.take(lines))) for lines in (b"auc: 1", *[b"auc: 2\nauc: 3"] * 2)]
    assert counts == [1, 2, 1]


def test_a_long_line_is_cut_to_the_part_around_the_last_mention():
    half = flood.LONGEST_LINE // 2
    sieve = Sieve("auc", None, needs_every_value=False)
    line = b"auc" + b"<" * 50_000 + b"AUC" + b">" * 50_000
    assert sieve.worth_reading(line) == [b"<" * half + b"AUC" + b">" * (half - 3)]
    longest_whole = b"<" * (flood.LONGEST_LINE - 3) + b"auc"
    assert sieve.worth_reading(longest_whole) == [longest_whole]


def test_a_name_is_looked_for_by_its_most_telling_part():
    source = Printed("val_top_5_accuracy")
    assert list(source.take(b"top = 5\n")) == []
    assert source.names == {}
