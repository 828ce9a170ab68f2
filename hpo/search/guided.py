"""The default sampler: a short list of learned starting points, then a Gaussian process.

The process sees what a setting does rather than how it is spelled: the step that the weights really take, how far the
rate has fallen by the end, the total weight decay. So what one schedule or optimizer teaches serves the others.
"""

import json
import math
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np

from hpo.search.samplers import Sampler
from hpo.search.surrogate import Surrogate
from hpo.space import roles
from hpo.space.block import MULTIPLIER
from hpo.space.domains import Choice, Knob, Value
from hpo.space.space import Settings, Space

PARENTS = 5
CANDIDATES = 60
ROUNDS = 3
MOST_REMEMBERED = 120

_FAMILIES = {"adam": -2.3, "momentum": -0.3, "rms_prop": -2.3, "adagrad": -1.0, "ftrl": -1.0}
"""For each, the log10 of a step size that is usually about right. It lines the families up with each other."""
_REACH = {"initial_accumulator_value": 0.6, MULTIPLIER: 0.6, "epsilon": 1.0, "l1_reg": 0.8, "l2_reg": 1.5}
"""How much of a setting's range must be crossed for the result to change a lot. The rest matter little."""
_SUMMED_UP = ("learning_rate", "weight_decay", "optimizer", "schedule", "final_ratio", "hold", "power", "drops")


