"""What the times of a study's trials say about the time that is left."""

import math
import statistics

from hpo.job import TimeLimit
from hpo.search import pacing
from hpo.search.confirm import Budget
from hpo.search.decisions import Situation
from hpo.search.records import History
from hpo.space.space import Space

REAL_TRAINER_SLOWNESS = 5
"""The real trainer's steps are expected to take this many times as long as their replay."""


class Timing:
    """Shares out a study's timeout between the search and the verdict."""

    def __init__(self, space: Space) -> None:
        self._spec = space.file.spec
        assert self._spec.train
        self._train = self._spec.train
        proxy_steps = self._spec.proxy_steps
        self._length_ratio = space.steps / proxy_steps if proxy_steps else 1.0

    def allows_one_more_trial(
        self, history: History, situation: Situation, later_trials: int = 0
    ) -> bool:
        """Whether one more trial, so many later ones, and the verdict would all end in time."""
        if situation.seconds_left is None:
            return True
        forecast = self._forecast(history, situation)
        if forecast is None:
            return situation.seconds_left > 0
        trial_seconds = forecast.seconds_for_one_more_trial(len(situation.running))
        trial_seconds += math.ceil(later_trials / situation.slots) * forecast.trial_seconds
        return trial_seconds + self._reserve(history, forecast) < situation.seconds_left

    def seconds_for_running_trials(self, history: History, situation: Situation) -> float | None:
        """How much longer the running trials may take, or None where there is no limit."""
        if situation.seconds_left is None:
            return None
        forecast = self._forecast(history, situation)
        # Ending a trial of a shared process would cost more than it saves: all would compile again.
        if forecast is None or self._train.can.shares_a_process:
            return situation.seconds_left
        return situation.seconds_left - self._reserve(history, forecast)

    def budget(self, history: History, situation: Situation, is_in_doubt: bool) -> Budget:
        """The runs that confirmation may make in the time that is left."""
        budget = Budget.of(len(history.finished), self._spec, is_in_doubt)
        forecast = self._forecast(history, situation)
        if situation.seconds_left is None or forecast is None:
            return budget
        return forecast.affordable(budget, situation.seconds_left)

    def hang_limit(self, history: History) -> TimeLimit | None:
        """The time after which an interrupted trial is taken to hang, where that is ours to say."""
        if self._train.can.shares_a_process or self._train.trial_timeout:
            return None
        return pacing.hang_limit(_complete_seconds(history))

    def _forecast(self, history: History, situation: Situation) -> pacing.Forecast | None:
        seconds = _complete_seconds(history)
        if not seconds:
            return None
        overhead = self._train.can.confirmation_overhead_seconds
        if self._train.can.replays_trainer:
            overhead += REAL_TRAINER_SLOWNESS * statistics.median_low(seconds) * self._length_ratio
        return pacing.Forecast.of(seconds, self._length_ratio, situation.slots, overhead)

    def _reserve(self, history: History, forecast: pacing.Forecast) -> float:
        """The seconds that are kept for the verdict, once there is a trial to judge."""
        wanted, timeout = self._spec.confirm, self._spec.timeout
        if wanted is None or timeout is None or len(history.finished) <= 1:
            return 0.0
        most_seconds = pacing.MOST_CONFIRMATION_SHARE * timeout
        budget = Budget.of(len(history.records) + 1, self._spec)
        budget = budget.with_at_most(wanted.seeds or pacing.RESERVED_PAIRS)
        return forecast.seconds_of(forecast.affordable(budget, most_seconds))


def _complete_seconds(history: History) -> list[float]:
    outcomes = [record.outcome for record in history.records if record.outcome]
    return [outcome.seconds for outcome in outcomes if outcome.state == "complete"]
