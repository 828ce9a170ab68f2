"""What the beginning of a run says about its end, and what runs could share.

Usage: python benchmarks/beginnings.py PART [WORKLOAD ...]

    cool_down  how well a part of a run ranks the starting configs, with and without a cool-down
    shared     the share of a study's steps that branching from earlier trials would save

No time is measured, so other work may run meanwhile.
"""

import dataclasses
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from lab import Lab, steps_of
from scipy.stats import spearmanr
from search import LENGTH_DIVISOR
from sides import CORES
from workloads import RACE

from hpo.optim.schedules import Schedule
from hpo.search.starts import shows_overfitting, starts_of

SEED = 0
BEGINNING = 0.3
"""The share of a run that is trained before it is judged, with the cool-down included."""
COOL_DOWN = 0.05
"""The share of a run over which a cool-down takes the rate to 0."""
KEPT = 2
"""So many of the configs that lead after their beginning would be trained to their end."""
STUDY_TRIALS = 30


def cooled(xp, s, schedule, end, length):
    """The formula of a schedule that falls straight to 0 over its last `length` steps."""
    return schedule(xp, s) * xp.clip((end - s) / length, 0, 1)


def beginning_of(job, cools_down):
    """A job that ends after the first part of this one."""
    end = round(BEGINNING * job.steps)
    if not cools_down:
        return dataclasses.replace(job, steps=end)
    updates = []
    for update in job.plan.updates:
        numbers = {"schedule": update.schedule, "end": end, "length": COOL_DOWN * job.steps}
        updates.append(dataclasses.replace(update, schedule=Schedule(cooled, numbers)))
    plan = dataclasses.replace(job.plan, updates=tuple(updates))
    return dataclasses.replace(job, steps=end, plan=plan)


def losses_of(lab, jobs):
    """Each job's loss. `Lab.losses` would mix up jobs that differ only in their cool-down."""
    with ThreadPoolExecutor(CORES) as pool:
        return np.array([outcome.value or math.inf for outcome in pool.map(lab.run, jobs)])


def cool_down(name):
    """For each kind of beginning: its rank correlation with the end, and what trusting it costs."""
    lab = Lab(name)
    baseline = lab.train(lab.space.base, SEED)
    overfits = shows_overfitting([loss for _, loss in baseline.curve])
    jobs = [lab.job(lab.space.config(start), SEED) for start in starts_of(lab.space, overfits)]
    final_losses = losses_of(lab, jobs)
    cells = []
    for label, cools_down in {"as it is": False, "cooled down": True}.items():
        early_losses = losses_of(lab, [beginning_of(job, cools_down) for job in jobs])
        correlation = spearmanr(early_losses, final_losses).statistic
        kept = np.argsort(early_losses)[:KEPT]
        cost = final_losses[kept].min() / final_losses.min() - 1
        cells.append(f"{label} {correlation:.2f}, costs {cost:.1%}")
    return f"{'; '.join(cells)} ({overfits=})"


def without_schedules(plan):
    """All of a plan but its learning rates."""
    updates = tuple(dataclasses.replace(update, schedule=None) for update in plan.updates)
    return dataclasses.replace(plan, updates=updates)


def rates_of(plan, steps):
    """A plan's learning rates, with a row for each update and a column for each step."""
    return np.array([update.schedule.rates(np.arange(steps)) for update in plan.updates])


def steps_in_common(plan, other, steps):
    """For how many of its first steps one plan trains exactly as another does."""
    if without_schedules(plan) != without_schedules(other):
        return 0
    rates_differ = (rates_of(plan, steps) != rates_of(other, steps)).any(axis=0)
    return min(np.flatnonzero(rates_differ), default=steps)


def shared(name):
    """The share of a study's steps that an earlier trial has made already."""
    lab = Lab(name, RACE[name].steps // LENGTH_DIVISOR)
    study = lab.study(SEED, trials=STUDY_TRIALS)
    records = study.journal.records
    plans = [lab.job(lab.space.base.changed(each.changes), SEED).plan for each in records]
    saved_steps = 0
    for number, record in enumerate(records):
        steps = steps_of(record.outcome)
        in_common = [steps_in_common(plans[number], other, steps) for other in plans[:number]]
        saved_steps += max(in_common, default=0)
    return f"{saved_steps / study.steps:.1%} of the steps"


if __name__ == "__main__":
    part = {each.__name__: each for each in (cool_down, shared)}[sys.argv[1]]
    for name in sys.argv[2:] or RACE:
        print(f"{name}: {part(name)}", flush=True)
