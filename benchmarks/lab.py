"""The engine in this process, for what is not timed as a whole: judging winners, and learning the portfolio."""

import dataclasses
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import optuna
from sides import CORES, space_file
from workloads import TASKS, workload

import hpo
from hpo.execute.coordinator import SAMPLERS
from hpo.execute.process import engine_environment
from hpo.job import Job, Outcome
from hpo.optim.lowering import plan_of
from hpo.search import pacing, stopping
from hpo.search.records import Record
from hpo.space.file import SpaceFile

os.environ.update(engine_environment(fills_machine=True))

from hpo.engine.backend import backend
from hpo.engine.training import Engine

backend.use_cores(CORES)
optuna.logging.set_verbosity(optuna.logging.WARNING)


class Lab:
    def __init__(self, name, steps=None, judged=False, **keys):
        """A judged lab scores on all of the test rows, which neither side's search sees."""
        given = workload(name)
        given = dataclasses.replace(given, validation=TASKS[name].split()[2]) if judged else given
        self.steps, self.trainer = steps or TASKS[name].steps, Engine(given, None, 0, print)
        if judged:
            validation = self.trainer.feed.validation
            validation.search.extend(validation.holdout)
        with tempfile.TemporaryDirectory() as folder:
            embeddings = any(kind != "dense" for kind in self.trainer.network.kinds)
            self.space = hpo.Space(
                SpaceFile(space_file(folder, name, self.steps, **keys)), embeddings
            )

    def train(self, config, seed, **options) -> Outcome:
        job = Job("", "", plan_of(config, self.steps), self.steps, seed, Path(), **options)
        return self.trainer.train([job], lambda *_: None)[0]

    def losses(self, runs):
        """Of pairs of a config and a seed. None where one diverged."""
        with ThreadPoolExecutor(CORES) as pool:
            return [outcome.value for outcome in pool.map(lambda run: self.train(*run), runs)]

    def search(self, sampler, stops, seed, trials):
        """One trial at a time, as a command is searched. Yields the steps spent so far, and the best trial."""
        asker, records, spent = SAMPLERS[sampler](self.space, seed), [], 0
        for number in range(trials):
            # The rival's TPE sees every result. Ours sees those that the coordinator would show it.
            history = (
                records[: max(number - pacing.lag(number) + 1, 1)] if sampler == "auto" else records
            )
            tried, pending = (
                [r.settings for r in part] for part in (history, records[len(history) :])
            )
            values = stopping.likely_values(history, 1)
            settings = asker.ask(tried, values, pending) if records else self.space.baseline()
            config = self.space.config(settings) if records else self.space.base
            rates = stopping.rate_shares(plan_of(config), self.steps)
            limits = {"limits": stopping.limits(rates, history, self.steps, 1)} if stops else {}
            outcome = self.train(config, seed, **limits)
            records.append(Record(number, settings, [], rates, outcome))
            spent += outcome.curve[-1][0] if outcome.curve else 0
            yield (
                spent,
                min((r for r in records if r.value is not None), key=lambda record: record.value),
            )
