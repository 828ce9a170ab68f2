"""The test of one finalist against the baseline, on runs that took no part in choosing it."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from hpo.job import Outcome

LEVEL = 0.9
"""The interval's confidence. `improved` needs its lower end above 0, so chance gives it once in 20 studies."""

_NO_NOISE_SEEN = (
    "every run of one config gave the same result, so a real gain cannot be told from a lucky one. "
    "Have the trainer use the seed that it is given"
)


def judge(
    baseline: Sequence[Outcome],
    finalist: Sequence[Outcome],
    sign: int,
    neighbours_differ: bool = True,
) -> dict[str, Any]:
    """The runs are in pairs, each on one seed. The gain is in the metric's units, and positive where it is better.

    `neighbours_differ` says that the two configs differ in a number that was moved from pair to pair. Runs that are
    all equal then show that the result is steady. Otherwise they only show that the trainer ignores its seed.
    """
    sound = [outcome for outcome in baseline if outcome.value is not None]
    for outcome in finalist:
        if outcome.value is None:
            cause = (outcome.reason or outcome.state).partition("\n")[0]
            verdict = "keep_baseline" if sound else "inconclusive"
            return {
                "verdict": verdict,
                "reason": f"the finalist did not finish on every fresh seed ({cause})",
            }
    if not sound:
        return {
            "verdict": "improved",
            "reason": "the baseline diverged on every fresh seed, and the finalist on none",
        }
    # Where the baseline diverged it counts as its worst other run, which can only understate the gain.
    worst = max(sound, key=lambda outcome: sign * (outcome.value or 0))
    baseline = [worst if outcome.value is None else outcome for outcome in baseline]
    values = np.array(
        [[outcome.value for outcome in side] for side in (baseline, finalist)], "float64"
    )
    groups = np.array(
        [[outcome.groups for outcome in side] for side in (baseline, finalist)], "float64"
    )
    gains = sign * (values[0] - values[1])
    gain = float(gains.mean())
    margin = max(_margin(gains, groups[0] - groups[1]), _last_digit(values))
    # Below this, two float32 runs of the same maths differ by rounding alone.
    rounding = 1e-6 * float(np.abs(values).max())
    saw_noise = bool(groups.size) or bool(np.ptp(values, axis=1).any())
    if gain > rounding and not saw_noise and not neighbours_differ:
        return {"verdict": "inconclusive", "reason": _NO_NOISE_SEEN}
    return {
        "verdict": "improved"
        if gain - margin > rounding
        else "inconclusive"
        if gain > rounding
        else "keep_baseline",
        "gain": gain,
        "interval": [gain - margin, gain + margin],
        "level": LEVEL,
        "baseline": float(values[0].mean()),
        "finalist": float(values[1].mean()),
        "seeds": len(gains),
        "unseen_rows": bool(groups.size),
    }


def _last_digit(values: Any) -> float:
    """One unit of the last digit that the trainer reported. Rounding can hide noise that large, or invent a gain."""
    decimals = [Decimal(repr(float(value))) for value in values.flat]
    finest = min(int(value.as_tuple().exponent) for value in decimals)
    # A value such as 0.9 has only lost its trailing zeros: no trainer prints fewer than two digits.
    second_digit = max(map(abs, decimals)).adjusted() - 1
    return float(10.0 ** min(finest, second_digit))


def _margin(gains: Any, by_group: Any) -> float:
    """Half the interval. Seeds and groups of rows are crossed random effects; Satterthwaite gives the freedom."""
    from scipy.special import stdtrit

    seeds, groups = by_group.shape
    terms = [(gains.var(ddof=1) / seeds, seeds - 1)]
    if groups > 1:
        rest = (
            by_group
            - by_group.mean(axis=0)
            - by_group.mean(axis=1, keepdims=True)
            + by_group.mean()
        )
        freedom = (seeds - 1) * (groups - 1)
        rows, shared = (
            by_group.mean(axis=0).var(ddof=1) / groups,
            (rest**2).sum() / freedom / (seeds * groups),
        )
        if rows > shared:
            terms += [(rows, groups - 1), (-shared, freedom)]
    variance = sum(term for term, _ in terms)
    if variance <= 1e-100:
        return 0.0
    freedom = max(variance**2 / sum(term**2 / count for term, count in terms), 1)
    return float(stdtrit(freedom, (1 + LEVEL) / 2)) * math.sqrt(variance)
