"""The mean gain of a finalist over the baseline, and how uncertain it is."""

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from hpo.search.looks import Look

FLOAT32_ROUNDING = 1e-6
"""Two float32 runs of the same maths differ by up to this share of their value."""
ROUNDING_VARIANCE = 2 / 12
"""The variance that rounding two values adds to their difference, in squared units."""

type Array = NDArray[np.float64]


class Gain:
    """The gain over pairs of runs. Seeds and groups of rows are crossed random effects.

    Attributes:
        mean: The mean gain in the metric's units. It is positive where the finalist is better.
        least: A gain that is no larger than this may be nothing but floating-point rounding.
    """

    def __init__(
        self, values: Array, sign: int, groups: Array | None = None, seen: Iterable[float] = ()
    ) -> None:
        """Takes arrays whose first axis has the baseline and the finalist, and the second a seed.

        Args:
            values: The metric.
            sign: 1 where a lower metric is better, and -1 where a higher one is.
            groups: The pseudo-value of each group of holdout rows, along a third axis.
            seen: Other values of the metric, which show how coarse it is.
        """
        gains = sign * (values[0] - values[1])
        self.mean = float(gains.mean())
        self.least = FLOAT32_ROUNDING * float(np.abs(values).max())
        self._pairs = len(gains)
        self._last_digit = _last_digit(values)
        self._resolution = max(self._last_digit, _smallest_gap([*values.flat, *seen], self.least))
        self._variance_of_seeds = float(gains.var(ddof=1)) / self._pairs
        gains_by_group = np.empty((0, 0)) if groups is None else groups[0] - groups[1]
        self._groups = gains_by_group.shape[1]
        self._variance_of_rows = _variance_of_rows(gains_by_group)

    def margin(self, look: Look, candidates: int = 1) -> float:
        """By how much luck alone may raise the mean gain, as seldom as a look allows.

        The margins of seeds and of rows add in squares, as in Banerjee's test. Pooling their
        degrees of freedom instead, by Satterthwaite's formula, errs too often with two pairs.

        Args:
            candidates: Among how many configs the holdout rows helped to choose the finalist. The
                noise of rows then had so many tries at favouring it.
        """
        # A coarse metric, such as an accuracy on few rows, often gives two pairs the same gain.
        variance_of_rounding = ROUNDING_VARIANCE * self._resolution**2 / self._pairs
        variance = max(self._variance_of_seeds, variance_of_rounding)
        of_seeds = _student_margin(variance, self._pairs - 1, look.chance)
        return max(math.hypot(of_seeds, self._margin_of_rows(look, candidates)), self._last_digit)

    def is_promising(self, look: Look, candidates: int = 1) -> bool:
        """Whether more pairs might well prove the gain. They do not lessen the noise of rows."""
        error_of_seeds = math.sqrt(self._variance_of_seeds)
        return self.mean > math.hypot(error_of_seeds, self._margin_of_rows(look, candidates))

    def _margin_of_rows(self, look: Look, candidates: int) -> float:
        """The rows are the same at every look, so their noise has one try in the whole test."""
        chance = look.chance_of_test / candidates
        return _student_margin(self._variance_of_rows, self._groups - 1, chance)


def _student_margin(variance: float, freedom: int, chance: float) -> float:
    """Student's one-sided margin for a mean with this variance."""
    from scipy.special import stdtrit

    if variance == 0:
        return 0.0
    return float(stdtrit(freedom, 1 - chance)) * math.sqrt(variance)


def _variance_of_rows(gains_by_group: Array) -> float:
    """What the choice of rows adds to the variance: that of the groups, less the residual in it."""
    seeds, groups = gains_by_group.shape
    if groups < 2:
        return 0.0
    group_means = gains_by_group.mean(axis=0)
    seed_means = gains_by_group.mean(axis=1, keepdims=True)
    residuals = gains_by_group - group_means - seed_means + gains_by_group.mean()
    residual_freedom = (seeds - 1) * (groups - 1)
    of_residuals = float((residuals**2).sum()) / residual_freedom / (seeds * groups)
    of_groups = float(group_means.var(ddof=1)) / groups
    return max(of_groups - of_residuals, 0.0)


def _last_digit(values: Array) -> float:
    """One unit of the last digit that the trainer reported.

    Rounding can hide noise of that size, or turn it into a gain.
    """
    decimals = [Decimal(repr(float(value))) for value in values.flat]
    finest_place = min(int(value.as_tuple().exponent) for value in decimals)
    # A value such as 0.9 has only lost its trailing zeros: no trainer prints under two digits.
    second_place = max(map(abs, decimals)).adjusted() - 1
    return float(10.0 ** min(finest_place, second_place))


def _smallest_gap(values: Sequence[float], least: float) -> float:
    """The smallest step between values that differ. Two distinct values alone show no step."""
    gaps = np.diff(np.sort(values))
    real_gaps = gaps[gaps > least]
    return float(real_gaps.min()) if len(real_gaps) > 1 else 0.0
