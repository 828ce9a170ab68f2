"""Chooses which of the baseline's values are the study's metric, or says why that is open."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hpo.errors import InputError
from hpo.job import Selection
from hpo.readings.names import REPEAT, Reading, Series, Split

LONGEST_SHOWN = 300
"""Characters of a line."""
EARLY_FRACTION = 3
"""A last evaluation is early if it comes within one part in this many of the run."""


@dataclass
class Summary:
    """What a run reported for one series."""

    last: Reading
    training_values_before: int = 0
    """How many values that are not held out had come when its last one did."""
    decimal_mark: str = ""
    ambiguous: Reading | None = None
    """One of its readings that is spelled like `1,234`."""


def preference(series: Series) -> tuple[int, ...]:
    """A key to sort series by, with the one to read first.

    Held-out rows come first, then a present value before a best so far, then the plainest name.
    """
    return not series.split.is_held_out, series.is_best, series.split, bool(series.label)


def chosen(metric: str, summaries: Mapping[Series, Summary], decimal_mark: str) -> Selection:
    """The series to read in every trial. Raises `InputError` where the run leaves that open."""
    series = min(summaries, key=preference)
    summary = summaries[series]

    rivals = _rivals(series, summaries)
    if rivals:
        cause = f"more than one value could be {metric}"
        raise _clash(cause, [summary, *rivals], "Name the one that you mean")

    latest = max(summaries.values(), key=lambda other: other.training_values_before)
    if series.split.is_held_out and _ends_early(summary, latest):
        raise _clash(
            f"{metric} was evaluated only early in the run, so it would say little about a config",
            [summary, latest],
            "Have the trainer evaluate at its end. Or name the other value",
        )

    decimal_mark = decimal_mark or summary.decimal_mark
    if summary.ambiguous and not decimal_mark:
        raise InputError(
            f"metric: nothing that the baseline printed tells whether the comma in {metric} "
            "is a decimal comma:\n"
            f"  {shown(summary.ambiguous.line)}\n"
            'Say which, with metric.decimal: "," or metric.decimal: ".".'
        )

    has_namesakes = any(series.is_namesake_of(other) for other in summaries)
    label = series.label if has_namesakes else None
    return Selection(int(series.split), series.is_best, label, decimal_mark, summary.last.line)


def shown(line: str) -> str:
    """A line as the user sees it. A long one keeps its end, where a progress bar has its values."""
    line = line.strip()
    if len(line) <= LONGEST_SHOWN:
        return line
    return f"...{line[-LONGEST_SHOWN:]}"


def _rivals(series: Series, summaries: Mapping[Series, Summary]) -> list[Summary]:
    """The other series that have as good a claim, and another value."""
    value = summaries[series].last.number.value
    return [
        summary
        for other, summary in summaries.items()
        if _has_equal_claim(other, series) and not math.isclose(summary.last.number.value, value)
    ]


def _has_equal_claim(other: Series, preferred: Series) -> bool:
    if other.is_namesake_of(preferred):
        # A plain name comes before one with a label, unless the label is only a place on the line.
        return bool(preferred.label) or other.label.startswith(REPEAT)
    # Beside "best val auc", a plain "auc" may be the present value on the same rows, or be that on
    # the training rows.
    is_best_held_out = preferred.is_best and preferred.split.is_held_out
    return is_best_held_out and other.split is Split.UNSPECIFIED and not other.is_best


def _ends_early(evaluated: Summary, latest: Summary) -> bool:
    """Whether most of the training came after the last value of an evaluated series."""
    if evaluated.last.epoch > 1 and evaluated.last.epoch == latest.last.epoch:
        # What follows the last epoch, such as the progress bar of `evaluate`, is not training.
        return False
    values_before = max(evaluated.training_values_before, 1)
    return latest.training_values_before > EARLY_FRACTION * values_before


def _clash(cause: str, summaries: Iterable[Summary], fix: str) -> InputError:
    """The error that shows the user the lines to choose from."""
    lines = dict.fromkeys(f"  {shown(summary.last.line)}\n" for summary in summaries)
    return InputError(
        f"metric: {cause}. The baseline reported:\n{''.join(lines)}"
        f"{fix}: in full in metric.name, by a pattern in metric.regex, "
        "or by its folder in metric.events."
    )
