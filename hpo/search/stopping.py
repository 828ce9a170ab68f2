"""Early stopping, which ends the trials that cannot win.

Early ranks mislead: a trial that is still at a high rate looks worse than it will end, and the more
so the stronger its weight decay is. So a trial is compared only with good trials whose rate had at
least as far to fall, and whose weight decay was not far weaker. It is stopped only when it is
clearly behind the slowest of those. Stopping more eagerly than this tended to give worse winners.

A *loss* here is the metric times the study's sign, so that lower is always better.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from hpo.job import Limits
from hpo.optim.plan import Plan
from hpo.search.records import Record, ranked

PEERS = 3
"""How many good trials a trial is compared with."""
CHECKED_TENTHS = range(2, 10)
"""The tenths of a run at which a limit starts to hold. The first fifth is never judged."""
LAST_CHECKED_TENTH = 9.5
"""A trial that has come this far may as well finish."""
MARGIN = 0.25
"""How far a trial may trail its slowest peer, as a share of the way that the peer had left."""
DECAY_TOLERANCE = 0.2
"""A peer may have had this much less decay to come, as a share of the peak rate."""
WEIGHT_DECAY_TOLERANCE = 2
"""A trial may have so many times a peer's total weight decay. Both count with 1 added, since a
total below that holds a run back little."""

_PERCENTS = 101
_SMALLEST_PEAK = 1e-30


def rate_shares(plan: Plan | None, steps: int) -> list[float]:
    """The learning rate at each tenth of a run, from its start to its end, as a share of its peak.

    Of several optimizer blocks, the highest share counts. Without a plan, the rate is constant.
    """
    if plan is None:
        return [1.0] * 11
    at_each_percent = np.linspace(0, steps - 1, _PERCENTS)
    rates = np.array([update.schedule.rates(at_each_percent) for update in plan.updates])
    peaks = np.maximum(rates.max(axis=1, keepdims=True), _SMALLEST_PEAK)
    shares = (rates / peaks).max(axis=0)
    return [round(float(share), 3) for share in shares[::10]]


def limits(
    trial: Record,
    history: Sequence[Record],
    steps: int,
    sign: int,
    weight_decay_of: Callable[[Record], float],
) -> Limits:
    """The metric that a trial must have reached by each tenth of its run.

    `weight_decay_of` gives what a trial's weight decay sums to over its run.
    """
    good_trials = _better_half(history, sign)
    least_weight_decay = (1 + weight_decay_of(trial)) / WEIGHT_DECAY_TOLERANCE - 1
    comparable = [each for each in good_trials if weight_decay_of(each) >= least_weight_decay]
    # The end of the best trial's curve. Its value itself may have been scored on more rows.
    goal = sign * (_value_at(good_trials[0], math.inf) or 0) if good_trials else 0.0
    losses = [
        _loss_limit(trial.rates, tenth, comparable, goal, steps, sign) for tenth in CHECKED_TENTHS
    ]
    starts = [_step_at(tenth, steps) for tenth in (*CHECKED_TENTHS, LAST_CHECKED_TENTH)]
    return Limits(starts, [sign * loss for loss in losses], sign)


def likely_losses(history: Sequence[Record], sign: int) -> list[float]:
    """Each trial's loss, for the sampler. It is infinite for one that diverged or failed.

    A trial that was stopped for lagging is taken to gain as much as good trials did from there on,
    but not to end among the best few.
    """
    good_trials = _better_half(history, sign)

    @functools.cache
    def usual_gain_after(step: int) -> float:
        gains = []
        for record in good_trials:
            value_then = _value_at(record, step)
            if value_then is not None and record.value is not None:
                gains.append(sign * (value_then - record.value))
        return float(np.median(gains)) if gains else 0.0

    losses = []
    for record in history:
        outcome = record.outcome
        assert outcome
        # A trial that overran its time or ended by itself has a reason.
        has_lagged = outcome.state == "stopped" and not outcome.reason
        if outcome.value is not None:
            losses.append(sign * outcome.value)
        elif has_lagged and outcome.curve and good_trials:
            step, value = outcome.curve[-1]
            last_of_the_best = good_trials[:PEERS][-1]
            best_allowed = sign * (last_of_the_best.value or 0)
            losses.append(max(sign * value - usual_gain_after(step), best_allowed))
        else:
            losses.append(math.inf)
    return losses


def _loss_limit(
    rates: Sequence[float],
    tenth: int,
    good_trials: Sequence[Record],
    goal: float,
    steps: int,
    sign: int,
) -> float:
    """The highest loss that a trial may have at a tenth of its run. `goal` is the loss to beat."""
    is_warming_up = rates[tenth] > rates[tenth - 1] or rates[tenth + 1] > rates[tenth]
    least_decay = _decay_to_come(rates, tenth) - DECAY_TOLERANCE
    peers = [each for each in good_trials if _decay_to_come(each.rates, tenth) >= least_decay]
    values_then = [_value_at(peer, _step_at(tenth, steps)) for peer in peers[:PEERS]]
    losses_then = [sign * value for value in values_then if value is not None]
    if is_warming_up or len(losses_then) < PEERS:
        return math.inf
    slowest = max(losses_then)
    return max(slowest, goal) + MARGIN * abs(slowest - goal)


def _better_half(history: Sequence[Record], sign: int) -> list[Record]:
    """The better half of the complete trials, best first; and no fewer than `PEERS` of them."""
    complete = ranked(history, sign)
    return complete[: max(PEERS, len(complete) // 2)]


def _step_at(tenth: float, steps: int) -> int:
    return math.ceil(steps * tenth / 10)


def _decay_to_come(rates: Sequence[float], tenth: int) -> float:
    return rates[tenth] - rates[-1]


def _value_at(record: Record, step: float) -> float | None:
    """The last value that a trial had reported by a step. A value with no step does not count."""
    curve = record.outcome.curve if record.outcome else []
    for reported_step, value in reversed(curve):
        if 0 <= reported_step <= step:
            return value
    return None
