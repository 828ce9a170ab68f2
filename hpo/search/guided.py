"""The default sampler: a short list of learned starting points, then a Gaussian process.

The process sees what a setting does rather than how it is spelled: the step that the weights really take, how far the
rate has fallen by the end, the total weight decay. So what one schedule or optimizer teaches serves the others.
"""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

import numpy as np
from threadpoolctl import ThreadpoolController

from hpo.config.blocks import family
from hpo.optim.reading import SPELLINGS
from hpo.search.samplers import Sampler
from hpo.search.surrogate import Surrogate
from hpo.space.block import MULTIPLIER, Block
from hpo.space.domains import Choice, Knob, Value
from hpo.space.part import Variant
from hpo.space.space import Settings, Space

PARENTS = 5
CANDIDATES = 60
ROUNDS = 3
MOST_REMEMBERED = 120

_FAMILIES = {
    "adam": -2.3,
    "momentum": -0.3,
    "rms_prop": -2.3,
    "adagrad": -1.0,
    "ftrl": -1.0,
    "lion": -3.3,
    "adadelta": 0.3,
}
"""For each, the log10 of a step size that is usually about right. It lines the families up with each other."""
_REACH = {"initial_accumulator_value": 0.6, MULTIPLIER: 0.6, "epsilon": 1.0, "l1_reg": 0.8, "l2_reg": 1.5}
"""How much of a setting's range must be crossed for the result to change a lot. The rest matter little."""
_SUMMED_UP = ("learning_rate", "weight_decay", "optimizer", "schedule", "final_ratio", "hold", "power", "drops")
_KINDS = {
    "natural_exp_decay": "exponential_decay",
    "default": "inverse_time_decay",
    "piecewise_constant_decay": "manual_step",
    **dict.fromkeys(
        ("cosine", "cosine_decay_restarts", "linear_cosine_decay", "noisy_linear_cosine_decay"), "cosine_decay"
    ),
    **dict.fromkeys(("polynomial_decay", "poly_epoch_decay", "linear", "bert"), "poly_decay"),
}
"""Schedules that have the shape of another."""


class Guided(Sampler):
    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._starts = list(self._portfolio())
        self._known: dict[object, dict[object, float]] = {}
        self._threads = ThreadpoolController()

    def ask(self, tried: Sequence[Settings], values: Sequence[float], pending: Sequence[Settings]) -> Settings | None:
        # Trials hold every core, and BLAS threads that wait for each other there are several times slower than one.
        with self._threads.limit(limits=1, user_api="blas"):
            return self._next(tried, values, pending)

    def _next(self, tried: Sequence[Settings], values: Sequence[float], pending: Sequence[Settings]) -> Settings | None:
        taken = {_key(settings) for settings in (*tried, *pending)}
        if start := next((start for start in self._starts if _key(start) not in taken), None):
            return start
        rng = self.rng(len(tried) + len(pending))
        if np.isfinite(values).sum() < 2:
            near = (
                self._mutated(self.space.nearest(self.space.baseline()), rng) for _ in range(100 * (len(tried) < 2))
            )
            offers = itertools.chain(near, (self.space.random(rng) for _ in range(1000)))
            return next((point for point in offers if _key(point) not in taken), None)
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
        blocks = [block for block in self.space.blocks if isinstance(block, Block)]
        for start in lists["embeddings" if self.space.embeddings else "dense"]:
            wanted = {b.prefix + name: value for b in blocks for name, value in self._spelled(start, b).items()}
            if wanted:
                yield self.space.nearest(wanted)

    def _spelled(self, start: Settings, block: Block) -> Settings:
        """A start, which is in EasyRec's terms with its weight decay summed over the run, in the block's own."""
        kin = [variant for variant in block.knobs if family(variant[0]) == family(start["optimizer"])]
        if not kin:
            return {}

        def likeness(variant: Variant) -> tuple[bool, ...]:
            decays = ("weight_decay" in block.knobs[variant]) == ("weight_decay" in start)
            return variant[0] == start["optimizer"], decays, _kind(variant[1]) == _kind(start["schedule"])

        optimizer, schedule = max(kin, key=likeness)
        plain = {SPELLINGS.get(name, name): value for name, value in start.items()}
        own = {
            name: plain[key] for name in block.knobs[optimizer, schedule] if (key := SPELLINGS.get(name, name)) in plain
        }
        own |= {"optimizer": optimizer, "schedule": schedule}
        return own | {"weight_decay": start.get("weight_decay", 0) / _decay_reach(own, block, self.space.steps)}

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
            return knob.domain.at(1 - abs(1 - abs(knob.domain.unit(value) + reach * next(moves)) % 2))

        return self.space.draw(choose)

    def _remembered(self, settings: Settings) -> dict[object, float]:
        if (key := _key(settings)) not in self._known:
            self._known[key] = self._features(settings)
        return self._known[key]

    def _features(self, settings: Settings) -> dict[object, float]:
        """Coordinates in which a distance of 1 changes the result a lot. One that is absent is 0."""
        features: dict[object, float] = {}
        plain = {name: (field.knob, settings[name]) for name, field in self.space.fields.items()}
        for block in self.space.blocks:
            own = block.own(settings)
            knobs = block.knobs.get(block.variant(own), {})
            if not isinstance(block, Block):
                features |= {(block.prefix, answer): 0.6 for answer in block.variant(own)}
                plain |= {knob.name: (knob, own[name]) for name, knob in knobs.items()}
                continue
            found = _block_features(own, block, self.space.steps)
            for name, knob in knobs.items():
                if name not in _SUMMED_UP:
                    reach = _REACH.get(SPELLINGS.get(name, name), 1.0 if knob.is_given else 2.5)
                    found[name] = (knob.domain.unit(own[name]) - knob.domain.unit(knob.usual)) / reach
            features |= {(block.prefix, name): value for name, value in found.items()}
        for name, (knob, value) in plain.items():
            if isinstance(value, str):
                features[name, value] = 0.5 * (value != knob.usual)
            else:
                reach = 0.3 if name.endswith("learning_rate") else 0.6 if knob.is_given else 1.5
                features[name] = (knob.domain.unit(value) - knob.domain.unit(knob.usual)) / reach
        return features


