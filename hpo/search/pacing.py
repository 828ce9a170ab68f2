"""How trials are paced: which results each may depend on, and how a timeout is shared out."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from hpo.job import TimeLimit
from hpo.search.confirm import Budget

LEAST_LAG = 4
"""The lag at the start of a study. It is enough to keep two cores busy."""
TRIALS_PER_LAG = 6
"""The lag grows by one for so many trials, since a longer study misses its latest results less."""

SAFETY_FACTOR = 1.2
"""Runs are expected to take this many times as long as they have so far."""
MOST_CONFIRMATION_SHARE = 0.7
"""The largest share of a timeout that is kept for the verdict. Past it, the test has fewer runs."""
RESERVED_PAIRS = 4
"""Time is kept for so many pairs. They settle all but close calls."""

HUNG_FACTOR = 10
"""An interrupted trial that has run this many times as long as any other is taken to hang."""
LEAST_HUNG_SECONDS = 2.0


def lag(number: int) -> int:
    """How many trials may be pending once this one starts.

    The trial is proposed from the results of all trials before those. The lag does not depend on
    the machine, so neither do the trials: more workers give the same winner, sooner.
    """
    return max(LEAST_LAG, number // TRIALS_PER_LAG)


def hang_limit(complete_seconds: Sequence[float]) -> TimeLimit | None:
    """The time after which an interrupted trial is taken to hang, given the others' times."""
    if not complete_seconds:
        return None
    seconds = max(HUNG_FACTOR * max(complete_seconds), LEAST_HUNG_SECONDS)
    reason = (
        f"it hung: it ran over {HUNG_FACTOR} times as long as any other. "
        "To allow that, set train.trial_timeout"
    )
    return TimeLimit(seconds, reason)


@dataclass(frozen=True)
class Forecast:
    """How long the runs that are still to come will take.

    Attributes:
        trial_seconds: The time of one search trial.
        full_run_seconds: The time of one confirmation run, which is longer under `proxy_steps`.
        slots: How many runs train at the same time.
        overhead_seconds: What confirmation costs besides its runs.
    """

    trial_seconds: float
    full_run_seconds: float
    slots: int
    overhead_seconds: float

    @classmethod
    def of(
        cls, seconds: Sequence[float], length_ratio: float, slots: int, overhead_seconds: float
    ) -> Forecast:
        """The forecast from the times of the complete trials."""
        # The median leaves out the first trials, which also pay for importing and compiling.
        trial_seconds = statistics.median_low(seconds) * SAFETY_FACTOR
        return cls(trial_seconds, trial_seconds * length_ratio, slots, overhead_seconds)

    def seconds_for_one_more_trial(self, running: int) -> float:
        """The time until a trial would end that starts behind those that are running."""
        rounds = running // self.slots + 1
        return rounds * self.trial_seconds

    def seconds_of(self, budget: Budget) -> float:
        """The time that a confirmation takes if it needs all of its stages."""
        rounds = sum(math.ceil(runs / self.slots) for runs in budget.stages)
        return rounds * self.full_run_seconds + self.overhead_seconds

    def affordable(self, budget: Budget, seconds: float) -> Budget:
        """The most of a budget that fits into some time, or the least where nothing does."""
        budgets = budget.shrinking()
        for smaller in budgets:
            if self.seconds_of(smaller) <= seconds:
                return smaller
        return budgets[-1]
