"""The search alone, on our engine and space: python benchmarks/search.py

It counts the training steps that the default sampler and stopping need to reach what Optuna's TPE
finds in 60 whole trials. The workloads are the race's, at a tenth of their length. The starting
configs were not learned from them.
"""

import contextlib
import math
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from lab import Lab
from sides import CORES
from workloads import RACE

from hpo.execute.coordinator import Observer
from hpo.search.samplers import Tpe

SEEDS = range(3)
RIVALS_TRIALS = 60


def steps_of(outcome):
    return outcome.curve[-1][0] if outcome.curve else 0


def rival(lab, seed):
    """The best loss of plain TPE, and the steps that it took. It sees each result at once."""
    sampler = Tpe(lab.space, seed)
    tried, losses, steps = [], [], 0
    for _ in range(RIVALS_TRIALS):
        settings = sampler.ask(tried, losses, []) if tried else lab.space.baseline()
        outcome = lab.train(lab.space.config(settings) if tried else lab.space.base, seed)
        tried.append(settings)
        losses.append(math.inf if outcome.value is None else outcome.value)
        steps += steps_of(outcome)
    return min(losses), steps


class Decided(Exception):
    """Ends a search that has reached its goal, or has used up its steps."""


class Race(Observer):
    """Counts a search's steps until it reaches a loss."""

    def __init__(self, goal, most_steps):
        self._goal, self._most_steps = goal, most_steps
        self._steps = 0
        self.share = math.inf

    def after_recording(self, job, review):
        self._steps += steps_of(review.outcome)
        loss = review.outcome.value
        if loss is not None and loss <= self._goal:
            self.share = self._steps / self._most_steps
            raise Decided
        if self._steps >= self._most_steps:
            raise Decided


def share(lab, seed):
    """Our share of TPE's steps. It is infinite where all of them were not enough."""
    race = Race(*rival(lab, seed))
    with contextlib.suppress(Decided):
        lab.search(seed, race, trials=1000)
    return race.share


if __name__ == "__main__":
    labs = {name: Lab(name, RACE[name].steps // 10) for name in sys.argv[1:] or RACE}
    every_share = []
    with ThreadPoolExecutor(CORES) as pool:
        futures = {
            name: [pool.submit(share, lab, seed) for seed in SEEDS] for name, lab in labs.items()
        }
        for name, own in futures.items():
            shares = [future.result() for future in own]
            every_share += shares
            by_seed = " ".join(f"{each:.2f}" for each in shares)
            median = statistics.median(shares)
            print(f"{name}: {median:.2f} of the steps; by seed {by_seed}", flush=True)
    print(f"Median of all runs: {statistics.median(every_share):.2f}")
