"""Reading files, and what the keys under `train` change in the encoding."""

import numpy as np
import pandas as pd
import pytest

from hpo.data import tables
from hpo.data.encode import encode
from hpo.errors import InputError
from hpo.space.spec import Train

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"size": RNG.normal(size=50), "grade": RNG.integers(0, 3, 50)})
FRAME["y"] = RNG.integers(0, 2, 50)


@pytest.fixture
def read(write, tmp_path):
    def read(files, source="rows.csv", names=None):
        for name, text in files.items():
            write(name, text)
        return tables.read(source, tmp_path, "y", names)

    return read


@pytest.fixture
def encoded(write, tmp_path):
    """Encodes a frame, and returns the result with what was said."""

    def encoded(frame=FRAME, **keys):
        write("rows.csv", frame.to_csv(index=False))
        train = Train.model_validate({"data": "rows.csv", "label": "y"} | keys)
        said = []
        return encode(train, tmp_path, said.append), said

    return encoded


def test_cells_stay_text_and_a_nameless_column_gets_a_name(read):
    frame = read({"rows.csv": ",zip,y\n0,007,1.50\n"})
    assert frame.to_dict("records") == [{"column0": "0", "zip": "007", "y": "1.50"}]


def test_a_title_that_is_the_labels_name_is_not_the_header(read):
    assert read({"rows.csv": "y,\nx,y\n1,2\n"}).to_dict("records") == [{"x": "1", "y": "2"}]


def test_a_row_that_repeats_only_some_of_the_header_is_kept(read):
    assert read({"rows.csv": "x,y\nx,1\nx,y\n2,3\n"})["y"].tolist() == ["1", "3"]


def test_a_files_own_name_is_not_taken_as_a_glob(read):
    files = {"rows[1].csv": "x,y\na,1\n", "rows1.csv": "x,y\nb,2\n"}
    assert read(files, "rows[1].csv")["x"].tolist() == ["a"]


def test_a_glob_is_read_in_the_order_of_names_and_may_be_absolute(read, tmp_path):
    files = {"b.csv": "y,x\n2,b\n", "a.csv": "x,y\na,1\n"}
    assert read(files, str(tmp_path / "*.csv"))["x"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "source", "names", "message"),
    [
        ({"rows.xlsx": ""}, "rows.xlsx", None, "spreadsheets are not read"),
        ({"rows.parquet": "x,y"}, "rows.parquet", None, "rows.parquet: cannot be read"),
        ({"rows.csv": "1,2\n"}, "rows.csv", ["y"], "has 2 columns, but train.columns names 1"),
        ({"a.csv": "x,y\n1,2\n", "b.csv": "z,y\n1,2\n"}, "*.csv", None, "columns: x, z"),
        ({"listed.py": "def rows():\n    return []"}, "listed.py:rows", None, "gave a list"),
    ],
)
def test_an_unreadable_source_is_refused_with_the_cause(read, files, source, names, message):
    with pytest.raises(InputError, match=message):
        read(files, source, names)


@pytest.mark.parametrize(
    ("keys", "kinds"),
    [
        ({}, ["numeric: size", "categorical: grade"]),
        ({"numeric": ["grade"]}, ["numeric: size, grade"]),
        ({"categorical": ["size"]}, ["categorical: size, grade"]),
        ({"ignore": ["size"]}, ["categorical: grade"]),
        (
            {"ignore": ["size"], "validation": {"by": "size"}},
            ["left out (splits the rows): size", "categorical: grade"],
        ),
    ],
)
def test_listed_columns_override_the_guess(encoded, keys, kinds):
    _, said = encoded(**keys)
    assert said[1:] == kinds


@pytest.mark.parametrize("keys", [{"numeric": ["twice"]}, {"ignore": ["size", "grade"]}])
def test_a_copy_of_the_label_stays_with_a_warning_if_listed_or_alone(encoded, keys):
    _, said = encoded(FRAME.assign(twice=2 * FRAME.y), **keys)
    assert said[-1] == "warning: twice gives the label away, so any optimizer will do well."


def test_a_regressions_label_is_standardized_by_the_training_rows(encoded, write):
    write("later.csv", FRAME.assign(size=FRAME["size"] + 10).to_csv(index=False))
    data, _ = encoded(label="size", validation="later.csv")
    labels = data.train[1]
    assert (labels.mean(), labels.std()) == pytest.approx((0, 1), abs=1e-6)
    assert data.scale == pytest.approx(FRAME["size"].std(ddof=0))
    assert data.validation[1].mean() * data.scale == pytest.approx(10, rel=1e-5)


def test_labels_take_the_form_that_the_loss_needs(encoded):
    binary = encoded()[0].train[1]
    multiclass = encoded(label="grade")[0].train[1]
    assert (binary.shape, binary.dtype.name) == ((40, 1), "float32")
    assert (multiclass.shape, multiclass.dtype.name) == ((40,), "int32")


def test_a_validation_file_needs_every_column_that_is_not_ignored(encoded, write):
    write("later.csv", FRAME.drop(columns="grade").to_csv(index=False))
    with pytest.raises(InputError, match=r"later\.csv lacks the columns grade of rows\.csv"):
        encoded(validation="later.csv")
    data, _ = encoded(validation="later.csv", ignore=["grade"])
    assert len(data.validation[1]) == 50


def test_validation_rows_of_one_class_are_refused(encoded, write):
    write("later.csv", FRAME.assign(y=1).to_csv(index=False))
    with pytest.raises(InputError, match="one value in all 50 validation rows"):
        encoded(validation="later.csv")


def test_an_unknown_time_column_is_refused(encoded):
    with pytest.raises(InputError, match=r"train\.validation\.by: no column is called day"):
        encoded(validation={"by": "day"})