def _block_features(own: Mapping[str, Value], block: Block, steps: int) -> dict[str, float]:
    optimizer, kin = own["optimizer"], str(family(own["optimizer"]))
    mean, last = _mean_and_last_rate(own, steps)
    momentum = own.get("momentum_optimizer_value", own.get("momentum", 0))
    step = own["learning_rate"] * math.sqrt(mean) / max(1 - momentum, 1e-4)
    return {
        kin: 0.7,
        "unusual": 0.3 * (kin == "adam" and optimizer not in ("adam", "adamw")),
        own["schedule"]: 0.1,
        "step": math.log10(max(step, 1e-12)) - _FAMILIES[kin],
        "mean": mean / 2,
        "last": math.log10(max(last, 0.01)) / 2.5,
        "total decay": math.log10(1 + 3 * own.get("weight_decay", 0) * _decay_reach(own, block, steps)) / 1.5,
    }


def _decay_reach(own: Mapping[str, Value], block: Block, steps: int) -> float:
    """What a weight decay of 1 sums to over the run."""
    if block.schema == "easyrec":
        return steps
    return float(steps * own["learning_rate"] * _mean_and_last_rate(own, steps)[0])


def _kind(schedule: str) -> str:
    return _KINDS.get(schedule, schedule)


def _mean_and_last_rate(own: Mapping[str, Value], steps: int) -> tuple[float, float]:
    """As shares of the peak. Worked out from the shape, since a table of rates for each candidate would be slow."""
    ratio, hold = min(max(own.get("final_ratio", 1e-6), 1e-6), 0.999), min(own.get("hold", 0.0), 1.0)
    match _kind(own["schedule"]):
        case "exponential_decay":
            return (ratio - 1) / math.log(ratio), ratio
        case "inverse_time_decay":
            return math.log(ratio) * ratio / (ratio - 1), ratio
        case "manual_step":
            return hold + (1 - hold) * (0.5 + 0.3 * math.sqrt(ratio) + 0.2 * ratio), ratio
        case "cosine_decay":
            return (1 + hold) / (2 + 0.5 * own.get("drops", 0)), 0.0
        case "poly_decay":
            return ratio + (1 - ratio) / (1 + own.get("power", 1.0)), ratio
        case "transformer":
            last = math.sqrt(max(own.get("warmup", 0.0), 1 / steps))
            return last * (2 - 1.5 * last), last
    return 1.0, 1.0


def _key(settings: Settings) -> object:
    return frozenset(settings.items())
