"""Finds the step and the epoch that a line of a trainer's output says the run has reached."""

import re
from typing import NamedTuple

from hpo.readings.lines import split_after
from hpo.readings.names import SPLITS, Split
from hpo.readings.numbers import whole_number

COUNTER_NAMES = frozenset({"step", "global_step", "iter", "iteration", "epoch"})
"""Names whose numbers say how far a run is, and measure nothing."""

_COUNT = r"\d{1,3}(?:[,_\u00a0\u202f]\d{3})++(?!\d)|\d++"
_BEFORE_THE_NAME = r"""
    (?<![\w/])                                  # not "ms/step"
    (?: (?P<before>[a-z]++) \]? [ ] )?          # "eval step", "[eval] step"
"""
_AFTER_THE_NAME = r"""
    (?! [\w=.-]{0,80} \.(?:ckpt|keras|h5|pth?)\b )  # not in "epoch=0-step=19.ckpt"
    (?: \( (?P<mode>[a-z]++) \) )?              # MMEngine's "Iter(train)"
    ["']? \s*+ [=:\#]? \s*+
    (?: ["'] | \[ [ ]* (?![\d ]+,[ ]) )?        # "[ 50/200]", but not the list "[8, 11]"
"""
_STEP = re.compile(
    rf"""
    {_BEFORE_THE_NAME} (?:global[ _])? (?:step|iter|iteration) {_AFTER_THE_NAME}
    (?P<number>{_COUNT}) (?! \.\d | [a-z] )     # "step: 0.5" and "step 5ms" are times
    (?: [ ]? / [ ]? (?P<total>{_COUNT}) )?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_EPOCH = re.compile(
    rf"{_BEFORE_THE_NAME} epoch {_AFTER_THE_NAME} (?P<number> \d+ (?:\.\d+)? )",
    re.VERBOSE | re.IGNORECASE,
)

_NOT_THE_PRESENT = frozenset(
    {"per", "every", "from", "last", "max", "total", "decay", "warmup", "accumulation", "lr"}
)
"""Words before "step" or "epoch" with which its number is something else."""
_ARGUMENTS = "Namespace("
"""How `argparse` prints a script's arguments, which may well include `step` or `epoch`."""
_ABOUT_THE_BEST = re.compile(
    r"""
      ^ (?: (?![=:]\s*\d+\.\d+\s*[,|]) . )* \bbest\b [^|]* $    # Best so far: auc=0.9, step=30
    | \bbest\b .* (?: \bat | @ | \( ) [ ]? $                    # auc: 0.7, best: 0.9 at step 30
    | \bbest [ ] $                                              # auc: 0.7, best step: 30
    """,
    re.VERBOSE,
)
"""Matches the text before a number that tells when the best value was, and not where the run is."""
_MOST_STAGES = 10
"""With no value and a total this small, "Step 2/3: evaluating" is a stage of a script."""
_BAR = re.compile(
    r"""
      \| [ ] (?P<done>\d++) / (?P<total>\d++) [ ] \[      # tqdm's "| 4/10 [00:01<00:02"
    | \[ [ ]* (?P<batch>\d++) / (?P<batches>\d++) \]     # timm's "[ 4/9] Loss: 0.5 (0.9)"
      (?= .* \d [ ]+ \( [ ]* \d )
    """,
    re.VERBOSE,
)


class Bar(NamedTuple):
    """How many of its batches an evaluation has seen."""

    done: int
    total: int


class Step(NamedTuple):
    """A step as the trainer numbers it."""

    number: int
    total: int
    """The 200 of "step 50/200", or 0."""
    is_evaluation: bool
    """Whether it is written like "eval step 3", and so may count an evaluation's own batches."""


def epoch_on(line: str) -> float | None:
    """The present epoch, if the line names it."""
    for found in _EPOCH.finditer(line):
        if _is_about_the_present(found):
            return float(found["number"])
    return None


def step_on(line: str, has_values: bool) -> Step | None:
    """The present step, if the line names it."""
    for found in _STEP.finditer(line):
        total = whole_number(found["total"] or "0")
        is_stage = not has_values and 0 < total <= _MOST_STAGES
        if is_stage or not _is_about_the_present(found):
            continue
        mode = (found["mode"] or found["before"] or "").lower()
        is_evaluation = SPLITS.get(mode, Split.UNSPECIFIED).is_held_out
        return Step(whole_number(found["number"]), total, is_evaluation)
    return None


def evaluation_bar_on(line: str) -> Bar | None:
    """The progress of an evaluation, if the line is its progress bar or its running meter."""
    found = _BAR.search(line)
    if found is None:
        return None
    title = line[: found.start()]
    if not split_after(title, Split.UNSPECIFIED).is_held_out:
        return None
    return Bar(int(found["done"] or found["batch"]), int(found["total"] or found["batches"]))


def _is_about_the_present(found: re.Match[str]) -> bool:
    """Whether a step or an epoch is neither a setting nor that of the best value so far."""
    word_before = (found["before"] or "").lower()
    if word_before in _NOT_THE_PRESENT:
        return False
    text_before = found.string[: found.start()]
    if _ARGUMENTS in text_before:
        return False
    text_before = f"{text_before}{word_before} ".lower()
    return "best" not in text_before or not _ABOUT_THE_BEST.search(text_before)
