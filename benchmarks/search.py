"""What the search saves, in training steps: python benchmarks/search.py PART [WORKLOAD ...]

    tpe      the share of plain TPE's steps that a command's study needs to match its winner
    second   a study that starts from an earlier one, against one that does not
    short    a search on short runs, against a plain study that costs as much

The workloads are the race's, which nothing in the search was tuned on. Every winner is trained
again on fresh seeds, and scored on test rows. No time is measured, so other work may run meanwhile.
"""

import functools
import math
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from lab import Lab, steps_of
from sides import CORES
from workloads import RACE

from hpo.search.head_starts import from_lessons
from hpo.search.records import Lesson, ranked, winner_number
from hpo.search.samplers import Tpe

SEEDS = range(3)
FRESH_SEEDS = range(101, 106)
LENGTH_DIVISOR = 10
"""The runs are a tenth as long as the race's."""
RIVALS_TRIALS = 60
BUDGETS = (8, 12, 20, 40)
COLD_TRIALS = 30
SHORT_TRIALS = 32
SHORTENING = 4


def for_each_seed(function, **keys):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(functools.partial(function, **keys), SEEDS))


def median_loss(lab, winners):
    return statistics.median(lab.test_loss(winner, FRESH_SEEDS) for winner in winners)


def loss_of(lab, studies):
    return median_loss(lab, [study.winner for study in studies])


def plain_tpe(lab, seed):
    """The winner of plain TPE, and the steps that it took. It sees each result at once."""
    sampler = Tpe(lab.space, seed)
    tried, configs, losses, steps = [], [], [], 0
    for _ in range(RIVALS_TRIALS):
        settings = sampler.ask(tried, losses, []) if tried else lab.space.baseline()
        configs.append(lab.space.config(settings) if tried else lab.space.base)
        outcome = lab.train(configs[-1], seed)
        tried.append(settings)
        losses.append(math.inf if outcome.value is None else outcome.value)
        steps += steps_of(outcome)
    return configs[losses.index(min(losses))], steps


def tpe(name):
    """The smallest budget whose winners are as good as TPE's, and its share of TPE's steps."""
    lab = Lab(name, RACE[name].steps // LENGTH_DIVISOR, as_a_command=True)
    winners, rivals_steps = zip(*for_each_seed(functools.partial(plain_tpe, lab)), strict=True)
    goal = median_loss(lab, winners)
    for budget in BUDGETS:
        studies = for_each_seed(lab.study, trials=budget)
        share = sum(study.steps for study in studies) / sum(rivals_steps)
        runs = [study.journal.confirmation.runs for study in studies]
        loss = loss_of(lab, studies)
        yield f"{budget} trials: {loss:.4g} against {goal:.4g}, {share:.2f} of the steps, {runs=}"
        if loss <= goal:
            return
    yield "not reached"


def second(name):
    """The earlier study had the first half of the rows, and half as many steps.

    The misleading one hands on its worst complete trials in place of its best.
    """
    steps = RACE[name].steps // LENGTH_DIVISOR
    half = len(RACE[name].split()[0][1]) // 2
    earlier_lab = Lab(name, steps // 2, rows=slice(half))
    earlier = for_each_seed(lambda seed: earlier_lab.study(seed + len(SEEDS), trials=COLD_TRIALS))
    journals = [study.journal for study in earlier]
    best_first = [
        [journal.records[winner_number(journal.confirmation)], *journal.ranked()]
        for journal in journals
    ]
    worst_first = [ranked(journal.records, -1) for journal in journals]
    lab = Lab(name, steps)

    def loss(trials, earlier_trials=None):
        def study(seed):
            lessons = [Lesson.of(earlier_trials[seed], earlier_lab.steps)] if earlier_trials else []
            head_starts = functools.partial(from_lessons, lessons=lessons)
            return lab.study(seed, head_starts, trials=trials)

        return f"{trials} trials: {loss_of(lab, for_each_seed(study)):.4g}"

    yield f"baseline: {median_loss(lab, [lab.space.base]):.4g}"
    yield f"cold, {loss(COLD_TRIALS)}"
    yield f"cold, {loss(COLD_TRIALS // 3)}"
    yield f"from the earlier study, {loss(COLD_TRIALS // 3, best_first)}"
    yield f"from a misleading study, {loss(COLD_TRIALS + COLD_TRIALS // 10, worst_first)}"


def short(name):
    """Both studies' steps include the verdict. `vocabulary` overfits only at its whole length."""
    divisor = 1 if name == "vocabulary" else LENGTH_DIVISOR
    lab = Lab(name, RACE[name].steps // divisor)
    for seed in SEEDS:
        study = lab.study(seed, trials=SHORT_TRIALS, proxy_steps=lab.steps // SHORTENING)
        runs = study.steps / lab.steps
        # The plain study's verdict is taken to be a plain win, which leaves it the most trials.
        plain = lab.study(seed, trials=round(runs) - 4)
        has_switched = len(study.journal.records) < SHORT_TRIALS
        yield (
            f"seed {seed}: {loss_of(lab, [study]):.4g} for {runs:.0f} runs ({has_switched=}), "
            f"plain {loss_of(lab, [plain]):.4g} for {plain.steps / lab.steps:.0f}, "
            f"baseline {median_loss(lab, [lab.space.base]):.4g}"
        )


if __name__ == "__main__":
    part = {each.__name__: each for each in (tpe, second, short)}[sys.argv[1]]
    for name in sys.argv[2:] or RACE:
        for line in part(name):
            print(f"{name}: {line}", flush=True)
