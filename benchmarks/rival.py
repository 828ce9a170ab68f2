"""The rival: an Optuna + Keras study as a good engineer writes it. One process of it; start one a core.

TPE over AdamW, SGD with momentum and Adagrad, in log ranges, with warm-up and cosine decay. `fit` is fed by `tf.data`,
with `steps_per_execution`, and with XLA where that is quicker. Prints one line of JSON a trial.

    plain      no pruning, one evaluation a trial
    pruned     median pruning, on five evaluations
    expert     pruned, and each optimizer's model is compiled once, and then reset between trials
    hyperband  KerasTuner's Hyperband over the same space: one process on all cores, as it comes
"""

import json
import math
import sys
import tempfile

import keras
import numpy as np
import optuna
import tensorflow as tf
from workloads import TASKS

EPOCHS = 5
RATES = {"adamw": (1e-4, 3e-2), "sgd": (1e-3, 1.0), "adagrad": (3e-3, 1.0)}


def draw(choice, number):
    name = choice("optimizer", list(RATES))
    params = {"optimizer": name, "rate": number(f"{name}_rate", *RATES[name], True)}
    params["warmup"] = number("warmup", 0.0, 0.1, False)
    if name == "adamw":
        params["weight_decay"] = number("weight_decay", 1e-4, 1.0, True)
    if name == "sgd":
        params["momentum"] = 1 - number("one_minus_momentum", 0.01, 0.3, True)
    return params


def build_optimizer(params, steps, rate=None):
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


class Engine:
    def __init__(self, name):
        self.task = TASKS[name]
        self.train, self.validation, self.test = self.task.split()
        self.features = np.concatenate([self.train[0], self.validation[0], self.test[0]])
        self.tensors = [tf.constant(part) for part in self.train]
        self.epoch = self.task.steps // EPOCHS

    def batches(self, seed):
        """Whole epochs, shuffled ahead of time and gathered a batch at once: the quickest feed that we found."""
        rng, rows, size = np.random.default_rng(seed), len(self.train[1]), self.task.batch_size
        count = self.task.steps * size
        return np.concatenate([rng.permutation(rows) for _ in range(count // rows + 1)])[
            :count
        ].reshape(-1, size)

    def dataset(self, order):
        data = tf.data.Dataset.from_tensor_slices(order)
        return data.map(
            lambda rows: tuple(tf.gather(part, rows) for part in self.tensors)
        ).prefetch(64)

    def compiled(self, optimizer, jit):
        model = self.task.model(self.features)
        together = max(n for n in range(1, 101) if self.epoch % n == 0)
        model.compile(
            optimizer(), self.task.keras_loss(), steps_per_execution=together, jit_compile=jit
        )
        return model

    def score(self, model, rows):
        loss = float(model.loss(rows[1], model(rows[0], training=False)))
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
            steps_per_epoch=self.epoch,
            shuffle=False,
            callbacks=callbacks,
            verbose=0,
        )

    def fresh(self, params, seed, jit=None):
        keras.utils.set_random_seed(seed)
        jit = params["optimizer"] in self.task.jit if jit is None else jit
        return self.compiled(lambda: build_optimizer(params, self.task.steps), jit)


class Dials(keras.optimizers.schedules.LearningRateSchedule):
    """Warm-up and cosine decay whose numbers are variables, so that changing them compiles nothing."""

    def __init__(self, steps):
        self.steps = steps
        self.dials = {
            name: tf.Variable(0.5) for name in ("rate", "warmup", "weight_decay", "momentum")
        }

    def __call__(self, step):
        done, warmup = (
            tf.cast(step, "float32") / self.steps,
            tf.maximum(self.dials["warmup"], 1 / self.steps),
        )
        cosine = 0.5 + 0.5 * tf.cos(math.pi * (done - warmup) / (1 - warmup))
        return self.dials["rate"] * tf.where(done < warmup, done / warmup, cosine)


class Expert(Engine):
    def __init__(self, name):
        super().__init__(name)
        self.schedule, self.models = Dials(self.task.steps), {}

    def fresh(self, params, seed, jit=None):
        name = params["optimizer"]
        if name not in self.models:
            keras.utils.set_random_seed(seed)
            model = self.compiled(
                lambda: build_optimizer(params, self.task.steps, self.schedule),
                name in self.task.jit,
            )
            model.optimizer.build(model.trainable_variables)
            for dial in {"weight_decay", "momentum"} & params.keys():
                setattr(model.optimizer, dial, Dial(self.schedule.dials[dial]))
            variables = [*model.variables, *model.optimizer.variables]
            self.models[name] = model, [(variable, variable.numpy()) for variable in variables]
        model, start = self.models[name]
        for variable, value in start:
            variable.assign(value)
        for dial in self.schedule.dials.keys() & params.keys():
            self.schedule.dials[dial].assign(params[dial])
        return model


class Dial:
    """A variable that Keras takes where it expects a number that is not zero."""

    def __init__(self, variable):
        self.variable = variable

    def __tf_tensor__(self, dtype=None, name=None):
        return self.variable.read_value()

    dtype = tf.float32


def say(params, value, finished=True):
    print(
        json.dumps({"params": params, "value": value if finished and value < math.inf else None}),
        flush=True,
    )


def search(name, variant, seed, worker, journal, trials):
    trainer = (Expert if variant == "expert" else Engine)(name)

    def objective(trial):
        params = draw(
            trial.suggest_categorical,
            lambda n, low, high, log: trial.suggest_float(n, low, high, log=log),
        )
        model, values = trainer.fresh(params, seed), []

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
    import keras_tuner

    trainer = Engine(name)

    class Tuned(keras_tuner.HyperModel):
        def build(self, hp):
            self.params = draw(
                hp.Choice,
                lambda n, low, high, log: hp.Float(
                    n, low, high, sampling="log" if log else "linear"
                ),
            )
            return trainer.fresh(self.params, seed)

        def fit(self, hp, model, initial_epoch=0, epochs=EPOCHS, **options):
            model.optimizer.iterations.assign(initial_epoch * trainer.epoch)
            data = trainer.dataset(trainer.batches(seed)[initial_epoch * trainer.epoch :])
            history = model.fit(
                data,
                initial_epoch=initial_epoch,
                epochs=epochs,
                steps_per_epoch=trainer.epoch,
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
