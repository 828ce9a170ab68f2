"""The test of one finalist against the baseline, on runs that took no part in choosing it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpo.job import Outcome
from hpo.metrics import known_sign
from hpo.search.gain import Gain
from hpo.search.looks import FALSE_WIN_CHANCE, Look
from hpo.search.records import Comparison, Confirmation, OtherMetric, Verdict

LEVEL = 1 - 2 * FALSE_WIN_CHANCE
"""The confidence with which the intervals of all looks hold together."""
DIVERGENCE_ODDS = 0.25
"""At most so often does one side of a pair diverge and the other not, if the two are alike."""

_NO_NOISE_SEEN = (
    "every run of one config gave the same result, so a real gain cannot be told from a lucky one. "
    "Have the trainer use the seed that it is given"
)


@dataclass(frozen=True)
class Background:
    """What the test must know of the study.

    Attributes:
        sign: 1 where a lower metric is better, and -1 where a higher one is.
        neighbours_differ: Whether the two configs differ in a number that was moved from pair to
            pair. Runs that are all equal then show that the result is steady. Otherwise they only
            show that the trainer ignores its seed.
        candidates: Among how many configs the holdout rows helped to choose. With 1, they did not.
        search_values: The values of the search's trials.
    """

    sign: int
    neighbours_differ: bool = True
    candidates: int = 1
    search_values: Sequence[float] = ()


class Judgement(NamedTuple):
    """The verdict at one look, and whether more pairs might well turn it into `improved`."""

    confirmation: Confirmation
    is_close: bool = False


def judge(
    baseline: Sequence[Outcome], finalist: Sequence[Outcome], look: Look, background: Background
) -> Judgement:
    """The verdict from pairs of runs. Run `i` of each side had the same seed."""
    sound_baseline_runs = [outcome for outcome in baseline if outcome.value is not None]
    for outcome in finalist:
        if outcome.value is None:
            cause = (outcome.reason or outcome.state).partition("\n")[0]
            reason = f"the finalist did not finish on every fresh seed ({cause})"
            verdict: Verdict = "keep_baseline" if sound_baseline_runs else "inconclusive"
            return Judgement(Confirmation(verdict, reason=reason))
    if not sound_baseline_runs:
        reason = "the baseline diverged on every fresh seed, and the finalist on none"
        if look.is_last or DIVERGENCE_ODDS ** len(baseline) <= look.chance:
            return Judgement(Confirmation("improved", reason=reason))
        return Judgement(Confirmation("inconclusive", reason=reason), is_close=True)

    # Where the baseline diverged it counts as its worst other run, which understates the gain.
    worst = max(sound_baseline_runs, key=lambda outcome: background.sign * (outcome.value or 0))
    baseline = [worst if outcome.value is None else outcome for outcome in baseline]
    judgement = _compared(baseline, finalist, look, background)
    others = _other_metrics(baseline, finalist)
    with_others = dataclasses.replace(judgement.confirmation, other_metrics=others)
    return judgement._replace(confirmation=with_others)


def _compared(
    baseline: Sequence[Outcome], finalist: Sequence[Outcome], look: Look, background: Background
) -> Judgement:
    """The verdict from runs that all have a value."""
    sides = (baseline, finalist)
    values = np.array([[outcome.value for outcome in side] for side in sides], "float64")
    groups = np.array([[outcome.groups for outcome in side] for side in sides], "float64")
    has_holdout_rows = groups.size > 0
    gain = Gain(values, background.sign, groups, background.search_values)
    margin = gain.margin(look, background.candidates)

    verdict: Verdict = "keep_baseline"
    if gain.mean > gain.least:
        shows_noise = has_holdout_rows or np.ptp(values, axis=1).any()
        if not shows_noise and not background.neighbours_differ:
            return Judgement(Confirmation("inconclusive", reason=_NO_NOISE_SEEN))
        verdict = "improved" if gain.mean - margin > gain.least else "inconclusive"
    comparison = Comparison(
        gain=gain.mean,
        interval=(gain.mean - margin, gain.mean + margin),
        level=LEVEL,
        baseline=float(values[0].mean()),
        finalist=float(values[1].mean()),
        seeds=len(baseline),
        unseen_rows=has_holdout_rows and background.candidates == 1,
    )
    is_close = verdict == "inconclusive" and gain.is_promising(look, background.candidates)
    return Judgement(Confirmation(verdict, comparison), is_close)


def _other_metrics(baseline: Sequence[Outcome], finalist: Sequence[Outcome]) -> list[OtherMetric]:
    """Each further metric that all runs reported. Its name must say which way is worse."""
    single_look = Look(len(baseline), FALSE_WIN_CHANCE, FALSE_WIN_CHANCE, is_last=True)
    others = []
    for name in baseline[0].other_metrics:
        if not all(name in outcome.other_metrics for outcome in (*baseline, *finalist)):
            continue
        sides = (baseline, finalist)
        values = np.array([[outcome.other_metrics[name] for outcome in side] for side in sides])
        sign = known_sign(name)
        is_worse = False
        if sign:
            gain = Gain(values, sign)
            is_worse = gain.mean + gain.margin(single_look) < -gain.least
        others.append(OtherMetric(name, float(values[0].mean()), float(values[1].mean()), is_worse))
    return others
