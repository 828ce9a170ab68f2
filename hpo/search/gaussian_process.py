"""The parts of a Gaussian process over named coordinates.

The names follow Rasmussen and Williams, *Gaussian Processes for Machine Learning*.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Point = Mapping[Any, float]
"""Coordinates by name. One that is absent is 0."""

FIT_STEPS = 12
FIRST_STEP_SIZE = 0.3
STEP_SIZE_DECAY = 0.8
PRIOR_DEVIATION = 0.6
"""The deviation of the normal prior on the log of each coordinate's scale."""

UNIT_QUANTILE = 0.25
"""The losses are measured in units of this quantile of their distances from the best."""
MOST_UNITS = 100
PRIOR_MEAN_QUANTILE = 0.75
"""An unexplored point is expected among the worse trials, since most of a wide space is poor."""


class Columns:
    """Turns points into the rows of a matrix, with a column for each name that some points have."""

    def __init__(self, points: Sequence[Point]) -> None:
        names = dict.fromkeys(name for point in points for name in point)
        self._columns = {name: column for column, name in enumerate(names)}

    def matrix(self, points: Sequence[Point]) -> Array:
        """A row a point. The last column gathers the coordinates that have none of their own."""
        matrix = np.zeros((len(points), len(self._columns) + 1))
        for row, point in zip(matrix, points, strict=True):
            for name, value in point.items():
                if name in self._columns:
                    row[self._columns[name]] = value
                else:
                    row[-1] = math.hypot(row[-1], value)
        return matrix


class Warp:
    """The losses as standardised logs of their distance from the best.

    That spreads out the good trials and tames the terrible ones, infinite losses included.

    Attributes:
        unit: How far a good trial usually lies from the best.
        targets: The warped losses.
    """

    def __init__(self, losses: Array) -> None:
        self._best = losses.min()
        gaps = losses - self._best
        finite_gaps = gaps[np.isfinite(gaps)]
        positive_gaps = finite_gaps[finite_gaps > 0]
        self.unit = float(np.quantile(positive_gaps, UNIT_QUANTILE)) if len(positive_gaps) else 1.0
        # A diverged trial counts as twice as far off as the worst of the others.
        ceiling = min(2 * finite_gaps.max() / self.unit + 1, MOST_UNITS)
        logs = np.log1p(np.minimum(gaps / self.unit, ceiling))
        self._centre = np.quantile(logs, PRIOR_MEAN_QUANTILE)
        self._deviation = logs.std() or 1.0
        self.targets: Array = (logs - self._centre) / self._deviation

    def losses(self, targets: Array) -> Array:
        """The losses that some warped values stand for."""
        losses: Array = self._best + self.unit * np.expm1(targets * self._deviation + self._centre)
        return losses


def similarity(first: Array, second: Array) -> Array:
    """The Matérn kernel with a smoothness of 3/2, between each row of one and each of the other."""
    distances = _distances(first, second)
    return (1 + distances) * np.exp(-distances)


def covariance(inputs: Array, noise_variance: float) -> Array:
    """The covariance of the results at some points. The process itself has a variance of 1."""
    return similarity(inputs, inputs) + noise_variance * np.eye(len(inputs))


def fitted_scales(inputs: Array, targets: Array, noise_variance: float) -> Array:
    """How much each coordinate matters, from a few bounded steps up the marginal likelihood."""
    log_scales = np.zeros(inputs.shape[1])
    for step in range(FIT_STEPS):
        scaled = inputs * np.exp(log_scales)
        likelihood_gradient = _likelihood_gradient(scaled, targets, noise_variance)
        gradient = likelihood_gradient - log_scales / PRIOR_DEVIATION**2
        log_scales += FIRST_STEP_SIZE * STEP_SIZE_DECAY**step * np.tanh(gradient)
    return np.exp(log_scales)


def log_evidence(inputs: Array, scales: Array, targets: Array, noise_variance: float) -> float:
    """How well a model explains the results: its log likelihood, less the price of its scales."""
    matrix = covariance(inputs * scales, noise_variance)
    misfit = targets @ np.linalg.solve(matrix, targets)
    complexity = np.linalg.slogdet(matrix).logabsdet
    price = (np.log(scales) ** 2).sum() / PRIOR_DEVIATION**2
    return float(-(misfit + complexity + price) / 2)


def _distances(first: Array, second: Array) -> Array:
    """The Euclidean distance between each row of one and each of the other, times sqrt(3)."""
    first_norms = (first * first).sum(axis=1)[:, None]
    second_norms = (second * second).sum(axis=1)
    squares = first_norms + second_norms - 2 * first @ second.T
    distances: Array = np.sqrt(3 * np.maximum(squares, 0))
    return distances


def _likelihood_gradient(scaled: Array, targets: Array, noise_variance: float) -> Array:
    """The gradient of the log marginal likelihood, by the log of each coordinate's scale."""
    precision = np.linalg.inv(covariance(scaled, noise_variance))
    alpha = precision @ targets
    pair_weights = (np.outer(alpha, alpha) - precision) * np.exp(-_distances(scaled, scaled))
    # Half the weighted sum of (x_i - x_j)**2 over all pairs, without forming the differences.
    squares = pair_weights.sum(axis=1) @ scaled**2
    products = (scaled * (pair_weights @ scaled)).sum(axis=0)
    gradient: Array = -3 * (squares - products)
    return gradient
