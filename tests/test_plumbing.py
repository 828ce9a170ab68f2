"""The modules that every package uses: errors, users' files and users' code."""

import os
import sys
from pathlib import Path

import pytest

from hpo import files, usercode
from hpo.errors import InputError, RunError, located, suggest


@pytest.mark.parametrize(
    ("given", "allowed", "said"),
    [
        ("adma", ["sgd", "adam", "sgd"], "Did you mean adam? Choices: sgd, adam."),
        ("lion", ["sgd"], "Choices: sgd."),
        ("lion", [], "Choices: none."),
    ],
)
def test_a_suggestion(given, allowed, said):
    assert suggest(given, allowed) == said


def test_a_long_list_is_cut_but_all_of_it_is_searched():
    numbers = [str(number) for number in range(30)]
    assert suggest("adma", numbers, "Keys").endswith("28, 29.")
    said = suggest("adma", [*numbers, "adam"], "Keys")
    assert said.startswith("Did you mean adam? Keys: 0, 1")
    assert said.endswith("28, 29, ....")


def test_places_are_put_before_input_errors_only():
    with pytest.raises(InputError, match=r"^file: key: bad$"), located("file"), located("key"):
        raise InputError("bad")
    with pytest.raises(RunError, match=r"^bad$"), located("a.yaml"):
        raise RunError("bad")


def test_a_text_is_read_and_written_byte_for_byte(tmp_path):
    path, text = tmp_path / "a.config", "\ufeffa: 1\r\nb: 'é'\r"
    files.write_text(path, text)
    assert path.read_bytes() == text.encode()
    assert files.read_text(path, 1) == text


def test_a_file_may_be_as_large_as_the_limit(write):
    assert len(files.read_bytes(write("a", "x" * 2**20), 1)) == 2**20
    with pytest.raises(InputError, match="a: larger than the limit of 1 MB"):
        files.read_bytes(write("a", "x" * (2**20 + 1)), 1)


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(InputError, match="a: No such file or directory"):
        files.read_text(path, 1)
    path.write_bytes(b"one\ntwo \xe9\nthree\n")
    with pytest.raises(InputError, match="a: line 2: not UTF-8"):
        files.read_text(path, 1)


def test_writing_keeps_a_link_and_the_permissions(write, tmp_path):
    target, link = write("target", "old"), tmp_path / "link"
    target.chmod(0o640)
    link.symlink_to(target)
    files.write_text(link, "new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(write, tmp_path, monkeypatch):
    def disk_is_full(_):
        raise OSError("No space left")

    path = write("a", "old")
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match="No space left"):
        files.write_text(path, "new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_the_tail_of_a_log(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b"line\n" * 100_000 + b"\xff\r\nlast\n")
    assert files.tail(path, 3) == "line\n\ufffd\nlast"
    assert len(files.tail(path).splitlines()) == 20
    assert len(files.tail(path, 100_000)) <= files.TAIL_BYTES


@pytest.fixture
def call(write, tmp_path, monkeypatch):
    """Writes a file, and calls its `make`. Afterwards its imports are undone."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    modules_before = set(sys.modules)

    def call(code, file="mine.py"):
        write(file, code)
        return usercode.call(f"{file}:make", tmp_path)

    yield call
    for name in sys.modules.keys() - modules_before:
        if str(tmp_path) in (getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]


def test_a_function_is_called_in_its_folder_and_may_import_its_neighbours(
    call, write, tmp_path, monkeypatch
):
    write("neighbour.py", "NAME = 'rows.txt'")
    write("rows.txt", "content")
    monkeypatch.chdir(tmp_path.parent)
    assert call("import neighbour\ndef make(): return open(neighbour.NAME).read()") == "content"
    assert Path.cwd() == tmp_path.parent


def test_an_edit_is_seen_at_once_and_the_module_keeps_its_name(call):
    assert call("make = __name__, 1") == ("mine", 1)
    assert call("make = __name__, 2") == ("mine", 2)


@pytest.mark.parametrize("name", ["pytest", "turtle"])
def test_a_file_does_not_take_the_place_of_another_module(call, name):
    before = sys.modules.get(name)
    assert call("make = __name__", f"{name}.py") == f"_hpo_user_{name}"
    assert sys.modules.get(name) is before


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("from os import getcwd\ndef makes(): ...", "Did you mean makes? It defines: makes."),
        ("x = 1\nraise KeyError(3)", "mine.py: line 2: KeyError: 3"),
        ("def inner():\n  1 / 0\ndef make():\n  inner()", "line 2: ZeroDivisionError: "),
        ("def make(needed): ...", "mine.py:make: TypeError: make() missing"),
        ("def make():\n  try: 1 / 0\n  except Exception: int('x')", "line 2: ValueError: "),
        ("raise OSError('At node\\n\\n  File a\\n\\tat b\\nbad')", "OSError: At node\nbad"),
        ("raise OSError('Shapes:\\n  (1, 2)')", "OSError: Shapes:\n  (1, 2)"),
    ],
)
def test_a_fault_in_the_users_code_is_bad_input(call, code, said):
    with pytest.raises(InputError) as error:
        call(code)
    assert said in str(error.value)


def test_an_input_error_from_the_users_code_is_passed_on_as_it_is(call):
    with pytest.raises(InputError, match=r"^bad$"):
        call("from hpo.errors import InputError\nraise InputError('bad')")


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        ("mine.py", "does not name a function"),
        ("mine:make", "does not name a function"),
        ("mine.py:make()", "does not name a function"),
        ("absent.py:make", "no such file. Paths are relative to the space file"),
    ],
)
def test_a_reference_that_is_wrong(tmp_path, reference, said):
    with pytest.raises(InputError, match=said):
        usercode.split(reference, tmp_path)
