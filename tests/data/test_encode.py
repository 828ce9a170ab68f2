import gzip

import duckdb
import numpy as np
import pandas as pd
import pytest

from hpo.data.encode import encode
from hpo.errors import InputError
from hpo.space.spec import Train

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "user_id": RNG.integers(1000, 1060, 200),
        "country": RNG.choice(["NA", "DE", "São Tomé"], 200),
        "zip": RNG.choice(["007", "07", "7"], 200),
        "price": RNG.uniform(1, 3000, 200).round(2),
        "day": pd.date_range("2024-01-01", periods=20).strftime("%Y-%m-%d").repeat(10),
        "clicked": RNG.integers(2, size=200),
    }
)
CSV = FRAME.to_csv(index=False)


@pytest.fixture
def encoded(write, tmp_path):
    def encoded(text=CSV, said=None, **keys):
        write("rows.csv", text)
        train = Train.model_validate({"data": "rows.csv", "label": "clicked"} | keys)
        return encode(train, tmp_path, ([] if said is None else said).append)

    return encoded


def assert_same(one, other):
    np.testing.assert_equal((one.train, one.validation), (other.train, other.validation))


def test_kinds_are_inferred_and_printed(encoded):
    said = []
    data = encoded(
        FRAME.assign(same=1, row=range(200), uuid=[f"u{i}" for i in range(200)]).to_csv(
            index=False
        ),
        said,
    )
    assert said == [
        "160 training and 40 validation rows; label clicked: binary (0, 1)",
        "categorical: user_id, country, zip, day",
        "numeric: price",
        "left out (constant): same",
        "left out (row number): row",
        "left out (different in every row): uuid",
    ]
    assert [len(np.unique(column)) for column in data.train[0]["ids"].T[1:3]] == [3, 3]


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_csv(index=False, sep="\t"),
        FRAME.to_csv(index=False, sep=";", decimal=","),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        "Clicks of January\n\n" + CSV,
        "Clicks of January,,,,,\nExported,today,,,,\n,,,,,\n" + CSV,
        FRAME[:90].to_csv(index=False) + FRAME[90:].to_csv(index=False),
        CSV.replace("São Tomé", "São\u00a0Tomé", 9),
        CSV.replace("\n", "\n\n", 3) + ",,,,,\n",
        CSV.replace(",", " , "),
        FRAME.assign(price=FRAME.price.map("${:,.2f}".format)).to_csv(index=False),
        FRAME.assign(clicked=FRAME.clicked.map({0: "no", 1: "Yes"}))
        .to_csv(index=False)
        .replace("Yes", "yes", 5),
        FRAME.assign(clicked=FRAME.clicked.astype(bool)).to_csv(index=False),
    ],
    ids=lambda text: text[:24],
)
def test_files_as_people_save_them(encoded, text):
    assert_same(encoded(text), encoded())


def test_other_sources_give_the_same(encoded, write, tmp_path):
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    duckdb.from_df(FRAME).to_parquet(str(tmp_path / "rows.parquet"))
    write("part-1.csv", FRAME[:50].to_csv(index=False))
    write("part-2.csv", FRAME[50:].to_csv(index=False))
    write(
        "load.py", "import duckdb\ndef rows():\n    return duckdb.read_parquet('rows.parquet').df()"
    )
    for source in ("rows.csv.gz", "rows.parquet", "part-*.csv", "load.py:rows"):
        assert_same(encoded(data=source), encoded())
    assert_same(encoded(FRAME.to_csv(index=False, header=False), columns=list(FRAME)), encoded())


def test_encoders_see_only_training_rows(encoded, write):
    write("later.csv", FRAME[:20].assign(user_id=range(20), price=1e6).to_csv(index=False))
    data = encoded(validation="later.csv")
    assert abs(data.train[0]["numbers"].mean()) < 1e-5
    assert set(data.validation[0]["ids"][:, 0]) == {0}
    assert 0 not in data.train[0]["ids"]


def test_the_latest_rows_validate(encoded):
    data = encoded(FRAME[::-1].to_csv(index=False), validation={"by": "day", "share": 0.25})
    assert data.validation[1].ravel().tolist() == FRAME.clicked[::-1][:50].tolist()
    assert data.train[0]["ids"].shape[1] == 3


def test_missing_values(encoded):
    holes = FRAME.astype(object)
    holes.loc[:9, "price"], holes.loc[10:19, "price"], holes.loc[:30, "country"] = None, "NA", None
    holes.loc[195:, "clicked"] = None
    said = []
    data = encoded(holes.to_csv(index=False), said)
    assert (
        np.concatenate([data.train[0]["numbers"], data.validation[0]["numbers"]])[:, 1].sum() == 20
    )
    assert len(np.unique(data.train[0]["ids"][:, 1])) == 4
    assert "5 rows have no label, and are left out" in said


@pytest.mark.parametrize(
    ("label", "task", "outputs"), [("country", "multiclass", 3), ("price", "regression", 1)]
)
def test_the_task_is_inferred(encoded, label, task, outputs):
    data = encoded(FRAME.replace("NA", "US").to_csv(index=False), label=label)
    assert (data.task, data.outputs) == (task, outputs)


def test_a_copy_of_the_label_is_left_out(encoded):
    said = []
    encoded(
        FRAME.assign(outcome=FRAME.clicked.map({0: "miss", 1: "hit"})).to_csv(index=False), said
    )
    assert said[-1] == "left out (gives the label away): outcome"


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (
            CSV,
            {"label": "click"},
            "rows.csv: train.label: no column is called click. Did you mean clicked",
        ),
        (CSV, {"data": "gone.csv"}, "gone.csv: no such file"),
        (CSV, {"numeric": ["country"]}, "column country: .* is not a number"),
        (CSV, {"ignore": ["clicked"]}, "in both train.label and train.ignore"),
        (CSV, {"label": "price", "task": "binary"}, "a binary task has 2"),
        (FRAME.assign(clicked=1).to_csv(index=False), {}, "only one class"),
        (
            CSV.replace(str(FRAME.price[2]), "12..5"),
            {},
            "column price: '12..5' in data row 3 is not a number",
        ),
        (
            FRAME.assign(price=[f"1,{i:03}" for i in range(200)]).to_csv(index=False),
            {},
            "or a thousands separator",
        ),
        (CSV.splitlines()[0], {}, "has no rows"),
        ("", {}, "has no rows"),
        (CSV.replace("zip", "price", 1), {}, "two columns are called price"),
    ],
    ids=range(11),
)
def test_bad_data_is_refused_with_the_cause(encoded, text, keys, message):
    with pytest.raises(InputError, match=message):
        encoded(text, **keys)
