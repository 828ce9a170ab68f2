"""Counting the rows that an EasyRec pipeline trains on."""

import gzip
import math

import pytest
from support import block

import hpo
from hpo.config.length import Origin, RunLength
from hpo.dialects import easyrec_rows


def pipeline(path, data="", train=""):
    return hpo.Config(
        f'train_input_path: "{path}" data_config {{ {data} }} '
        f"train_config {{ optimizer_config {{ {block()} }} {train} }}"
    )


@pytest.fixture
def rows(tmp_path):
    """Writes files, and counts the rows of a pipeline that reads `path`."""

    def rows(files, path, data="", enough=math.inf):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        return easyrec_rows.training_rows(pipeline(path, data), tmp_path, enough)

    return rows


def record(content):
    return len(content).to_bytes(8, "little") + b"crc1" + content + b"crc2"


@pytest.mark.parametrize(
    ("content", "count"), [(b"a\nb\n", 2), (b"a\nb", 2), (b"a\r\nb\r\n", 2), (b"", None)]
)
def test_the_last_line_counts_with_or_without_its_end(rows, content, count):
    assert rows({"a.csv": content}, "a.csv") == count


def test_lines_are_counted_across_chunks(rows, monkeypatch):
    monkeypatch.setattr(easyrec_rows, "CHUNK_BYTES", 3)
    assert rows({"a.csv": b"first\nsecond\nthird"}, "a.csv") == 3


def test_each_file_has_a_header_of_its_own(rows):
    files = {"a.csv": b"x\n1\n2\n", "b.csv.gz": gzip.compress(b"x\n3\n")}
    assert rows(files, "a.csv,b.csv.gz", "with_header: true") == 3


def test_a_marker_of_success_holds_no_rows(rows):
    assert rows({"part-0": b"1\n", "part_SUCCESS": b"done\n"}, "part*") == 1


def test_one_pattern_with_no_match_leaves_the_count_unknown(rows):
    assert rows({"a.csv": b"1\n"}, "a.csv,hdfs://elsewhere/*") is None


def test_counting_stops_once_there_are_enough(rows):
    files = {"a.csv": b"1\n2\n", "b.csv": b"3\n"}
    assert rows(files, "a.csv,b.csv", enough=2) == 2


def test_records_are_counted_by_their_lengths(rows):
    content = record(b"\n\n\n") + record(b"")
    assert rows({"a": content}, "a", "input_type: TFRecordInput with_header: true") == 2


@pytest.mark.parametrize(
    ("name", "content", "data"),
    [
        ("a", record(b"abc")[:-1], "input_type: TFRecordInput"),
        ("a.gz", b"not gzipped", ""),
        ("a", b"not parquet", "input_type: ParquetInput"),
        ("a", b"1\n", "input_type: KafkaInput"),
    ],
    ids=["cut short", "no gzip", "no parquet", "a stream"],
)
def test_what_cannot_be_read_leaves_the_count_unknown(rows, name, content, data):
    assert rows({name: content}, name, data) is None


def test_a_run_over_rows_has_easyrecs_default_batch_size(tmp_path):
    (tmp_path / "a.csv").write_text("1\n" * 100)
    length = RunLength.of(pipeline("a.csv", "num_epochs: 2"), tmp_path)
    assert (length.steps, length.origin, length.rows) == (7, Origin.ROWS, 100)


def test_rows_past_the_configs_steps_are_counted_only_on_request(tmp_path):
    (tmp_path / "a.csv").write_text("1\n" * 100)
    config = pipeline("a.csv", "num_epochs: 2", "num_steps: 3")
    assert RunLength.of(config, tmp_path).rows == 0
    whole = RunLength.of(config, tmp_path, counts_all_rows=True)
    assert (whole.steps, whole.rows) == (3, 100)