class Guided(Sampler):
    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._starts = list(self._portfolio())
        self._known: dict[object, dict[object, float]] = {}

    def ask(self, tried: Sequence[Settings], values: Sequence[float], pending: Sequence[Settings]) -> Settings | None:
        taken = {_key(settings) for settings in (*tried, *pending)}
        if start := next((start for start in self._starts if _key(start) not in taken), None):
            return start
        rng = self.rng(len(tried) + len(pending))
        if np.isfinite(values).sum() < 2:
            return next((point for _ in range(1000) if _key(point := self.space.random(rng)) not in taken), None)
        order = np.argsort(values, kind="stable")
        if len(order) > MOST_REMEMBERED:
            order = np.r_[
                order[: MOST_REMEMBERED // 2], np.sort(order[MOST_REMEMBERED // 2 :])[-MOST_REMEMBERED // 2 :]
            ]
        seen = [self._remembered(settings) for settings in (*(tried[i] for i in order), *pending)]
        surrogate = Surrogate(seen, np.asarray(values)[order])
        parents = [self.space.nearest(tried[i]) for i in order[:PARENTS]] + self._starts
        best: list[tuple[float, Settings]] = []
        for round_ in range(ROUNDS * 10):
            points = [self._mutated(parents[int(len(parents) * rng.random() ** 2)], rng) for _ in range(CANDIDATES)]
            points += [self.space.random(rng) for _ in range(0 if best else CANDIDATES // 3)]
            if points := [point for point in points if _key(point) not in taken]:
                promise = surrogate.promise([self._features(point) for point in points])
                best = sorted([*best, *zip(promise, points, strict=True)], key=lambda pair: -pair[0])[:PARENTS]
                parents = [point for _, point in best]
            if best and round_ >= ROUNDS - 1:
                return best[0][1]
        return None

    def _portfolio(self) -> Iterator[Settings]:
        lists = json.loads(resources.files("hpo.search").joinpath("portfolio.json").read_text())
        blocks = self.space.blocks.values()
        for start in lists["embeddings" if self.space.embeddings else "dense"]:
            wanted: Settings = {}
            for block in blocks:
                kin = [name for name, _ in block.knobs if roles.family(name) == roles.family(start["optimizer"])]
                if kin:
                    own = start | {"optimizer": start["optimizer"] if start["optimizer"] in kin else kin[0]}
                    own["weight_decay"] = start.get("weight_decay", 0) / self.space.steps
                    wanted |= {block.prefix + name: value for name, value in own.items()}
            if wanted:
                yield self.space.nearest(wanted)

    def _mutated(self, parent: Settings, rng: np.random.Generator) -> Settings:
        """A few settings moved, mostly a little. The rate moves most often."""
        chances, moves = iter(rng.random(4 * len(parent) + 64)), iter(rng.standard_normal(4 * len(parent) + 64))
        share, size = 2 / len(parent), rng.choice([0.05, 0.12, 0.3])

        def choose(name: str, knob: Knob) -> Value:
            held = name in parent and parent[name] in knob.domain
            value = parent[name] if held else knob.domain.nearest(parent[name]) if name in parent else knob.usual
            if next(chances) > (0.6 if name.endswith("learning_rate") else share if name in parent else 0.5):
                return value
            if isinstance(knob.domain, Choice):
                return knob.domain.at(rng.random())
            reach = size if name.endswith("learning_rate") else 2 * size
            return knob.domain.at(min(max(knob.domain.unit(value) + reach * next(moves), 0), 1))

        return self.space.draw(choose)

    def _remembered(self, settings: Settings) -> dict[object, float]:
        if (key := _key(settings)) not in self._known:
            self._known[key] = self._features(settings)
        return self._known[key]

    def _features(self, settings: Settings) -> dict[object, float]:
        """Coordinates in which a distance of 1 changes the result a lot. One that is absent is 0."""
        features: dict[object, float] = {}
        for block in self.space.blocks.values():
            own = settings if not block.prefix else {k.removeprefix(block.prefix): v for k, v in settings.items()}
            found = _block_features(own, self.space.steps)
            for name, knob in block.knobs.get((own["optimizer"], own["schedule"]), {}).items():
                if name not in _SUMMED_UP:
                    reach = _REACH.get(name, 1.0 if knob.is_given else 2.5)
                    found[name] = (knob.domain.unit(own[name]) - knob.domain.unit(knob.usual)) / reach
            features |= {(block.prefix, name): value for name, value in found.items()}
        for name, field in self.space.fields.items():
            if isinstance(settings[name], str):
                features[name, settings[name]] = 0.7
            else:
                features[name] = field.knob.domain.unit(settings[name]) / 0.6
        return features


def _block_features(own: Settings, steps: int) -> dict[str, float]:
    optimizer, family = own["optimizer"], roles.family(own["optimizer"])
    mean, last = _mean_and_last_rate(own, steps)
    step = own["learning_rate"] * math.sqrt(mean) / max(1 - own.get("momentum_optimizer_value", 0), 1e-4)
    return {
        family: 0.7,
        "lazy": 0.3 * (family == "adam" and optimizer not in ("adam", "adamw")),
        own["schedule"]: 0.1,
        "step": (math.log10(max(step, 1e-12)) - _FAMILIES[family]) / 1.0,
        "mean": mean / 2,
        "last": math.log10(max(last, 0.01)) / 2.5,
        "decay": math.log10(1 + 3 * own.get("weight_decay", 0) * steps) / 1.5,
    }


def _mean_and_last_rate(own: dict[str, Any], steps: int) -> tuple[float, float]:
    """As shares of the peak. Worked out from the shape, since a table of rates for each candidate would be slow."""
    ratio, hold = min(max(own.get("final_ratio", 1.0), 1e-6), 0.999), min(own.get("hold", 0.0), 1.0)
    match own["schedule"]:
        case "exponential_decay":
            return (ratio - 1) / math.log(ratio), ratio
        case "manual_step":
            return hold + (1 - hold) * (0.5 + 0.3 * math.sqrt(ratio) + 0.2 * ratio), ratio
        case "cosine_decay":
            return (1 + hold) / 2, 0.0
        case "poly_decay":
            return ratio + (1 - ratio) / (1 + own.get("power", 1.0)), ratio
        case "transformer":
            last = math.sqrt(max(own.get("warmup", 0.0), 1 / steps))
            return last * (2 - 1.5 * last), last
    return 1.0, 1.0


def _key(settings: Settings) -> object:
    return frozenset(settings.items())
