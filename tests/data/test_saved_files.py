"""Tables as people save them: each encodes as the clean one does, or is refused with its cause."""

import csv
import random

import duckdb
import numpy as np
import pandas as pd
import pytest

from hpo.data import tables
from hpo.data.encode import encode
from hpo.errors import InputError
from hpo.space.spec import Train

ROWS = "a,b,y\n" + "x,1,0\n" * 30
CITIES = ["Oslo", "São Paulo", "Washington, DC", 'the "Big" one', "a;b|c", "two\nlines", "'t Hof"]


def table(seed=0, size=120):
    rng = np.random.default_rng(seed)
    income = rng.normal(3000, 4000, size).round(2)
    return pd.DataFrame(
        {
            "user_id": rng.integers(1000, 1040, size),
            "city": rng.choice(CITIES, size),
            "income": np.where(rng.random(size) < 0.15, np.nan, income),
            "seen": pd.to_datetime(rng.integers(1.70e9, 1.73e9, size), unit="s"),
            "clicked": rng.integers(0, 2, size),
        }
    )


@pytest.fixture
def arrays(tmp_path):
    def arrays(source, **keys):
        train = Train.model_validate({"data": source, "label": "clicked"} | keys)
        data = encode(train, tmp_path, lambda line: None)
        return data.train, data.validation

    return arrays


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "rows.csv").write_bytes(text.encode())
        return tables.read("rows.csv", tmp_path, "y", None)

    return read


@pytest.mark.parametrize("seed", range(30))
def test_what_pandas_writes_encodes_as_the_frame_does(seed, arrays, tmp_path):
    choose = random.Random(seed).choice
    frame = table(seed)
    duckdb.from_df(frame).to_parquet(str(tmp_path / "clean.parquet"))
    separator, decimal = choose([(",", "."), ("\t", "."), ("|", "."), (";", ","), (",", ",")])
    name = choose(["rows.csv", "rows.txt", "rows.csv.gz"])
    header = choose([True, False, [column.upper() for column in frame]])
    frame.to_csv(
        tmp_path / name,
        sep=separator,
        decimal=decimal,
        header=header,
        index=bool(header) and choose([True, False]),
        quoting=choose([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
        lineterminator=choose(["\n", "\r\n"]),
        encoding=choose(["utf-8", "utf-8-sig"]),
        na_rep=choose(["", "NA", "NULL", "unknown", "."]),
        float_format=choose([None, "%.2f", "%.4f", "%.8e"]),
        date_format=choose([None, "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p"]),
    )
    keys = {} if header else {"columns": list(frame)}
    np.testing.assert_equal(arrays(name, **keys), arrays("clean.parquet"))


@pytest.mark.parametrize(
    ("text", "last_row"),
    [
        (ROWS + "x,1,0\n" * 25_000 + '"p, ""q""",2,1\n', ['p, "q"', "2", "1"]),
        (ROWS + '"p \\"q\\" r, s",2,1\n', ['p "q" r, s', "2", "1"]),
        (ROWS + '5" disk,2,1\n', ['5" disk', "2", "1"]),
        (ROWS + "   \nz,2,1\n \t\n", ["z", "2", "1"]),
        (ROWS + "w,2,1\r\nz,2,1\r\n", ["z", "2", "1"]),
        (ROWS + "#z,2,1\n", ["#z", "2", "1"]),
        (ROWS + "Total,2,1\nTotal,2,1\n", ["Total", "2", "1"]),
        ("sep=,\n# Exported: today\n\n" + ROWS, ["x", "1", "0"]),
        ("Clicks, by day, by city, all\na;b;y\nz;2,5;1\n", ["z", "2,5", "1"]),
        ("a,b,y\nz,2,1,\nz,2,1,\n", ["z", "2", "1"]),
        ("'a','b','y'\n'p,q','2','1'\n", ["p,q", "2", "1"]),
    ],
    ids=range(11),
)
def test_a_valid_file_is_read(read, text, last_row):
    frame = read(text)
    assert list(frame) == ["a", "b", "y"]
    assert frame.iloc[-1].tolist() == last_row


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS + "x,1,0,extra\nx,1,0\n", "line 32: 'x,1,0,extra' has more cells"),
        (ROWS + "x,z,1,\nx,1,0\n", "line 32: 'x,z,1,' has more cells"),
        (ROWS + "x,1", "line 32: 'x,1' has fewer cells"),
        (ROWS + "\nExported on 3 May\n", "line 33: 'Exported on 3 May' has fewer cells"),
        (ROWS + '\n"p\n\nq",1,0\n\nx,1\n', "line 37: 'x,1' has fewer cells"),
        ((ROWS + "\nx,1\n").replace("\n", "\r\n"), "line 33: 'x,1' has fewer cells"),
        (ROWS + "Grand Total,30,0\n", "line 32: .* looks like a row of totals"),
        (ROWS + 'x,1,"0\nx,1,0\n', "line 32: .* opens a quote that is never closed"),
        (ROWS + '"x,1,0\nx,1,0\n"z,2,1\nx,1,0\n', "Line: 32 .* unterminated quote"),
    ],
    ids=range(9),
)
def test_a_broken_line_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_names_match_in_any_case_and_across_files(arrays, tmp_path):
    frame = table()
    capitals = frame.rename(columns=lambda name: name.replace("_", " ").title())
    frame.to_csv(tmp_path / "clean.csv", index=False)
    capitals.to_csv(tmp_path / "capitals.csv", index=False)
    np.testing.assert_equal(
        arrays("capitals.csv", ignore=["user_id"], validation="clean.csv"),
        arrays("clean.csv", ignore=["user_id"], validation="capitals.csv"),
    )


def test_a_folder_is_read_as_spark_writes_it(arrays, write, tmp_path):
    frame = table()
    duckdb.from_df(frame).to_parquet(str(tmp_path / "clean.parquet"))
    (tmp_path / "rows.parquet").mkdir()
    write("rows.parquet/_SUCCESS", "")
    write("rows.parquet/.part-0.snappy.parquet.crc", "crc")
    for number, (start, end) in enumerate([(0, 50), (50, 50), (50, 120)]):
        part = duckdb.from_df(frame).limit(end - start, start)
        part.to_parquet(str(tmp_path / f"rows.parquet/part-{number}.snappy.parquet"))
    np.testing.assert_equal(arrays("rows.parquet"), arrays("clean.parquet"))
    np.testing.assert_equal(arrays("rows.parquet/*"), arrays("clean.parquet"))

    (tmp_path / "rows.parquet/_delta_log").mkdir()
    with pytest.raises(InputError, match="is a Delta table"):
        arrays("rows.parquet")


def test_a_partitions_folder_gives_its_column(tmp_path):
    rows = duckdb.sql("FROM (VALUES (1, 'de'), (0, 'fr')) AS rows(y, country)")
    rows.to_parquet(str(tmp_path / "rows"), partition_by=["country"])
    frame = tables.read("rows", tmp_path, "y", None)
    assert frame.to_dict("list") == {"y": [1, 0], "country": ["de", "fr"]}


def test_rows_keep_their_order_and_their_lines_across_chunks(read, monkeypatch):
    monkeypatch.setattr("hpo.data.delimited.VECTORS_PER_CHUNK", 1)
    numbers = [str(number) for number in range(5000)]
    text = "a,y\n" + "".join(f"{number},0\n" for number in numbers)
    assert read(text)["a"].tolist() == numbers
    with pytest.raises(InputError, match="line 5002: 'end' has fewer cells"):
        read(text + "end\n")
