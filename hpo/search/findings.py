"""What a finished search says beyond its winner: what mattered, and which range was too narrow."""

from collections.abc import Sequence

from hpo.search import putting_back
from hpo.search.estimates import Estimates
from hpo.search.records import Record
from hpo.space.domains import Range
from hpo.space.space import Space

EDGE_SHARE = 0.03
"""A value this close to an end of its range, on the range's own scale, lies on the edge."""
LEAST_SHARE = 0.05
"""A setting with less of the effect than this is not said to have mattered."""

_NATURALLY_BOUNDED = ("drops", "final_ratio")
"""Settings whose ranges already end where a schedule stops making sense."""


def mattered(space: Space, winner: Record, finished: Sequence[Record]) -> dict[str, float]:
    """The winner's settings that could not be put back, each with its share of their effect.

    It is empty for a search that has not tried putting any back.
    """
    if winner.number == 0 or not any(record.is_simplified for record in finished):
        return {}
    shares = putting_back.effects(space, winner.settings, Estimates(space, finished))
    return {name: round(share, 2) for name, share in shares.items() if share >= LEAST_SHARE}


def edges(space: Space, record: Record) -> list[str]:
    """The settings of a trial that lie at an end of their range, where the range could go further.

    Only the rate counts, and what the user's own `search` names. The trainer may never read any
    other setting. A search does not widen its ranges by itself, because a winner is rarely at an
    end of the default ones: that was so in 5 of 973 practice studies.
    """
    found = []
    knobs = space.knobs_of(record.settings) or {}
    for name, knob in knobs.items():
        is_surely_read = knob.is_given or name.endswith("learning_rate")
        if not is_surely_read or name.endswith(_NATURALLY_BOUNDED):
            continue
        value = record.settings[name]
        if isinstance(knob.domain, Range) and value != 0:
            end = _end_reached(knob.domain, value)
            if end:
                found.append(f"{knob.name} = {value:g}, at the {end} of {knob.domain}")
    return found


def _end_reached(domain: Range, value: float) -> str | None:
    """`top` or `bottom`, where a value lies at an end that could be moved."""
    position = Range(domain.low, domain.high, domain.scale).unit(value)
    if position > 1 - EDGE_SHARE:
        return "top"
    reaches_zero = domain.off or domain.low == 0
    if position < EDGE_SHARE and not reaches_zero:
        return "bottom"
    return None
