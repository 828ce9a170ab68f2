"""Learns hpo/search/portfolio.json, the configs that a search starts with: python benchmarks/portfolio.py

Candidates are the best trials of a search on each practice task, and a plain grid. Each then trains on every practice
task. The list is chosen greedily: each entry is the one that most lowers the regret left after those before it.
"""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from lab import Lab
from sides import CORES, HERE
from workloads import PRACTICE

from hpo.config.blocks import family

LENGTH, SEARCHED = 4, 40
FILE = HERE.parent / "hpo/search/portfolio.json"
RULES = ("adam", "adamw", "momentum", "momentumw", "adagrad")
"""A start with another rule would cost every study one more compilation."""

GRID = [
    {"optimizer": optimizer, "schedule": "cosine_decay", "learning_rate": rate, "warmup": 0.05} | more
    for optimizer, rates, more in [
        ("adamw", (0.001, 0.003, 0.01, 0.03), {"weight_decay": 0.1, "beta2": 0.99}),
        ("adamw", (0.003, 0.01, 0.03), {"weight_decay": 1.0, "beta2": 0.99}),
        ("adamw", (0.003, 0.01), {"weight_decay": 5.0, "beta2": 0.99}),
        ("momentumw", (0.01, 0.03, 0.1, 0.3), {"weight_decay": 0.5}),
        ("momentum", (0.01, 0.03, 0.1, 0.3), {}),
        ("adagrad", (0.03, 0.1, 0.3), {"initial_accumulator_value": 0.001}),
    ]
    for rate in rates
]


def portable(settings, steps):
    """With its weight decay summed over the run, so that it suits a run of any length."""
    return {k: float(f"{v * steps:.3g}") if k == "weight_decay" else v for k, v in settings.items()}


def found(lab):
    bests = {best.number: best for _, best in lab.search("auto", True, 0, SEARCHED)}
    return [portable(best.settings, lab.steps) for best in list(bests.values())[-3:] if best.number]


def regrets(lab, candidates):
    """0 for the best candidate, 1 for the median one, and slowly more beyond."""
    points = [c | {"weight_decay": c.get("weight_decay", 0) / lab.steps} for c in candidates]
    losses = lab.losses([(lab.space.config(lab.space.nearest(point)), 1) for point in points])
    gaps = np.array([math.inf if loss is None else loss for loss in losses]) - min(filter(None, losses))
    return np.log2(1 + np.minimum(gaps / np.median(gaps), 30))


def greedy(table, families):
    chosen, left = [], np.full(len(table), 5.0)
    for _ in range(LENGTH):
        # A little of the plain mean, so that an entry which suits one task by luck does not win.
        scores = np.minimum(left[:, None], table).mean(axis=0) + 0.1 * table.mean(axis=0)
        scores[chosen] = math.inf
        # The sampler needs a first point in each family.
        if unseen := set(families) - {families[i] for i in chosen}:
            scores[[name not in unseen for name in families]] = math.inf
        chosen.append(int(scores.argmin()))
        left = np.minimum(left, table[:, chosen[-1]])
    return chosen


if __name__ == "__main__":
    labs = [Lab(name) for name in PRACTICE]
    with ThreadPoolExecutor(CORES) as pool:
        searched = [start for starts in pool.map(found, labs) for start in starts if start["optimizer"] in RULES]
    candidates = list({json.dumps(start): start for start in GRID + searched}.values())
    table = np.array([regrets(lab, candidates) for lab in labs])
    # Tasks of the other kind count a third: there are too few of either to learn from alone.
    kinds = {"embeddings": [bool(lab.space.embeddings) for lab in labs]}
    kinds["dense"] = [not has for has in kinds["embeddings"]]
    families = [family(start["optimizer"]) for start in candidates]
    lists = {
        kind: [candidates[i] for i in greedy(np.r_[table[own], table[own], table], families)]
        for kind, own in kinds.items()
    }
    FILE.write_text(json.dumps(lists, indent=1) + "\n")
    for name, row in zip(PRACTICE, table, strict=True):
        print(name, candidates[row.argmin()])
