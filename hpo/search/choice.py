"""The choice of a finalist: the trial that is most likely the best, in its plainest form.

The last trials of a search are simplified ones. They run the leader again, with the settings that
seem to make no difference put back. The plainest that keeps up with the leader takes its place.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

from hpo.search import putting_back
from hpo.search.estimates import Estimates
from hpo.search.records import Record, ranked
from hpo.space.space import Settings, Space

SHORTLIST = 5
"""The leader is one of so many trials with the best values."""
FEWEST_TO_RANK = 15
"""With fewer trials, the estimates rank them worse than their own values do."""
SIMPLIFIED_FROM_TRIALS = {0: 0, 10: 1, 16: 2}
"""How many of a search's trials are simplified ones, from each number of trials on."""

# What a shorter diff may cost, by the estimates.
TOLERATED_SHARE_OF_GAIN = 0.03
TOLERATED_SHARE_OF_GAP = 0.25
# By how much a single run, which is noisy, may trail the leader's estimate.
TRAILING_SHARE_OF_GAIN = 0.5
TRAILING_GAPS_OF_NOISE = 4
"""Where only the rate matters, the gaps among good trials are noise, so a run may trail more."""
CAREFUL_SHARE = 0.5
"""The share of that allowance which the second, more careful simplification may use up."""


def simplified_count(trials: int) -> int:
    """How many simplified trials close a search of this size."""
    return max(count for start, count in SIMPLIFIED_FROM_TRIALS.items() if trials >= start)


class Choice:
    """What some finished trials say about the finalist. At least one of them must be complete."""

    def __init__(self, space: Space, finished: Sequence[Record]) -> None:
        self._space, self._finished = space, finished
        self._sign = space.file.spec.metric.sign
        searched = list(finished)
        while searched[-1].is_simplified and ranked(searched[:-1], self._sign):
            searched.pop()
        self._searched = searched
        self._simplified = ranked(finished[len(searched) :], self._sign)

    def candidates(self, finalists: Sequence[Record]) -> int:
        """Among how many trials the holdout rows help to choose. With 1, they do not.

        The `finalists` are those that are run again, to choose one of them.
        """
        if not self._has_few_rows():
            return 1
        seen = (*self._shortlist(), *self._simplified, *finalists)
        return len({record.number for record in seen})

    @cached_property
    def leader(self) -> Record:
        """The best trial before the simplified ones."""
        shortlist = self._shortlist()
        if self._has_few_rows():
            return min(shortlist, key=lambda record: self._sign * (_on_all_rows(record) or 0))
        if len(self._searched) < FEWEST_TO_RANK:
            return shortlist[0]
        # A value has its luck in it, and an estimate the model's error. Their sum has less of each.
        estimates = self._estimates.losses([record.settings for record in shortlist])
        pairs = zip(shortlist, estimates, strict=True)
        totals = [record.loss(self._sign) + estimate for record, estimate in pairs]
        return shortlist[totals.index(min(totals))]

    def finalist(self) -> Record:
        """The leader, or a simplified trial that is as good."""
        family = [self.leader, *filter(self._keeps_up, self._simplified)]
        if len(family) == 1:
            return self.leader
        losses = Estimates(self._space, self._finished).losses([each.settings for each in family])
        limit = min(losses) + self._tolerance()
        as_good = [record for record, loss in zip(family, losses, strict=True) if loss <= limit]
        return min(as_good, key=lambda record: self._distance(record.settings))

    def is_leader_doubtful(self) -> bool:
        """Whether the other trials say that the leader should have been a poor one."""
        others = [record for record in self._searched if record is not self.leader]
        complete = ranked(others, self._sign)
        if len(others) < FEWEST_TO_RANK or not complete or self.leader.number == 0:
            return False
        middle = complete[len(complete) // 2]
        configs = [self.leader.settings, middle.settings]
        of_leader, of_middle = Estimates(self._space, others).losses(configs)
        return of_leader > of_middle

    def simplifications(self) -> Iterator[Settings]:
        """Plainer forms of the leader that are worth a trial, from the boldest to the safest."""
        settings = self.leader.settings
        yield self._plainest(settings, self._estimates, self._allowed_trailing())
        careful = Estimates(self._space, self._searched, is_careful=True)
        yield self._plainest(settings, careful, CAREFUL_SHARE * self._allowed_trailing())
        yield self._plainest(settings, careful, self._tolerance())

    def plain(self, settings: Settings) -> Settings:
        """Any config, with the settings put back that the estimates say make no difference."""
        return self._plainest(settings, self._estimates, self._tolerance())

    def _plainest(self, settings: Settings, estimates: Estimates, allowed_harm: float) -> Settings:
        """A config with as many settings put back as a harm allows. One stays in any case."""
        (own_loss,) = estimates.losses([settings])
        steps = list(putting_back.steps_back(self._space, settings, estimates))
        within = [step.settings for step in steps[:-1] if step.loss <= own_loss + allowed_harm]
        return within[-1] if within else settings

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self._space, self._searched)

    def _shortlist(self) -> list[Record]:
        """The best few trials. Where some are ahead of the baseline, only those count."""
        best = ranked(self._searched, self._sign)[:SHORTLIST]
        ahead = list(itertools.takewhile(lambda record: record.number != 0, best))
        return ahead or best[:1]

    def _has_few_rows(self) -> bool:
        return all(_on_all_rows(record) is not None for record in self._shortlist())

    def _distance(self, settings: Settings) -> int:
        """How many settings differ from the baseline's."""
        baseline = self._space.baseline()
        return sum(baseline.get(name) != value for name, value in settings.items())

    def _keeps_up(self, record: Record) -> bool:
        """Whether a simplified trial's own result is near enough to the leader's."""
        (estimate,) = self._estimates.losses([self.leader.settings])
        pairs = [(record.loss(self._sign), estimate)]
        own, leaders = _on_all_rows(record), _on_all_rows(self.leader)
        if own is not None and leaders is not None:
            pairs.append((self._sign * own, self._sign * leaders))
        return all(loss <= goal + self._allowed_trailing() for loss, goal in pairs)

    def _tolerance(self) -> float:
        """How much estimated loss a shorter diff may cost."""
        usual_gap = self._estimates.usual_gap
        return min(TOLERATED_SHARE_OF_GAIN * self._gain(), TOLERATED_SHARE_OF_GAP * usual_gap)

    def _allowed_trailing(self) -> float:
        """How far one run of a simplified trial may lie behind the leader."""
        gaps = TRAILING_GAPS_OF_NOISE if self._estimates.do_only_rates_matter else 1
        return min(TRAILING_SHARE_OF_GAIN * self._gain(), gaps * self._estimates.usual_gap)

    def _gain(self) -> float:
        """How far the leader is ahead of the baseline. It is infinite if that diverged."""
        baseline = self._finished[0]
        return baseline.loss(self._sign) - self.leader.loss(self._sign)


def _on_all_rows(record: Record) -> float | None:
    return record.outcome.on_all_rows if record.outcome else None
