"""The search alone, on our engine and space: python benchmarks/search.py

How many training steps the default sampler and stopping need to reach what Optuna's TPE finds in 60 whole trials.
The workloads are the race's, at a tenth of their length. The portfolio was not learned from them.
"""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from lab import Lab
from sides import CORES
from workloads import RACE

SEEDS = range(3)


def share(lab, seed):
    """Of TPE's steps. Infinite where all of them were not enough."""
    *_, (budget, goal) = lab.search("tpe", False, seed, 60)
    for spent, best in lab.search("auto", True, seed, 1000):
        if best.value <= goal.value or spent >= budget:
            return spent / budget if best.value <= goal.value else float("inf")


if __name__ == "__main__":
    labs = {name: Lab(name, RACE[name].steps // 10) for name in sys.argv[1:] or RACE}
    with ThreadPoolExecutor(CORES) as pool:
        shares = {
            name: [pool.submit(share, lab, seed) for seed in SEEDS] for name, lab in labs.items()
        }
        for name, own in shares.items():
            shares[name] = [each.result() for each in own]
            print(
                f"{name}: {statistics.median(shares[name]):.2f} of the steps; by seed",
                *(f"{s:.2f}" for s in shares[name]),
                flush=True,
            )
    print(
        f"Median of all runs: {statistics.median(share for own in shares.values() for share in own):.2f}"
    )
