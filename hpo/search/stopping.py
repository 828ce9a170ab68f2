"""Ends trials that cannot win. Early ranks mislead, so a trial is held only against winners that were like it.

A trial still at a high rate looks worse than it will end. It is therefore compared with good trials that had at least
as much of their decay still to come, and stopped only when it is clearly behind the slowest of those.
"""

import functools
from collections.abc import Sequence

import numpy as np

from hpo.job import Limits
from hpo.optim.plan import Plan
from hpo.search.records import Record

PEERS = 3
FIRST_TENTH = 2
MARGIN = 0.25
"""Of the way that the slowest peer still had to go."""


def rate_shares(plan: Plan | None, steps: int) -> list[float]:
    """The rate at each tenth of the run, as a share of its peak; of several blocks, the highest."""
    if plan is None:
        return [1.0] * 11
    at = np.linspace(0, steps - 1, 101)
    rates = np.array([update.schedule.rates(at) for update in plan.updates])
    shares = (rates / np.maximum(rates.max(axis=1, keepdims=True), 1e-30)).max(axis=0)
    return [round(float(share), 3) for share in shares[::10]]


def limits(rates: Sequence[float], history: Sequence[Record], steps: int, sign: int) -> Limits:
    ranked = _ranked(history, sign)
    good = ranked[: max(PEERS, len(ranked) // 2)]
    tenths = range(FIRST_TENTH, 10)
    values = []
    for tenth in tenths:
        step = -(-steps * tenth // 10)
        peers = [
            record
            for record in good
            if _to_come(record.rates, tenth) >= _to_come(rates, tenth) - 0.2
        ]
        then = [
            sign * value
            for record in peers[:PEERS]
            if (value := _value_at(record, step)) is not None
        ]
        is_warming = rates[tenth] > rates[tenth - 1] or rates[tenth + 1] > rates[tenth]
        if len(then) < PEERS or is_warming:
            values.append(sign * np.inf)
        else:
            goal = sign * (_value_at(ranked[0], 2 * steps) or 0)
            values.append(sign * (max(*then, goal) + MARGIN * abs(max(then) - goal)))
    return Limits([-(-steps * tenth // 10) for tenth in (*tenths, 9.5)], values, sign)  # type: ignore[misc]


def likely_values(history: Sequence[Record], sign: int) -> list[float]:
    """For the sampler, each trial's value times `sign`. A stopped one's is projected; inf where there is none."""
    ranked = _ranked(history, sign)
    peers = ranked[: max(PEERS, len(ranked) // 2)]

    @functools.cache
    def gain_after(step: int) -> float:
        gains = [
            then - (peer.value or 0)
            for peer in peers
            if (then := _value_at(peer, step)) is not None
        ]
        return float(np.median(gains or [0]))

    values = []
    for record in history:
        outcome = record.outcome
        assert outcome
        if outcome.state == "stopped" and outcome.curve and not outcome.reason and ranked:
            step, value = outcome.curve[-1]
            values.append(
                max(sign * (value - gain_after(step)), sign * (ranked[:PEERS][-1].value or 0))
            )
        else:
            values.append(np.inf if outcome.value is None else sign * outcome.value)
    return values


def _ranked(history: Sequence[Record], sign: int) -> list[Record]:
    return sorted(
        (r for r in history if r.value is not None), key=lambda record: sign * (record.value or 0)
    )


def _to_come(rates: Sequence[float], tenth: int) -> float:
    return rates[tenth] - rates[-1]


def _value_at(record: Record, step: int) -> float | None:
    """The last value reported by that step."""
    curve = record.outcome.curve if record.outcome else []
    return next((value for at, value in reversed(curve) if 0 <= at <= step), None)
