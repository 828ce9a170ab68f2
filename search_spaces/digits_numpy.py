"""A trainer that knows nothing of Keras: a NumPy network with EasyRec's momentum rule.

It learns handwritten digits. `objective` serves `train.python`. Run as a script, it serves
`train.command`.
"""

import argparse
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

import hpo

TRAINING_ROWS = 1400
BATCH_SIZE = 32


def load_digits():
    """The images as rows of 64 pixels, and their labels as rows of ten flags."""
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(file, delimiter=",")
    return rows[:, :-1] / 16, np.eye(10)[rows[:, -1].astype(int)]


def forward(weights, x):
    """The hidden layer, and the log of each digit's probability."""
    hidden = np.maximum(x @ weights[0], 0)
    logits = hidden @ weights[1]
    return hidden, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def gradients(weights, x, y):
    """The gradient of the mean cross-entropy for each of the two matrices."""
    hidden, log_probabilities = forward(weights, x)
    output_error = (np.exp(log_probabilities) - y) / len(y)
    hidden_error = np.where(hidden > 0, output_error @ weights[1].T, 0)
    return x.T @ hidden_error, hidden.T @ output_error


def train(config, seed):
    """Yields the step and the validation loss, ten times."""
    x, y = load_digits()
    rng = np.random.default_rng(seed)
    units = config.get("network.hidden_units")
    momentum = config.message.momentum_optimizer.momentum_optimizer_value
    weights = [rng.normal(0, 0.1, shape) for shape in ((64, units), (units, 10))]
    velocities = [0.0, 0.0]

    for step, rate in enumerate(hpo.learning_rates(config, config.steps), 1):
        batch = rng.integers(TRAINING_ROWS, size=BATCH_SIZE)
        for layer, gradient in enumerate(gradients(weights, x[batch], y[batch])):
            velocities[layer] = momentum * velocities[layer] + gradient
            weights[layer] -= rate * velocities[layer]
        if step % (config.steps // 10) == 0:
            _, log_probabilities = forward(weights, x[TRAINING_ROWS:])
            yield step, -(log_probabilities * y[TRAINING_ROWS:]).sum(axis=1).mean()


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
