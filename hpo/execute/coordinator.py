"""Runs a study: asks for trials, hands them to the workers, records what comes back, and then confirms."""

import dataclasses
import shutil
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from hpo.config.length import Origin, RunLength
from hpo.errors import InputError, RunError
from hpo.execute.jobs import Jobs
from hpo.execute.pool import Pool
from hpo.job import LOG, Job, Outcome, TimeLimit
from hpo.search import findings, pacing, samplers, stopping
from hpo.search.bayesian import Bayesian
from hpo.search.confirm import Budget, Rerun, confirm
from hpo.search.records import Record, Reference
from hpo.space.params import params_of
from hpo.space.space import Space
from hpo.study.inputs import Inputs
from hpo.study.results import Results
from hpo.study.store import Store, short_hash
from hpo.trainers import trial_folder

MOST_FAILURES = 3
"""In a row. More than that is a broken setup, not a bad config."""
CLOSING_SECONDS = 0.5
ENGINE_CLOSING_SECONDS = 2.0
"""What confirmation costs besides its runs. The engine builds the model anew for each seed."""

SAMPLERS: dict[str, Callable[[Space, int], samplers.Sampler]] = {
    "auto": Bayesian,
    "tpe": samplers.Tpe,
    "random": samplers.Random,
    "grid": samplers.Grid,
}


class Watcher(Protocol):
    def say(self, text: str) -> None: ...
    def phase(self, title: str, done: int, total: int) -> None: ...
    def point(self, name: str, step: int, value: float) -> None: ...
    def finished(
        self, title: str, record: Record, outcome: Outcome, best: Record | None
    ) -> None: ...


