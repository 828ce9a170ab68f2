"""What a name says beyond the metric: `best_val_auc` is an AUC, on validation rows, at its best."""

import enum
import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from hpo.readings.numbers import Number


class Split(enum.IntEnum):
    """The rows that a value was measured on, in the order in which they are preferred.

    Studies store these numbers, in `Selection.split`.
    """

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
    **dict.fromkeys(("val", "valid", "validate", "validation", "validating"), Split.VALIDATION),
    **dict.fromkeys(("eval", "evaluate", "evaluation", "evaluating"), Split.VALIDATION),
    **dict.fromkeys(("dev", "holdout"), Split.VALIDATION),
    **dict.fromkeys(("test", "testing"), Split.TEST),
    **dict.fromkeys(("train", "training", "trn"), Split.TRAINING),
}
BEST_WORDS = frozenset({"best", "max", "min", "highest", "lowest"})
"""Words that make a value the best so far, rather than the present one."""
REPEAT = "#"
"""Starts the label of a value that only its place on the line tells from another."""

_VARIANT_WORDS = frozenset({"avg", "average", "mean", "final", "step", "batch", "running"})
_WORD_BREAK = re.compile(
    r"""
      [\s_/.-]+                     # val_loss, Loss/val
    | (?<=[a-z]) (?=[A-Z][a-z])     # valLoss, but not mAP
    """,
    re.VERBOSE,
)
_LOSS_GROUP = re.compile(r"^(?:loss/)+(?=.*loss)", re.IGNORECASE)
"""EasyRec trains on `total_loss`, and calls it `loss/loss/total_loss` when it evaluates."""


class Name(NamedTuple):
    """A metric's name, taken apart."""

    core: str
    """What is left of it, in lower case and with no separators."""
    split: Split = Split.UNSPECIFIED
    is_best: bool = False
    variant: str = ""
    """What makes it another form of the same metric: `avg`, or the 1 of `validation_1-auc`."""


class Series(NamedTuple):
    """What tells apart the values that a trainer reports for one metric."""

    split: Split = Split.UNSPECIFIED
    is_best: bool = False
    label: str = ""
    """Whatever else sets it apart, such as a task's name."""

    def is_namesake_of(self, other: Series) -> bool:
        """Whether only their labels tell the two apart."""
        return self != other and (self.split, self.is_best) == (other.split, other.is_best)


@dataclass(frozen=True, slots=True)
class Reading:
    """One value that could be the study's metric."""

    series: Series
    step: int | None
    number: Number
    line: str
    """Where it was read, to show to the user."""
    epoch: float = 0
    """The last epoch that the trainer had named by then."""
    is_partial: bool = False
    """Whether it comes from an evaluation that has not yet seen all of its batches."""
    starts_evaluation: bool = False
    """Whether it is the first value on an evaluation's progress bar."""


def words_of(name: str) -> list[str]:
    """The words of a name, in lower case."""
    return [word.lower() for word in _WORD_BREAK.split(name) if word]


@functools.lru_cache(maxsize=4096)
def parsed(name: str) -> Name:
    """Takes a name apart. Lightning's `_epoch` is dropped: it marks the usual form of a metric."""
    words = words_of(_LOSS_GROUP.sub("", name))
    core, splits, variants = [], [], []
    previous = ""
    for word in words:
        numbers_a_split = word.isdigit() and previous in SPLITS
        if word in SPLITS:
            splits.append(SPLITS[word])
        elif word in _VARIANT_WORDS or numbers_a_split:
            variants.append(word)
        elif word not in BEST_WORDS and word != "epoch":
            core.append(word)
        previous = word
    if not core:
        # The whole name is the metric, as with CatBoost's `test`.
        return Name("".join(words))
    # `eval_train_loss` is an evaluation on the training rows.
    split = max(splits, default=Split.UNSPECIFIED)
    is_best = not BEST_WORDS.isdisjoint(words)
    return Name("".join(core), split, is_best, " ".join(variants))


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
    if asked.variant and asked.variant not in (name.variant, context.label):
        return None
    if not _can_be(split, asked.split):
        return None
    is_spelled_alike = found.lower() == wanted.lower()
    label = context.label if is_spelled_alike else found.lower()
    if split is Split.TRAINING and asked.split is Split.TRAINING:
        # The split that was asked for comes first, so it takes the first rank.
        split = Split.VALIDATION
    return Series(split, is_best and not asked.is_best, label)


def _can_be(split: Split, asked: Split) -> bool:
    """Whether a value on these rows can be the one that was asked for."""
    if asked is Split.UNSPECIFIED:
        return True
    if asked is Split.TRAINING:
        # Keras calls the training loss just `loss`.
        return split in (Split.TRAINING, Split.UNSPECIFIED)
    return split is asked
