"""Records `tests/fixtures/torch_vectors.json` from real PyTorch. Run it to record them anew.

Each case holds the calls that opt-hpo made for a block, and the rates that PyTorch then gave.
"""

import json
from pathlib import Path

import hpo

STEPS = 24
OPTIMIZERS = [
    ("sgd", "momentum: 0.8 nesterov: true weight_decay: 0.01"),
    ("adam", "beta1: 0.7 beta2: 0.95 eps: 0.001 weight_decay: 0.02 amsgrad: true"),
    ("adamw", "weight_decay: 0.3"),
    ("rmsprop", "alpha: 0.9 momentum: 0.5 centered: true"),
    ("adagrad", "lr_decay: 0.01 initial_accumulator_value: 0.2"),
]
SCHEDULES = [
    ("constant", ""),
    ("cosine", "total_steps: 20 eta_min: 0.002"),
    ("linear", "total_steps: 20 end_factor: 0.1"),
    ("polynomial", "total_steps: 20 power: 1.5"),
    ("exponential", "gamma: 0.9"),
    ("step", "step_size: 6 gamma: 0.5"),
    ("multi_step", "milestones: [9, 17] gamma: 0.3"),
    ("cosine_restarts", "T_0: 3 T_mult: 2 eta_min: 0.002"),
]


def blocks():
    """Every schedule with and without a warm-up. The optimizers take turns."""
    schedules = [
        f"{name} {{ lr: 0.05 warmup_steps: {warmup_steps} {fields} }}"
        for name, fields in SCHEDULES
        for warmup_steps in (0, 4)
    ]
    schedules.append(f"one_cycle {{ lr: 0.05 total_steps: {STEPS} }}")
    for index, schedule in enumerate(schedules):
        name, fields = OPTIMIZERS[index % len(OPTIMIZERS)]
        yield f"{name} {{ learning_rate {{ {schedule} }} {fields} }}"


def recorded(text):
    import torch

    config = hpo.Config(text, "torch")
    optimizer, scheduler = hpo.torch_optimizer(config, [torch.zeros(1, requires_grad=True)])
    rates = []
    for _ in range(STEPS):
        rates.append(float(f"{optimizer.param_groups[0]['lr']:.7g}"))
        optimizer.step()
        scheduler.step()
    calls = json.loads(config.dialect.paste(config.message, "json"))
    return {"torch": torch.__version__, "block": text, "calls": calls, "rates": rates}


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(recorded(text)) for text in blocks())
    (Path(__file__).parents[1] / "fixtures/torch_vectors.json").write_text(f"[\n{lines}\n]\n")
