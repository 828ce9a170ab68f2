"""The test of one finalist against the baseline, on runs that took no part in choosing it."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpo.job import Outcome
from hpo.search.records import Comparison, Confirmation, Verdict

LEVEL = 0.9
"""The interval's confidence. `improved` needs its lower end above 0, which chance gives 1 in 20."""
FLOAT32_ROUNDING = 1e-6
"""Two float32 runs of the same maths differ by up to this share of their value."""
NO_VARIANCE = 1e-100

_NO_NOISE_SEEN = (
    "every run of one config gave the same result, so a real gain cannot be told from a lucky one. "
    "Have the trainer use the seed that it is given"
)

type Array = NDArray[np.float64]


class _VarianceTerm(NamedTuple):
    """One estimated part of the variance of the mean gain, with its degrees of freedom."""

    variance: float
    freedom: int


def judge(
    baseline: Sequence[Outcome],
    finalist: Sequence[Outcome],
    sign: int,
    neighbours_differ: bool = True,
) -> Confirmation:
    """The verdict from pairs of runs. Run `i` of each side had the same seed.

    Args:
        sign: 1 where a lower metric is better, and -1 where a higher one is.
        neighbours_differ: Whether the two configs differ in a number that was moved from pair to
            pair. Runs that are all equal then show that the result is steady. Otherwise they only
            show that the trainer ignores its seed.
    """
    sound_baseline_runs = [outcome for outcome in baseline if outcome.value is not None]
    for outcome in finalist:
        if outcome.value is None:
            cause = (outcome.reason or outcome.state).partition("\n")[0]
            reason = f"the finalist did not finish on every fresh seed ({cause})"
            verdict: Verdict = "keep_baseline" if sound_baseline_runs else "inconclusive"
            return Confirmation(verdict, reason=reason)
    if not sound_baseline_runs:
        reason = "the baseline diverged on every fresh seed, and the finalist on none"
        return Confirmation("improved", reason=reason)

    # Where the baseline diverged it counts as its worst other run, which understates the gain.
    worst = max(sound_baseline_runs, key=lambda outcome: sign * (outcome.value or 0))
    baseline = [worst if outcome.value is None else outcome for outcome in baseline]
    return _compared(baseline, finalist, sign, neighbours_differ)


def _compared(
    baseline: Sequence[Outcome], finalist: Sequence[Outcome], sign: int, neighbours_differ: bool
) -> Confirmation:
    """The verdict from runs that all have a value."""
    sides = (baseline, finalist)
    values = np.array([[outcome.value for outcome in side] for side in sides], "float64")
    groups = np.array([[outcome.groups for outcome in side] for side in sides], "float64")
    has_holdout_rows = groups.size > 0

    gains = sign * (values[0] - values[1])
    gain = float(gains.mean())
    margin = max(_margin(gains, groups[0] - groups[1]), _last_digit(values))
    least_gain = FLOAT32_ROUNDING * float(np.abs(values).max())

    verdict: Verdict = "keep_baseline"
    if gain > least_gain:
        shows_noise = has_holdout_rows or np.ptp(values, axis=1).any()
        if not shows_noise and not neighbours_differ:
            return Confirmation("inconclusive", reason=_NO_NOISE_SEEN)
        verdict = "improved" if gain - margin > least_gain else "inconclusive"
    comparison = Comparison(
        gain=gain,
        interval=(gain - margin, gain + margin),
        level=LEVEL,
        baseline=float(values[0].mean()),
        finalist=float(values[1].mean()),
        seeds=len(gains),
        unseen_rows=has_holdout_rows,
    )
    return Confirmation(verdict, comparison)


def _last_digit(values: Array) -> float:
    """One unit of the last digit that the trainer reported.

    Rounding can hide noise of that size, or turn it into a gain.
    """
    decimals = [Decimal(repr(float(value))) for value in values.flat]
    finest_place = min(int(value.as_tuple().exponent) for value in decimals)
    # A value such as 0.9 has only lost its trailing zeros: no trainer prints under two digits.
    second_place = max(map(abs, decimals)).adjusted() - 1
    return float(10.0 ** min(finest_place, second_place))


def _margin(gains: Array, gains_by_group: Array) -> float:
    """Half the width of Student's interval for the mean gain.

    Seeds and groups of rows are crossed random effects, and Satterthwaite's formula gives the
    degrees of freedom of their sum. `gains_by_group` has a row a seed and a column a group.
    """
    from scipy.special import stdtrit

    seeds = len(gains)
    terms = [_VarianceTerm(float(gains.var(ddof=1)) / seeds, seeds - 1)]
    terms += _terms_of_rows(gains_by_group)
    variance = sum(term.variance for term in terms)
    if variance <= NO_VARIANCE:
        return 0.0
    freedom = variance**2 / sum(term.variance**2 / term.freedom for term in terms)
    quantile = float(stdtrit(max(freedom, 1), (1 + LEVEL) / 2))
    return quantile * math.sqrt(variance)


def _terms_of_rows(gains_by_group: Array) -> list[_VarianceTerm]:
    """What the choice of rows adds to the variance: that of the groups, less the residual in it."""
    seeds, groups = gains_by_group.shape
    if groups < 2:
        return []
    group_means = gains_by_group.mean(axis=0)
    seed_means = gains_by_group.mean(axis=1, keepdims=True)
    residuals = gains_by_group - group_means - seed_means + gains_by_group.mean()
    residual_freedom = (seeds - 1) * (groups - 1)
    of_residuals = float((residuals**2).sum()) / residual_freedom / (seeds * groups)
    of_groups = float(group_means.var(ddof=1)) / groups
    if of_groups <= of_residuals:
        return []
    return [_VarianceTerm(of_groups, groups - 1), _VarianceTerm(-of_residuals, residual_freedom)]
