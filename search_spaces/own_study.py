"""An Optuna study of your own, with opt-hpo's space and optimizers.

Usage: python search_spaces/own_study.py [TRIALS]
"""

import math
import sys
from pathlib import Path

import optuna
from digits_keras import build_model
from sklearn.datasets import load_digits

import hpo

space = hpo.Space.load(Path(__file__).with_suffix(".yaml"))
digits = load_digits()
x, y = digits.images[..., None] / 16, digits.target


def objective(trial: optuna.Trial) -> float:
    config = space.suggest(trial)
    trial.set_user_attr("config", config.text)
    model = build_model()
    model.compile(optimizer=hpo.keras_optimizer(config), loss="sparse_categorical_crossentropy")
    # These are 102 steps, as the space file says.
    model.fit(x[:1088], y[:1088], batch_size=32, epochs=3, verbose=0)
    loss = model.evaluate(x[1088:], y[1088:], verbose=0)
    return loss if math.isfinite(loss) else math.inf  # Optuna's samplers learn nothing from a NaN.


study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(objective, n_trials=int(sys.argv[1]) if len(sys.argv) > 1 else 20)
print(study.best_trial.user_attrs["config"])
