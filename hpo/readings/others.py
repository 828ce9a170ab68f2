"""Picks the other validation metrics out of all the numbers that a run reported.

Trainers report steps, rates, times and settings in the same way as metrics. A number is kept only
if its name, or its place beside the study's own metric, shows that it is one.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hpo.job import Selection
from hpo.metrics import known_sign
from hpo.readings.names import Series, Split, parsed, series_of, words_of
from hpo.readings.numbers import Number

MOST_METRICS = 50
LONGEST_NAME = 100

_NO_METRIC_WORD = re.compile(
    r"""
      steps? | epochs? | iters? | iterations? | rounds? | batch(es)? | progress | seed | id | pid
    | lr | learning | momentum | decay | dropout | beta\d? | eps(ilon)? | temperature | smoothing
    | (run|wall)?time | timestamp | s | ms | secs? | seconds? | mins | minutes? | hours? | eta
    | elapsed | took | duration | latency | speed | throughput | fps | ips | qps | t?flops?
    | mem(ory)? | [kmg]i?b | bytes | gpu | cpu | grad(ient)? | norm | scale | weights?
    | n | num | count | size | rows | samples | examples | images | support | len(gth)?
    | split | fraction | frac | interval | every | freq(uency)? | patience | threshold | version
    | args | config | h?params | parameters
    """,
    re.VERBOSE,
)
"""A word that makes a name that of a counter, a time, a resource or a setting."""
_NO_METRIC_NAMES = frozenset({"rate", "ratio", "total", "best", "max", "min"})
"""These say nothing by themselves, though they are a part of names such as `error_rate`."""


class Value(NamedTuple):
    """A number that a trainer reported. `context` is what the words around it say."""

    name: str
    number: Number
    context: Series = Series()

    @property
    def split(self) -> Split:
        """The rows that it was measured on. Its name says more than its context does."""
        named = parsed(self.name).split
        return self.context.split if named is Split.UNSPECIFIED else named


type Record = Sequence[Value]
"""The values that were reported together: on one line, or in one JSON document or dict."""


def other_metrics(records: Iterable[Record], metric: str, selection: Selection) -> dict[str, float]:
    """The last value of each validation metric in these records, apart from the study's own."""
    records = [record for record in records if record]
    own_by_record = [
        [value for value in record if _is_own(value, metric, selection)] for record in records
    ]
    own_split = _split_of_metric([own for own in own_by_record if own], selection)
    all_own = [value for own in own_by_record for value in own]
    own_labels = {value.context.label for value in all_own if value.split is own_split}

    last_values = {}
    has_seen_own = False
    for record, own in zip(records, own_by_record, strict=True):
        is_beside_own = any(value.split is own_split for value in own)
        has_seen_own = has_seen_own or is_beside_own
        for value in record:
            if value in own or not _is_on_validation_rows(value, own_split, is_beside_own):
                continue
            is_among_results = is_beside_own or (has_seen_own and value.split.is_held_out)
            if _is_a_metric(value, is_among_results):
                label = "" if value.context.label in own_labels else value.context.label
                name = f"{label} {value.name}".strip()
                last_values[name] = value.number.with_mark(selection.decimal_mark)
    finite = [(name, last) for name, last in last_values.items() if math.isfinite(last)]
    return dict(finite[-MOST_METRICS:])


def _is_own(value: Value, metric: str, selection: Selection) -> bool:
    """Whether a value is the study's metric, on whichever rows."""
    series = series_of(metric, value.name, value.context)
    return series is not None and selection.label in (None, series.label)


def _split_of_metric(own_by_record: Sequence[Record], selection: Selection) -> Split:
    """The rows that the study's metric is on, given its values in the records that have any."""
    if selection.split == Split.UNSPECIFIED:
        # In a chain, the last command's plain value counts, whatever the earlier ones reported.
        own_by_record = own_by_record[-1:]
    splits = [value.split for own in own_by_record for value in own]
    return min(splits, default=Split.UNSPECIFIED)


def _is_on_validation_rows(value: Value, own_split: Split, is_beside_own: bool) -> bool:
    """Whether a value is on validation rows, or on the same rows as the study's metric."""
    if value.split is Split.TRAINING:
        return False
    if value.split is Split.UNSPECIFIED:
        # A plain loss on a line of its own is nearly always that of the training rows.
        is_training_loss = "loss" in words_of(value.name) and not is_beside_own
        return own_split is Split.UNSPECIFIED and not is_training_loss
    return value.split is not Split.TEST or own_split is not Split.VALIDATION


def _is_a_metric(value: Value, is_among_results: bool) -> bool:
    """Whether a value measures the model. An unknown name must stand among the run's results."""
    name = parsed(value.name)
    if name.is_best or value.context.is_best or len(value.name) > LONGEST_NAME:
        return False
    words = words_of(f"{value.context.label} {value.name.removesuffix('_epoch')}")
    if name.core in _NO_METRIC_NAMES or any(map(_NO_METRIC_WORD.fullmatch, words)):
        return False
    is_whole = value.number.value.is_integer()
    if known_sign(" ".join(words)) is None:
        return is_among_results and not is_whole
    # `precision: 16` is a setting.
    return is_among_results or value.split.is_held_out or not is_whole
