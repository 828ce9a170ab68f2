"""`opt-hpo run pipeline.config` against Optuna over the real EasyRec.

Usage: python benchmarks/easyrec.py PART PYTHON PIPELINE ...

    race       how much sooner opt-hpo reaches the rival's winner, and its trials a second
    agreement  how far the engine's final AUC lies from the real trainer's, on the rival's configs
    profile    the time of a step under XLA and in a plain graph

PYTHON has EasyRec. Each pipeline is run from its own folder. It resumes from
`results/easyrec.jsonl`: delete that first on another machine.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import easyrec_rival
import numpy as np
from scipy.stats import spearmanr
from sides import CORES, HERE, RUN, Stopwatch

from hpo.config.document import Config
from hpo.engine.mode import Mode
from hpo.execute.process import engine_environment
from hpo.job import Job
from hpo.optim.lowering import plan_of
from hpo.space.implied import space_file_for
from hpo.trainers.base import Cache
from hpo.trainers.choose import trainer_of

RESULTS = HERE / "results" / "easyrec.jsonl"
BUDGETS = (10, 25, 60)
"""The numbers of trials that opt-hpo is given. The last is the rival's."""
JUDGING_RUNS = 2
PROFILED_STEPS = 300
SAMPLED_CONFIGS = 20
REPEATED_CONFIGS = 4
"""So many of the sampled configs run a second time on the real trainer."""


def measured(path, what, measure):
    """A result from the file, which is measured first if it is not there yet."""
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    for row in map(json.loads, lines):
        if (row["pipeline"], row["what"]) == (path.stem, what):
            return row["result"]
    result = measure()
    with RESULTS.open("a") as file:
        print(json.dumps({"pipeline": path.stem, "what": what, "result": result}), file=file)
    return result


def rivals_trials(python, path):
    steps = space_file_for(path).length.steps
    return measured(path, "rival", lambda: easyrec_rival.study(python, path, steps, seed=0))


def real_aucs(python, path, optimizers):
    texts = [easyrec_rival.with_optimizer(path.read_text(), each) for each in optimizers]
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(lambda text: easyrec_rival.real_auc(python, text, path.parent), texts))


def our_study(python, path, trials):
    """A whole process from nothing: its capture, its verdict and its real runs all count."""
    with tempfile.TemporaryDirectory() as studies, Stopwatch() as clock:
        options = ["--python", python, "--trials", str(trials), "--studies", studies]
        subprocess.run([*RUN, path, *options], cwd=path.parent, check=True, capture_output=True)
        summary = json.loads(Path(studies, path.stem, "summary.json").read_text())
        seconds = round(clock.seconds, 1)
    return {"seconds": seconds, "verdict": summary["verdict"], **summary["real_trainer"]}


def race(python, path):
    """One row of the table. The rival's winner is run afresh, as its own figure was lucky."""
    trials = rivals_trials(python, path)
    winner = max(trials, key=lambda trial: trial["auc"] or 0)
    fresh_runs = [winner["optimizer"]] * JUDGING_RUNS
    aucs = measured(path, "rival's winner", lambda: real_aucs(python, path, fresh_runs))
    rivals_auc, rivals_seconds = statistics.mean(aucs), trials[-1]["at"]

    def ours(budget):
        return measured(path, f"ours, {budget} trials", lambda: our_study(python, path, budget))

    budget = next((each for each in BUDGETS if ours(each)["best"] >= rivals_auc), None)
    reached = ours(budget or BUDGETS[-1])
    whole = ours(BUDGETS[-1])
    return {
        "its seconds": rivals_seconds,
        "its winner came at": winner["at"],
        "its AUC": round(rivals_auc, 4),
        "our trials": budget or "not reached",
        "our seconds": reached["seconds"],
        "our AUC": round(reached["best"], 4),
        "sooner": round(rivals_seconds / reached["seconds"], 1) if budget else None,
        "our seconds for 60": whole["seconds"],
        "our AUC after 60": round(whole["best"], 4),
        "trials a second": round(rivals_seconds / whole["seconds"], 1),
    }


