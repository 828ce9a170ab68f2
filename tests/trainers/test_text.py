"""What is made of a trainer's text: its last words, its secrets and its log."""

import io
import itertools
import random
import signal

import pytest

from hpo.trainers import endings
from hpo.trainers.logs import Log, complete_log
from hpo.trainers.secrets import Masker

TRACEBACK = """\
step 5 loss = 0.1
Traceback (most recent call last):
  File "train.py", line 9, in <module>
    assert not diverged, "NaN loss"
{}
"""


@pytest.mark.parametrize(
    ("output", "state"),
    [
        ("ERROR:tensorflow:Model diverged with loss = NaN.", "diverged"),
        ("Loss is nan, stopping training", "diverged"),
        ("the loss is not finite", "diverged"),
        ("loss became inf", "diverged"),
        (TRACEBACK.format("NanLossDuringTrainingError: NaN loss during training."), "diverged"),
        (TRACEBACK.format("InvalidArgumentError: Graph error:\n\nhad Inf values"), "diverged"),
        (TRACEBACK.format("FloatingPointError: overflow"), "diverged"),
        (TRACEBACK.format("NameError: name 'x' is not defined"), "failed"),
        ("loss is nan\nCUDA out of memory", "failed"),
        ("best loss so far: nan", "failed"),
        ("no NaN loss found", "failed"),
        ("loss: inf", "failed"),
        ("", "failed"),
    ],
)
def test_only_an_error_about_a_nan_is_divergence(output, state):
    outcome = endings.after_error("exit status 1", endings.last_words(output), [(1, 2.0)])
    assert (outcome.state, outcome.curve) == (state, [(1, 2.0)])
    assert (outcome.reason == "exit status 1") == (state == "failed")


@pytest.mark.parametrize(
    ("status", "is_from_outside", "words"),
    [
        (-signal.SIGKILL, True, "ended by SIGKILL"),
        (-signal.SIGTERM, True, "ended by SIGTERM"),
        (143, True, "exit status 143"),
        (-signal.SIGSEGV, False, "ended by SIGSEGV"),
        (139, False, "exit status 139"),
        (9, False, "exit status 9"),
        (-40, False, "ended by signal 40"),
    ],
)
def test_a_kill_is_told_from_a_crash(status, is_from_outside, words):
    assert (endings.is_from_outside(status), endings.described(status)) == (is_from_outside, words)


@pytest.mark.parametrize(
    ("name", "value", "text", "masked"),
    [
        ("MY_API_KEY", "abc/def", "abc/def abc%2Fdef", "[MY_API_KEY] [MY_API_KEY]"),
        ("DB_PASS", "a\\b'cdef", repr("a\\b'cdef"), '"[DB_PASS]"'),
        ("CREDENTIALS", "first-line\nsecond-line", "second-line", "[CREDENTIALS]"),
        ("DATABASE", "pg://me:hunter22@host/db", "me hunter22 host", "me [DATABASE] host"),
        ("SECRET", "short", "short", "short"),
        ("MAX_TOKENS", "100000", "step 100000", "step 100000"),
        ("KEYBOARD", "dvorak", "dvorak", "dvorak"),
    ],
)
def test_secrets_of_the_environment_are_masked(monkeypatch, name, value, text, masked):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    masker = Masker()
    assert masker.text(text) == text
    monkeypatch.setenv(name, value)
    assert masker.text(text) == masked


def test_a_secret_that_holds_another_is_masked_whole(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "abcdef")
    monkeypatch.setenv("B_TOKEN", "abcdefghi")
    assert Masker().text("abcdefghi") == "[B_TOKEN]"


def test_secrets_among_the_arguments_are_masked():
    masker = Masker(["run", "--password=first1", "--auth", "second2", "--name", "harmless"])
    assert masker.text("first1 second2 harmless") == "[password] [auth] harmless"


@pytest.mark.parametrize("seed", range(10))
def test_output_that_is_cut_anywhere_is_logged_whole_and_masked(tmp_path, monkeypatch, seed):
    monkeypatch.setenv("A_TOKEN", "s3cr3t-v4lue")
    rng = random.Random(seed)
    output = b"".join(rng.choices([b"s3cr3t-v4lue", b"\n", b"\r", b"word ", b"\xff"], k=200))
    cuts = [0, *sorted(rng.sample(range(len(output)), 40)), len(output)]
    log = Log(tmp_path / "log.txt", Masker())
    read = [log.write(output[start:end]) for start, end in itertools.pairwise(cuts)]
    assert b"".join(read) + log.close() == output
    assert (tmp_path / "log.txt").read_bytes() == output.replace(b"s3cr3t-v4lue", b"[A_TOKEN]")


def test_a_dead_workers_log_gets_only_the_lines_that_it_lacks(write):
    log = write("log.txt", "one [LATE_TOKEN]\n")
    complete_log(log, io.BytesIO(b"one secret-value\ntwo\nthree"))
    assert log.read_text() == "one [LATE_TOKEN]\ntwo\nthree"
