"""The check of a replay's verdict against one run each of the baseline and the winner, for real.

The engine's runs on fresh seeds show how much a result varies. A real figure contradicts them if
it lies where a further such run would hardly ever land.
"""

import dataclasses
import math
import statistics
from collections.abc import Sequence

from hpo.job import Outcome
from hpo.search.records import Confirmation

RARITY = 0.005
"""How seldom chance alone puts a figure beyond the limit on one side."""
RARITY_OF_A_LOSS = 0.05
"""The same for a winner that is really behind, which needs less proof."""
HARMLESS_SHARE = 0.25
"""A figure that is off by less than this share of the gain cannot undo that gain."""


def checked(
    confirmation: Confirmation,
    engine_runs: tuple[Sequence[Outcome], Sequence[Outcome]],
    real_runs: tuple[Outcome, Outcome],
    sign: int,
) -> Confirmation:
    """The verdict, once the real trainer has had its say. Each pair has the baseline first."""
    real_baseline, real_winner = real_runs
    if confirmation.verdict == "keep_baseline":
        return confirmation
    if real_winner.value is None:
        cause = (real_winner.reason or real_winner.state).partition("\n")[0]
        reason = f"the finalist did not finish on the real trainer ({cause})"
        return dataclasses.replace(confirmation, verdict="keep_baseline", reason=reason)
    baseline, winner = (
        [run.on_all_rows for run in runs if run.on_all_rows is not None] for runs in engine_runs
    )
    reason = _contradiction(baseline, winner, real_baseline.value, real_winner.value, sign)
    if reason:
        return dataclasses.replace(confirmation, verdict="inconclusive", reason=reason)
    return confirmation


def _contradiction(
    baseline: Sequence[float],
    winner: Sequence[float],
    real_baseline: float | None,
    real_winner: float,
    sign: int,
) -> str:
    """How the real figures contradict those of the engine's runs, if they do."""
    if real_baseline is None:
        return ""
    real_gain = sign * (real_baseline - real_winner)
    behind = "on the real trainer, the finalist is not ahead of the baseline"
    if min(len(baseline), len(winner)) < 2:
        return behind if real_gain <= 0 else ""

    gain = sign * (statistics.mean(baseline) - statistics.mean(winner))
    noise_of_gain = math.hypot(_reach(baseline, RARITY_OF_A_LOSS), _reach(winner, RARITY_OF_A_LOSS))
    if real_gain <= 0 and gain - real_gain > noise_of_gain:
        return behind
    sides = {"baseline": (baseline, real_baseline), "finalist": (winner, real_winner)}
    for name, (values, real_value) in sides.items():
        expected = statistics.mean(values)
        if abs(real_value - expected) > max(_reach(values, RARITY), HARMLESS_SHARE * gain):
            return (
                f"the real trainer gave the {name} {real_value:.4g}, where the engine gave "
                f"{expected:.4g}, and that is more than the noise"
            )
    return ""


def _reach(values: Sequence[float], rarity: float) -> float:
    """How far from their mean one more such value may lie: Student's prediction interval."""
    from scipy.special import stdtrit

    count = len(values)
    quantile = float(stdtrit(count - 1, 1 - rarity))
    return quantile * statistics.stdev(values) * math.sqrt(1 + 1 / count)
