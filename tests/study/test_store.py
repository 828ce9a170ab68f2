"""What a study's journal keeps, and what it does about damage."""

import dataclasses
from pathlib import Path

import pytest
from stores import COMPARISON, EDGE, SETUP, add_trial, new_store, searched

from hpo import InputError
from hpo.job import Extent, Outcome, Selection
from hpo.search.records import Reference
from hpo.study.store import MAX_CURVE_POINTS, Findings, Store, short_hash, stored_setup

FOLDER = Path("studies/space")
JOURNAL = FOLDER / "study.log"


def test_all_that_is_stored_is_read_back():
    store = searched("improved")
    reference = Reference(Selection(1, False, "val", ".", "val loss = 1"), Extent(100, 10, 2, 10))
    rerun = Outcome("complete", 1.5, [(1, 2.0)], groups=[1.0, 2.0], other_metrics={"auc": 0.7})
    store.reference = reference
    store.input_digests = {"rows.csv": "abc"}
    store.add_rerun("2-seed-5", rerun)

    again = Store(FOLDER)
    assert again.setup == SETUP
    assert again.records == store.records
    assert again.reference == reference
    assert again.input_digests == {"rows.csv": "abc"}
    assert again.confirmation.comparison == COMPARISON
    assert again.findings == Findings([EDGE])
    assert again.rerun("2-seed-5") == rerun
    assert again.rerun("2-seed-6") is None
    assert [record.number for record in again.finished] == [0, 1, 2, 3, 4, 5]


def test_optuna_sees_stopped_and_diverged_trials_as_pruned():
    states = [trial.state.name for trial in searched().optuna_trials]
    assert states == ["COMPLETE", "COMPLETE", "COMPLETE", "FAIL", "PRUNED", "PRUNED", "RUNNING"]


def test_the_verdict_and_the_findings_lapse_when_another_trial_finishes():
    store = searched("improved")
    add_trial(store, None)
    assert store.confirmation and store.findings
    store.finish(6, Outcome("complete", 9.0))
    assert (store.confirmation, store.findings) == (None, None)


def test_a_revised_trial_is_read_back():
    store = searched()
    record = store.records[6]
    record.settings, record.rates = {"warmup": 0.5}, [1.0, 0.5]
    store.revise(record)
    assert Store(FOLDER).records[6] == record


@pytest.mark.parametrize(("length", "kept"), [(0, 0), (1, 1), (50, 50), (51, 26), (1000, 50)])
def test_a_long_curve_is_thinned_evenly_and_keeps_its_end(length, kept):
    curve = [(step, 1 / step) for step in range(1, length + 1)]
    add_trial(new_store(), Outcome("complete", 1.0, curve))
    stored = Store(FOLDER).records[0].outcome.curve
    assert len(stored) == kept <= MAX_CURVE_POINTS
    assert stored[-1:] == curve[-1:]
    assert set(stored) <= set(curve)


def test_an_unchanged_attribute_is_not_written_again():
    store = searched("improved")
    before = JOURNAL.read_bytes()
    store.update(SETUP)
    store.findings = Findings([EDGE])
    assert JOURNAL.read_bytes() == before


def test_a_reader_skips_a_torn_line_and_a_writer_cuts_it_off():
    searched()
    whole = JOURNAL.read_bytes()
    torn = whole + b'{"op_code":2,"user_attr":{"setup":{"sch'
    JOURNAL.write_bytes(torn)
    assert len(Store(FOLDER).records) == 7
    assert stored_setup(FOLDER) == SETUP
    assert JOURNAL.read_bytes() == torn
    Store(FOLDER, writable=True)
    assert JOURNAL.read_bytes() == whole


def test_a_damaged_line_is_named():
    searched()
    lines = JOURNAL.read_bytes().splitlines(keepends=True)
    lines[3] = b"\0\0\0\n"
    JOURNAL.write_bytes(b"".join(lines))
    with pytest.raises(InputError, match=r"study\.log: line 4 is damaged"):
        Store(FOLDER)


def test_the_latest_setup_counts():
    new_store().update(dataclasses.replace(SETUP, steps=250))
    assert stored_setup(FOLDER).steps == Store(FOLDER).setup.steps == 250


def test_an_empty_journal_holds_no_study():
    new_store()
    JOURNAL.write_bytes(b"")
    with pytest.raises(InputError, match="holds no study"):
        stored_setup(FOLDER)


def test_a_later_format_is_refused():
    new_store().update(dataclasses.replace(SETUP, format=2))
    with pytest.raises(InputError, match="has format 2, from a later opt-hpo"):
        Store(FOLDER)


def test_the_hash_is_the_one_that_stored_studies_hold():
    assert short_hash(["text", 1]) == "eb4670a664105155"
