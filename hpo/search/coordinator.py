"""Runs a study: asks for trials, hands them to the workers, records what comes back, and then confirms."""

import dataclasses
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from hpo.errors import RunError
from hpo.job import LOG, Job, Limits, Outcome
from hpo.optim.lowering import plan_of
from hpo.optim.rescale import rescaled
from hpo.runners import outside
from hpo.search import findings, samplers, stopping
from hpo.search.confirm import Budget, Rerun, confirm
from hpo.search.guided import Guided
from hpo.search.pool import Pool
from hpo.space.params import params_of
from hpo.space.space import Space
from hpo.study.results import Results
from hpo.study.store import TRIALS, Record, Store

MOST_FAILURES = 3
"""In a row. More than that is a broken setup, not a bad config."""

SAMPLERS: dict[str, Callable[[Space, int], samplers.Sampler]] = {
    "auto": Guided,
    "tpe": samplers.Tpe,
    "random": samplers.Random,
    "grid": samplers.Grid,
}


class Watcher(Protocol):
    def say(self, text: str) -> None: ...
    def phase(self, title: str, done: int, total: int) -> None: ...
    def point(self, name: str, step: int, value: float) -> None: ...
    def finished(self, title: str, record: Record, outcome: Outcome, best: Record | None) -> None: ...


