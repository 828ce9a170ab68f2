"""The search of one study, from its baseline to its verdict."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from hpo.config.length import Origin, RunLength
from hpo.errors import InputError, RunError
from hpo.job import Outcome
from hpo.search import real_trainer, short_runs
from hpo.search.choice import Choice
from hpo.search.confirm import ConfirmationPlan, Rerun
from hpo.search.decisions import Abandon, Decision, Finish, Review, Situation, StartReruns, Wait
from hpo.search.jobs import JobMaker
from hpo.search.records import (
    Confirmation,
    History,
    Lesson,
    Record,
    Reference,
    ranked,
    winner_number,
)
from hpo.search.timing import Timing
from hpo.search.trials import TrialPlanner
from hpo.search.verdict import Background
from hpo.space.space import Space

type HeadStarts = Callable[[Space], Sequence[Record]]
"""Gives the configs to try first, for a space that may have been fitted to another run length."""

MOST_FAILURES = 3
"""So many failed trials in a row show a broken setup, and not a bad config."""

_NO_TIME = "The timeout left no time for a verdict. Run again, with a longer one or none."


class Search:
    """Decides what a study does next, and does nothing itself.

    `decide` takes the records so far, the free slots and the time left, and gives the next jobs or
    the verdict. `review` takes one outcome, and says what to record. The same calls drive a real
    study and a simulated one.

    Attributes:
        space: The search space. It is fitted anew if the baseline shows another run length.
        do_short_runs_mislead: Whether it has ended because runs of `proxy_steps` rank the configs
            wrongly. A study of whole runs must then take over.
    """

    def __init__(
        self,
        space: Space,
        seed: int,
        trials_folder: Path,
        head_starts: HeadStarts = lambda _: (),
        lessons: Sequence[Lesson] = (),
    ) -> None:
        """`trials_folder` is where each job is told that its own folder lies."""
        self._seed, self._trials_folder, self._head_starts = seed, trials_folder, head_starts
        self._lessons = lessons
        self._spec = space.file.spec
        assert self._spec.train
        self._train = self._spec.train
        self._use(space)
        self._is_searching = True
        self._checkpoints = short_runs.checkpoints(
            self._spec.trials if self._spec.proxy_steps else 0
        )
        self.do_short_runs_mislead = False
        self._plan: ConfirmationPlan | None = None
        self._reruns: dict[str, Rerun] = {}
        self._failures_in_a_row = 0

    def decide(self, history: History, situation: Situation) -> Decision:
        """What to do next. Raises `RunError` where the search has ended with no result."""
        decision: Decision | None
        if self._is_searching:
            decision = self._searching(history, situation)
            self._is_searching = decision is not None and not isinstance(decision, Abandon)
            if decision is not None:
                return decision
        _require_a_result(history)
        decision = self._confirming(history, situation)
        if isinstance(decision, Finish) and self._train.can.replays_trainer:
            return self._checking_on_real_trainer(decision, history, situation)
        return decision

    def review(self, history: History, name: str, outcome: Outcome) -> Review:
        """What follows from the outcome of a job that this search has started."""
        if name in self._reruns:
            return self._review_rerun(self._reruns[name], outcome)
        return self._review_trial(history.records[int(name)], outcome, history)

    def hung_trials(self, history: History, situation: Situation) -> dict[str, Outcome]:
        """Outcomes for the running trials that seem to hang, for when those are interrupted.

        Recording them keeps a resumed study from running them again.
        """
        limit = self._timing.hang_limit(history)
        if limit is None:
            return {}
        return {
            name: Outcome("stopped", reason=limit.reason, seconds=seconds)
            for name, seconds in situation.running.items()
            if name not in self._reruns and seconds > limit.seconds
        }

    def whole_runs(self, history: History) -> tuple[list[Record], Reference]:
        """The first trials of the study that takes over from short runs, and their reference."""
        checked = short_runs.whole_trials(history, self._seed)
        records = [dataclasses.replace(each, number=number) for number, each in enumerate(checked)]
        return records, self._jobs.at_full_length(history.reference)

    def _use(self, space: Space) -> None:
        self.space = space
        self._jobs = JobMaker(space, self._seed, self._trials_folder)
        self._timing = Timing(space)
        head_starts = self._head_starts(space)
        self._planner = TrialPlanner(
            space, self._seed, self._jobs, self._timing, head_starts, self._lessons
        )

    def _searching(self, history: History, situation: Situation) -> Decision | None:
        """The next step of the search, or None once it is over. It pauses for each check."""
        # A study that is past a checkpoint has passed that check.
        self._checkpoints = [count for count in self._checkpoints if count >= len(history.records)]
        if self._checkpoints and len(history.finished) == self._checkpoints[0]:
            decision = self._checking_short_runs(history, situation)
            if decision is not None:
                return decision
            del self._checkpoints[0]
        return self._planner.decide(history, situation, next(iter(self._checkpoints), None))

    def _checking_short_runs(self, history: History, situation: Situation) -> Decision | None:
        """The next step of a check of the short runs, or None once they have passed it."""
        sign = self._spec.metric.sign
        runs = short_runs.check_runs(history, sign, self._seed)
        unfinished = [run for run in runs if history.rerun(run.name) is None]
        if not unfinished:
            self.do_short_runs_mislead = short_runs.mislead(history, sign, self._seed)
            return Finish() if self.do_short_runs_mislead else None
        if not _has_time(situation):
            return Finish(notes=[_NO_TIME])
        if situation.running:
            return Wait(situation.seconds_left)
        return self._start_reruns(unfinished, len(runs), history.reference)

    def _confirming(self, history: History, situation: Situation) -> Decision:
        if self._spec.confirm is None or _is_confirmed(history):
            return self._finish()
        has_searched = len(history.finished) > 1 or not self._planner.is_out_of_time
        if history.records[0].outcome is None or not has_searched:
            return self._finish(note=_NO_TIME)
        if self._plan is None:
            self._plan = self._new_plan(history, situation)

        stage = self._plan.stage()
        unfinished = [rerun for rerun in stage if history.rerun(rerun.name) is None]
        if unfinished and _has_time(situation):
            if situation.running:
                return Wait(situation.seconds_left)
            return self._start_reruns(unfinished, len(stage), history.reference)
        confirmation = self._plan.verdict()
        return self._finish(confirmation, note="" if confirmation else _NO_TIME)

    def _new_plan(self, history: History, situation: Situation) -> ConfirmationPlan:
        choice = Choice(self.space, history.finished)
        values = [record.value for record in history.finished if record.value is not None]
        budget = self._timing.budget(history, situation, choice.is_leader_doubtful())
        finalists = self._finalists(history, choice)
        candidates = choice.candidates(finalists[: budget.finalists])

        def background_of(finalist: Record) -> Background:
            neighbours_differ = self._jobs.neighbours_differ(finalist)
            return Background(self._spec.metric.sign, neighbours_differ, candidates, values)

        return ConfirmationPlan(
            history,
            finalists,
            budget,
            self._seed,
            background_of,
            has_short_trials=self._spec.proxy_steps is not None,
        )

    def _finalists(self, history: History, choice: Choice) -> list[Record]:
        """The trials worth testing, best first. After short runs, any may lead at full length."""
        sign, baseline, others = self._spec.metric.sign, history.records[0], history.ranked()
        if self._spec.proxy_steps:
            checked = ranked(short_runs.whole_trials(history, self._seed)[1:], sign)
            others = [history.records[record.number] for record in checked[:1]] + others
        elif baseline.value is not None:
            others = others[: others.index(baseline)]
        by_number = {record.number: record for record in (choice.finalist(), *others)}
        return [
            record
            for record in by_number.values()
            if record.changes or self.space.changes_batch_size(record.settings)
        ]

    def _checking_on_real_trainer(
        self, finish: Finish, history: History, situation: Situation
    ) -> Decision:
        """Has the real trainer run the baseline and the winner, before a verdict may stand."""
        if _NO_TIME in finish.notes:
            return finish
        confirmation = finish.confirmation
        winner = _winner(history, confirmation or history.confirmation)
        records = [history.records[0], winner] if winner.number else [winner]
        runs = [Rerun(record, self._seed, on_real_trainer=True) for record in records]
        outcomes = [outcome for run in runs if (outcome := history.rerun(run.name))]
        if len(outcomes) < len(runs):
            if not _has_time(situation):
                return self._finish(note=_NO_TIME if confirmation else "")
            if situation.running:
                return Wait(situation.seconds_left)
            unfinished = [run for run in runs if history.rerun(run.name) is None]
            return self._start_reruns(unfinished, len(runs), history.reference)
        if confirmation is None:
            return finish
        assert self._plan
        engine_runs = self._plan.test_runs(winner)
        real_runs = (outcomes[0], outcomes[-1])
        sign = self._spec.metric.sign
        return self._finish(real_trainer.checked(confirmation, engine_runs, real_runs, sign))

    def _start_reruns(self, reruns: list[Rerun], total: int, reference: Reference) -> StartReruns:
        self._reruns |= {rerun.name: rerun for rerun in reruns}
        jobs = [self._jobs.of_rerun(rerun, reference) for rerun in reruns]
        stage = "Testing the winner" if reruns[0].finalist else "Re-running the best"
        if reruns[0].on_real_trainer:
            stage = "Checking on the real trainer"
        return StartReruns(jobs, stage, total, is_test=reruns[0].finalist is not None)

    def _finish(self, confirmation: Confirmation | None = None, note: str = "") -> Finish:
        notes = [note] if note else []
        if self._planner.is_space_exhausted:
            notes.insert(0, "Every config of the space has been tried.")
        # A graph setting whose gain is within the noise is not worth the risk of changing it.
        if confirmation and confirmation.verdict == "inconclusive" and self._spec.times_steps:
            confirmation = dataclasses.replace(confirmation, verdict="keep_baseline")
        return Finish(confirmation, notes)

    def _review_rerun(self, rerun: Rerun, outcome: Outcome) -> Review:
        how = "on the real trainer" if rerun.on_real_trainer else f"seed {rerun.seed}"
        title = f"trial {rerun.record.number}, {how}"
        # Neither of these says anything about a config, so neither may count as a win or a loss.
        failure = ""
        if outcome.was_killed:
            failure = f"the run {rerun.name} did not finish, so there is no verdict yet"
        elif rerun.record.number == 0 and outcome.state in ("failed", "stopped"):
            failure = "the baseline did not finish"
        recorded = None if failure else outcome
        return Review(rerun.record, title, recorded, is_rerun=True, failure=failure)

    def _review_trial(self, record: Record, outcome: Outcome, history: History) -> Review:
        notes = []
        reference = None
        # The baseline sets the reference. If it has diverged, the first complete trial does.
        if outcome.selection and (record.number == 0 or history.reference.selection is None):
            reference = Reference(outcome.selection, outcome.extent)
            if outcome.selection.line:
                notes.append(f"{self._spec.metric.name} is read from: {outcome.selection.line}")
        length = self._length_shown_by(outcome) if record.number == 0 else None
        if length:
            notes.append(_length_note(self.space.length, length))
            record = self._refit(length)
        return Review(
            record=record,
            title=f"trial {record.number}",
            outcome=self._jobs.on_common_scale(record, outcome),
            reference=reference,
            length=length,
            notes=notes,
            failure=self._failure_after(record, outcome),
        )

    def _length_shown_by(self, baseline: Outcome) -> RunLength | None:
        """The run's length, where the baseline shows another than was planned."""
        if not self._train.can.reports_own_progress or self._spec.proxy_steps:
            return None
        if baseline.state in ("failed", "stopped"):
            return None
        planned = self.space.length
        with self.space.file.at("steps"):
            length = planned.after_baseline(baseline.extent, self._train.is_told_steps)
            if length.origin is Origin.UNKNOWN and self.space.base.is_trainable:
                raise InputError(
                    "neither the config nor the baseline says how many steps a run has. "
                    "Add steps: N."
                )
        return None if length == planned else length

    def _refit(self, length: RunLength) -> Record:
        """Fits the space to another run length, and gives the baseline's record for that length."""
        self._use(self.space.with_length(length))
        baseline = Record(0, self.space.baseline(), changes=[], rates=[])
        self._jobs.of_trial(baseline, [], Reference())
        return baseline

    def _failure_after(self, record: Record, outcome: Outcome) -> str:
        """Why the study cannot go on after this trial, if it cannot."""
        if record.number == 0 and outcome.state in ("failed", "stopped"):
            return "the baseline did not finish"
        self._failures_in_a_row = self._failures_in_a_row + 1 if outcome.state == "failed" else 0
        if self._failures_in_a_row >= MOST_FAILURES:
            return f"{self._failures_in_a_row} trials in a row failed. Trial {record.number}"
        return ""


def _require_a_result(history: History) -> None:
    if history.ranked():
        return
    if history.finished:
        raise RunError(
            "every trial diverged or failed; see opt-hpo show. Lower the rates, or check the data."
        )
    raise RunError("no trial finished within the timeout. Raise it, and run again.")


def _has_time(situation: Situation) -> bool:
    return situation.seconds_left is None or situation.seconds_left > 0


def _winner(history: History, confirmation: Confirmation | None) -> Record:
    number = winner_number(confirmation)
    return history.ranked()[0] if number is None else history.records[number]


def _is_confirmed(history: History) -> bool:
    """Whether the study has a verdict that still holds.

    One of opt-hpo 0.1, which does not count its runs, did not allow for a self-seeding trainer.
    """
    confirmation = history.confirmation
    return confirmation is not None and confirmation.runs is not None


def _length_note(planned: RunLength, shown: RunLength) -> str:
    expected = "" if planned.origin is Origin.UNKNOWN else f", and not {planned.steps}"
    return f"The baseline ran {shown.steps} steps{expected}, so schedules are fitted to that."
