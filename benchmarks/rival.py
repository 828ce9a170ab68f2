"""The rival: one process of an Optuna + Keras study, as a good engineer writes it.

It runs TPE over AdamW, SGD with momentum and Adagrad, in log ranges, with warm-up and cosine decay.
`fit` is fed by `tf.data`, with `steps_per_execution`, and with XLA where that is quicker. It prints
one line of JSON for each trial. `sides.rival` starts one process for each core. The variants are:

    plain      no pruning, one evaluation a trial
    pruned     median pruning, on five evaluations
    expert     pruned, and each optimizer's model is compiled once, and then reset between trials
    hyperband  KerasTuner's Hyperband over the same space: one process on all cores, as it comes
"""

import math
import sys
import tempfile

import keras
import numpy as np
import optuna
import tensorflow as tf
from rival_space import EPOCHS, MOST_STEPS_PER_EXECUTION, build_optimizer, draw, say
from workloads import TASKS


class Trainer:
    """Trains a task with `fit`, on a newly compiled model for each trial."""

    def __init__(self, name):
        self.task = TASKS[name]
        self.train, self.validation, self.test = self.task.split()
        self.features = np.concatenate([self.train[0], self.validation[0], self.test[0]])
        self.tensors = [tf.constant(part) for part in self.train]
        self.steps_per_epoch = self.task.steps // EPOCHS

    def batches(self, seed):
        """The row numbers of each batch of a run, in whole shuffled passes over the rows."""
        rng = np.random.default_rng(seed)
        rows = len(self.train[1])
        needed = self.task.steps * self.task.batch_size
        passes = [rng.permutation(rows) for _ in range(needed // rows + 1)]
        return np.concatenate(passes)[:needed].reshape(-1, self.task.batch_size)

    def dataset(self, batches):
        """Gathers a whole batch at once, which is the quickest feed that we found."""

        def gather(rows):
            return tuple(tf.gather(part, rows) for part in self.tensors)

        return tf.data.Dataset.from_tensor_slices(batches).map(gather).prefetch(64)

    def compiled(self, make_optimizer, jit):
        """A new model, which runs as many steps at once as divide an epoch evenly."""
        model = self.task.model(self.features)
        counts = range(1, MOST_STEPS_PER_EXECUTION + 1)
        together = max(count for count in counts if self.steps_per_epoch % count == 0)
        model.compile(
            make_optimizer(), self.task.keras_loss(), steps_per_execution=together, jit_compile=jit
        )
        return model

    def score(self, model, rows):
        """The loss on some rows, or infinity for a model that has diverged."""
        x, y = rows
        loss = float(model.loss(y, model(x, training=False)))
        return loss if math.isfinite(loss) else math.inf

    def fit(self, model, seed, on_epoch=None):
        callbacks = [keras.callbacks.TerminateOnNaN()]
        if on_epoch:
            callbacks.append(
                keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: on_epoch(epoch))
            )
        data = self.dataset(self.batches(seed))
        model.fit(
            data,
            epochs=EPOCHS,
            steps_per_epoch=self.steps_per_epoch,
            shuffle=False,
            callbacks=callbacks,
            verbose=0,
        )

    def fresh(self, params, seed):
        """An untrained model, compiled with a trial's optimizer."""
        keras.utils.set_random_seed(seed)
        jit = params["optimizer"] in self.task.jit
        return self.compiled(lambda: build_optimizer(params, self.task.steps), jit)


class VariableSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """Warm-up and cosine decay whose numbers are variables, so that a change compiles nothing."""

    def __init__(self, steps):
        self.steps = steps
        names = ("rate", "warmup", "weight_decay", "momentum")
        self.numbers = {name: tf.Variable(0.5) for name in names}

    def __call__(self, step):
        done = tf.cast(step, "float32") / self.steps
        warmup = tf.maximum(self.numbers["warmup"], 1 / self.steps)
        cosine = 0.5 + 0.5 * tf.cos(math.pi * (done - warmup) / (1 - warmup))
        return self.numbers["rate"] * tf.where(done < warmup, done / warmup, cosine)


class Expert(Trainer):
    """Compiles one model for each optimizer, and resets its variables for each trial."""

    def __init__(self, name):
        super().__init__(name)
        self.schedule = VariableSchedule(self.task.steps)
        self.models = {}

    def fresh(self, params, seed):
        name = params["optimizer"]
        if name not in self.models:
            self.models[name] = self._first_model(params, seed)
        model, initial_values = self.models[name]
        for variable, value in initial_values:
            variable.assign(value)
        for key in self.schedule.numbers.keys() & params.keys():
            self.schedule.numbers[key].assign(params[key])
        return model

    def _first_model(self, params, seed):
        """A model whose optimizer reads its numbers from variables, and its initial values."""
        keras.utils.set_random_seed(seed)
        jit = params["optimizer"] in self.task.jit
        model = self.compiled(lambda: build_optimizer(params, self.task.steps, self.schedule), jit)
        model.optimizer.build(model.trainable_variables)
        for key in {"weight_decay", "momentum"} & params.keys():
            setattr(model.optimizer, key, VariableNumber(self.schedule.numbers[key]))
        variables = [*model.variables, *model.optimizer.variables]
        return model, [(variable, variable.numpy()) for variable in variables]


class VariableNumber:
    """A variable that Keras takes where it expects a number that is not zero."""

    def __init__(self, variable):
        self.variable = variable

    def __tf_tensor__(self, dtype=None, name=None):
        return self.variable.read_value()

    dtype = tf.float32


def search(name, variant, seed, worker, journal, trials):
    """Runs trials of the shared study in `journal`, until that has `trials` of them."""
    trainer = Expert(name) if variant == "expert" else Trainer(name)

    def objective(trial):
        params = draw(trial.suggest_categorical, trial.suggest_float)
        model = trainer.fresh(params, seed)
        values = []

        def on_epoch(epoch):
            values.append(trainer.score(model, trainer.validation))
            trial.report(values[-1], epoch)
            if epoch < EPOCHS - 1 and trial.should_prune():
                say(params, values[-1], finished=False)
                raise optuna.TrialPruned

        trainer.fit(model, seed, None if variant == "plain" else on_epoch)
        value = values[-1] if values else trainer.score(model, trainer.validation)
        say(params, value)
        if variant != "expert":
            keras.backend.clear_session(free_memory=False)
        return value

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


def hyperband(name, seed):
    """Runs KerasTuner's Hyperband, which resumes a promoted trial from its checkpoint."""
    import keras_tuner

    trainer = Trainer(name)

    class Tuned(keras_tuner.HyperModel):
        def build(self, hp):
            def number(name, low, high, log):
                return hp.Float(name, low, high, sampling="log" if log else "linear")

            self.params = draw(hp.Choice, number)
            return trainer.fresh(self.params, seed)

        def fit(self, hp, model, initial_epoch=0, epochs=EPOCHS, **options):
            steps_done = initial_epoch * trainer.steps_per_epoch
            model.optimizer.iterations.assign(steps_done)
            data = trainer.dataset(trainer.batches(seed)[steps_done:])
            history = model.fit(
                data,
                initial_epoch=initial_epoch,
                epochs=epochs,
                steps_per_epoch=trainer.steps_per_epoch,
                validation_data=trainer.validation,
                validation_batch_size=8192,
                shuffle=False,
                **options,
            )
            say(self.params, history.history["val_loss"][-1], finished=epochs == EPOCHS)
            return history

    with tempfile.TemporaryDirectory() as folder:
        tuner = keras_tuner.Hyperband(
            Tuned(),
            "val_loss",
            max_epochs=EPOCHS,
            factor=2,
            hyperband_iterations=2,
            seed=seed + 1,
            directory=folder,
        )
        tuner.search(verbose=0)


if __name__ == "__main__":
    name, variant, seed, worker, journal, trials = sys.argv[1:]
    if variant == "hyperband":
        hyperband(name, int(seed))
    else:
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        search(name, variant, int(seed), int(worker), journal, int(trials))
