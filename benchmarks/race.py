"""The race: python benchmarks/race.py [WORKLOAD ...]. It resumes; to start anew, delete results/race.jsonl.

Each side's winners are trained again on fresh seeds, and scored on test rows that no search saw. Our time is that of
the smallest budget of trials whose median loss is no higher than the rival's.
"""

import json
import statistics
import sys

import sides
from workloads import RACE, TASKS

SEEDS, FRESH = (0, 1, 2), (101, 102, 103)
BUDGETS = (8, 15, 30, 60)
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
        return run["winner"], "easyrec"
    params, steps = (
        min((t for t in run["trials"] if t["value"]), key=lambda t: t["value"])["params"],
        TASKS[run["workload"]].steps,
    )
    warmup = int(params["warmup"] * steps)
    cosine = f"decay_steps: {steps - warmup} warmup_target: {params['rate']} warmup_steps: {max(warmup, 1)}"
    numbers = " ".join(f"{name}: {params[name]}" for name in ("weight_decay", "momentum") if name in params)
    return f"{params['optimizer']} {{ learning_rate {{ cosine_decay {{ {cosine} }} }} {numbers} }}", "keras"


class Judge:
    def __init__(self, name):
        self.name, self._lab = name, None

    def __call__(self, runs):
        """The median over runs of the mean test loss of each one's winner."""
        configs = [winner(run) for run in runs]
        rows = [once(lambda c=c: self._losses(*c), workload=self.name, side="judge", config=c[0]) for c in configs]
        return statistics.median(statistics.mean(loss or float("inf") for loss in row["losses"]) for row in rows)

    def _losses(self, text, schema):
        from lab import Lab

        import hpo

        self._lab = self._lab or Lab(self.name, judged=True)
        return {"losses": self._lab.losses([(hpo.Config(text, schema), seed) for seed in FRESH])}


def seconds(runs):
    return statistics.median(run["seconds"] for run in runs)


def race(name):
    judge, rivals = Judge(name), {}
    for side in ("pruned", *OTHERS.get(name, ())):
        rivals[side] = [
            once(lambda s=s, v=side: sides.rival(name, v, s), workload=name, side=side, seed=s) for s in SEEDS
        ]
    for budget in BUDGETS:
        keys = {"workload": name, "side": "ours", "budget": budget}
        if judge([once(lambda s=s, b=budget: sides.ours(name, s, b), **keys, seed=s) for s in SEEDS]) <= min(
            map(judge, rivals.values())
        ):
            break


def table():
    print(
        "| workload | rival | its seconds | its loss | our trials | our seconds | our loss | ratio |\n"
        + "| --- " * 8
        + "|"
    )
    ratios = []
    for side in ("pruned", "expert", "hyperband"):
        for name in RACE:
            judge, rival = Judge(name), stored(workload=name, side=side)
            tried = [runs for b in BUDGETS if len(runs := stored(workload=name, side="ours", budget=b)) == len(SEEDS)]
            if rival and tried:
                ours = next((runs for runs in tried if judge(runs) <= judge(rival)), tried[-1])
                ratio, is_reached = seconds(rival) / seconds(ours), judge(ours) <= judge(rival)
                ratios += [ratio] * (side == "pruned" and is_reached)
                cells = [
                    name,
                    side + f", {len(rival)} seed" * (len(rival) < len(SEEDS)),
                    f"{seconds(rival):.0f}",
                    f"{judge(rival):.4g}",
                ]
                cells += [ours[0]["budget"], f"{seconds(ours):.0f}", f"{judge(ours):.4g}"]
                print("|", " | ".join(map(str, cells)), f"| {ratio:.1f}x |" if is_reached else "| not reached |")
    print(f"\nGeometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.1f}x, on {sides.hardware()}.")


def plot():
    import matplotlib.pyplot as plt
    import numpy as np

    figure, panels = plt.subplots(2, 3, figsize=(11, 6), layout="constrained")
    for name, panel in zip(RACE, panels.flat, strict=True):
        budget = max((run["budget"] for run in stored(workload=name, side="ours")), default=0)
        for label, colour, runs in [
            ("Optuna + Keras", "#d55e00", stored(workload=name, side="pruned")),
            ("opt-hpo", "#0072b2", stored(workload=name, side="ours", budget=budget)),
        ]:
            for run in runs:
                at, values = zip(*((t["at"], t["value"]) for t in run["trials"] if t["value"]), strict=True)
                best = np.minimum.accumulate([*values, values[-1]])
                # The sides score on different rows, so each run is drawn against its own last value.
                panel.step([*at, run["seconds"]], 100 * (best / best[-1] - 1), where="post", color=colour, label=label)
                panel.plot(run["seconds"], 0, "o", color=colour)
        panel.set(title=name, xscale="log", xlabel="seconds", ylabel="best loss, % above its last")
        panel.set_yscale("symlog", linthresh=0.1)
    handles, labels = panels[0, 0].get_legend_handles_labels()
    figure.legend([handles[-1], handles[0]], [labels[-1], labels[0]], loc="outside upper center", ncols=2)
    figure.savefig(sides.HERE.parent / "docs/race.png", dpi=80)


if __name__ == "__main__":
    for name in sys.argv[1:] or RACE:
        race(name)
    table()
    plot()
