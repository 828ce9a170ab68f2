"""Which local files a study takes for its trainer's inputs, and when they count as changed."""

import json
import os
from pathlib import Path

import pytest

from hpo.space.file import SpaceFile
from hpo.study import digests
from hpo.study.inputs import Inputs

PYTHON = ["python", "train.py"]


def inputs_of(command, files, config="base_lr: 0.1"):
    """The inputs of a command, in a project with these files."""
    space = {
        "config": "base.config",
        "schema": "text",
        "train": {"command": [*command, "{config}"]},
    }
    for name, text in (files | {"base.config": config, "space.yaml": json.dumps(space)}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return Inputs(SpaceFile(Path("space.yaml")), Path("studies"))


def watched(command, files, **config):
    return set(inputs_of(command, files, **config).digests())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["a.csv"], {"a.csv"}),
        (["--rows=a.csv,b.csv"], {"a.csv", "b.csv"}),
        (["--data", "data"], {"data"}),
        (["data/part-*"], {"data/part-*"}),
        (["my rows.csv"], {"my rows.csv"}),
        (["-c", "cat a.csv > b.csv"], {"a.csv"}),
        (["--out", "a.csv", "--log-file=b.csv"], set()),
        ([".", "base.config", "space.yaml", "studies", "missing.csv", "x" * 300], set()),
    ],
)
def test_the_arguments_of_a_command(arguments, expected):
    names = ["a.csv", "b.csv", "my rows.csv", "data/part-1", "studies/old/study.log"]
    assert watched(["trainer", *arguments], dict.fromkeys(names, "1")) == expected


def test_imports_are_followed_through_packages():
    files = {
        "pkg/__main__.py": "import os, helper\nfrom .sub import net",
        "pkg/sub/net.py": "from ..layers import Dense\nimport helper",
        "pkg/layers.py": "print 'Python 2'",
        "helper.py": "",
    }
    assert watched(["python", "-m", "pkg"], files | {"unused.py": ""}) == set(files)


def test_a_shell_script_leads_to_its_code_and_data():
    files = {"run.sh": "python train.py --rows rows.csv", "train.py": "", "rows.csv": "1"}
    assert watched(["sh", "run.sh"], files) == set(files)


def test_strings_in_code_count_if_they_look_like_paths():
    files = {"src/train.py": 'f("rows.csv", "data", "loss")', "src/rows.csv": "1", "data/x": "1"}
    found = watched(["python", "src/train.py"], files | {"loss": "1"})
    assert found == {"src/train.py", "src/rows.csv", "data"}


def test_a_configs_inputs_count_and_its_outputs_do_not():
    config = """
        base_lr: 0.1
        input_path: "a,b" fine_tune_checkpoint: "ckpt" net: "net.prototxt"
        model_dir: "out" label: "c" features { input_names: "c" }
    """
    files = dict.fromkeys(["a", "b", "c", "ckpt.index", "out/model", "data/lmdb"], "1")
    files["net.prototxt"] = 'layer { data_param { source: "data/lmdb" } }'
    found = watched(["trainer"], files, config=config)
    assert found == {"a", "b", "ckpt.*", "net.prototxt", "data/lmdb"}


@pytest.mark.parametrize(
    ("written", "text", "expected"),
    [
        ("data/part", "1", []),
        ("data/part", "2", ["data"]),
        ("data/new", "", ["data"]),
        ("data/.hidden", "2", []),
        ("data/__pycache__/part.pyc", "2", []),
    ],
)
def test_a_folder_changes_with_its_visible_content(written, text, expected):
    inputs = inputs_of(["trainer", "data"], {"data/part": "1", "data/__pycache__/part.pyc": "1"})
    before = inputs.digests()
    Path(written).write_text(text)
    assert inputs.changed(before) == expected


@pytest.mark.parametrize(
    ("changed", "arguments", "script", "config"),
    [
        ("rows.txt", ["--rows=rows.txt"], "", ""),
        ("data/part.json", ["--data", "data"], "", ""),
        ("data/helper.py", [], "from data import helper", ""),
        ("data/train.record-1", [], "", 'reader { input_path: "data/train.record-?" }'),
        ("data/ckpt.index", [], "", 'fine_tune_checkpoint: "data/ckpt"'),
    ],
)
def test_an_input_changes_with_its_content_alone(changed, arguments, script, config):
    files = {"train.py": script, changed: "1"}
    inputs = inputs_of([*PYTHON, *arguments], files, f"base_lr: 0.1 {config}")
    before = inputs.digests()
    os.utime(changed, (1, 1))
    assert inputs.changed(before) == []
    Path(changed).write_text("2")
    assert len(inputs.changed(before)) == 1


def test_an_input_that_is_gone_is_left_to_the_trainer():
    inputs = inputs_of(["trainer", "rows"], {"rows": "1"})
    before = inputs.digests()
    Path("rows").unlink()
    assert inputs.changed(before) == []


@pytest.mark.parametrize(
    ("after_baseline", "kept"),
    [(True, {"train.py", "rows.csv"}), (False, {"train.py", "rows.csv", "named.csv"})],
)
def test_what_the_trainer_writes_is_no_input(after_baseline, kept):
    files = dict.fromkeys(["rows.csv", "named.csv", "mentioned.csv"], "1")
    files["train.py"] = 'f("mentioned.csv", "named.csv", "rows.csv")'
    inputs = inputs_of([*PYTHON, "named.csv"], files)
    before = inputs.digests()
    for name in ("train.py", "named.csv", "mentioned.csv"):
        Path(name).write_text("2")
    assert set(inputs.without_outputs(before, after_baseline)) == kept


def test_a_large_file_counts_by_its_ends_and_its_time(monkeypatch):
    monkeypatch.setattr(digests, "END_BYTES", 2)

    def digest(content, modified):
        Path("rows").write_bytes(content)
        os.utime("rows", (modified, modified))
        return digests.digest_of([Path("rows")], Path())

    assert digest(b"ab-yz", 1) == digest(b"ab+yz", 1)
    assert digest(b"ab-yz", 1) not in (
        digest(b"ab-yz", 2),
        digest(b"ab-yZ", 1),
        digest(b"Ab-yz", 1),
    )
    assert digest(b"abyz", 1) == digest(b"abyz", 2)


def test_the_digest_is_the_one_that_stored_studies_hold():
    inputs = inputs_of(["trainer", "data"], {"data/a": "1", "data/sub/b": "22"})
    assert inputs.digests() == {"data": "5aa65521c575a21f"}
