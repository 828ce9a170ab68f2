"""How a study's trials are paced: which results each may depend on, and how a `timeout` is shared out."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from hpo.job import TimeLimit
from hpo.search.confirm import Budget
from hpo.space.spec import Confirm

LEAST_LAG = 4
"""Enough to keep two cores busy."""
TRIALS_PER_LAG = 6
"""A longer study has learned more, and so loses less by not waiting for its latest results."""

SAFETY = 1.2
"""Runs are expected to take this many times as long as they have so far."""
MOST_CONFIRMATION_SHARE = 0.7
"""Of a timeout. A test that would take more is made with fewer runs."""

HUNG_FACTOR = 10
LEAST_HUNG_SECONDS = 2.0


def lag(number: int) -> int:
    """How many trials may be pending once this one starts. It is proposed from the results of all before those.

    That does not depend on the machine, so neither do the trials: more workers give the same winner, sooner.
    """
    return max(LEAST_LAG, number // TRIALS_PER_LAG)


def hang_limit(seconds_of_complete_trials: Sequence[float]) -> TimeLimit | None:
    """The time after which a trial that was interrupted is taken to hang, rather than run again and again."""
    if not seconds_of_complete_trials:
        return None
    seconds = max(HUNG_FACTOR * max(seconds_of_complete_trials), LEAST_HUNG_SECONDS)
    reason = f"it hung: it ran over {HUNG_FACTOR} times as long as any other. To allow that, set train.trial_timeout"
    return TimeLimit(seconds, reason)


@dataclass(frozen=True)
class Forecast:
    """How long the runs that are still to come will take."""

    trial_seconds: float
    full_run_seconds: float
    """Of a confirmation run, which is longer than a trial under `proxy_steps`."""
    slots: int
    setup_seconds: float
    """What confirmation costs besides its runs."""

    @classmethod
    def of(
        cls, seconds: Sequence[float], length_ratio: float, slots: int, setup_seconds: float
    ) -> Forecast:
        """From the times of the complete trials. The median leaves out the first ones' compiling and importing."""
        trial_seconds = statistics.median_low(seconds) * SAFETY
        return cls(trial_seconds, trial_seconds * length_ratio, slots, setup_seconds)

    def seconds_of(self, budget: Budget) -> float:
        rounds = math.ceil(budget.choosing_runs / self.slots) + math.ceil(
            2 * budget.seeds / self.slots
        )
        return rounds * self.full_run_seconds + self.setup_seconds

    def affordable(self, trials: int, wanted: Confirm, seconds: float) -> Budget:
        """The fullest confirmation that fits into some time; or the smallest, where none does."""
        budgets = Budget.of(trials, wanted).shrinking()
        return next(
            (budget for budget in budgets if self.seconds_of(budget) <= seconds), budgets[-1]
        )
