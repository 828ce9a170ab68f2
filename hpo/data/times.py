"""Reads dates and timestamps that are written as text."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

YEARS = (1800, 2200)
"""Digits that give a year outside this range are not a date."""
SAMPLE_SIZE = 20
"""A format is tried on all values only if it fits one of this many."""

TIMESTAMP = r"\d[ T]\d{1,2}:\d\d"
"""What tells a timestamp from a date: the time of day that follows."""

NUMBER_FORMATS = ("%m.%Y", "%Y.%m", "%d%m%Y", "%m%d%Y")
"""Dates that also read as numbers, though in another order."""

_DAYS = (
    *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d.%m.%y", "%d/%m/%y", "%m/%d/%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES_OF_DAY = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
TEXT_FORMATS = (
    *("ISO8601", "%m.%Y", "%m/%Y", "%b %Y", "%B %Y"),
    *(day + time for day in _DAYS for time in _TIMES_OF_DAY),
)


class Times(NamedTuple):
    """Some texts, read in the format that fits most of them."""

    seconds: Any
    """For each text, the seconds since the earliest, or NaN if it does not fit."""
    is_ambiguous: Any
    """For each text, whether a format that fits as many gives another time."""


def read_times(texts: pd.Series[str], formats: tuple[str, ...]) -> Times:
    """Reads all texts in one format, so that 01/02/2024 follows a 31/01/2024 beside it."""
    sample = texts.head(SAMPLE_SIZE)
    readings = [_in_format(texts, each) for each in formats if _in_format(sample, each).count()]
    is_ambiguous = np.zeros(len(texts), bool)
    if not readings:
        return Times(np.full(len(texts), np.nan), is_ambiguous)

    best = max(readings, key=lambda reading: reading.count())
    for reading in readings:
        if reading.count() == best.count():
            is_ambiguous |= (best.notna() & (reading != best)).to_numpy()
    seconds = (best - best.min()).dt.total_seconds()
    return Times(seconds.to_numpy(), is_ambiguous)


def _in_format(texts: pd.Series[str], date_format: str) -> Any:
    times = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    return times.where(times.dt.year.between(*YEARS))
