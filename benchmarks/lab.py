"""The engine in this process, for what is not timed as a whole.

That is judging winners, learning the starting configs, and counting the steps that a search needs.
"""

import dataclasses
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import optuna
from sides import CORES, space_file
from workloads import TASKS, workload

import hpo
from hpo.execute.coordinator import Observer
from hpo.execute.process import engine_environment
from hpo.execute.simulation import SimulatedWorkers, simulate
from hpo.job import Job, Outcome
from hpo.optim.lowering import plan_of
from hpo.space.file import SpaceFile

# The back end reads its flags as it is imported.
os.environ.update(engine_environment(fills_machine=True))

from hpo.engine.backend import backend
from hpo.engine.training import Engine

backend.use_cores(CORES)
optuna.logging.set_verbosity(optuna.logging.WARNING)


class Lab:
    """One of the benchmarks' workloads, with its engine and its search space."""

    def __init__(self, name, steps=None, judged=False, **keys):
        """A judged lab scores on all of the test rows, which neither side's search sees."""
        given = workload(name)
        if judged:
            given = dataclasses.replace(given, validation=TASKS[name].split()[2])
        self._name, self._keys = name, keys
        self.steps = steps or TASKS[name].steps
        self.trainer = Engine(given, None, 0, print)
        if judged:
            validation = self.trainer.feed.validation
            validation.search.extend(validation.holdout)
        self.space = self.space_with()

    def space_with(self, **keys):
        """The lab's space, with further keys in its space file."""
        has_embeddings = any(kind != "dense" for kind in self.trainer.network.kinds)
        with tempfile.TemporaryDirectory() as folder:
            path = space_file(folder, self._name, self.steps, **self._keys | keys)
            return hpo.Space(SpaceFile(path), has_embeddings)

    def run(self, job) -> Outcome:
        (outcome,) = self.trainer.train([job], lambda *_: None)
        return outcome

    def train(self, config, seed) -> Outcome:
        return self.run(Job("", "", plan_of(config, self.steps), self.steps, seed, Path()))

    def losses(self, runs):
        """The loss of each pair of a config and a seed. It is None where one diverged."""
        with ThreadPoolExecutor(CORES) as pool:
            return [outcome.value for outcome in pool.map(lambda run: self.train(*run), runs)]

    def search(self, seed, observer=None, **keys):
        """Runs the product's own search, one trial at a time and with no verdict."""
        space = self.space_with(confirm=False, **keys)
        return simulate(space, SimulatedWorkers(self.run), seed, observer=observer or Observer())
