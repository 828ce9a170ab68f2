"""The race: python benchmarks/race.py [WORKLOAD ...]. It resumes; to start anew, delete results/race.jsonl.

Each side's winners are trained again on fresh seeds, and scored on test rows that no search saw. Our time is that of
the smallest budget of trials whose median loss is no higher than the rival's.
"""

import json
import math
import statistics
import sys
from functools import partial

import sides
from workloads import RACE, TASKS

SEEDS, FRESH = (0, 1, 2), range(101, 110)
BUDGETS = (8, 15, 30, 60)
USUAL = ("pruned", "plain")
OTHERS = {"dense": ("expert", "hyperband"), "vocabulary": ("expert", "hyperband")}
RESULTS = sides.HERE / "results/race.jsonl"


def stored(**keys):
    rows = map(json.loads, RESULTS.read_text().splitlines() if RESULTS.exists() else ())
    return [row for row in rows if keys.items() <= row.items()]


def once(run, **keys):
    if not stored(**keys):
        line = json.dumps(keys | run())
        with RESULTS.open("a") as file:
            print(line, file=file)
    return stored(**keys)[0]


def winner(run):
    """As a config. The rival's optimizers are Keras 3's, which the keras schema trains just as `fit` does."""
    if "winner" in run:
        return run["winner"], TASKS[run["workload"]].schema
    if not (finished := [trial for trial in run["trials"] if trial["value"]]):
        return None
    params, steps = (
        min(finished, key=lambda trial: trial["value"])["params"],
        TASKS[run["workload"]].steps,
    )
    warmup = int(params["warmup"] * steps)
    cosine = f"decay_steps: {steps - warmup} warmup_target: {params['rate']} warmup_steps: {max(warmup, 1)}"
    numbers = " ".join(
        f"{name}: {params[name]}" for name in ("weight_decay", "momentum") if name in params
    )
    return (
        f"{params['optimizer']} {{ learning_rate {{ cosine_decay {{ {cosine} }} }} {numbers} }}",
        "keras",
    )


class Judge:
    def __init__(self, name):
        self.name, self._lab = name, None

    def __call__(self, runs):
        """The median over runs of the mean test loss of each one's winner."""
        return statistics.median(
            self._mean(*config) if config else math.inf for config in map(winner, runs)
        )

    def _mean(self, text, schema):
        row = once(
            partial(self._losses, text, schema), workload=self.name, side="judge", config=text
        )
        return statistics.mean(loss or math.inf for loss in row["losses"])

    def _losses(self, text, schema):
        from lab import Lab

        import hpo

        self._lab = self._lab or Lab(self.name, judged=True)
        return {"losses": self._lab.losses([(hpo.Config(text, schema), seed) for seed in FRESH])}


def seconds(runs):
    return statistics.median(run["seconds"] for run in runs)


def until(runs, time):
    """The rival's runs as they stood at that time."""
    return [
        run | {"seconds": time, "trials": [t for t in run["trials"] if t["at"] <= time]}
        for run in runs
    ]


def race(name):
    judge = Judge(name)
    for side in (*USUAL, *OTHERS.get(name, ())):
        for seed in SEEDS:
            once(partial(sides.rival, name, side, seed), workload=name, side=side, seed=seed)
    goal = min(map(judge, rivals(name).values()))
    for budget in BUDGETS:
        keys = {"workload": name, "side": "ours", "budget": budget}
        if (
            judge(
                [once(partial(sides.ours, name, seed, budget), **keys, seed=seed) for seed in SEEDS]
            )
            <= goal
        ):
            break


def rivals(name):
    return {
        side: runs
        for side in (*USUAL, *OTHERS.get(name, ()))
        if (runs := stored(workload=name, side=side))
    }


def main_rival(judge):
    """The better of median pruning and none, of those that have all their seeds."""
    return min(
        (runs for s, runs in rivals(judge.name).items() if s in USUAL and len(runs) == len(SEEDS)),
        key=judge,
    )


def ours(name):
    """The runs of each budget that has all its seeds."""
    return [
        runs
        for b in BUDGETS
        if len(runs := stored(workload=name, side="ours", budget=b)) == len(SEEDS)
    ]


def match(judge, rival):
    """Our runs of the smallest budget that reaches the rival's loss, or else of the largest; and whether they do."""
    own = next(
        (runs for runs in ours(judge.name) if judge(runs) <= judge(rival)), ours(judge.name)[-1]
    )
    return own, judge(own) <= judge(rival)


def table():
    heads = (
        "workload",
        "rival (seeds)",
        "its seconds",
        "its loss",
        "our trials",
        "our seconds",
        "our loss",
        "ratio",
    )
    rows, ratios = [(*heads, "its loss at our time"), ["---"] * (len(heads) + 1)], []
    for judge in map(Judge, filter(ours, RACE)):
        for side, rival in rivals(judge.name).items():
            own, is_reached = match(judge, rival)
            ratio, then = seconds(rival) / seconds(own), judge(until(rival, seconds(own)))
            shown = f"{ratio:.1f}x" if is_reached else f"not reached: under {ratio:.1f}x"
            if rival == main_rival(judge):
                ratios.append((ratio, is_reached))
                shown = f"**{shown}**"
            cells = [
                judge.name,
                f"{side} ({len(rival)})",
                f"{seconds(rival):.0f}",
                f"{judge(rival):.4g}",
            ]
            cells += [str(own[0]["budget"]), f"{seconds(own):.0f}", f"{judge(own):.4g}", shown]
            rows.append([*cells, f"{then:.4g}" if then < math.inf else "no result yet"])
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")
    bound = "" if all(is_reached for _, is_reached in ratios) else "under "
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    print(f"\nGeometric mean of the bold ratios: {bound}{mean:.1f}x, on {sides.hardware()}.")


def plot():
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(2, 3, figsize=(11, 6), layout="constrained")
    for judge, panel in zip(map(Judge, filter(ours, RACE)), panels.flat, strict=False):
        rival = main_rival(judge)
        theirs = [until(rival, seconds(match(judge, rival)[0])), rival]
        for label, colour, groups in (
            ("opt-hpo", "#0072b2", ours(judge.name)),
            ("Optuna + Keras", "#d55e00", theirs),
        ):
            each = [(run["seconds"], judge([run])) for runs in groups for run in runs]
            panel.scatter(*zip(*each, strict=True), s=12, color=colour, alpha=0.4)
            panel.plot(
                [*map(seconds, groups)], [*map(judge, groups)], "o-", color=colour, label=label
            )
        panel.axhline(judge(rival), color="#d55e00", linestyle=":")
        panel.set(
            title=judge.name,
            xscale="log",
            xlim=(10, 700),
            xlabel="seconds",
            ylabel="the winner's test loss",
        )
        panel.minorticks_off()
        panel.set_xticks(ticks := [10, 20, 50, 100, 200, 500], labels=ticks)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(sides.HERE.parent / "docs/race.png", dpi=80)


if __name__ == "__main__":
    for name in sys.argv[1:] or RACE:
        race(name)
    table()
    plot()
