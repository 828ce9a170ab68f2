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
        ("2.5-", -2.5),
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


@pytest.mark.parametrize(
    "name", ["userid", "ITEMID", "adid", "zipcode", "item", "product_category", "price_id"]
)
def test_whole_numbers_under_an_ids_name_are_categories(name):
    assert column(list(range(30)) * 2, name).infer_kind() == "categorical"


@pytest.mark.parametrize(
    "name", ["price_per_item", "clicks per user", "n_item", "total_user", "humid", "valid"]
)
def test_whole_numbers_under_a_quantitys_name_are_numbers(name):
    assert column(list(range(30)) * 2, name).infer_kind() == "numeric"


AMOUNTS = [f"{number}.5" for number in range(30)]


@pytest.mark.parametrize("word", ["unknown", ".", "#DIV/0!", "<NA>"])
def test_a_word_for_no_value_leaves_a_column_numeric(word):
    made = column(AMOUNTS + [word] * 30)
    assert made.infer_kind() == "numeric"
    assert np.isnan(numbers_in(made)).sum() == 30


@pytest.mark.parametrize("mark", ".,")
def test_any_other_word_among_many_numbers_is_refused_however_common(mark):
    cells = [amount.replace(".", mark) for amount in AMOUNTS] + ["k.A."] * 30
    with pytest.raises(InputError, match=r"column x: 'k\.A\.' in data row 31 is not a number"):
        column(cells).infer_kind()


def test_a_point_in_only_some_numbers_needs_evidence():
    with pytest.raises(InputError, match=r"'1\.200' in data row 2 could have a decimal mark"):
        numbers_in(column(["950", "1.200"]))
    assert numbers_in(column(["950", "1.200", "1.200.000"])).tolist() == [950, 1200, 1200000]
    assert numbers_in(column(["950", "1.200", "0.125"])).tolist() == [950, 1.2, 0.125]
    assert numbers_in(column(["2.500", "1.200"])).tolist() == [2.5, 1.2]


@pytest.mark.parametrize(
    "cells",
    [
        ["11.2023", "12.2023", "01.2024", "03.2024"],
        ["2023.12", "2024.2", "2024.9", "2024.10"],
        ["30122023", "31122023", "01012024", "02012024"],
        ["20231230", "20231231", "20240101", "20240102"],
        ["30.12.2023", "31.12.2023", "01.01.2024", "02.01.2024"],
        ["12/30/2023", "12/31/2023", "1/1/2024", "1/2/2024"],
        ["30 Dec 2023", "31 Dec 2023", "1 Jan 2024", "2 Jan 2024"],
        ["31.12.2023 09:00", "31.12.2023 10:00", "01.01.2024 08:00", "01.01.2024 09:00"],
        ["8.5", "9.5", "10.25", "11"],
    ],
    ids=lambda cells: cells[0],
)
def test_the_latest_rows_are_found_however_time_is_written(cells):
    assert splits.by_time(np.arange(4), column(cells), share=0.5).validation.tolist() == [2, 3]


def test_dates_that_read_both_ways_are_refused():
    with pytest.raises(InputError, match="'01/02/2024' in data row 2 could have the day or the"):
        splits.by_time(np.arange(2), column(["01/01/2024", "01/02/2024"]), share=0.5)


def test_months_are_categories_and_timestamps_are_seconds():
    assert column(["03.2024", "11.2023"]).infer_kind() == "categorical"
    times = column(["2024-01-31 12:00:00", "NA", "2024-01-31T13:01:00+01:00"])
    np.testing.assert_equal(numbers_in(times), [0, np.nan, 60])


def test_a_stray_cell_among_timestamps_is_refused():
    with pytest.raises(InputError, match="'soon' in data row 3 is not a time"):
        column(["2024-01-31 12:00", "2024-01-31 13:00", "soon"]).infer_kind()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["yes", "no"] * 20 + ["yse"], "mostly no or yes, but is 'yse' in data row 41"),
        ([0, 1] * 20 + [7], "mostly 0 or 1, but is '7' in data row 41"),
        (["0", "1"] * 20 + ["yes"] * 9, "mostly 0 or 1, but is 'yes' in data row 41"),
        (["0", "1"] * 20 + ["oops"], "'oops' in data row 41 is not a number.* Correct the label"),
        ([0, 1, 2] * 10 + [30], "data row 31 is the sum of all the others"),
        ([*np.arange(30) + 0.5, 450], "data row 31 is the sum of all the others"),
    ],
)
def test_a_slip_in_the_label_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        labels_of(column(cells), None)


def test_a_rare_class_is_kept_if_the_task_says_so():
    labels = labels_of(column(["a", "b"] * 20 + ["c"]), "multiclass")
    assert labels.description == "multiclass (a, b, c)"


def test_classes_that_grow_rarer_by_degrees_are_not_slips():
    labels = labels_of(column([2] * 3000 + [1] * 27 + [4] * 4 + [3] * 3), None)
    assert labels.description == "multiclass (1, 2, 3, 4)"
