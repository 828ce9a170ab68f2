"""What the rivals on a CPU and on a GPU share: their space, and how they print a trial."""

import json
import math

import keras

EPOCHS = 5
MOST_STEPS_PER_EXECUTION = 100
RATES = {"adamw": (1e-4, 3e-2), "sgd": (1e-3, 1.0), "adagrad": (3e-3, 1.0)}


def draw(choice, number):
    """Draws a trial's parameters, by the tuner's own functions for a choice and for a number."""
    name = choice("optimizer", list(RATES))
    params = {"optimizer": name, "rate": number(f"{name}_rate", *RATES[name], log=True)}
    params["warmup"] = number("warmup", 0.0, 0.1, log=False)
    if name == "adamw":
        params["weight_decay"] = number("weight_decay", 1e-4, 1.0, log=True)
    if name == "sgd":
        params["momentum"] = 1 - number("one_minus_momentum", 0.01, 0.3, log=True)
    return params


def build_optimizer(params, steps, rate=None):
    """The optimizer for a trial's parameters. `rate` is a schedule to use instead of theirs."""
    warmup = int(params["warmup"] * steps)
    if rate is None:
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, steps - warmup, warmup_target=params["rate"], warmup_steps=max(warmup, 1)
        )
    if params["optimizer"] == "adamw":
        return keras.optimizers.AdamW(rate, weight_decay=params["weight_decay"])
    if params["optimizer"] == "sgd":
        return keras.optimizers.SGD(rate, momentum=params["momentum"])
    return keras.optimizers.Adagrad(rate)


def say(params, value, finished=True):
    """Prints a trial. One that was pruned or has diverged has no value."""
    has_value = finished and value < math.inf
    print(json.dumps({"params": params, "value": value if has_value else None}), flush=True)
