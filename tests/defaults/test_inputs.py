"""A study goes on for as long as its results can be compared, and no longer."""

import json
import shutil
from pathlib import Path

import pytest
from in_process import command
from support import ROOT, cli

PLAIN = 'print(f"auc = {0.9 - miss:.4f}")\n'
SHORT = {"trials": 2, "confirm": False}
TEXT = {"schema": "text", "search": {}}

# tests/study/test_watched_files.py has every way to name a file, without training.
READERS = {
    "an argument": ("data.jsonl", {"command": ["data.jsonl"]}, ""),
    "the script's own text": ("data/part.json", {}, 'open("data/part.json")\n'),
    "caffe's net": ("data/lmdb", {"config": 'base_lr: 0.1 net: "net.prototxt"', **TEXT}, ""),
}


@pytest.mark.parametrize(("changed", "keys", "script"), READERS.values(), ids=READERS)
def test_changed_data_starts_a_new_study(write, study, changed, keys, script):
    Path("data").mkdir()
    write("net.prototxt", 'layer { data_param { source: "data/lmdb" } }')
    write(changed, "1")
    study(script + PLAIN, **SHORT, **keys)
    write(changed, "1")
    assert "Resuming" in study(script + PLAIN, **SHORT, **keys).said
    write(changed, "2")
    assert "changed, so the study starts anew" in study(script + PLAIN, **SHORT, **keys).said
    assert Path("studies/space.1/study.log").exists()


@pytest.mark.parametrize("exists_before", [False, True])
def test_what_the_trainer_writes_does_not_start_a_new_study(write, study, exists_before):
    script = (
        f'for path in (sys.argv[2], "history.csv"):\n    print(rate, file=open(path, "a"))\n{PLAIN}'
    )
    for name in ("scores.csv", "history.csv") if exists_before else ():
        write(name, "")
    for trials in (2, 3, 4):
        found = study(script, command=["scores.csv"], trials=trials)
    assert "Resuming studies/space after 3 trials" in found.said


def test_two_space_files_with_one_stem_each_keep_their_study(write):
    for name, value in (("a", 1), ("b", 2)):
        Path(name).mkdir()
        write(f"{name}/train.py", f"def objective(trial): return {value}")
        write(f"{name}/space.yaml", "{steps: 9, train: {python: train.py:objective}}")
        cli("run", f"{name}/space.yaml", "--trials", 2)
    for name, value in (("a", 1), ("b", 2)):
        assert "after 2 trials" in cli("run", f"{name}/space.yaml", "--trials", 3).stderr
        rows = json.loads(command("show", f"{name}/space.yaml", "--format", "json").stdout)[
            "trials"
        ]
        assert [row["value"] for row in rows] == [value] * 3
    assert sorted(path.name for path in Path("studies").glob("[!.]*")) == ["space", "space@b"]


@pytest.fixture
def project_of_0_1(tmp_path, monkeypatch):
    """A project with three studies that opt-hpo 0.1 made."""
    shutil.copytree(ROOT / "tests/fixtures/project-0.1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["command", "function"])
def test_a_study_of_0_1_goes_on(project_of_0_1, name):
    for trials in (3, 4):
        done = cli("run", f"{name}.yaml", "--studies", "stored", "--trials", trials)
        assert f"Resuming stored/{name} after 3 trials" in done.stderr
        assert "Testing the winner" in done.stderr


def test_a_study_of_0_1_starts_anew_if_its_trainer_changed_or_was_misread(project_of_0_1):
    assert (
        "way to read the metric changed" in cli("run", "misread.yaml", "--studies", "stored").stderr
    )
    Path("train.py").write_text(Path("train.py").read_text() + "\n")
    assert "The function changed" in cli("run", "function.yaml", "--studies", "stored").stderr
