"""A Gaussian process over named coordinates, and the improvement that it expects of a point."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Array = Any
Point = Mapping[Any, float]

NOISE = 0.03
FIT_STEPS = 12
PRIOR_SPREAD = 0.6
"""Of the log of each coordinate's weight, around 1."""


class Surrogate:
    def __init__(self, points: Sequence[Point], values: Array) -> None:
        """`points` beyond `values` are still running. They are taken to end as predicted, which steers others away."""
        self._columns = {
            name: i
            for i, name in enumerate(dict.fromkeys(name for point in points for name in point))
        }
        x, y = self._matrix(points), _warped(values)
        self._weights = _fitted_weights(x[: len(y)], y)
        self._x = x * self._weights
        covariance = _kernel(_distances(self._x, self._x)) + NOISE * np.eye(len(x))
        y = np.r_[
            y, covariance[len(y) :, : len(y)] @ np.linalg.solve(covariance[: len(y), : len(y)], y)
        ]
        self._inverse = np.linalg.inv(covariance)
        self._pulls = self._inverse @ y
        self._best = (y - NOISE * self._pulls).min()

    def promise(self, points: Sequence[Point]) -> Array:
        """The expected improvement on the best so far."""
        near = _kernel(_distances(self._matrix(points) * self._weights, self._x))
        spread = np.sqrt(np.maximum(1 - ((near @ self._inverse) * near).sum(axis=1), 1e-9))
        z = (self._best - near @ self._pulls) / spread
        below = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in z])
        return spread * (z * below + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))

    def _matrix(self, points: Sequence[Point]) -> Array:
        """The last column gathers the coordinates that no tried point has."""
        matrix = np.zeros((len(points), len(self._columns) + 1))
        for row, point in zip(matrix, points, strict=True):
            for name, value in point.items():
                if name in self._columns:
                    row[self._columns[name]] = value
                else:
                    row[-1] = math.hypot(row[-1], value)
        return matrix


def _warped(values: Array) -> Array:
    """A log of the distance from the best: it spreads out the good trials, and tames the terrible ones.

    0, where an unexplored point is expected, lies among the worse trials: most of a wide space is poor.
    """
    gaps = values - values.min()
    finite = gaps[np.isfinite(gaps)]
    unit = np.quantile(finite[finite > 0], 0.25) if finite.any() else 1.0
    logs = np.log1p(np.minimum(gaps / unit, min(2 * finite.max() / unit + 1, 100)))
    return (logs - np.quantile(logs, 0.75)) / (logs.std() or 1.0)


def _distances(a: Array, b: Array) -> Array:
    return np.sqrt(
        3 * np.maximum((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T, 0)
    )


def _kernel(distances: Array) -> Array:
    """Matérn 3/2."""
    return (1 + distances) * np.exp(-distances)


def _fitted_weights(x: Array, y: Array) -> Array:
    """How much each coordinate matters here: a few sign steps up the marginal likelihood."""
    logs = np.zeros(x.shape[1])
    for step in range(FIT_STEPS):
        scaled = x * np.exp(logs)
        distances = _distances(scaled, scaled)
        inverse = np.linalg.inv(_kernel(distances) + NOISE * np.eye(len(y)))
        pulls = inverse @ y
        push = (np.outer(pulls, pulls) - inverse) * np.exp(-distances)
        slope = (
            -3 * (push.sum(axis=1) @ scaled**2 - (scaled * (push @ scaled)).sum(axis=0))
            - logs / PRIOR_SPREAD**2
        )
        logs += 0.3 * 0.8**step * np.tanh(slope)
    return np.exp(logs)
