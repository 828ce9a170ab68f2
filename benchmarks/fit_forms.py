"""Times a trial with each argument of `fit` against plain `fit`. `speed.py fit_forms` runs it.

Both sides train the same model on the same rows, and score the same number of validation rows.
Plain `fit` builds and compiles a model for each trial, as a tuner that calls it must.
"""

import dataclasses
import statistics
import time
from pathlib import Path

import keras
import numpy as np

import hpo
from hpo.job import Job
from hpo.optim.lowering import plan_of
from hpo.trainers.engine import KerasTrainer

ROWS, VALIDATION_ROWS, FEATURES = 10_000, 2_000, 20
BATCH_SIZE, OTHER_BATCH_SIZE = 64, 256
EPOCHS = 4
ROUNDS = 3
ADAM = "adam { learning_rate { constant { learning_rate: 0.001 } } }"
LOSS = "binary_crossentropy"

X = np.random.default_rng(0).normal(size=(ROWS + VALIDATION_ROWS, FEATURES)).astype("float32")
Y = (X[:, :1] * X[:, 1:2] > 0.5).astype("float32")
TRAIN = (X[:ROWS], Y[:ROWS])
VALIDATION = (X[ROWS:], Y[ROWS:])
BATCHES = [
    (TRAIN[0][start : start + BATCH_SIZE], TRAIN[1][start : start + BATCH_SIZE])
    for start in range(0, ROWS, BATCH_SIZE)
]


class OwnStep(keras.Sequential):
    def train_step(self, *arguments):
        return super().train_step(*arguments)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, index):
        return BATCHES[index]


def generator():
    while True:
        yield from BATCHES


def build(model_class=keras.Sequential):
    hidden = [keras.layers.Dense(units, "relu") for units in (128, 64)]
    return model_class([keras.Input((FEATURES,)), *hidden, keras.layers.Dense(1, "sigmoid")])


FORMS = {
    "epochs": {},
    "class_weight": {"class_weight": {0: 1, 1: 5}},
    "PyDataset": {"train": Batches()},
    "generator": {"train": generator, "steps_per_epoch": len(BATCHES)},
    "searched batch size": {},
    "EarlyStopping": {"callbacks": [keras.callbacks.EarlyStopping(patience=EPOCHS)]},
    "own train_step": {"model": lambda: build(OwnStep)},
}


@dataclasses.dataclass
class GivenWorkload(KerasTrainer):
    """The trainer of `train.keras`, for a workload that is at hand."""

    given: hpo.Workload

    def workload(self):
        return self.given, None


def our_trial(workload, batch_size):
    """Starts a trainer, and gives the function that runs one trial on it."""
    here = Path(__file__)
    reference = f"{here.name}:build"
    trainer = GivenWorkload(here.parent, "loss", 0, 1, reference, False, "keras", 1, {}, workload)
    steps = trainer.start(lambda _: None).data.steps(batch_size)
    plan = plan_of(hpo.Config(ADAM, "keras"), steps)
    job = Job("0", ADAM, plan, steps, 0, Path(), batch_size=batch_size)
    return lambda: trainer.run([job], lambda *_: None)


def plain_trial(workload, batch_size):
    """The same run under stock Keras. It validates after each epoch only for a callback."""
    model = workload.model()
    model.compile("adam", LOSS)
    if workload.train is TRAIN:
        data = {"x": TRAIN[0], "y": TRAIN[1], "batch_size": batch_size or BATCH_SIZE}
    else:
        data = {"x": workload.train() if callable(workload.train) else workload.train}
    model.fit(
        **data,
        epochs=EPOCHS,
        steps_per_epoch=workload.steps_per_epoch,
        class_weight=workload.class_weight,
        callbacks=workload.callbacks,
        validation_data=tuple(part[: VALIDATION_ROWS // 2] for part in VALIDATION),
        validation_batch_size=BATCH_SIZE,
        validation_freq=1 if workload.callbacks else EPOCHS,
        verbose=0,
    )


def seconds_of(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def compare():
    """Prints, for each form, our first trial and the median of the later ones on both sides."""
    usual = hpo.Workload(build, TRAIN, VALIDATION, LOSS, batch_size=BATCH_SIZE, epochs=EPOCHS)
    for name, arguments in FORMS.items():
        workload = dataclasses.replace(usual, **arguments)
        batch_size = OTHER_BATCH_SIZE if name == "searched batch size" else 0
        trial = our_trial(workload, batch_size)
        first = seconds_of(trial)
        rounds = [
            (seconds_of(trial), seconds_of(plain_trial, workload, batch_size))
            for _ in range(ROUNDS)
        ]
        ours, plain = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{name}: {ours:.2f} s a trial (the first, {first:.2f} s) against {plain:.2f} s "
            f"under plain fit: {plain / ours:.1f}x"
        )
