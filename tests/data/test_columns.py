"""What single columns are taken for, and how they are encoded."""

import numpy as np
import pandas as pd
import pytest

from hpo.data import splits
from hpo.data.columns import Column, settle_decimal_marks
from hpo.data.features import copies_label, features_of
from hpo.data.labels import labels_of
from hpo.errors import InputError


def column(cells, name="x"):
    made = Column(name, pd.Series(cells))
    settle_decimal_marks([made])
    return made


def numbers_in(made):
    return made.numbers[made.codes]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("$1,234.50", 1234.5),
        ("1.234,5 €", 1234.5),
        ("1'234.5", 1234.5),
        ("(2.5)", -2.5),
        ("\u22122.5", -2.5),
        ("12.5%", 0.125),
        (".5e2", 50),
        ("#N/A", np.nan),
        ("inf", np.nan),
        (" ", np.nan),
    ],
)
def test_a_number_is_read_as_people_write_it(text, number):
    np.testing.assert_equal(numbers_in(column([text, "1"])), [number, 1])


@pytest.mark.parametrize(("neighbour", "number"), [("0,5", 1.234), ("0.5", 1234)])
def test_an_ambiguous_comma_follows_the_other_columns(neighbour, number):
    columns = [Column("a", pd.Series(["1,234"])), Column("b", pd.Series([neighbour]))]
    settle_decimal_marks(columns)
    assert numbers_in(columns[0]).tolist() == [number]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", list(range(20)) * 2, "categorical"),
        ("x", list(range(21)) * 2, "numeric"),
        ("x", [0.5, 1.5], "numeric"),
        ("userId", list(range(21)) * 2, "categorical"),
        ("C14", list(range(21)) * 2, "categorical"),
        ("paid", list(range(21)) * 2, "numeric"),
        ("x", [f"0{number}" for number in range(21)] * 2, "categorical"),
        ("x", pd.Categorical([0.5, 1.5]), "categorical"),
        ("x", ["a", "a"], "constant"),
        ("x", ["a", None], "categorical"),
        ("x", list(range(5, 30)), "row number"),
        ("x", list(range(0, 50, 2)), "numeric"),
        ("user_id", list(range(0, 50, 2)), "different in every row"),
    ],
)
def test_the_kind_is_inferred(name, cells, kind):
    assert column(cells, name).infer_kind() == kind


@pytest.mark.parametrize(("numbers", "is_numeric"), [(9, True), (8, False)])
def test_nine_numbers_in_ten_make_a_column_numeric(numbers, is_numeric):
    assert column(["1.5"] * numbers + ["word"]).is_numeric == is_numeric


def test_equal_numbers_are_one_category_but_long_ids_stay_apart():
    grades = column(["1", "1.0", "2", "NA", None])
    grades.infer_kind()
    assert grades.codes.tolist() == [0, 0, 1, -1, -1]
    ids = column([str(2**53), str(2**53 + 1)], "id")
    ids.infer_kind()
    assert ids.codes.tolist() == [0, 1]


def test_a_column_of_lists_is_refused():
    with pytest.raises(InputError, match="column x holds lists"):
        column([[1], [2]])


@pytest.mark.parametrize(
    ("cells", "task", "description", "values"),
    [
        (["Yes", "no", "YES", "n/a"], None, "binary (no, yes)", [1, 0, 1, np.nan]),
        (["10", "9", "2", None], None, "multiclass (2, 9, 10)", [2, 1, 0, np.nan]),
        ([0.5, 1.5], None, "binary (0.5, 1.5)", [0, 1]),
        ([0.5, 1.5, 2.5], None, "regression", [0.5, 1.5, 2.5]),
        ([3, 1], "regression", "regression", [3, 1]),
        (range(7), None, "multiclass (7 classes)", list(range(7))),
        (range(21), None, "regression", list(range(21))),
    ],
)
def test_labels(cells, task, description, values):
    labels = labels_of(column(cells), task)
    assert labels.description == description
    np.testing.assert_equal(labels.values, values)


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match=r"1001 classes .* the limit is 1000"):
        labels_of(column(range(1001)), "multiclass")


def test_each_column_has_ids_of_its_own_and_one_for_the_unseen():
    columns = {"a": column(["x", None, "new"]), "b": column(["x", "x", "x"])}
    features = features_of(columns, dict.fromkeys(columns, "categorical"), np.arange(2))
    assert features.arrays["ids"].T.tolist() == [[1, 2, 0], [4, 4, 4]]
    assert features.vocabulary == 5


def test_numbers_are_standardized_clipped_and_flagged():
    columns = {"a": column([1, 3, None, 1000])}
    features = features_of(columns, {"a": "numeric"}, np.arange(3))
    assert features.arrays["numbers"].T.tolist() == [[-1, 1, 0, 10], [0, 0, 1, 0]]


def test_a_table_with_no_feature_is_refused():
    with pytest.raises(InputError, match="no column is left"):
        features_of({"a": column([1, 1])}, {"a": "constant"}, np.arange(2))


@pytest.mark.parametrize(
    ("cells", "kind", "copies"),
    [
        ([5, -2, 5, -2], "numeric", True),
        ([5, -2, 5, -1], "numeric", False),
        ([5, 5, 5, 5], "numeric", False),
        (["a", "b", "a", "b"], "categorical", True),
        (["a", "b", "c", "d"], "categorical", False),
    ],
)
def test_a_copy_of_the_label_is_found(cells, kind, copies):
    assert copies_label(column(cells), kind, np.array([0.0, 1, 0, 1]), np.arange(4)) == copies


def test_rows_of_one_time_are_not_split_apart():
    split = splits.by_time(np.arange(5), column([3, 1, 3, 2, 3]), share=0.2)
    assert (split.training.tolist(), split.validation.tolist()) == ([1, 3], [0, 2, 4])


@pytest.mark.parametrize(
    ("cells", "message"),
    [([1, 1], "too few values"), (["2024-01-31", "Monday"], "nor a date .* in data row 2")],
)
def test_unusable_times_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        splits.by_time(np.arange(2), column(cells), share=0.5)
