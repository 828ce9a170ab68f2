"""The race between opt-hpo and the usual Optuna study, on one PyTorch training loop.

Usage: python benchmarks/pytorch.py [--smoke]

Both sides train the same network on 5,000 MNIST digits, with a process on each core, and are timed
as whole processes. Their winners are trained again on fresh seeds, and scored on test rows that no
search saw. It resumes from results/pytorch.jsonl; to start anew, delete that file. `--smoke` only
shows that everything runs, and stores nothing.

This file is also each side's worker, so libraries that only one side needs are imported late.
"""

import functools
import json
import math
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import sides
import torch
from torch import nn
from workloads import mnist

SEEDS = (0, 1, 2)
FRESH_SEEDS = range(101, 106)
RIVALS_TRIALS = 40
OUR_TRIALS = (10, 25)
STEPS = 500
BATCH_SIZE = 64
STEPS_PER_REPORT = 50
TRAINING, VALIDATION, TEST = slice(0, 3000), slice(3000, 4000), slice(4000, 5000)
RESULTS = sides.HERE / "results/pytorch.jsonl"

torch.set_num_threads(1)


# The training that both sides share.


@functools.cache
def digits():
    """The images at half their size, and their labels, in a fixed random order."""
    images, labels = mnist()
    x = nn.functional.avg_pool2d(torch.tensor(images).reshape(-1, 1, 28, 28), 2).flatten(1)
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    return x[order], torch.tensor(labels).long()[order]