class Coordinator:
    def __init__(self, space: Space, store: Store, pool: Pool, watcher: Watcher, deadline: float | None) -> None:
        self._space, self._store, self._pool, self._watcher, self._deadline = space, store, pool, watcher, deadline
        self._spec, self._setup = space.file.spec, store.setup
        assert self._spec.train
        self._train = self._spec.train
        self._steps = self._spec.proxy_steps or space.steps
        self._sampler = SAMPLERS[self._spec.sampler](space, self._setup.seed)
        self._failures = 0
        self._cleared: set[int] = set()

    @property
    def _window(self) -> int:
        """Fewer than the workers could take, where that would leave the sampler too little to learn from."""
        return min(self._pool.window, max(2 * self._pool.slots, self._spec.trials // 3))

    def run(self) -> None:
        store = self._store
        self._search()
        if not store.ranked():
            raise RunError(
                "every trial diverged or failed; see opt-hpo show. Lower the rates, or check the data."
                if store.finished
                else "no trial finished within the timeout. Raise it, and run again."
            )
        wanted = self._spec.confirm
        if wanted and not Results(store).test and store.records[0].outcome:
            verdict = confirm(store, Budget.of(len(store.finished), wanted), self._rerun)
            if verdict and self._spec.times_steps and verdict["verdict"] == "inconclusive":
                verdict["verdict"] = "keep_baseline"
            if verdict:
                store.remember("verdict", verdict)
            else:
                self._watcher.say("The timeout left no time to confirm the winner. Run again to do so.")
        found = {"mattered": findings.mattered(self._space, store.finished, self._setup.sign)}
        edges = findings.edges(self._space, Results(store).trial(None))
        store.remember("findings", {**found, "edges": edges, "trials": len(store.finished)})

    def _search(self) -> None:
        records = self._store.records
        interrupted = [record for record in records[: self._spec.trials] if not record.outcome]
        running: set[int] = set()
        exhausted = False
        self._watcher.phase("Searching", len(self._store.finished), max(self._spec.trials, len(self._store.finished)))
        while True:
            jobs = []
            while not exhausted and self._has_time(len(running)):
                number = interrupted[0].number if interrupted else len(records)
                if number >= self._spec.trials or (history := self._history(number, running)) is None:
                    break
                job = self._job_again(interrupted.pop(0), history) if interrupted else self._new_job(history)
                if exhausted := job is None:
                    self._watcher.say("Every config of the space has been tried.")
                else:
                    jobs.append(job)
                    running.add(number)
                # The engine's jobs go together, to be stacked. No other worker waits for the next one to be asked for.
                if not self._train.on_engine:
                    self._pool.submit(jobs)
                    jobs = []
            self._pool.submit(jobs)
            if not running or not (outcomes := self._pool.finished(self._deadline)):
                return
            for name, outcome in outcomes.items():
                running.remove(int(name))
                self._store.finish(int(name), outcome)
                self._watcher.finished(
                    f"trial {name}", records[int(name)], outcome, next(iter(self._store.ranked()), None)
                )
            self._clear_checkpoints()
            for name, outcome in outcomes.items():
                self._require_working(name, outcome)

    def _history(self, number: int, running: set[int]) -> list[Record] | None:
        """The results that trial `number` may depend on, or None if it must wait.

        On the engine they are those a fixed lag behind it, whatever else has finished, so that a seed repeats.
        """
        if not self._train.on_engine:
            return self._store.finished if len(running) < self._window else None
        history = self._store.records[: max(number - self._window + 1, 0)]
        return history if all(record.outcome for record in history) else None

    def _new_job(self, history: list[Record]) -> Job | None:
        records, space = self._store.records, self._space
        shown = {record.number for record in history}
        pending = [record.settings for record in records if record.number not in shown]
        values = stopping.likely_values(history, self._setup.sign)
        settings = self._sampler.ask([r.settings for r in history], values, pending) if records else space.baseline()
        if settings is None:
            return None
        record = Record(len(records), settings, space.changes(settings) if records else [], [])
        job = self._job_again(record, history)
        self._store.add(record, *params_of(space, settings))
        return job

    def _job_again(self, record: Record, history: list[Record]) -> Job:
        job = self._job(str(record.number), record, self._steps, self._setup.seed)
        record.rates = stopping.rate_shares(job.plan, self._steps)
        if self._spec.stopping == "none" or record.number == 0 or not self._steps:
            return job
        return dataclasses.replace(job, limits=stopping.limits(record.rates, history, self._steps, self._setup.sign))

    def _job(self, name: str, record: Record, steps: int, seed: int, unseen: bool = False) -> Job:
        config = rescaled(self._space.base.changed(record.changes), self._space.steps, steps)
        with self._space.file.at("search"):
            plan = plan_of(config, steps) if config.is_trainable else None
        return Job(name, config.text, plan, steps, seed, self._dir(name), Limits(), unseen)

    def _dir(self, name: str) -> Path:
        return self._store.folder.resolve() / TRIALS / name

    def _has_time(self, running: int) -> bool:
        """Whether one more trial, and the confirmation after it, would end before the deadline."""
        times = [record.outcome.seconds for record in self._store.ranked() if record.outcome]
        if self._deadline is None or not times:
            return self._deadline is None or time.monotonic() < self._deadline
        # The first trials also pay for compiling.
        seconds, slots = statistics.median_low(times) * 1.2, self._pool.slots
        reserve = 0.0
        if self._spec.confirm and self._spec.timeout:
            runs = Budget.of(len(self._store.records) + 1, self._spec.confirm).runs
            reserve = (runs / slots + 1) * seconds * (self._space.steps or 1) / (self._steps or 1) + 0.5
            reserve += 1.5 * self._train.on_engine
            # Where confirming would take most of the time, searching is the better use of it.
            reserve *= reserve < 0.6 * self._spec.timeout
        return time.monotonic() + (running // slots + 1) * seconds + reserve < self._deadline

    def _rerun(self, reruns: Sequence[Rerun]) -> list[Outcome] | None:
        store = self._store
        left = {rerun.name: rerun for rerun in reruns if not store.rerun(rerun.name)}
        title = "Testing the winner" if reruns[0].unseen else "Re-running the best"
        self._watcher.phase(title, len(reruns) - len(left), len(reruns))
        self._pool.submit([self._job(n, r.record, self._space.steps, r.seed, r.unseen) for n, r in left.items()])
        while left:
            if not (outcomes := self._pool.finished(self._deadline)):
                return None
            for name, outcome in outcomes.items():
                rerun = left.pop(name)
                # A crash says nothing about the baseline, and must not count as a win over it.
                if rerun.record.number == 0:
                    self._require_working(name, outcome)
                store.add_rerun(name, outcome)
                self._clear(name)
                self._watcher.finished(f"trial {rerun.record.number}, seed {rerun.seed}", rerun.record, outcome, None)
        return [*filter(None, (store.rerun(rerun.name) for rerun in reruns))]

    def _require_working(self, name: str, outcome: Outcome) -> None:
        self._failures = self._failures + 1 if outcome.state == "failed" else 0
        if name.partition("-")[0] == "0" and outcome.state in ("failed", "stopped"):
            cause = "the baseline did not finish"
        elif self._failures >= MOST_FAILURES:
            cause = f"{self._failures} trials in a row failed. Trial {name}"
        else:
            return
        log = self._dir(name) / LOG
        shown = f"\nThe end of {log}:\n{outside.tail(log)}" if log.exists() and log.stat().st_size else ""
        raise RunError(f"{cause}: {outcome.reason}{shown}")

    def _clear_checkpoints(self) -> None:
        if not self._train.on_engine:
            kept = {record.number for record in self._store.ranked()[: self._train.keep]}
            for number in {record.number for record in self._store.finished} - kept - self._cleared:
                self._cleared.add(number)
                self._clear(str(number))

    def _clear(self, name: str) -> None:
        """Leaves a trial's config and log."""
        for path in self._dir(name).glob("*"):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name not in (LOG, self._space.file.config_name):
                path.unlink()
