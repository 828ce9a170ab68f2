"""Finds the values on one line of a trainer's output, each with what the words before it say."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hpo.readings.names import BEST_WORDS, SPLITS, Series, Split
from hpo.readings.numbers import NUMBER

_NAME = r"[A-Za-z_][\w/@.-]*+"
_SOURCE_FILES = (".py", ".cpp", ".cc", ".cu", ".c", ".h", ".hpp", ".go", ".java", ".scala", ".rs")
"""A logger's `solver.cpp:330` is a place in the code, and no value."""
_WORD = re.compile(
    r"""
      (?<![\w/.-]) ([a-z]++)
      (?:_\d++(?='s))?          # LightGBM's "valid_1's auc" has the word "valid"
      (?![\w/-] | \.\w)         # a part of a path or of a file's name is no word
    | ([.!]) (?=[ ])            # the end of a sentence
    """,
    re.VERBOSE,
)
_ESTIMATOR = "Saving dict for global step"
"""How TensorFlow's Estimator, and so EasyRec, starts the line of an evaluation."""
_ENDED = frozenset({"finished", "done", "complete", "completed", "ended", "stopped", ".", "!"})
"""After one of these, as in "Training finished", the word before no longer describes the values."""

_LABEL = re.compile(
    r"""
    (?:^|[\s\[(|,]) (?P<word>[A-Za-z]\w*+)
    [\]:]? [ ]+ ["']? $         # "ctr auc", "[ctr] auc" or "ctr: auc"
    """,
    re.VERBOSE,
)
_NUMBERED_COUNTER = re.compile(r"(?:epoch|ep|e|step|iteration|iter|it|batch|round)_?\d+")
_NO_LABELS = frozenset(
    {
        *("info", "debug", "warning", "root", "am", "pm"),
        *("net", "set", "data", "model", "result", "results", "metrics"),
        *("final", "avg", "average", "mean", "overall", "current", "last", "epoch", "new"),
        *("a", "and", "at", "got", "has", "is", "of", "the", "with", "so", "far"),
        *("ms", "s", "sec", "secs", "seconds", "mins", "minutes", "h"),
        *_ENDED,
        *SPLITS,
        *BEST_WORDS,
    }
)
"""Words that do not set a value apart from others of its name."""

_WORDS_AT_THE_END = re.compile(r"[A-Za-z -]*$")
_MOST_ADJACENT_WORDS = 4
_LOOK_BACK = 60
"""How many characters before a name can hold words that belong to it."""

_ASIDE = re.compile(
    r"""
      (?<=\S) [ ]* \( [^():=]* \bbest\b [^():=]* \) (?![ ]*[:=])    # Epoch 3 (new best) loss: 1
    | (?<=\S) [ ]* \*+ [ ]? (?:new[ ])? best [ ]? \*+               # loss: 1 *best* auc: 2
    | \b(?:time|eta|elapsed|took) \W+ [\d.]+ [ ] min\b              # time: 2 min loss: 1
    """,
    re.VERBOSE | re.IGNORECASE,
)
"""Text whose "best" or "min" says nothing about the value after it."""
_METER_LINE = re.compile(r"\[ *\d+/\d+\]|Averaged stats")
"""timm and torchvision print `[78/78] Loss: 0.5 (0.9)`: the last batch's value, then the mean."""


class Pair(NamedTuple):
    """A `NAME = VALUE` or `NAME: VALUE`."""

    name: str
    value: str
    context: Series


class PairFinder:
    """Finds the pairs on a line.

    The metric's own name is found even if it holds spaces or other odd characters.
    """

    def __init__(self, metric: str) -> None:
        name = _NAME
        if not re.fullmatch(_NAME, metric):
            name = f"(?i:{re.escape(metric)})|{_NAME}"
        self._pair = re.compile(
            rf"""
            (?<![\w/@.-]) (?P<name>{name})
            (?: [ ]? [(\[] (?P<note>[A-Za-z ]{{1,20}}) [)\]] )?     # loss (dev)
            ["']? \s*+ [=:] \s*+ ["']?
            (?: [\w.]++ \( )?                                       # np.float32(0.5)
            (?P<value>{NUMBER}) (?!%\|)                             # "40%|" starts a tqdm bar
            (?: [ ]+ \( [ ]* (?P<mean>{NUMBER}) \) )?
            """,
            re.VERBOSE,
        )

    def pairs(self, line: str) -> Iterator[Pair]:
        """The line's pairs. A word that names a split holds until the next such word."""
        line = _without_asides(line)
        split = Split.UNSPECIFIED
        is_best_line = False
        position = 0
        for found in self._pair.finditer(line):
            name = found["name"]
            if name.endswith(_SOURCE_FILES):
                continue
            before = line[position : found.start()]
            position = found.end()

            split = SPLITS.get(name.lower(), split_after(before, split))
            near = before[-_LOOK_BACK:]
            adjacent = _adjacent_words(near)
            # "Best so far: loss=1, auc=2" holds for the line, and "best auc: 2, loss: 1" does not.
            if "best" not in adjacent and "best" in words(before):
                is_best_line = True
            is_best = is_best_line or not BEST_WORDS.isdisjoint(adjacent)
            context = Series(split, is_best, _label(near))
            if found["note"]:
                context = _with_note(context, found["note"])

            is_meter = found["mean"] and _METER_LINE.search(line)
            yield Pair(name, found["mean"] if is_meter else found["value"], context)


def split_after(text: str, split: Split) -> Split:
    """The split that holds after some text, given the one that held before it."""
    if _ESTIMATOR in text:
        return Split.VALIDATION
    for word in words(text):
        if word in SPLITS:
            split = SPLITS[word]
        elif word in _ENDED and split is Split.TRAINING:
            split = Split.UNSPECIFIED
    return split


def words(text: str) -> list[str]:
    """The words that stand alone, in lower case, and the marks that end sentences."""
    return [word or mark for word, mark in _WORD.findall(text.lower())]


def _without_asides(line: str) -> str:
    # Few lines have one, and looking for a word is far quicker than trying the pattern.
    if " min" in line or "best" in line.lower():
        return _ASIDE.sub(",", line)
    return line


def _with_note(context: Series, note: str) -> Series:
    """Adds what the brackets after a name say, as in `auc (best)` or `mAP (small)`."""
    note_words = note.lower().split()
    is_best = context.is_best or not BEST_WORDS.isdisjoint(note_words)
    label = " ".join(word for word in note_words if word not in _NO_LABELS)
    return Series(split_after(note, context.split), is_best, label or context.label)


def _adjacent_words(before: str) -> list[str]:
    """The last few words before a name, with no number or punctuation in between."""
    found = _WORDS_AT_THE_END.search(before.rstrip("\"'"))
    assert found
    # A dash between spaces separates fields, and one in "best-so-far" joins words.
    last_field = found[0].lower().rpartition(" - ")[2]
    return last_field.replace("-", " ").split()[-_MOST_ADJACENT_WORDS:]


def _label(before: str) -> str:
    """The word just before a name, as in "ctr auc" or "task1: auc", unless it says nothing."""
    found = _LABEL.search(before)
    if found is None:
        return ""
    word = found["word"].lower()
    if word in _NO_LABELS or _NUMBERED_COUNTER.fullmatch(word):
        return ""
    return word