class Coordinator:
    def __init__(
        self,
        space: Space,
        store: Store,
        inputs: Inputs,
        pool: Pool,
        watcher: Watcher,
        deadline: float | None,
    ) -> None:
        self._store, self._inputs, self._pool, self._watcher, self._deadline = (
            store,
            inputs,
            pool,
            watcher,
            deadline,
        )
        self._spec = space.file.spec
        assert self._spec.train
        self._train = self._spec.train
        self._use(space)
        self._failures = 0
        self._cleared: set[int] = set()
        self._is_out_of_time = False

    def run(self) -> None:
        store = self._store
        try:
            self._search()
            self._require_a_result()
            self._confirm()
        except KeyboardInterrupt:
            self._give_up_on_hung_trials()
            raise
        finally:
            self._forget_outputs(after_baseline=not store.finished)
        edges = findings.edges(self._space, Results(store).trial(None))
        store.remember("findings", {"mattered": {}, "edges": edges, "trials": len(store.finished)})

    def _use(self, space: Space) -> None:
        self._space, self._jobs = space, Jobs(space, self._store)
        self._sampler = SAMPLERS[self._spec.sampler](space, self._store.setup.seed)

    def _search(self) -> None:
        records = self._store.records
        interrupted = [record for record in records[: self._spec.trials] if not record.outcome]
        running: set[int] = set()
        is_exhausted = False
        self._watcher.phase(
            "Searching",
            len(self._store.finished),
            max(self._spec.trials, len(self._store.finished)),
        )
        while True:
            jobs = []
            while not is_exhausted and len(running) < self._pool.window:
                number = interrupted[0].number if interrupted else len(records)
                history = self._history(number)
                if (
                    number >= self._spec.trials
                    or history is None
                    or not self._has_time(len(running))
                ):
                    break
                job = (
                    self._job_again(interrupted.pop(0), history)
                    if interrupted
                    else self._new_job(history)
                )
                if job is None:
                    is_exhausted = True
                    self._watcher.say("Every config of the space has been tried.")
                else:
                    jobs.append(job)
                    running.add(number)
                # The engine's jobs go together, to be stacked. No other worker waits for the next one to be asked for.
                if not self._train.on_engine:
                    self._pool.submit(jobs)
                    jobs = []
            self._pool.submit(jobs)
            if not running:
                return
            outcomes = self._pool.finished(self._search_deadline())
            if not outcomes:
                self._is_out_of_time = True
                self._give_up_on_hung_trials()
                self._pool.cancel()
                return
            for name, outcome in outcomes.items():
                running.remove(int(name))
                self._record(records[int(name)], outcome)
            self._clear_checkpoints()
            for name, outcome in outcomes.items():
                self._require_working(name, outcome)

    def _history(self, number: int) -> list[Record] | None:
        """The results that a trial is proposed from, whatever else has finished; or None if it must wait for them."""
        lag = pacing.lag(number)
        if not self._sampler.learns:
            lag = max(lag, 2 * self._pool.window)
        count = max(number - lag + 1, 0)
        if number > 0 and not self._train.on_engine:
            # The baseline runs alone. It settles how long a run is, and which of the trainer's values is the metric.
            count = max(count, 1)
        history = self._store.records[:count]
        return history if all(record.outcome for record in history) else None

    def _new_job(self, history: list[Record]) -> Job | None:
        records, space = self._store.records, self._space
        if records:
            tried = [record.settings for record in history]
            pending = [record.settings for record in records[len(history) :]]
            settings = self._sampler.ask(
                tried, stopping.likely_values(history, self._store.setup.sign), pending
            )
            if settings is None:
                return None
            record = Record(len(records), settings, space.changes(settings), [])
        else:
            record = Record(0, space.baseline(), [], [])
        job = self._jobs.of_trial(record, history)
        self._store.add(record, *params_of(space, record.settings))
        return job

    def _job_again(self, record: Record, history: list[Record]) -> Job:
        """The job of a trial that was interrupted. That may have been because it hung."""
        job = self._jobs.of_trial(record, history)
        return dataclasses.replace(job, time_limit=job.time_limit or self._hang_limit())

    def _record(self, record: Record, outcome: Outcome) -> None:
        store = self._store
        notes = self._take_as_reference(record, outcome) if outcome.selection else []
        if record.number == 0:
            self._forget_outputs(after_baseline=True)
            notes += self._check_length(outcome)
        store.finish(record.number, self._jobs.on_common_scale(record, outcome))
        self._watcher.finished(
            f"trial {record.number}", record, outcome, next(iter(store.ranked()), None)
        )
        for note in notes:
            self._watcher.say(note)

    def _take_as_reference(self, record: Record, outcome: Outcome) -> list[str]:
        """The baseline, or else the first complete trial, shows what later runs are read by and held against."""
        if record.number > 0 and self._store.reference.selection:
            return []
        assert outcome.selection
        self._store.reference = Reference(outcome.selection, outcome.extent)
        line = outcome.selection.line
        return [f"{self._spec.metric.name} is read from: {line}"] if line else []

    def _check_length(self, baseline: Outcome) -> list[str]:
        """Holds the run's length against how far the baseline came, and fits the space to what that shows."""
        planned = self._space.length
        if (
            self._train.on_engine
            or self._spec.proxy_steps
            or baseline.state in ("failed", "stopped")
        ):
            return []
        with self._space.file.at("steps"):
            length = planned.after_baseline(baseline.extent, self._train.is_told_steps)
            if length.origin is Origin.UNKNOWN and self._space.base.is_trainable:
                raise InputError(
                    "neither the config nor the baseline says how many steps a run has. Add steps: N."
                )
        if length == planned:
            return []
        self._adopt(length)
        expected = "" if planned.origin is Origin.UNKNOWN else f", and not {planned.steps}"
        return [
            f"The baseline ran {length.steps} steps{expected}, so schedules are fitted to that."
        ]

    def _adopt(self, length: RunLength) -> None:
        store = self._store
        self._use(self._space.with_length(length))
        baseline = store.records[0]
        baseline.settings = self._space.baseline()
        self._jobs.of_trial(baseline, [])
        store.revise(baseline)
        store.update(
            dataclasses.replace(
                store.setup, steps=length.steps, ranges=short_hash(self._space.ranges())
            )
        )

    def _forget_outputs(self, after_baseline: bool) -> None:
        self._store.input_digests = self._inputs.without_outputs(
            self._store.input_digests or {}, after_baseline
        )

    def _hang_limit(self) -> TimeLimit | None:
        if self._train.on_engine or self._train.trial_timeout:
            return None
        return pacing.hang_limit(self._complete_seconds())

    def _give_up_on_hung_trials(self) -> None:
        """Records the trials that are being interrupted after far too long, so that a resumed study skips them."""
        limit = self._hang_limit()
        for name, seconds in self._pool.running_seconds().items():
            if limit and seconds > limit.seconds and name.isdigit():
                self._record(
                    self._store.records[int(name)],
                    Outcome("stopped", reason=limit.reason, seconds=seconds),
                )

    def _complete_seconds(self) -> list[float]:
        return [record.outcome.seconds for record in self._store.ranked() if record.outcome]

    def _forecast(self) -> pacing.Forecast | None:
        seconds = self._complete_seconds()
        if not seconds:
            return None
        ratio = self._space.steps / self._spec.proxy_steps if self._spec.proxy_steps else 1.0
        closing = ENGINE_CLOSING_SECONDS if self._train.on_engine else CLOSING_SECONDS
        return pacing.Forecast.of(seconds, ratio, self._pool.slots, closing)

    def _reserve(self, forecast: pacing.Forecast) -> float:
        """The seconds before the deadline that are kept for the verdict, once there is a trial to judge."""
        if not (self._spec.confirm and self._spec.timeout) or len(self._store.finished) <= 1:
            return 0.0
        most = pacing.MOST_CONFIRMATION_SHARE * self._spec.timeout
        return forecast.seconds_of(
            forecast.affordable(len(self._store.records) + 1, self._spec.confirm, most)
        )

    def _search_deadline(self) -> float | None:
        """When trials that still run are given up. The engine's are short, and a new worker would compile again."""
        forecast = self._forecast() if self._deadline else None
        if self._deadline is None or forecast is None or self._train.on_engine:
            return self._deadline
        return self._deadline - self._reserve(forecast)

    def _has_time(self, running: int) -> bool:
        """Whether one more trial, and the confirmation after it, would end before the deadline."""
        if self._deadline is None:
            return True
        needed = 0.0
        if forecast := self._forecast():
            needed = (running // forecast.slots + 1) * forecast.trial_seconds + self._reserve(
                forecast
            )
        self._is_out_of_time = time.monotonic() + needed >= self._deadline
        return not self._is_out_of_time

    def _require_a_result(self) -> None:
        if self._store.ranked():
            return
        if self._store.finished:
            raise RunError(
                "every trial diverged or failed; see opt-hpo show. Lower the rates, or check the data."
            )
        raise RunError("no trial finished within the timeout. Raise it, and run again.")

    def _confirm(self) -> None:
        store, wanted = self._store, self._spec.confirm
        # A verdict of 0.1, which does not count its runs, did not allow for a trainer that seeds itself.
        if not wanted or "runs" in Results(store).test or not store.records[0].outcome:
            return
        budget, forecast = Budget.of(len(store.finished), wanted), self._forecast()
        if self._deadline and forecast:
            budget = forecast.affordable(
                len(store.finished), wanted, self._deadline - time.monotonic()
            )
        has_not_searched = self._is_out_of_time and len(store.finished) == 1
        verdict = (
            None
            if has_not_searched
            else confirm(store, budget, self._rerun, self._jobs.neighbours_differ)
        )
        if verdict is None:
            self._watcher.say(
                "The timeout left no time for a verdict. Run again, with a longer one or none."
            )
            return
        if self._spec.times_steps and verdict["verdict"] == "inconclusive":
            verdict["verdict"] = "keep_baseline"
        store.remember("verdict", verdict)

    def _rerun(self, reruns: Sequence[Rerun]) -> list[Outcome | None]:
        store = self._store
        left = {rerun.name: rerun for rerun in reruns if not store.rerun(rerun.name)}
        title = "Testing the winner" if reruns[0].holdout else "Re-running the best"
        self._watcher.phase(title, len(reruns) - len(left), len(reruns))
        self._pool.submit([self._jobs.of_rerun(rerun) for rerun in left.values()])
        while left and (outcomes := self._pool.finished(self._deadline)):
            for name, outcome in outcomes.items():
                rerun = left.pop(name)
                # Neither says anything about a config, so neither may count as a win or as a loss.
                if outcome.was_killed:
                    raise self._failure(
                        name, f"the run {name} did not finish, so there is no verdict yet", outcome
                    )
                if rerun.record.number == 0:
                    self._require_working(name, outcome)
                store.add_rerun(name, outcome)
                self._clear(name)
                self._watcher.finished(
                    f"trial {rerun.record.number}, seed {rerun.seed}", rerun.record, outcome, None
                )
        return [store.rerun(rerun.name) for rerun in reruns]

    def _require_working(self, name: str, outcome: Outcome) -> None:
        self._failures = self._failures + 1 if outcome.state == "failed" else 0
        if name.partition("-")[0] == "0" and outcome.state in ("failed", "stopped"):
            raise self._failure(name, "the baseline did not finish", outcome)
        if self._failures >= MOST_FAILURES:
            raise self._failure(
                name, f"{self._failures} trials in a row failed. Trial {name}", outcome
            )

    def _failure(self, name: str, cause: str, outcome: Outcome) -> RunError:
        log = self._jobs.folder(name) / LOG
        shown = (
            f"\nThe end of {log}:\n{trial_folder.tail(log)}"
            if log.exists() and log.stat().st_size
            else ""
        )
        return RunError(f"{cause}: {outcome.reason}{shown}")

    def _clear_checkpoints(self) -> None:
        if not self._train.on_engine:
            kept = {record.number for record in self._store.ranked()[: self._train.keep]}
            for number in {record.number for record in self._store.finished} - kept - self._cleared:
                self._cleared.add(number)
                self._clear(str(number))

    def _clear(self, name: str) -> None:
        """Leaves a trial's config and log."""
        for path in self._jobs.folder(name).glob("*"):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name not in (LOG, self._space.file.config_name):
                path.unlink()
