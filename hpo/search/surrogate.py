"""A Gaussian process over named coordinates, and the improvement that it expects of a point.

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

NOISE_VARIANCE = 0.03
"""The noise of a result, where the variance of the process itself is 1."""
SMALLEST_VARIANCE = 1e-9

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


class Surrogate:
    """A model of the loss, fitted to the trials so far."""

    def __init__(self, points: Sequence[Point], losses: Array) -> None:
        """Fits the model. The points that come after the last loss are still running."""
        names = dict.fromkeys(name for point in points for name in point)
        self._columns = {name: column for column, name in enumerate(names)}
        inputs = self._matrix(points)
        targets = _warped(losses)
        known = len(targets)
        self._scales = _fitted_scales(inputs[:known], targets)
        self._inputs = inputs * self._scales
        covariance = _covariance(_distances(self._inputs, self._inputs))

        # Running trials are taken to end as predicted, which steers the next ones away from them.
        known_alpha = np.linalg.solve(covariance[:known, :known], targets)
        predicted = covariance[known:, :known] @ known_alpha
        targets = np.concatenate([targets, predicted])

        self._precision = np.linalg.inv(covariance)
        self._alpha = self._precision @ targets
        without_noise = targets - NOISE_VARIANCE * self._alpha
        self._best = without_noise.min()

    def expected_improvement(self, points: Sequence[Point]) -> Array:
        """How far each point is expected to get below the best loss so far."""
        similarity = _matern(_distances(self._matrix(points) * self._scales, self._inputs))
        mean = similarity @ self._alpha
        variance = 1 - ((similarity @ self._precision) * similarity).sum(axis=1)
        deviation = np.sqrt(np.maximum(variance, SMALLEST_VARIANCE))
        z = (self._best - mean) / deviation
        cumulative = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in z])
        density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        improvement: Array = deviation * (z * cumulative + density)
        return improvement

    def _matrix(self, points: Sequence[Point]) -> Array:
        """A row a point. The last column gathers the coordinates that no tried point has."""
        matrix = np.zeros((len(points), len(self._columns) + 1))
        for row, point in zip(matrix, points, strict=True):
            for name, value in point.items():
                if name in self._columns:
                    row[self._columns[name]] = value
                else:
                    row[-1] = math.hypot(row[-1], value)
        return matrix


def _warped(losses: Array) -> Array:
    """The losses as standardised logs of their distance from the best.

    That spreads out the good trials and tames the terrible ones, infinite losses included.
    """
    gaps = losses - losses.min()
    finite_gaps = gaps[np.isfinite(gaps)]
    positive_gaps = finite_gaps[finite_gaps > 0]
    unit = np.quantile(positive_gaps, UNIT_QUANTILE) if len(positive_gaps) else 1.0
    # A diverged trial counts as twice as far off as the worst of the others.
    ceiling = min(2 * finite_gaps.max() / unit + 1, MOST_UNITS)
    logs = np.log1p(np.minimum(gaps / unit, ceiling))
    centred = logs - np.quantile(logs, PRIOR_MEAN_QUANTILE)
    warped: Array = centred / (logs.std() or 1.0)
    return warped


def _distances(first: Array, second: Array) -> Array:
    """The Euclidean distance between each row of one and each of the other, times sqrt(3)."""
    first_norms = (first * first).sum(axis=1)[:, None]
    second_norms = (second * second).sum(axis=1)
    squares = first_norms + second_norms - 2 * first @ second.T
    distances: Array = np.sqrt(3 * np.maximum(squares, 0))
    return distances


def _matern(distances: Array) -> Array:
    """The Matérn kernel with a smoothness of 3/2."""
    return (1 + distances) * np.exp(-distances)


def _covariance(distances: Array) -> Array:
    return _matern(distances) + NOISE_VARIANCE * np.eye(len(distances))


def _fitted_scales(inputs: Array, targets: Array) -> Array:
    """How much each coordinate matters, from a few bounded steps up the marginal likelihood."""
    log_scales = np.zeros(inputs.shape[1])
    for step in range(FIT_STEPS):
        likelihood_gradient = _likelihood_gradient(inputs * np.exp(log_scales), targets)
        gradient = likelihood_gradient - log_scales / PRIOR_DEVIATION**2
        log_scales += FIRST_STEP_SIZE * STEP_SIZE_DECAY**step * np.tanh(gradient)
    return np.exp(log_scales)


def _likelihood_gradient(scaled: Array, targets: Array) -> Array:
    """The gradient of the log marginal likelihood, by the log of each coordinate's scale."""
    distances = _distances(scaled, scaled)
    precision = np.linalg.inv(_covariance(distances))
    alpha = precision @ targets
    pair_weights = (np.outer(alpha, alpha) - precision) * np.exp(-distances)
    # Half the weighted sum of (x_i - x_j)**2 over all pairs, without forming the differences.
    squares = pair_weights.sum(axis=1) @ scaled**2
    products = (scaled * (pair_weights @ scaled)).sum(axis=0)
    gradient: Array = -3 * (squares - products)
    return gradient
