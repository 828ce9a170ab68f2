"""What to try next. A draw depends only on the seed, the trial's number and the trials that it is shown."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import optuna

from hpo.space.domains import Choice, Knob
from hpo.space.params import params_of
from hpo.space.space import Settings, Space

GRID_POINTS = 5


class Sampler(ABC):
    learns = True
    """Whether its draws depend on earlier results, so that a trial must wait for them."""

    def __init__(self, space: Space, seed: int) -> None:
        self.space, self.seed = space, seed

    @abstractmethod
    def ask(
        self, tried: Sequence[Settings], values: Sequence[float], pending: Sequence[Settings]
    ) -> Settings | None:
        """`values` go with `tried`: lower is better, and inf for a trial that diverged. None when nothing is left."""

    def rng(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, number])


class Random(Sampler):
    learns = False

    def ask(
        self, tried: Sequence[Settings], values: Sequence[float], pending: Sequence[Settings]
    ) -> Settings:
        return self.space.random(self.rng(len(tried) + len(pending)))


class Grid(Sampler):
    """Varies what `search` names, a range at five points. All else keeps the baseline's value, or a usual one."""

    learns = False

    def ask(
        self, tried: Sequence[Settings], values: Sequence[float], pending: Sequence[Settings]
    ) -> Settings | None:
        taken = {frozenset(settings.items()) for settings in (*tried, *pending)}
        return next(
            (point for point in self._points([]) if frozenset(point.items()) not in taken), None
        )

    def _points(self, answers: list[Any]) -> Iterator[Settings]:
        """Every point whose first settings are `answers`."""
        given, open_knobs = iter(answers), []

        def choose(_: str, knob: Knob) -> Any:
            for answer in itertools.islice(given, 1):
                return answer
            open_knobs.append(knob)
            return knob.usual

        point = self.space.draw(choose)
        if not open_knobs:
            yield point
            return
        for value in _grid_values(open_knobs[0]):
            yield from self._points([*answers, value])


def _grid_values(knob: Knob) -> Sequence[Any]:
    if not knob.is_given:
        return [knob.usual]
    if isinstance(knob.domain, Choice):
        return knob.domain.values
    return list(dict.fromkeys(knob.domain.at(i / (GRID_POINTS - 1)) for i in range(GRID_POINTS)))


class Tpe(Sampler):
    """Optuna's TPE, as it comes. A diverged trial is told as the worst value: TPE would ignore it as a failure."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._params: dict[object, tuple[dict[str, Any], dict[str, Any]]] = {}

    def ask(
        self, tried: Sequence[Settings], values: Sequence[float], pending: Sequence[Settings]
    ) -> Settings:
        sampler = optuna.samplers.TPESampler(
            seed=int(self.rng(len(tried) + len(pending)).integers(2**31))
        )
        study = optuna.create_study(sampler=sampler)
        for settings, value in zip(tried, values, strict=True):
            if (key := frozenset(settings.items())) not in self._params:
                self._params[key] = params_of(self.space, settings)
            params, distributions = self._params[key]
            study.add_trial(
                optuna.trial.create_trial(value=value, params=params, distributions=distributions)
            )
        trial = study.ask()
        return self.space.draw(lambda _, knob: knob.domain.suggest(trial, knob.name))
