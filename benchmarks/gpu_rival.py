"""The rival on a GPU: one process of an Optuna + Keras study, with JAX as the back end.

It searches the space of `rival.py`, with TPE and median pruning. `fit` runs up to 100 steps in one
call of XLA. It prints one line of JSON for each trial. The variants are:

    pruned  each trial compiles a model of its own, as most studies do
    expert  each optimizer's model is compiled once, and then reset between trials
"""

import math
import sys

import jax
import keras
import numpy as np
import optuna
from keras import ops
from rival_space import EPOCHS, MOST_STEPS_PER_EXECUTION, build_optimizer, draw, say
from workloads import TASKS


class Trainer:
    """Trains a task with `fit`, on a newly compiled model for each trial."""

    def __init__(self, name):
        self.task = TASKS[name]
        self.train, validation, test = self.task.split()
        self.features = np.concatenate([self.train[0], validation[0], test[0]])
        self.validation = jax.device_put(validation)
        self.steps_per_epoch = self.task.steps // EPOCHS
        self.loss = self.task.keras_loss()
        # The weights are arguments, so this model scores every trial, and is compiled once.
        self._scoring_model = self.task.model(self.features)
        self._compiled_loss = jax.jit(self._loss_of)

    def fresh(self, params, seed):
        """An untrained model, compiled with a trial's optimizer."""
        return self.compiled(build_optimizer(params, self.task.steps), seed)

    def compiled(self, optimizer, seed):
        """A new model, which runs as many steps at once as divide an epoch evenly."""
        keras.utils.set_random_seed(seed)
        model = self.task.model(self.features)
        counts = range(1, MOST_STEPS_PER_EXECUTION + 1)
        together = max(count for count in counts if self.steps_per_epoch % count == 0)
        model.compile(optimizer, self.loss, steps_per_execution=together, jit_compile=True)
        return model

    def fit(self, model, seed, on_epoch):
        """Trains a model. `on_epoch` gets each epoch's number and its validation loss."""

        def after_epoch(epoch, _):
            on_epoch(epoch, self._score(model))

        model.fit(
            self._batches(seed),
            epochs=EPOCHS,
            steps_per_epoch=self.steps_per_epoch,
            shuffle=False,
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)],
            verbose=0,
        )

    def _batches(self, seed):
        """Batches without end, in whole shuffled passes over the rows."""
        rng = np.random.default_rng(seed)
        x, y = self.train
        batch_size = self.task.batch_size
        while True:
            rows = rng.permutation(len(y))[: len(y) - len(y) % batch_size]
            for batch in rows.reshape(-1, batch_size):
                yield x.take(batch, axis=0), y.take(batch, axis=0)

    def _score(self, model):
        """The loss on the validation rows, or infinity for a model that has diverged."""
        trainable = [variable.value for variable in model.trainable_variables]
        non_trainable = [variable.value for variable in model.non_trainable_variables]
        loss = float(self._compiled_loss(trainable, non_trainable, *self.validation))
        return loss if math.isfinite(loss) else math.inf

    def _loss_of(self, trainable, non_trainable, x, y):
        predictions, _ = self._scoring_model.stateless_call(trainable, non_trainable, x)
        return self.loss(y, predictions)


class Expert(Trainer):
    """Compiles one model for each optimizer, and resets its variables for each trial."""

    def __init__(self, name):
        super().__init__(name)
        self._models = {}

    def fresh(self, params, seed):
        name = params["optimizer"]
        if name not in self._models:
            self._models[name] = self._first_model(params, seed)
        model, numbers, initial_values = self._models[name]
        for variable, value in initial_values:
            # `fit` frees the arrays that it is given.
            variable.assign(value.copy())
        for key, variable in numbers.items():
            variable.assign(params[key])
        return model

    def _first_model(self, params, seed):
        """A model whose optimizer reads its numbers from variables; those; and its first values."""
        numbers = {}
        schedule = VariableSchedule(numbers, self.task.steps)
        optimizer = build_optimizer(params, self.task.steps, schedule)
        for key in sorted(params.keys() - {"optimizer"}):
            numbers[key] = optimizer.add_variable((), name=key)
        for key in {"weight_decay", "momentum"} & params.keys():
            setattr(optimizer, key, VariableNumber(numbers[key]))
        model = self.compiled(optimizer, seed)
        optimizer.build(model.trainable_variables)
        variables = [*model.variables, *optimizer.variables]
        return model, numbers, [(variable, variable.value.copy()) for variable in variables]


class VariableSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """Warm-up and cosine decay whose numbers are variables, so that a change compiles nothing."""

    def __init__(self, numbers, steps):
        self.numbers, self.steps = numbers, steps

    def __call__(self, step):
        done = ops.cast(step, "float32") / self.steps
        warmup = ops.maximum(self.numbers["warmup"], 1 / self.steps)
        cosine = 0.5 + 0.5 * ops.cos(math.pi * (done - warmup) / (1 - warmup))
        return self.numbers["rate"] * ops.where(done < warmup, done / warmup, cosine)


class VariableNumber:
    """A variable that Keras takes where it expects a number that is not zero."""

    dtype = "float32"

    def __init__(self, variable):
        self.variable = variable

    def __jax_array__(self):
        return self.variable.value


VARIANTS = {"pruned": Trainer, "expert": Expert}


def search(name, variant, seed, worker, journal, trials):
    """Runs trials of the shared study in `journal`, until that has `trials` of them."""
    trainer = VARIANTS[variant](name)

    def objective(trial):
        params = draw(trial.suggest_categorical, trial.suggest_float)
        values = []

        def on_epoch(epoch, value):
            values.append(value)
            trial.report(value, epoch)
            is_hopeless = value == math.inf or trial.should_prune()
            if epoch < EPOCHS - 1 and is_hopeless:
                say(params, value, finished=False)
                raise optuna.TrialPruned

        trainer.fit(trainer.fresh(params, seed), seed, on_epoch)
        say(params, values[-1])
        return values[-1]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        study_name="rival",
        storage=optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(journal)),
        sampler=optuna.samplers.TPESampler(seed=100 * seed + worker, constant_liar=True),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=1),
        load_if_exists=True,
    )
    while len(study.trials) < trials:
        study.optimize(objective, n_trials=1)


if __name__ == "__main__":
    name, variant, seed, worker, journal, trials = sys.argv[1:]
    search(name, variant, int(seed), int(worker), journal, int(trials))
