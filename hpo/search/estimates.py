"""What a finished search says a config's loss is, once the luck of single runs is taken out.

Two explanations of the results compete: that they depend on all that a config does, and that they
depend on its peak rate alone. Each is a Gaussian process whose noise is fitted too, and the one
with the higher evidence gives the estimates.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from hpo.search import gaussian_process, stopping
from hpo.search.features import features_of
from hpo.search.gaussian_process import Array, Point
from hpo.search.records import Record
from hpo.search.surrogate import modelled
from hpo.space.space import Settings, Space

NOISE_VARIANCES = (0.001, 0.01, 0.03, 0.1, 0.3)
"""The noises that are tried, where the variance of the process itself is 1."""

type Coordinates = Callable[[Settings], Point]


class _Fit:
    """One explanation of the results, with one level of noise."""

    def __init__(
        self, coordinates: Coordinates, points: Sequence[Point], targets: Array, noise: float
    ) -> None:
        self.coordinates = coordinates
        self._columns = gaussian_process.Columns(points)
        inputs = self._columns.matrix(points)
        self._scales = gaussian_process.fitted_scales(inputs, targets, noise)
        self._inputs = inputs * self._scales
        self._alpha = np.linalg.solve(gaussian_process.covariance(self._inputs, noise), targets)
        self.evidence = gaussian_process.log_evidence(inputs, self._scales, targets, noise)

    def targets_of(self, configs: Sequence[Settings]) -> Array:
        inputs = self._columns.matrix([self.coordinates(settings) for settings in configs])
        return gaussian_process.similarity(inputs * self._scales, self._inputs) @ self._alpha


class Estimates:
    """The estimated loss of any config.

    Attributes:
        usual_gap: How far a good trial usually lies from the best.
        do_only_rates_matter: Whether the peak rates alone explain the results best.
    """

    def __init__(self, space: Space, finished: Sequence[Record], is_careful: bool = False) -> None:
        """At least one trial must be complete. Careful estimates never go by the rates alone."""
        losses = stopping.likely_losses(finished, space.file.spec.metric.sign)
        indices = modelled(losses)
        self._warp = gaussian_process.Warp(np.asarray(losses)[indices])
        self.usual_gap = self._warp.unit
        explanations: list[Coordinates] = [functools.partial(features_of, space)]
        if not is_careful:
            explanations.append(_rates_of)
        fits = []
        # BLAS threads that wait for each other are slower than one.
        with _thread_pools().limit(limits=1, user_api="blas"):
            for coordinates in explanations:
                points = [coordinates(finished[index].settings) for index in indices]
                for noise in NOISE_VARIANCES:
                    fits.append(_Fit(coordinates, points, self._warp.targets, noise))
        self._fit = max(fits, key=lambda fit: fit.evidence)
        self.do_only_rates_matter = self._fit.coordinates is _rates_of

    def losses(self, configs: Sequence[Settings]) -> list[float]:
        """The estimate for each config. Lower is better."""
        return [float(loss) for loss in self._warp.losses(self._fit.targets_of(configs))]


def _rates_of(settings: Settings) -> Point:
    """The order of magnitude of each peak rate."""
    return {
        name: math.log10(value)
        for name, value in settings.items()
        if name.endswith("learning_rate") and isinstance(value, int | float) and value > 0
    }


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
