"""The engine in this process, for what is not timed as a whole.

That is judging winners, learning the starting configs, and counting the steps that a search needs.
"""

import copy
import dataclasses
import math
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import optuna
from sides import CORES, space_file
from workloads import TASKS, workload

import hpo
from hpo.execute.process import FAST_CONVOLUTIONS, engine_environment
from hpo.execute.simulation import SimulatedWorkers, simulate
from hpo.job import Job, Outcome
from hpo.optim.lowering import plan_of
from hpo.search.records import winner_number
from hpo.space.file import SpaceFile

# The back end reads its flags as it is imported.
os.environ.update(engine_environment(fills_machine=True) | FAST_CONVOLUTIONS)

from hpo.engine.backend import backend
from hpo.engine.scoring import scorer_of
from hpo.engine.training import Engine
from hpo.engine.validation import validation_of

backend.use_cores(CORES)
optuna.logging.set_verbosity(optuna.logging.WARNING)


FRESH_SEEDS = range(101, 110)


class Study(NamedTuple):
    """A finished study: its history, its winner, and the steps of all its runs together."""

    journal: object
    winner: hpo.Config
    steps: int


class Lab:
    """One of the benchmarks' workloads, with its engine and its search space."""

    def __init__(self, name, steps=None, as_a_command=False, rows=slice(None), **keys):
        """Builds the engine.

        Args:
            as_a_command: Whether every run is scored on all validation rows, as a command's is.
            rows: The training rows to use.
            keys: Further keys of the space file.
        """
        given = workload(name)
        given = dataclasses.replace(given, train=tuple(part[rows] for part in given.train))
        self.name, self._keys, self._as_a_command = name, keys, as_a_command
        self.steps = steps or TASKS[name].steps
        self.trainer = Engine(given, None, 0, print)
        self.judge = self._scoring_on(TASKS[name].split()[2])
        if as_a_command:
            self.trainer = self._scoring_on(given.validation)
        self._outcomes = {}
        self.space = self.space_with()

    def _scoring_on(self, rows):
        """An engine that shares the trainer's compiled code, and scores on all of these rows."""
        halves = validation_of(rows, TASKS[self.name].batch_size)
        whole = dataclasses.replace(halves, search=halves.search + halves.holdout, holdout=[])
        engine = copy.copy(self.trainer)
        engine.scorer = scorer_of(engine.network, whole, None, engine.native_mode)
        return engine

    def space_with(self, **keys):
        """The lab's space, with further keys in its space file."""
        has_embeddings = any(kind != "dense" for kind in self.trainer.network.kinds)
        with tempfile.TemporaryDirectory() as folder:
            path = space_file(folder, self.name, self.steps, **self._keys | keys)
            return hpo.Space(SpaceFile(path), has_embeddings)

    def run(self, job, engine=None) -> Outcome:
        if self._as_a_command:
            job = dataclasses.replace(job, holdout=False, row_share=1.0)
        (outcome,) = (engine or self.trainer).train([job], lambda *_: None)
        return dataclasses.replace(outcome, on_all_rows=None) if self._as_a_command else outcome

    def run_once(self, job, engine=None) -> Outcome:
        """As `run`. Training repeats, so a job that was seen before is not made again."""
        key = (engine, job.text, job.steps, job.seed, job.holdout, repr(job.limits))
        if key not in self._outcomes:
            self._outcomes[key] = self.run(job, engine)
        return self._outcomes[key]

    def job(self, config, seed):
        return Job("", config.text, plan_of(config, self.steps), self.steps, seed, Path())

    def train(self, config, seed) -> Outcome:
        return self.run(self.job(config, seed))

    def losses(self, runs, engine=None):
        """The loss of each pair of a config and a seed. It is None where one diverged."""
        with ThreadPoolExecutor(CORES) as pool:
            outcomes = pool.map(lambda run: self.run_once(self.job(*run), engine), runs)
            return [outcome.value for outcome in outcomes]

    def test_losses(self, config, seeds=FRESH_SEEDS):
        """A config's loss for each fresh seed, on the test rows, which no search sees."""
        return self.losses([(config, seed) for seed in seeds], self.judge)

    def test_loss(self, config, seeds=FRESH_SEEDS):
        return statistics.mean(loss or math.inf for loss in self.test_losses(config, seeds))

    def study(self, seed, lessons=(), **keys):
        """Runs the product's own search and verdict, one run at a time."""
        space = self.space_with(**keys)
        steps = []

        def counting(job):
            outcome = self.run_once(job)
            steps.append(steps_of(outcome))
            return outcome

        journal = simulate(space, SimulatedWorkers(counting), seed, lessons=lessons)
        number = winner_number(journal.confirmation)
        winner = journal.ranked()[0] if number is None else journal.records[number]
        return Study(journal, space.base.changed(winner.changes), sum(steps))


def steps_of(outcome):
    return outcome.curve[-1][0] if outcome.curve else 0
