"""What a finished search says beyond its winner: which settings mattered, and whether a range was too narrow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpo.search.stopping import likely_values
from hpo.space.domains import Range
from hpo.space.space import Space
from hpo.study.store import Record

FEWEST_TRIALS = 12
EDGE = 0.03
"""Of a range, on its scale."""


def mattered(space: Space, records: Sequence[Record], sign: int) -> dict[str, float]:
    """For each setting, the share of the variance in the trials' ranks that it explains alone, beyond chance."""
    if len(records) < FEWEST_TRIALS:
        return {}
    values = np.array(likely_values(records, sign))
    ranks = np.searchsorted(np.sort(values), values).astype("float64")
    groups: dict[str, dict[object, list[float]]] = {}
    for record, rank in zip(records, ranks, strict=True):
        for name, knob in (space.knobs_of(record.settings) or {}).items():
            value = record.settings[name]
            level = (knob.name, min(int(4 * knob.domain.unit(value)), 3)) if isinstance(knob.domain, Range) else value
            groups.setdefault(name, {}).setdefault(level, []).append(rank)
    shares = {name: _explained(levels, ranks) for name, levels in groups.items()}
    return {name: round(share, 2) for name, share in sorted(shares.items(), key=lambda p: -p[1]) if share >= 0.05}


def _explained(levels: dict[Any, list[float]], ranks: Any) -> float:
    """Omega squared. Each optimizer's own range is taken apart, so that a rate gets no credit for its optimizer."""
    owners: dict[object, list[list[float]]] = {}
    for level, group in levels.items():
        owners.setdefault(level[0] if isinstance(level, tuple) else None, []).append(group)
    explained = 0.0
    for groups in owners.values():
        every = np.concatenate(groups)
        if len(every) > len(groups) > 1:
            within = sum(np.var(group) * len(group) for group in groups)
            explained += every.var() * len(every) - within * (len(every) - 1) / (len(every) - len(groups))
    return float(explained / (ranks.var() * len(ranks) or 1))


def edges(space: Space, record: Record) -> list[str]:
    """The settings of a trial that lie at an end of their range, where the range could go further."""
    found = []
    for name, knob in (space.knobs_of(record.settings) or {}).items():
        domain, value = knob.domain, record.settings[name]
        if isinstance(domain, Range) and value and not name.endswith(("drops", "final_ratio")):
            unit = Range(domain.low, domain.high, domain.scale).unit(value)
            if unit > 1 - EDGE or (unit < EDGE and not domain.off and domain.low != 0):
                found.append(f"{knob.name} = {value:g}, at the {'top' if unit > 0.5 else 'bottom'} of {domain}")
    return found
