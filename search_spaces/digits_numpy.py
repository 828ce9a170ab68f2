"""A trainer that knows nothing of Keras: a NumPy network on handwritten digits, with EasyRec's momentum rule.

`objective` serves `train.python`. Run as a script, it serves `train.command`.
"""

import argparse
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

import hpo


def train(config, seed):
    """Yields the step and the validation loss, ten times."""
    rows = np.loadtxt(
        distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz"),
        delimiter=",",
    )
    x, y = rows[:, :-1] / 16, np.eye(10)[rows[:, -1].astype(int)]
    rng, units = np.random.default_rng(seed), config.get("network.hidden_units")
    weights = [rng.normal(0, 0.1, shape) for shape in ((64, units), (units, 10))]
    velocities = [0.0, 0.0]

    def forward(x):
        hidden = np.maximum(x @ weights[0], 0)
        logits = hidden @ weights[1]
        return hidden, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    for step, rate in enumerate(hpo.learning_rates(config, config.steps), 1):
        batch = rng.integers(1400, size=32)
        hidden, logs = forward(x[batch])
        error = (np.exp(logs) - y[batch]) / len(batch)
        for i, gradient in enumerate(
            [x[batch].T @ (error @ weights[1].T * (hidden > 0)), hidden.T @ error]
        ):
            velocities[i] = (
                config.message.momentum_optimizer.momentum_optimizer_value * velocities[i]
                + gradient
            )
            weights[i] -= rate * velocities[i]
        if step % (config.steps // 10) == 0:
            yield step, -(forward(x[1400:])[1] * y[1400:]).sum(axis=1).mean()


def objective(trial: hpo.Trial) -> float:
    for step, loss in train(trial.config, trial.seed):
        trial.report(step, loss)
    return loss


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for step, loss in train(hpo.Config(arguments.config.read_text()), arguments.seed):
        print(f"step {step}: loss = {loss:.5f}")
