"""The checks that runs of `proxy_steps` rank configs as whole runs do.

After the first few short trials, three of them are run whole. Each time that the number of trials
has doubled, the best so far is run whole too. If the best in short runs is not the best of those,
short runs mislead, and the rest of the budget goes to a study of whole runs.
"""

import dataclasses
import math

from hpo.search.confirm import Rerun
from hpo.search.records import History, Record, ranked
from hpo.space.spec import Spec

TRIALS_BEFORE_FIRST_CHECK = 8
"""The baseline, the starting configs and one more."""
RUNS_OF_FIRST_CHECK = 3
TOLERATED_SHARE = 0.1
"""The short runs' best may trail the best whole run by this share of that run's gain."""


def checkpoints(trials: int) -> list[int]:
    """After how many trials each check is made, in a search of this size."""
    counts = []
    count = TRIALS_BEFORE_FIRST_CHECK
    while count < trials:
        counts.append(count)
        count *= 2
    return counts


def check_runs(history: History, sign: int, seed: int) -> list[Rerun]:
    """The whole runs that the check of the trials so far needs."""
    others = ranked(history.records[1:], sign)
    chosen = [history.records[0], *others[:1]]
    if len(history.records) == TRIALS_BEFORE_FIRST_CHECK and len(others) > 1:
        chosen.append(others[len(others) // 2])
    return [Rerun(record, seed) for record in chosen]


def whole_trials(history: History, seed: int) -> list[Record]:
    """The trials that have been run whole, each with the outcome of that run."""
    records = []
    for record in history.records:
        outcome = history.rerun(Rerun(record, seed).name)
        if outcome:
            records.append(dataclasses.replace(record, outcome=outcome))
    return records


def mislead(history: History, sign: int, seed: int) -> bool:
    """Whether the checks have found the short runs' best to be worse in a whole run."""
    whole = whole_trials(history, seed)
    best_in_short = ranked([history.records[record.number] for record in whole], sign)
    losses = {record.number: record.loss(sign) for record in whole}
    best_loss = min(losses.values())
    if not best_in_short or math.isinf(best_loss):
        return True
    gain = losses[0] - best_loss if math.isfinite(losses[0]) else 0.0
    return losses[best_in_short[0].number] > best_loss + TOLERATED_SHARE * gain


def for_whole_runs(spec: Spec, steps: int, short_trials: int) -> Spec:
    """The keys of a study of whole runs that spends what so many short trials have left over."""
    assert spec.proxy_steps
    # The runs of the checks become its first trials, and those of the checks to come are saved.
    runs_of_checks = RUNS_OF_FIRST_CHECK + len(checkpoints(spec.trials))
    trials_left = max(spec.trials - short_trials, 0)
    trials = runs_of_checks + math.ceil(trials_left * spec.proxy_steps / steps)
    return spec.model_copy(update={"proxy_steps": None, "trials": trials})
