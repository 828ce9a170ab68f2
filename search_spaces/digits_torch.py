"""A PyTorch network that learns handwritten digits, with the optimizer of a config.

`objective` serves `train.python`. Run as a script, it serves `train.command`.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

import hpo

TRAINING_ROWS = 1400
BATCH_SIZE = 32
REPORTS = 10

# Each worker trains one trial, on one core.
torch.set_num_threads(1)


def train(config, steps, seed):
    """Yields the step and the validation loss, about ten times."""
    pixels, digits = load_digits(return_X_y=True)
    x = torch.tensor(pixels / 16, dtype=torch.float32)
    y = torch.tensor(digits)
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    criterion = nn.CrossEntropyLoss()
    optimizer, scheduler = hpo.torch_optimizer(config, model.parameters())

    for step in range(1, steps + 1):
        batch = torch.randint(TRAINING_ROWS, (BATCH_SIZE,))
        optimizer.zero_grad()
        criterion(model(x[batch]), y[batch]).backward()
        optimizer.step()
        scheduler.step()
        if step % max(steps // REPORTS, 1) == 0 or step == steps:
            with torch.no_grad():
                loss = criterion(model(x[TRAINING_ROWS:]), y[TRAINING_ROWS:])
            yield step, loss.item()


def objective(trial: hpo.Trial) -> float:
    for step, loss in train(trial.config, trial.steps, trial.seed):
        trial.report(step, loss)
    return loss


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", required=True)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for step, loss in train(arguments.config, arguments.steps, arguments.seed):
        print(f"step {step}: loss = {loss:.5f}")
