"""The loop that runs a study: it asks the search what to do, does it, and records the outcomes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from hpo.errors import RunError
from hpo.execute.retries import Retries
from hpo.files import tail
from hpo.job import LOG, Job, Outcome
from hpo.search.decisions import Abandon, Finish, Review, Situation, StartReruns, StartTrial, Wait
from hpo.search.records import Confirmation, History, Record, Reference
from hpo.search.search import Search
from hpo.space.params import params_of


class Journal(History, Protocol):
    """A study's history, with the means to add to it. Only the coordinator does."""

    reference: Reference

    @property
    def spent_tests(self) -> list[int]: ...

    @spent_tests.setter
    def spent_tests(self, trial_counts: list[int]) -> None: ...

    @property
    def confirmation(self) -> Confirmation | None: ...

    @confirmation.setter
    def confirmation(self, confirmation: Confirmation) -> None: ...

    def add(
        self, record: Record, params: Mapping[str, Any], distributions: Mapping[str, Any]
    ) -> None:
        """Records a trial before it starts, with its parameters as Optuna names them."""

    def revise(self, record: Record) -> None:
        """Stores the new settings and rates of a trial that has not finished."""

    def finish(self, number: int, outcome: Outcome) -> None: ...

    def add_rerun(self, name: str, outcome: Outcome) -> None: ...


class Workers(Protocol):
    """Whatever runs jobs: a pool of processes, a Ray cluster, or a simulation."""

    @property
    def slots(self) -> int:
        """How many jobs can train at the same time."""

    @property
    def capacity(self) -> int:
        """How many jobs keep every worker busy."""

    def submit(self, jobs: Sequence[Job]) -> None: ...

    def finished(self, seconds: float | None) -> dict[str, Outcome]:
        """Waits for the next outcomes, by job name. Gives none once the seconds have passed."""

    def running_seconds(self) -> dict[str, float]:
        """For how long each job that a worker holds has been running."""

    def cancel(self) -> None:
        """Drops every job that has not finished."""


class Observer:
    """Is told what happens in a study. This one does nothing about it."""

    def say(self, text: str) -> None:
        """Takes a sentence for the user."""

    def phase(self, title: str, done: int, total: int) -> None:
        """A phase of the study begins, of whose runs some were done earlier."""

    def before_recording(self, review: Review) -> None:
        """An outcome is about to be recorded."""

    def after_recording(self, job: Job, review: Review) -> None:
        """An outcome has been recorded."""


class Coordinator:
    """Carries out the decisions of one search."""

    def __init__(
        self,
        search: Search,
        journal: Journal,
        workers: Workers,
        observer: Observer,
        seconds_left: Callable[[], float | None],
    ) -> None:
        """`seconds_left` gives the time until the study's timeout, or None where it has none."""
        self._search, self._journal, self._workers = search, journal, workers
        self._observer, self._seconds_left = observer, seconds_left
        self._running: dict[str, Job] = {}
        self._retries = Retries()
        self._is_searching = False

    def run(self) -> None:
        """Runs the study to its end. Raises `RunError` where it cannot go on."""
        self._announce_search()
        try:
            while self._step():
                pass
        except KeyboardInterrupt:
            self._record_hung_trials()
            raise

    def _step(self) -> bool:
        """Carries out one decision, and says whether there are more."""
        match self._search.decide(self._journal, self._situation()):
            case StartTrial(record, job, is_new):
                # A search goes on after each check of its short runs.
                if not self._is_searching:
                    self._announce_search()
                if is_new:
                    self._journal.add(record, *params_of(self._search.space, record.settings))
                self._submit([job])
            case StartReruns(jobs, stage, total, is_test):
                self._is_searching = False
                if is_test:
                    self._count_test(is_spent=True)
                self._observer.phase(stage, total - len(jobs), total)
                self._submit(jobs)
            case Wait(seconds):
                self._take(self._workers.finished(seconds))
            case Abandon():
                self._record_hung_trials()
                self._workers.cancel()
                self._running.clear()
            case Finish(confirmation, notes):
                if confirmation:
                    self._journal.confirmation = confirmation
                if confirmation and confirmation.verdict == "improved":
                    self._count_test(is_spent=False)
                for note in notes:
                    self._observer.say(note)
                return False
        return True

    def _announce_search(self) -> None:
        self._is_searching = True
        done = len(self._journal.finished)
        self._observer.phase("Searching", done, max(self._search.space.file.spec.trials, done))

    def _count_test(self, is_spent: bool) -> None:
        """Notes whether the present test counts against later ones. An interrupted one does too."""
        present = len(self._journal.finished)
        earlier = [trials for trials in self._journal.spent_tests if trials != present]
        self._journal.spent_tests = [*earlier, present] if is_spent else earlier

    def _situation(self) -> Situation:
        seconds = self._workers.running_seconds()
        running = {name: seconds.get(name, 0.0) for name in self._running}
        return Situation(running, self._workers.slots, self._workers.capacity, self._seconds_left())

    def _submit(self, jobs: Sequence[Job]) -> None:
        self._running |= {job.name: job for job in jobs}
        self._workers.submit(jobs)

    def _take(self, outcomes: Mapping[str, Outcome]) -> None:
        """Records the outcomes that stand, and starts the other jobs again."""
        errors = []
        for name, outcome in outcomes.items():
            job = self._running[name]
            final_outcome = self._retries.final_outcome(job, outcome)
            if final_outcome is None:
                cause = outcome.reason.partition("\n")[0]
                self._observer.say(f"Trial {name} did not finish ({cause}), so it runs again.")
                self._workers.submit([job])
                continue
            review = self._record(job, final_outcome)
            if review.failure:
                errors.append(_error(review.failure, job, final_outcome))
        # Only now, so that no outcome that arrived with a failure is lost.
        if errors:
            raise errors[0]

    def _record(self, job: Job, outcome: Outcome) -> Review:
        del self._running[job.name]
        review = self._search.review(self._journal, job.name, outcome)
        if review.outcome is None:
            return review
        self._observer.before_recording(review)
        if review.reference:
            self._journal.reference = review.reference
        if review.length:
            baseline = self._journal.records[0]
            baseline.settings, baseline.rates = review.record.settings, review.record.rates
            self._journal.revise(baseline)
        if review.is_rerun:
            self._journal.add_rerun(job.name, review.outcome)
        else:
            self._journal.finish(review.record.number, review.outcome)
        self._observer.after_recording(job, review)
        for note in review.notes:
            self._observer.say(note)
        return review

    def _record_hung_trials(self) -> None:
        for name, outcome in self._search.hung_trials(self._journal, self._situation()).items():
            self._record(self._running[name], outcome)


def _error(cause: str, job: Job, outcome: Outcome) -> RunError:
    """The error that ends a study, with the end of the failed run's log."""
    message = f"{cause}: {outcome.reason}"
    log = job.dir / LOG
    if log.exists() and log.stat().st_size > 0:
        message += f"\nThe end of {log}:\n{tail(log)}"
    return RunError(message)
