"""Chooses which of the values that a baseline reported are the study's metric, or says why that cannot be told."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hpo.errors import InputError
from hpo.job import Selection
from hpo.readings.names import REPEAT, Reading, Series, Split

LONGEST_SHOWN = 300
"""Characters of a line."""


@dataclass
class Summary:
    """What a run reported for one series."""

    last: Reading
    training_values_before: int
    """How many values that are not held out had come when its last one did."""
    decimal_mark: str = ""
    ambiguous: Reading | None = None
    """One of its readings that is spelled like `1,234`."""


def preference(series: Series) -> tuple[int, ...]:
    """Lower is better: held-out rows first, then a present value before a best so far, then the plainest name."""
    return not series.split.is_held_out, series.is_best, series.split, bool(series.label)


def chosen(
    metric: str, summaries: Mapping[Series, Summary], training_values: int, decimal_mark: str
) -> Selection:
    """The series to read in every trial. Raises `InputError` where the run leaves that open."""
    series = min(summaries, key=preference)
    summary = summaries[series]
    rivals = _rivals(series, summaries)
    if rivals:
        raise _clash(f"more than one value could be {metric}", [summary, *rivals])
    if series.split.is_held_out and training_values > 3 * max(summary.training_values_before, 1):
        latest = max(summaries.values(), key=lambda other: other.training_values_before)
        cause = (
            f"{metric} was evaluated only early in the run, so it would say little about a config"
        )
        raise _clash(
            cause,
            [summary, latest],
            "Have the trainer evaluate at its end. Or name the other value",
        )
    decimal_mark = decimal_mark or summary.decimal_mark
    if summary.ambiguous and not decimal_mark:
        raise InputError(
            f"metric: nothing that the baseline printed tells whether the comma in {metric} is a decimal comma:\n"
            f"  {shown(summary.ambiguous.line)}\n"
            'Say which, with metric.decimal: "," or metric.decimal: ".".'
        )
    has_namesakes = any(other[:2] == series[:2] and other != series for other in summaries)
    label = series.label if has_namesakes else None
    return Selection(int(series.split), series.is_best, label, decimal_mark, summary.last.line)


def shown(line: str) -> str:
    """A line as it is shown to the user. A long one keeps its end, where a progress bar has its values."""
    line = line.strip()
    return line if len(line) <= LONGEST_SHOWN else f"...{line[-LONGEST_SHOWN:]}"


def _rivals(series: Series, summaries: Mapping[Series, Summary]) -> list[Summary]:
    """The other series that have as good a claim, and another value."""
    value = summaries[series].last.number.value
    rivals = []
    for other, summary in summaries.items():
        is_repeat = other[:2] == series[:2] and other.label.startswith(REPEAT)
        # Beside "best val auc", a plain "auc" may be the present value on the same rows, or that on the training rows.
        may_be_held_out = (
            series.is_best and series.split.is_held_out and other[:2] == (Split.UNSPECIFIED, False)
        )
        has_claim = preference(other) == preference(series) or is_repeat or may_be_held_out
        if has_claim and other != series and not math.isclose(summary.last.number.value, value):
            rivals.append(summary)
    return rivals


def _clash(
    cause: str, summaries: Iterable[Summary], fix: str = "Name the one that you mean"
) -> InputError:
    lines = dict.fromkeys(f"  {shown(summary.last.line)}\n" for summary in summaries)
    return InputError(
        f"metric: {cause}. The baseline reported:\n{''.join(lines)}"
        f"{fix}: in full in metric.name, by a pattern in metric.regex, or by its folder in metric.events."
    )