@contextlib.contextmanager
def started_trainer(python, path):
    """The trainer that a study would use, started in this process, and the run's length."""
    file = space_file_for(path, python)
    with tempfile.TemporaryDirectory() as folder:
        trainer = trainer_of(file, 0, print, Cache(Path(folder, "capture"), dict))
        with mock.patch.dict(os.environ, engine_environment(fills_machine=True)):
            yield trainer, trainer.start(lambda _: None).real_trainer.steps


def step_profile(python, path):
    """Milliseconds a step of the baseline, with a trial on each core, and what it trains."""
    with started_trainer(python, path) as (trainer, steps), ThreadPoolExecutor(CORES) as pool:
        engine, recording = trainer._engine, trainer._engine.recording
        config = Config(path.read_text(), "easyrec")
        job = Job("", "", plan_of(config, steps), min(steps, PROFILED_STEPS), 0, Path())

        def milliseconds(mode):
            engine._use(mode)
            engine.network.use_xla(mode is Mode.STEP)
            engine.train([job], lambda *_: None)
            began = time.perf_counter()
            list(pool.map(lambda _: engine.train([job], lambda *_: None), range(CORES)))
            return round(1000 * (time.perf_counter() - began) / job.steps, 1)

        trained = [
            each
            for pack in recording.packs
            if pack.key.role == "trained"
            for each in pack.variables
        ]
        return {
            "XLA": milliseconds(Mode.STEP),
            "plain": milliseconds(Mode.PLAIN),
            "table rows": sum(each.shape[0] for each in trained if each.has_sparse_gradient),
            "rows kept": sum(map(len, recording.named_rows.values())),
            "variables": len(trained),
            "arrays": len(engine.network.variables),
        }


def profile(python, path):
    return measured(path, "profile", lambda: step_profile(python, path))


def engine_aucs(python, path, optimizers):
    """For each optimizer, the engine's AUC on all evaluation rows under two seeds."""
    with started_trainer(python, path) as (trainer, steps):

        def aucs(optimizer):
            config = Config(easyrec_rival.with_optimizer(path.read_text(), optimizer), "easyrec")
            plan = plan_of(config, steps)
            jobs = [Job("", "", plan, steps, seed, Path(), holdout=True) for seed in (0, 1)]
            return [trainer.run([job], lambda *_: None)[0].on_all_rows for job in jobs]

        with ThreadPoolExecutor(CORES) as pool:
            return list(pool.map(aucs, optimizers))


def agreement(python, path):
    """One row of the table. Each distance is the median of the absolute differences in AUC."""
    finished = [trial for trial in rivals_trials(python, path) if trial["auc"] is not None]
    trials = random.Random(0).sample(finished, SAMPLED_CONFIGS)
    optimizers = [trial["optimizer"] for trial in trials]
    real = np.array([trial["auc"] for trial in trials])
    engine = measured(path, "engine", lambda: engine_aucs(python, path, optimizers))
    first, second = np.array(engine, "float64").T
    repeated = optimizers[:REPEATED_CONFIGS]
    real_again = np.array(
        measured(path, "repeats", lambda: real_aucs(python, path, repeated)), float
    )

    def distance(one, other):
        count = min(len(one), len(other))
        return round(float(np.nanmedian(np.abs(one[:count] - other[:count]))), 4)

    return {
        "engine to real": distance(first, real),
        "engine to engine": distance(first, second),
        "engine to real, repeated ones": distance(first[:REPEATED_CONFIGS], real),
        "real to real, repeated ones": distance(real_again, real),
        "engine ahead": int((first > real).sum()),
        "rank correlation": round(float(spearmanr(first, real, nan_policy="omit").statistic), 2),
    }


PARTS = {"race": race, "agreement": agreement, "profile": profile}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("python")
    parser.add_argument("pipelines", nargs="+", type=Path)
    arguments = parser.parse_args()
    part = PARTS[arguments.part]
    for pipeline in arguments.pipelines:
        print(pipeline.stem, part(arguments.python, pipeline.resolve()), flush=True)
