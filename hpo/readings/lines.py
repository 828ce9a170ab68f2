"""The values on one line of a trainer's output, each with what the words before it say."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hpo.readings.names import BEST_WORDS, SPLITS, Series, Split
from hpo.readings.numbers import NUMBER

_NAME = r"[A-Za-z_][\w/@.-]*+"
_SOURCE_FILES = (".py", ".cpp", ".cc", ".cu", ".c", ".h", ".hpp", ".go", ".java", ".scala", ".rs")
"""A logger's `solver.cpp:330` is a place in the code, and no value."""
_WORD = re.compile(r"(?<![\w/.-])[A-Za-z]++(?![\w/-]|\.\w)|[.!](?= )")
_ESTIMATOR = "Saving dict for global step"
"""How TensorFlow's Estimator, and so EasyRec, starts the line of an evaluation."""
_ENDED = frozenset({"finished", "done", "complete", "completed", "ended", "stopped", ".", "!"})
"""After one of these, as in "Training finished", an earlier word no longer describes the values."""
_LABEL = re.compile(r"(?:^|[\s\[(|,])([A-Za-z]\w*+)[\]:]? +[\"']?$")
_NO_LABELS = frozenset(
    {
        *(
            "info",
            "debug",
            "warning",
            "root",
            "net",
            "set",
            "data",
            "model",
            "result",
            "results",
            "metrics",
        ),
        *("final", "avg", "average", "mean", "overall", "current", "last", "epoch", "new", "far"),
        *("a", "and", "at", "got", "has", "is", "of", "the", "with"),
        *_ENDED,
        *SPLITS,
        *BEST_WORDS,
    }
)
_WORDS_BEFORE_A_NAME = re.compile(r"[A-Za-z -]*$")
_LOOK_BACK = 60
"""How many characters before a name can hold words that belong to it."""


class Pair(NamedTuple):
    """A `NAME = VALUE` or `NAME: VALUE`."""

    name: str
    value: str
    context: Series


class PairFinder:
    """Finds the pairs on a line. The metric's own name is found even if it holds spaces or other odd characters."""

    def __init__(self, metric: str) -> None:
        name = _NAME if re.fullmatch(_NAME, metric) else f"(?i:{re.escape(metric)})|{_NAME}"
        note = r"(?: ?[(\[](?P<note>[A-Za-z ]{1,20})[)\]])?"
        wrapper = r"(?:[\w.]++\()?"
        self._pair = re.compile(
            rf"""(?<![\w/@.-])(?P<name>{name}){note}["']?\s*+[=:]\s*+["']?{wrapper}(?P<value>{NUMBER})"""
        )

    def pairs(self, line: str, split: Split = Split.UNSPECIFIED) -> Iterator[Pair]:
        """`split` holds until a word of the line says otherwise, and that word holds for the rest of the line."""
        position, is_best_line = 0, False
        for pair in self._pair.finditer(line):
            if pair["name"].endswith(_SOURCE_FILES):
                continue
            before, note = line[position : pair.start()], (pair["note"] or "").lower().split()
            position = pair.end()
            split = split_after(before, split)
            split = SPLITS.get(pair["name"].lower(), split)
            near = before[-_LOOK_BACK:]
            adjacent = _adjacent_words(near)
            # "Best so far: loss=1, auc=2" holds for the line, and "best auc: 2, loss: 1" for one value.
            if "best" in _words(before) and "best" not in adjacent:
                is_best_line = True
            is_best = is_best_line or not BEST_WORDS.isdisjoint([*adjacent, *note])
            own_split = split_after(" ".join(note), split)
            label = " ".join(word for word in note if word not in {*_NO_LABELS, "so"}) or _label(
                near
            )
            yield Pair(pair["name"], pair["value"], Series(own_split, is_best, label))


def split_after(text: str, split: Split) -> Split:
    """The split that holds after some text, given the one that held before it."""
    if _ESTIMATOR in text:
        return Split.VALIDATION
    for word in _words(text):
        if word in SPLITS:
            split = SPLITS[word]
        elif word in _ENDED and split is Split.TRAINING:
            split = Split.UNSPECIFIED
    return split


def _words(text: str) -> list[str]:
    """The words that stand alone. Those inside a path or a file's name, such as `train.py`, are left out."""
    return _WORD.findall(text.lower())


def _adjacent_words(before: str) -> list[str]:
    """The last few words before a name, with no number or punctuation in between."""
    found = _WORDS_BEFORE_A_NAME.search(before.rstrip("\"'"))
    assert found
    return found[0].lower().rpartition(" - ")[2].replace("-", " ").split()[-4:]


def _label(before: str) -> str:
    """The word just before a name, as in "ctr auc" or "task1: auc", unless it says nothing."""
    found = _LABEL.search(before)
    word = found[1].lower() if found else ""
    return "" if word in _NO_LABELS else word