def train(make_optimizer, seed, scored_rows, report=lambda step, loss: None):
    """Trains the network, and gives its last loss on some rows."""
    x, y = digits()
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Linear(196, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)
    )
    optimizer, scheduler = make_optimizer(model.parameters())
    for step in range(1, STEPS + 1):
        batch = torch.randint(TRAINING.stop, (BATCH_SIZE,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
        scheduler.step()
        if step % STEPS_PER_REPORT == 0:
            with torch.no_grad():
                loss = nn.functional.cross_entropy(model(x[scored_rows]), y[scored_rows]).item()
            report(step, loss)
    return loss


# The rival: TPE and the median pruner, over three optimizers with a warm-up and a cosine.


def suggested(trial):
    """The rival's parameters. Each optimizer has a range of its own for the rate."""
    name = trial.suggest_categorical("optimizer", ["AdamW", "SGD", "RMSprop"])
    low, high = {"AdamW": (1e-4, 1e-1), "SGD": (1e-3, 1.0), "RMSprop": (1e-5, 3e-2)}[name]
    least_decay, most_decay = (1e-4, 1.0) if name == "AdamW" else (1e-6, 1e-2)
    arguments = {
        "lr": trial.suggest_float(f"{name}_lr", low, high, log=True),
        "weight_decay": trial.suggest_float(f"{name}_decay", least_decay, most_decay, log=True),
    }
    if name == "SGD":
        arguments["momentum"] = trial.suggest_float("momentum", 0.5, 0.99)
    warmup = trial.suggest_float("warmup", 0.0, 0.2)
    return {"optimizer": name, "arguments": arguments, "warmup": warmup}


def rivals_optimizer(choice, params):
    optimizer = getattr(torch.optim, choice["optimizer"])(params, **choice["arguments"])
    warmup_steps = int(choice["warmup"] * STEPS)

    def factor(step):
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        return (1 + math.cos(math.pi * (step - warmup_steps) / (STEPS - warmup_steps))) / 2

    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def rivals_worker(seed, worker, journal, trials):
    """One of the processes that share the rival's study. It prints a line for each trial."""
    import optuna
    from optuna.storages.journal import JournalFileBackend

    def rivals_objective(trial):
        choice = suggested(trial)
        trial.set_user_attr("choice", choice)

        def report(step, loss):
            trial.report(loss, step)
            if trial.should_prune() or not math.isfinite(loss):
                raise optuna.TrialPruned

        return train(functools.partial(rivals_optimizer, choice), seed, VALIDATION, report)

    def print_trial(study, trial):
        value = trial.value if trial.state == optuna.trial.TrialState.COMPLETE else None
        print(json.dumps({"value": value, "choice": trial.user_attrs["choice"]}), flush=True)

    study = optuna.create_study(
        study_name="rival",
        storage=optuna.storages.JournalStorage(JournalFileBackend(journal)),
        sampler=optuna.samplers.TPESampler(seed=100 * seed + worker, constant_liar=True),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=2 * STEPS_PER_REPORT),
        load_if_exists=True,
    )
    limit = optuna.study.MaxTrialsCallback(trials, states=None)
    study.optimize(rivals_objective, callbacks=[print_trial, limit])


def rivals_study(seed, trials):
    run = sides.rival("mnist", "worker", seed, trials, script=Path(__file__).name)
    finished = [trial for trial in run["trials"] if trial["value"] is not None]
    best = min(finished, key=lambda trial: trial["value"])
    return {"seconds": run["seconds"], "winner": best["choice"]}


# Our side: the schema's default space, with the verdict included in the time.


def our_optimizer(text, params):
    import hpo

    return hpo.torch_optimizer(hpo.parse(text, "torch"), params)


def objective(trial):
    make_optimizer = functools.partial(our_optimizer, trial.config.text)
    return train(make_optimizer, trial.seed, VALIDATION, trial.report)


def our_study(seed, trials):
    keys = {"schema": "torch", "train": {"python": "task.py:objective"}, "steps": STEPS}
    keys |= {"seed": seed, "trials": trials, "workers": sides.CORES}
    task = f"import sys\nsys.path.insert(0, {str(sides.HERE)!r})\nfrom pytorch import objective\n"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.py").write_text(task)
        Path(folder, "space.yaml").write_text(json.dumps(keys))
        with sides.Stopwatch() as clock:
            command = [*sides.RUN, "space.yaml"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        winner = Path(folder, "studies/space/best.config").read_text()
        return {"seconds": round(clock.seconds, 1), "winner": " ".join(winner.split())}


# The race.

STUDIES = {"Optuna": rivals_study, "opt-hpo": our_study}
OPTIMIZERS = {"Optuna": rivals_optimizer, "opt-hpo": our_optimizer}


def test_loss(side, winner, seed):
    loss = train(functools.partial(OPTIMIZERS[side], winner), seed, TEST)
    return loss if math.isfinite(loss) else math.inf


def race(entrants, seeds, fresh_seeds, results):
    """Gives a row for each entrant and seed. It measures those that `results` lacks."""
    rows = list(map(json.loads, results.read_text().splitlines())) if results.exists() else []
    with ProcessPoolExecutor(sides.CORES) as judges:
        for seed in seeds:
            for side, trials in entrants:
                keys = {"side": side, "trials": trials, "seed": seed}
                if any(keys.items() <= row.items() for row in rows):
                    continue
                row = keys | STUDIES[side](seed, trials)
                judge = functools.partial(test_loss, side, row["winner"])
                row["losses"] = list(judges.map(judge, fresh_seeds))
                rows.append(row)
                with results.open("a") as file:
                    print(json.dumps(row), file=file)
    return rows


def print_table(entrants, rows):
    print(f"PyTorch {torch.__version__} on {sides.hardware()}. Medians over the seeds.\n")
    print("| side | trials | seconds | test loss | test loss by seed |")
    print("| --- | --- | --- | --- | --- |")
    for side, trials in entrants:
        runs = [row for row in rows if (row["side"], row["trials"]) == (side, trials)]
        seconds = statistics.median(run["seconds"] for run in runs)
        losses = [statistics.mean(run["losses"]) for run in runs]
        by_seed = ", ".join(f"{loss:.4f}" for loss in losses)
        print(f"| {side} | {trials} | {seconds} | {statistics.median(losses):.4f} | {by_seed} |")


def main(arguments):
    match arguments:
        case [_, "worker", seed, worker, journal, trials]:
            rivals_worker(int(seed), int(worker), journal, int(trials))
        case ["--smoke"]:
            entrants = [("Optuna", 3), ("opt-hpo", 3)]
            with tempfile.TemporaryDirectory() as folder:
                rows = race(entrants, SEEDS[:1], FRESH_SEEDS[:1], Path(folder, "results"))
            print_table(entrants, rows)
        case []:
            entrants = [("Optuna", RIVALS_TRIALS), *(("opt-hpo", each) for each in OUR_TRIALS)]
            print_table(entrants, race(entrants, SEEDS, FRESH_SEEDS, RESULTS))
        case _:
            raise SystemExit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
