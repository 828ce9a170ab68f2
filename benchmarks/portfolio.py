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
from hpo.search.features import decay_reach
from hpo.search.starts import placed

LENGTH, SEARCHED = 6, 24
FILE = HERE.parent / "hpo/search/portfolio.json"
OPTIMIZERS = {"easyrec": ["adamw", "momentumw", "adagrad"], "keras": ["adamw", "sgd", "adagrad"]}
"""A start with another rule would cost every study one more compilation."""
DECAYS = {"easyrec": (0.01, 0.15, 1), "keras": (0.2, 2, 10)}


def grid(schema):
    adam, momentum, adagrad = OPTIMIZERS[schema]
    decays = [{"weight_decay": total} for total in DECAYS[schema]]
    return [
        {"optimizer": optimizer, "schedule": "cosine_decay", "learning_rate": rate, "warmup": 0.05}
        | more
        for optimizer, rates, others in [
            (adam, (0.001, 0.003, 0.01, 0.03), decays),
            (momentum, (0.01, 0.03, 0.1, 0.3), decays),
            (
                adagrad,
                (0.03, 0.1, 0.3, 1.0),
                [{"initial_accumulator_value": value} for value in (0.001, 0.1)],
            ),
        ]
        for rate in rates
        for more in others
    ]


def found(lab):
    """The best trial of a search, with its weight decay summed over the run, so that it suits a run of any length."""
    *_, (_, best) = lab.search("auto", True, 0, SEARCHED)
    total = best.settings.get("weight_decay", 0) * decay_reach(
        best.settings, lab.space.blocks[0], lab.steps
    )
    return best.settings | ({"weight_decay": float(f"{total:.3g}")} if total else {})


def regrets(lab, candidates):
    """0 for the best candidate, 1 for the median one, and slowly more beyond."""
    losses = lab.losses([(lab.space.config(placed(start, lab.space)), 1) for start in candidates])
    gaps = np.array([math.inf if loss is None else loss for loss in losses]) - min(
        filter(None, losses)
    )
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


def learned(schema):
    labs = [
        Lab(name, judged=True, schema=schema, search={"optimizer": OPTIMIZERS[schema]})
        for name in PRACTICE
    ]
    with ThreadPoolExecutor(CORES) as pool:
        searched = [
            start for start in pool.map(found, labs) if start["optimizer"] in OPTIMIZERS[schema]
        ]
    candidates = list({json.dumps(start): start for start in grid(schema) + searched}.values())
    table = np.array([regrets(lab, candidates) for lab in labs])
    for name, row in zip(PRACTICE, table, strict=True):
        print(schema, name, candidates[row.argmin()], flush=True)
    # Tasks of the other kind count a third: there are too few of either to learn from alone.
    embeds = np.array([bool(lab.space.embeddings) for lab in labs])
    families = [family(start["optimizer"]) for start in candidates]
    return {
        kind: [candidates[i] for i in greedy(np.r_[table[own], table[own], table], families)]
        for kind, own in {"embeddings": embeds, "dense": ~embeds}.items()
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps({schema: learned(schema) for schema in OPTIMIZERS}, indent=1) + "\n")
