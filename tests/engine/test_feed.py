"""Which rows a trial trains on and is scored on. Each row here is its own number."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import hpo
from hpo.engine import feed, validation
from hpo.engine.batches import as_arrays, digest
from hpo.engine.feed import feed_of
from hpo.engine.validation import validation_of


def numbered(count):
    return (np.arange(count),)


def dataset(count, batch_size):
    return tf.data.Dataset.range(count).batch(batch_size)


def feed_for(train, validation_rows=None, **options):
    return feed_of(hpo.Workload(None, train, validation_rows or numbered(8), **options))


def batches_in(segments):
    return [np.asarray(batch[0]).tolist() for each in segments for batch in each.batches()]


def rows_in(segments):
    return [row for batch in batches_in(segments) for row in batch]


def test_one_epoch_of_arrays_runs_on_into_the_next():
    segments = feed_for(numbered(5), batch_size=3, shuffle=False).segments(0, (1, 4))
    assert batches_in(segments) == [[0, 1, 2], [3, 4, 0], [1, 2, 3], [4, 0, 1]]
    assert [segment.steps for segment in segments] == [1, 3]
    assert {tuple(segment.order.shape) for segment in segments} == {(3, 3)}


def test_a_short_run_passes_as_often_over_a_share_of_the_rows():
    given = feed_for(numbered(40), batch_size=5)
    rows = rows_in(given.segments(1, (6,), row_share=0.25))
    assert [rows.count(row) for row in set(rows)] == [3] * 10
    assert set(rows_in(given.segments(2, (6,), row_share=0.25))) == set(rows)
    assert set(rows) != set(range(10))


def test_a_batch_may_be_larger_than_the_data():
    given = feed_for(numbered(2), batch_size=5, shuffle=False)
    assert rows_in(given.segments(0, (2,))) == [0, 1] * 5
    assert len(given.sample[0]) == 5


def test_each_epoch_is_a_new_shuffle_that_only_the_seed_decides():
    given = feed_for(numbered(12), batch_size=4)
    rows = rows_in(given.segments(1, (6,)))
    assert sorted(rows[:12]) == sorted(rows[12:]) == list(range(12))
    assert rows[:12] != rows[12:]
    assert rows_in(given.segments(1, (2, 5, 6))) == rows
    assert rows_in(given.segments(2, (6,))) != rows


def test_trials_with_one_seed_share_their_segments():
    given = feed_for(numbered(12), batch_size=4)
    assert given.segments(1, (6,)) is given.segments(1, (6,))


def test_a_long_interval_is_cut_into_segments_that_fit(monkeypatch):
    monkeypatch.setattr(feed, "SEGMENT_BYTES", 64)
    segments = feed_for(numbered(12), batch_size=4).segments(0, (9, 11))
    assert [segment.steps for segment in segments] == [4, 4, 1, 2]


def test_a_dataset_keeps_its_short_batch_in_place():
    segments = feed_for(dataset(5, 2)).segments(0, (5,))
    assert batches_in(segments) == [[0, 1], [2, 3], [4], [0, 1], [2, 3]]


def test_a_share_for_validation_is_never_trained_on():
    given = feed_for(numbered(40), 0.25, batch_size=10, shuffle=False)
    trained = rows_in(given.segments(0, (3,)))
    held = rows_in(given.validation.search + given.validation.holdout)
    assert len(held) == 10
    assert trained == sorted(set(range(40)) - set(held))


@pytest.mark.parametrize(("count", "batch_size"), [(4, 256), (101, 8), (1000, 16), (9001, 256)])
def test_the_halves_hold_each_row_once(count, batch_size):
    halves = validation_of(numbered(count), batch_size)
    search = rows_in(halves.search)
    holdout = rows_in(halves.holdout)
    assert sorted(search + holdout) == list(range(count))
    assert 0 <= len(holdout) - len(search) <= 3
    assert {len(batch) for batch in batches_in(halves.search)[:-1]} <= {batch_size}

    groups = [rows_in(group) for group in halves.groups]
    grouped = [row for group in groups for row in group]
    assert len({len(group) for group in groups}) == 1
    assert grouped == holdout[: len(grouped)]
    assert len(groups) >= min(validation.GROUPS, len(holdout))


def test_the_batches_of_a_validation_dataset_stay_whole():
    halves = validation_of(dataset(9, 2), 256)
    assert batches_in(halves.search) == [[0, 1], [4, 5], [8]]
    assert batches_in(halves.holdout) == [[2, 3], [6, 7]]
    assert halves.fixed_shapes


def test_irregular_validation_batches_stay_whole_too():
    halves = validation_of(dataset(3, 2).concatenate(dataset(6, 3)), 256)
    assert batches_in(halves.search) == [[0, 1], [0, 1, 2]]
    assert batches_in(halves.holdout) == [[2], [3, 4, 5]]
    assert not halves.fixed_shapes


def test_a_validation_dataset_of_few_batches_is_split_by_row():
    halves = validation_of(dataset(8, 8), 256)
    assert len(rows_in(halves.search)) == len(rows_in(halves.holdout)) == 4


def test_a_validation_dataset_that_does_not_fit_says_how_much_would(monkeypatch):
    monkeypatch.setattr(validation, "memory_budget", lambda: 20)
    with pytest.raises(hpo.InputError, match=r"Add take\(2\)"):
        validation_of(dataset(8, 2), 256)


def test_the_fingerprint_follows_all_that_decides_the_batches():
    feeds = [
        feed_for(numbered(12)),
        feed_for(numbered(13)),
        feed_for(numbered(12), numbered(10)),
        feed_for(numbered(12), batch_size=2),
        feed_for(numbered(12), shuffle=False),
    ]
    assert len({each.fingerprint for each in feeds}) == len(feeds)
    assert feed_for(numbered(12)).fingerprint == feeds[0].fingerprint


def test_text_is_hashed_by_its_content():
    def words(last):
        return np.array(["red", "-".join(["dark", last])], object)

    kept = words("blue")
    assert digest(kept) == digest(words("blue")) != digest(words("green"))


def test_arrays_take_the_form_that_fit_gives_them():
    inputs = {"listed": [1.5, 2.5], "two": [np.zeros((2, 3)), np.zeros(2, object)]}
    x, y = as_arrays((inputs, pd.Series([1, 2]), None))
    assert x["listed"].tolist() == [1.5, 2.5]
    assert [(part.shape, part.dtype.name) for part in x["two"]] == [
        ((2, 3), "float32"),
        ((2,), "float32"),
    ]
    assert y.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (lambda: {"batch_size": 0}, "Workload.batch_size is 0"),
        (lambda: {"validation_batch_size": 2.5}, "Workload.validation_batch_size is 2.5"),
        (lambda: {"train": np.zeros(3)}, "Workload.train: expected .* not a ndarray"),
        (lambda: {"train": numbered(0)}, "its arrays have 0 rows"),
        (lambda: {"train": (np.array([1, "a"], object),)}, "mixes text and numbers"),
        (lambda: {"train": dataset(0, 2)}, "the dataset is empty"),
        (lambda: {"train": dataset(4, 2).map(tf.sparse.from_dense)}, "holds a SparseTensorSpec"),
        (lambda: {"train": dataset(4, 2), "validation": 0.2}, "a share cannot be taken"),
        (lambda: {"validation": numbered(3)}, "Workload.validation: only 3 rows"),
        (lambda: {"validation": dataset(4, 2).repeat()}, "the dataset never ends"),
    ],
)
def test_unusable_data_is_refused_with_the_cause(keys, message):
    given = {"train": numbered(8), "validation": numbered(8)} | keys()
    with pytest.raises(hpo.InputError, match=message):
        feed_of(hpo.Workload(None, **given))
