"""The default sampler: a short list of learned starting points, then a Gaussian process."""

import itertools
from collections.abc import Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from hpo.search.features import features_of
from hpo.search.samplers import Sampler
from hpo.search.starts import starts_of
from hpo.search.surrogate import Surrogate
from hpo.space.domains import Choice, Knob, Value
from hpo.space.space import Settings, Space

PARENTS = 5
CANDIDATES = 60
ROUNDS = 3
MOST_REMEMBERED = 120


class Bayesian(Sampler):
    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._starts = starts_of(space)
        self._known: dict[object, dict[object, float]] = {}
        self._threads = ThreadpoolController()

    def ask(
        self, tried: Sequence[Settings], values: Sequence[float], pending: Sequence[Settings]
    ) -> Settings | None:
        # Trials hold every core, and BLAS threads that wait for each other there are several times slower than one.
        with self._threads.limit(limits=1, user_api="blas"):
            return self._next(tried, values, pending)

    def _next(
        self, tried: Sequence[Settings], values: Sequence[float], pending: Sequence[Settings]
    ) -> Settings | None:
        taken = {_key(settings) for settings in (*tried, *pending)}
        if start := next((start for start in self._starts if _key(start) not in taken), None):
            return start
        rng = self.rng(len(tried) + len(pending))
        if np.isfinite(values).sum() < 2:
            near = (
                self._mutated(self.space.nearest(self.space.baseline()), rng)
                for _ in range(100 * (len(tried) < 2))
            )
            offers = itertools.chain(near, (self.space.random(rng) for _ in range(1000)))
            return next((point for point in offers if _key(point) not in taken), None)
        order = np.argsort(values, kind="stable")
        if len(order) > MOST_REMEMBERED:
            order = np.r_[
                order[: MOST_REMEMBERED // 2],
                np.sort(order[MOST_REMEMBERED // 2 :])[-MOST_REMEMBERED // 2 :],
            ]
        seen = [self._remembered(settings) for settings in (*(tried[i] for i in order), *pending)]
        surrogate = Surrogate(seen, np.asarray(values)[order])
        parents = [self.space.nearest(tried[i]) for i in order[:PARENTS]] + self._starts
        best: list[tuple[float, Settings]] = []
        for round_ in range(ROUNDS * 10):
            points = [
                self._mutated(parents[int(len(parents) * rng.random() ** 2)], rng)
                for _ in range(CANDIDATES)
            ]
            points += [self.space.random(rng) for _ in range(0 if best else CANDIDATES // 3)]
            if points := [point for point in points if _key(point) not in taken]:
                promise = surrogate.promise([features_of(self.space, point) for point in points])
                best = sorted(
                    [*best, *zip(promise, points, strict=True)], key=lambda pair: -pair[0]
                )[:PARENTS]
                parents = [point for _, point in best]
            if best and round_ >= ROUNDS - 1:
                return best[0][1]
        return None

    def _mutated(self, parent: Settings, rng: np.random.Generator) -> Settings:
        """A few settings moved, mostly a little. The rate moves most often."""
        chances, moves = (
            iter(rng.random(4 * len(parent) + 64)),
            iter(rng.standard_normal(4 * len(parent) + 64)),
        )
        share, size = 2 / len(parent), rng.choice([0.05, 0.12, 0.3])

        def choose(name: str, knob: Knob) -> Value:
            held = name in parent and parent[name] in knob.domain
            value = (
                parent[name]
                if held
                else knob.domain.nearest(parent[name])
                if name in parent
                else knob.usual
            )
            if next(chances) > (
                0.6 if name.endswith("learning_rate") else share if name in parent else 0.5
            ):
                return value
            if isinstance(knob.domain, Choice):
                return knob.domain.at(rng.random())
            reach = size if name.endswith("learning_rate") else 2 * size
            return knob.domain.at(
                1 - abs(1 - abs(knob.domain.unit(value) + reach * next(moves)) % 2)
            )

        return self.space.draw(choose)

    def _remembered(self, settings: Settings) -> dict[object, float]:
        if (key := _key(settings)) not in self._known:
            self._known[key] = features_of(self.space, settings)
        return self._known[key]


def _key(settings: Settings) -> object:
    return frozenset(settings.items())
