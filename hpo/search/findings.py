"""What a finished search says beyond its winner: whether a range was too narrow."""

from hpo.search.records import Record
from hpo.space.domains import Range
from hpo.space.space import Space

EDGE = 0.03
"""Of a range, on its scale."""


def edges(space: Space, record: Record) -> list[str]:
    """The settings of a trial that lie at an end of their range, where the range could go further.

    Only the rate counts, and what the user's own `search` names: the trainer may never read any other setting.
    """
    found = []
    for name, knob in (space.knobs_of(record.settings) or {}).items():
        domain, value = knob.domain, record.settings[name]
        is_read = knob.is_given or name.endswith("learning_rate")
        if (
            is_read
            and isinstance(domain, Range)
            and value
            and not name.endswith(("drops", "final_ratio"))
        ):
            unit = Range(domain.low, domain.high, domain.scale).unit(value)
            if unit > 1 - EDGE or (unit < EDGE and not domain.off and domain.low != 0):
                found.append(
                    f"{knob.name} = {value:g}, at the {'top' if unit > 0.5 else 'bottom'} of {domain}"
                )
    return found
