"""Which jobs are run again, because their outcome says nothing about their config."""

import dataclasses
from collections import Counter

from hpo.job import Extent, Job, Outcome

MOST_ATTEMPTS = 3
"""How often a job is started before its failure stands."""


class Retries:
    """Counts the attempts at each job."""

    def __init__(self) -> None:
        self._attempts: Counter[str] = Counter()

    def final_outcome(self, job: Job, outcome: Outcome) -> Outcome | None:
        """The outcome that stands after this attempt, or None where the job should run again."""
        self._attempts[job.name] += 1
        attempts = self._attempts[job.name]
        if _is_mishap(job, outcome) and attempts < MOST_ATTEMPTS:
            return None
        del self._attempts[job.name]
        if outcome.was_killed:
            reason = f"killed {attempts} times (out of memory?): {outcome.reason}"
            return dataclasses.replace(outcome, reason=reason)
        return outcome


def _is_mishap(job: Job, outcome: Outcome) -> bool:
    """Whether a run was killed, or went wrong although its config has been seen to work."""
    if outcome.was_killed:
        return True
    # Of the stopped runs, only one that ended by itself has an extent.
    has_ended_early = outcome.state == "stopped" and outcome.extent != Extent()
    return job.is_known_to_work and (outcome.state == "failed" or has_ended_early)
