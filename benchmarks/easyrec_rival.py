"""The rival for an EasyRec pipeline: Optuna's TPE, which launches the real trainer.

It searches the optimizers that opt-hpo searches, over the same ranges, with a warm-up and a decay
that fit the run. The user's own optimizer is tried first. As many trials run at a time as there are
cores, and none of them exports a model.
"""

import math
import re
import subprocess
import tempfile
from pathlib import Path

import optuna
from sides import CORES, Stopwatch

from hpo.config.document import Config
from hpo.config.edit import Change, apply

TRIALS = 60
RATES = {
    "rms_prop": (1e-5, 0.03),
    "momentum": (1e-3, 3),
    "momentumw": (1e-3, 3),
    "adam": (1e-4, 0.1),
    "adamw": (1e-4, 0.1),
    "lazy_adam": (1e-4, 0.1),
    "adagrad": (3e-3, 3),
    "ftrl": (3e-3, 3),
}


def draw(trial, steps):
    """The body of an `optimizer_config` for a trial. Similar optimizers share their rate."""
    name = trial.suggest_categorical("optimizer", list(RATES))
    family = name.removesuffix("w").removeprefix("lazy_")
    rate = trial.suggest_float(f"{family}_rate", *RATES[name], log=True)
    numbers = {}
    if name.endswith("w"):
        numbers["weight_decay"] = trial.suggest_float("weight_decay", 1e-6, 1e-2, log=True)
    if family == "momentum":
        friction = trial.suggest_float("one_minus_momentum", 0.01, 0.3, log=True)
        numbers["momentum_optimizer_value"] = 1 - friction
    if name == "rms_prop":
        numbers["epsilon"] = 1e-7
    if name in ("adagrad", "ftrl"):
        numbers["initial_accumulator_value"] = trial.suggest_float("accumulator", 1e-6, 1, log=True)

    if name == "ftrl":
        # It divides by the rate, which therefore must not reach 0.
        schedule = (
            f"poly_decay_learning_rate {{ learning_rate_base: {rate} total_steps: {steps} "
            f"power: 1 end_learning_rate: {rate / 100} }}"
        )
    else:
        warmup_steps = math.ceil(trial.suggest_float("warmup", 0.001, 0.1) * steps)
        schedule = (
            f"cosine_decay_learning_rate {{ learning_rate_base: {rate} total_steps: {steps} "
            f"warmup_learning_rate: {rate / 100} warmup_steps: {warmup_steps} }}"
        )
    fields = " ".join(f"{field}: {value}" for field, value in numbers.items())
    return f"{name}_optimizer {{ learning_rate {{ {schedule} }} {fields} }}"


def with_optimizer(text, body):
    """A pipeline with another optimizer, or as it is where `body` is None."""
    if body is None:
        return text
    config = Config(text, "easyrec")
    without = apply(config.tree, [Change(config.addresses[0], None)])
    return f"{without}\ntrain_config {{ optimizer_config {{ {body} }} }}\n"


def real_auc(python, text, folder):
    """The last AUC that EasyRec gives for a pipeline, or None if the run fails."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "pipeline.config")
        path.write_text(f'{text}\nexport_config {{ exporter_type: "none" }}\n')
        arguments = ["--pipeline_config_path", path, "--model_dir", Path(scratch, "model")]
        command = [python, "-m", "easy_rec.python.train_eval", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    values = re.findall(r"Saving dict for global step \d+: auc = ([\d.]+)", done.stderr)
    return float(values[-1]) if values and done.returncode == 0 else None


def study(python, path, steps, seed):
    """Runs the study. Gives each trial's optimizer, its AUC, and the time at which it ended."""
    text = path.read_text()
    rows = []

    def objective(trial):
        body = draw(trial, steps) if trial.number else None
        auc = real_auc(python, with_optimizer(text, body), path.parent)
        rows.append({"optimizer": body, "auc": auc, "at": round(clock.seconds, 1)})
        # TPE ignores a failed trial, so divergence is told as the AUC of chance.
        return 0.5 if auc is None else auc

    sampler = optuna.samplers.TPESampler(
        seed=seed, multivariate=True, group=True, constant_liar=True
    )
    with Stopwatch() as clock:
        optuna.create_study(direction="maximize", sampler=sampler).optimize(
            objective, TRIALS, n_jobs=CORES
        )
    return rows
