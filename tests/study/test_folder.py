"""Which folder a study has, how it is found again, and when it may go on."""

import dataclasses
from pathlib import Path

import pytest
from stores import SETUP, add_trial, new_store

from hpo import InputError
from hpo.job import Outcome
from hpo.space.file import SpaceFile
from hpo.space.space import Space
from hpo.study.folder import claimed, existing, folder_of, obstacle, started
from hpo.study.inputs import Inputs
from hpo.study.lookup import find, folders_in
from hpo.study.store import Store

STUDIES = Path("studies")
FOLDER = STUDIES / "space"


def space_file(folder):
    path = Path(folder, "space.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("steps: 9\n")
    return SpaceFile(path)


def start_study(file):
    """Makes a study where a space file's belongs, and gives its name."""
    name = folder_of(file, STUDIES).name
    new_store(name=name, space_path=str(file.path.resolve()))
    return name


def test_space_files_with_one_name_each_get_a_study_and_keep_it():
    files = [space_file(folder) for folder in ("a", "b", "x/b", "y/b", "v1.2")]
    names = ["space", "space@b", "space@b-2", "space@b-3", "space@v1_2"]
    assert [start_study(file) for file in files] == names
    assert [folder_of(file, STUDIES).name for file in files] == names


def test_a_space_file_that_is_gone_gives_its_study_up():
    first = space_file("a")
    start_study(first)
    first.path.unlink()
    assert folder_of(space_file("b"), STUDIES) == FOLDER


def test_a_study_that_was_set_aside_is_not_taken_up_again():
    second = space_file("b")
    start_study(space_file("a"))
    start_study(second)
    (STUDIES / "space@b").rename(STUDIES / "space@b.1")
    assert folder_of(second, STUDIES) == STUDIES / "space@b"


@pytest.mark.parametrize("given", ["studies/space", "space", "space.yaml", FOLDER / "space.yaml"])
def test_a_study_is_found_by_its_folder_its_name_or_its_space_file(given):
    new_store()
    assert find(Path(given), STUDIES) == FOLDER


def test_a_study_that_is_not_found_says_why():
    new_store()
    with pytest.raises(InputError, match=r"Did you mean space\? In studies: space\."):
        find(Path("spase"), STUDIES)
    with pytest.raises(InputError, match="has no study in elsewhere yet"):
        find(Path("space.yaml"), Path("elsewhere"))


def test_only_whole_studies_are_listed():
    for name in ("b", "a", ".a.new"):
        new_store(name=name)
    (STUDIES / "notes").mkdir()
    assert folders_in(STUDIES) == [STUDIES / "a", STUDIES / "b"]


def test_a_study_has_one_writer_at_a_time():
    with claimed(FOLDER), pytest.raises(InputError, match="in use by another run"), claimed(FOLDER):
        pass
    with claimed(FOLDER), claimed(STUDIES / "other"):
        assert existing(FOLDER) is None


def test_a_folder_of_the_users_is_not_taken_for_a_study():
    FOLDER.mkdir(parents=True)
    assert existing(FOLDER) is None
    (FOLDER / "notes.txt").touch()
    with pytest.raises(InputError, match="exists, but holds no study"):
        existing(FOLDER)


@pytest.mark.parametrize(
    ("identity", "script", "baseline", "expected"),
    [
        ({}, "", "complete", ""),
        ({}, "", "diverged", ""),
        ({}, "", "failed", "The baseline did not finish last time"),
        ({}, "", "stopped", "The baseline did not finish last time"),
        ({"seed": "8", "data": "1"}, "", "complete", "The seed and data changed"),
        ({}, "# edited", "complete", "The file train.py changed"),
        ({}, "# edited", None, ""),
    ],
)
def test_what_keeps_a_study_from_going_on(project, identity, script, baseline, expected):
    old = new_store()
    file = SpaceFile(project(objective=""))
    inputs = Inputs(file, STUDIES)
    old.input_digests = inputs.digests()
    add_trial(old, Outcome(baseline, 1.0 if baseline == "complete" else None) if baseline else None)
    Path("train.py").write_text(script)
    setup = dataclasses.replace(SETUP, identity=SETUP.identity | identity)
    assert obstacle(old, file, setup, inputs) == expected


def test_a_study_that_cannot_go_on_is_set_aside_and_never_deleted(project):
    space = Space(SpaceFile(project()))
    (STUDIES / ".space.new/left by a crash").mkdir(parents=True)
    said = []
    for value, cause in [(1.0, ""), (2.0, "The seed changed"), (3.0, "The data changed")]:
        add_trial(started(FOLDER, SETUP, space, cause, said.append), value)
    values = {folder.name: Store(folder).records[0].value for folder in STUDIES.iterdir()}
    assert values == {"space.1": 1.0, "space.2": 2.0, "space": 3.0}
    assert said == [
        "The seed changed, so the study starts anew. The old one is kept in studies/space.1.",
        "The data changed, so the study starts anew. The old one is kept in studies/space.2.",
    ]
