"""What a metric's name says beyond the metric itself: `best_val_auc` is an AUC, on validation rows, at its best."""

import enum
import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from hpo.readings.numbers import Number


class Split(enum.IntEnum):
    """The rows that a value was measured on, in the order in which they are preferred."""

    VALIDATION = 0
    TEST = 1
    UNDER_EVALUATION_HEADING = 2
    """Its own line does not say, but it follows one such as "Evaluating"."""
    UNSPECIFIED = 3
    TRAINING = 4

    @property
    def is_held_out(self) -> bool:
        return self < Split.UNSPECIFIED


SPLITS = {
    **dict.fromkeys(
        ("val", "valid", "validate", "validation", "validating", "dev", "holdout"), Split.VALIDATION
    ),
    **dict.fromkeys(("eval", "evaluate", "evaluation", "evaluating"), Split.VALIDATION),
    **dict.fromkeys(("test", "testing"), Split.TEST),
    **dict.fromkeys(("train", "training", "trn"), Split.TRAINING),
}
BEST_WORDS = frozenset({"best", "max", "min", "highest", "lowest"})
"""Words that make a value the best so far, rather than the present one."""
REPEAT = "#"
"""Starts the label of a value that only its place on the line tells from another."""

_VARIANT_WORDS = frozenset({"avg", "average", "mean", "final", "step", "batch", "running"})
_WORD_BREAK = re.compile(r"[\s_/.-]+|(?<=[a-z])(?=[A-Z][a-z])")


class Name(NamedTuple):
    """A metric's name, taken apart."""

    core: str
    """What is left of it, in lower case and with no separators."""
    split: Split = Split.UNSPECIFIED
    is_best: bool = False
    variant: str = ""
    """A word such as `avg`, which makes it another form of the same metric."""


@functools.lru_cache(maxsize=4096)
def parsed(name: str) -> Name:
    """Takes a name apart. Lightning's `_epoch` is dropped: it marks the usual form of a metric."""
    words = [word.lower() for word in _WORD_BREAK.split(name) if word]
    core = [word for word in words if word not in {*SPLITS, *BEST_WORDS, *_VARIANT_WORDS, "epoch"}]
    if not core:
        return Name("".join(words))
    splits = [SPLITS[word] for word in words if word in SPLITS]
    variant = " ".join(word for word in words if word in _VARIANT_WORDS)
    return Name(
        "".join(core),
        max(splits, default=Split.UNSPECIFIED),
        not BEST_WORDS.isdisjoint(words),
        variant,
    )


class Series(NamedTuple):
    """What tells apart the values that a trainer reports for one metric."""

    split: Split = Split.UNSPECIFIED
    is_best: bool = False
    label: str = ""
    """Whatever else sets it apart, such as a task's name."""


@dataclass(frozen=True, slots=True)
class Reading:
    """One value that could be the study's metric."""

    series: Series
    step: int | None
    number: Number
    line: str
    """Where it was read, to show to the user."""


def series_of(wanted: str, found: str, context: Series) -> Series | None:
    """The series of a value named `found`, or None if it cannot be the metric `wanted`.

    `context` is what the words around the value say. A name says more than they do.
    """
    asked, name = parsed(wanted), parsed(found)
    if name.core != asked.core:
        return None
    split = context.split if name.split is Split.UNSPECIFIED else name.split
    is_best = name.is_best or context.is_best
    if asked == Name(asked.core):
        return Series(split, is_best, name.variant or context.label)
    # The user has said which form of the metric they mean.
    if asked.is_best and not is_best:
        return None
    if asked.variant and name.variant != asked.variant and context.label != asked.variant:
        return None
    may_be_training = asked.split is Split.TRAINING and split is Split.UNSPECIFIED
    if asked.split not in (Split.UNSPECIFIED, split) and not may_be_training:
        return None
    is_spelled_alike = found.lower() == wanted.lower()
    label = context.label if is_spelled_alike else found.lower()
    # The split that was asked for comes first, whichever it is.
    rank = Split.VALIDATION if split is asked.split is Split.TRAINING else split
    return Series(rank, is_best and not asked.is_best, label)
