"""Trainers that use the compiled engine: for the user's Keras model, and for a table."""

import contextlib
import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo import machine, metrics, usercode
from hpo.config.length import TrainingData
from hpo.data.encoded import Encoded
from hpo.errors import InputError, RunError, suggest
from hpo.job import Job, Outcome, Report
from hpo.trainers.base import Request, Say, Trainer, TrainerInfo
from hpo.workload import Workload

if TYPE_CHECKING:
    from hpo.engine.fit import FitEngine
    from hpo.engine.scoring import Metric
    from hpo.engine.training import Engine

GPU_STACK = 32
"""How many trials are stacked on a GPU, unless the space file says."""
TABLE_BATCH_SIZE = 256


@dataclass
class EngineTrainer(Trainer):
    """Trains a workload on the engine. A subclass says where the workload comes from.

    Keras is imported only inside the methods that a worker calls.

    Attributes:
        metric: The name of the study's metric.
        seed: The study's seed.
        stack: How many trials to train as one, if the space file says.
    """

    metric: str
    seed: int
    stack: int | None

    @classmethod
    def from_request(cls, request: Request) -> Trainer:
        if request.file.config.dialect.tunes_step_time:
            from hpo.trainers.step_time import StepTimeTrainer

            return StepTimeTrainer.around(cls._for_metric("loss", request), request.file.config)
        return cls._for_metric(request.goal.metric, request)

    @classmethod
    @abstractmethod
    def _for_metric(cls, metric: str, request: Request) -> EngineTrainer:
        """Makes the trainer, to report this metric."""

    @abstractmethod
    def workload(self) -> tuple[Workload, Metric]:
        """Loads the model and its data, and gives the metric as the engine takes it."""

    @abstractmethod
    def _new_engine(self, workload: Workload, metric: Metric) -> Engine | FitEngine:
        """Makes what trains the workload."""

    def blaming(self) -> contextlib.AbstractContextManager[None]:
        """A context in which an exception is a fault in the user's code, if any of theirs runs."""
        return contextlib.nullcontext()

    def baseline_optimizer(self, optimizer: Any) -> dict[str, Any] | None:
        """The model's compiled optimizer as plain data, where that is to be the baseline."""
        return None

    def start(self, say: Say) -> TrainerInfo:
        # Each thread would say the same thing.
        self._say = functools.cache(say)
        gpu = prepare_device(say)
        workload, metric = self.workload()
        with self.blaming():
            self._engine = self._new_engine(workload, metric)
        self._stack_size = self.stack or (GPU_STACK if gpu else 1)
        optimizer = self.baseline_optimizer(self._engine.network.optimizer)
        return info_of(self._engine, gpu, self._stack_size, optimizer)

    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        outcomes: list[Outcome] = []
        while len(outcomes) < len(jobs):
            stack = jobs[len(outcomes) :][: self._stack_size]
            with self.blaming():
                outcomes += self._try_stack(stack, report)
        return outcomes

    def _try_stack(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        """Trains some jobs as one. Where they are too many, it lowers the size and gives none."""
        from hpo.engine.backend import backend

        try:
            return self._engine.train(jobs, report)
        except Exception as error:
            if backend.is_out_of_memory(error):
                if len(jobs) == 1:
                    raise RunError(
                        "one trial does not fit in the device's memory. "
                        "Use a smaller batch or model."
                    ) from error
                self._shrink_stack(_power_of_two_below(len(jobs)), "Out of memory")
            elif len(jobs) > 1 and backend.cannot_vectorize(error):
                self._shrink_stack(1, "This model cannot be stacked")
            else:
                raise
        return []

    def _shrink_stack(self, size: int, cause: str) -> None:
        self._stack_size = size
        self._say(f"{cause}: training {size} at a time.")


@dataclass
class KerasTrainer(EngineTrainer):
    """Trains the user's own Keras model.

    Attributes:
        reference: The `file.py:function` that gives a `Workload`.
        reads_optimizer: Whether the baseline is the optimizer that the model is compiled with.
        schema: The name of the config's schema.
        sign: 1 where a lower metric is better, and -1 where a higher one is.
        length: What the space file says in place of the workload's `epochs`, as its arguments.
    """

    reference: str
    reads_optimizer: bool
    schema: str
    sign: int
    length: dict[str, Any]

    needs_trial_step = True

    @classmethod
    def _for_metric(cls, metric: str, request: Request) -> KerasTrainer:
        file, reference = request.file, str(request.train.keras)
        with file.at("train", "keras"):
            usercode.split(reference, file.folder)
        is_schema_inferred = not file.spec.names_schema
        if is_schema_inferred and not file.config.dialect.is_native_to_keras:
            request.say(
                f"{file.spec.config} is an EasyRec config, so the model trains with EasyRec's "
                "maths, not with Keras's."
            )
        gives_length = file.spec.steps or file.spec.epochs
        return cls(
            folder=file.folder,
            metric=metric,
            seed=request.seed,
            stack=request.train.stack,
            reference=reference,
            reads_optimizer=file.config_path is None,
            schema=file.config.dialect.name,
            sign=request.goal.sign,
            length={"epochs": file.spec.epochs} if gives_length else {},
        )

    def start(self, say: Say) -> TrainerInfo:
        info = dataclasses.replace(super().start(say), data=self._training_data)
        if self._is_under_fit:
            return dataclasses.replace(info, stack=1, trains_one_at_a_time=True)
        return info

    def workload(self) -> tuple[Workload, Metric]:
        import keras

        # Whatever the user's code draws at random, such as a split, is then the same in every run.
        keras.utils.set_random_seed(0)
        workload = usercode.call(self.reference, self.folder)
        if not isinstance(workload, Workload):
            raise InputError(
                f"{self.reference} gave a {type(workload).__name__}. "
                "Make it return an hpo.Workload."
            )
        name = self.metric.removeprefix("val_")
        return dataclasses.replace(workload, **self.length), None if name == "loss" else name

    def _new_engine(self, workload: Workload, metric: Metric) -> Engine | FitEngine:
        """The compiled engine, unless the workload has something that only `fit` would run."""
        from hpo.engine.callbacks import Callbacks
        from hpo.engine.feed import feed_of
        from hpo.engine.fit import FitEngine
        from hpo.engine.network import HasOwnTrainStep
        from hpo.engine.training import Engine

        assert not callable(metric)
        callbacks = Callbacks(workload.callbacks, self._say)
        feed = feed_of(workload)
        self._training_data = feed.training_data()
        self._is_under_fit = False
        reason = f"the compiled loop cannot run {callbacks.names}"
        if not callbacks.names:
            try:
                return Engine(workload, metric, self.seed, self._say, feed=feed)
            except HasOwnTrainStep as error:
                reason = str(error)
        self._is_under_fit = True
        self._say(f"Trials train under Keras's fit, which is slower, since {reason}.")
        return FitEngine(
            workload,
            feed,
            callbacks,
            metric=metric,
            sign=self.sign,
            seed=self.seed,
            schema=self.schema,
            code=usercode.local_source(self.reference, self.folder),
            say=self._say,
        )

    def blaming(self) -> contextlib.AbstractContextManager[None]:
        return _faults_of(self.reference, self.folder)

    def baseline_optimizer(self, optimizer: Any) -> dict[str, Any] | None:
        from hpo.engine.compiled import described

        if optimizer is None or not self.reads_optimizer:
            return None
        return described(optimizer)


@dataclass
class TableTrainer(EngineTrainer):
    """Trains a built-in model on a table. The table is read and encoded once, by the coordinator.

    Attributes:
        data: The encoded rows.
        model: The name of the built-in model. It and the next three are keys under `train`.
        replaces_own_model: Whether the config defines a model of its own, which is not trained.
        epochs: The space file's, or 0.
    """

    data: Encoded
    model: str
    hidden: Sequence[int]
    embedding_dim: int
    batch_size: int
    replaces_own_model: bool
    epochs: int = 0

    @classmethod
    def _for_metric(cls, metric: str, request: Request) -> TableTrainer:
        from hpo.data.encode import encode

        file, train, config = request.file, request.train, request.file.config
        if config.model_class and not train.stand_in:
            with file.at("train", "data"):
                raise InputError(
                    f"{file.spec.config} defines its own model ({config.model_class}), and a "
                    f"result for the built-in {train.model} may not hold for it. Tune your trainer "
                    "with train.command, or add stand_in: true."
                )
        data = encode(train, file.folder, request.say)
        names = metrics.of_task(data.task, data.scale)
        if metric not in names:
            with file.at("metric"):
                hint = suggest(metric, names, "Metrics")
                raise InputError(f"a {data.task} task has no {metric}. {hint}")
        batch_size = config.get("data_config.batch_size", TABLE_BATCH_SIZE, last=True)
        return cls(
            folder=file.folder,
            metric=metric,
            seed=request.seed,
            stack=train.stack,
            data=data,
            model=train.model,
            hidden=train.hidden,
            embedding_dim=train.embedding_dim,
            batch_size=train.batch_size or batch_size,
            replaces_own_model=config.model_class is not None,
            epochs=file.spec.epochs or 0,
        )

    def workload(self) -> tuple[Workload, Metric]:
        from hpo.engine import models

        data = self.data
        workload = models.workload(
            data, self.model, self.hidden, self.embedding_dim, self.batch_size
        )
        return workload, self._metrics[self.metric]

    def _new_engine(self, workload: Workload, metric: Metric) -> Engine:
        from hpo.engine.training import Engine

        functions = {name: function for name, function in self._metrics.items() if function}
        return Engine(workload, metric, self.seed, self._say, functions)

    def training_data(self) -> TrainingData:
        _, labels = self.data.train
        return TrainingData(self.batch_size, rows=len(labels), epochs=self.epochs)

    @functools.cached_property
    def _metrics(self) -> dict[str, metrics.MetricFunction | None]:
        return metrics.of_task(self.data.task, self.data.scale)

    def embeddings(self) -> bool:
        return self.data.vocabulary > 0

    def stand_in(self) -> str | None:
        return self.model if self.replaces_own_model else None


@contextlib.contextmanager
def _faults_of(reference: str, folder: Path) -> Iterator[None]:
    """Turns an exception into bad input, told by the last line of the user's file that ran."""
    try:
        yield
    except InputError, RunError:
        raise
    except Exception as error:
        raise usercode.fault(error, reference, folder) from error


def prepare_device(say: Say) -> str | None:
    """Sets up the back end's threads, and gives the name of the GPU that it trains on, if any."""
    from hpo.engine.backend import backend

    backend.use_cores(machine.cores())
    gpu = backend.gpu()
    if machine.gpus() and not gpu:
        say(
            f"This machine has a GPU that {backend.NAME} cannot see. "
            f"To train on it: {backend.INSTALL_GPU}"
        )
    return gpu


def info_of(
    engine: Any, gpu: str | None, stack: int = 1, optimizer: dict[str, Any] | None = None
) -> TrainerInfo:
    """What the coordinator is told about an `Engine` or a `Timer` that has been built."""
    import keras

    from hpo.engine.backend import backend

    device = f"GPU {gpu}" if gpu else "CPU"
    return TrainerInfo(
        identity={"data": engine.feed.fingerprint, "model": engine.network.fingerprint},
        device=f"{device}, {backend.NAME}",
        embeddings=any(kind != "dense" for kind in engine.network.kinds),
        stack=stack,
        versions={"keras": keras.__version__},
        has_unusable_gpu=bool(machine.gpus()) and not gpu,
        optimizer=optimizer,
    )


def _power_of_two_below(count: int) -> int:
    """The next smaller size of stack. The engine pads each stack to a power of two."""
    size = 1
    while 2 * size < count:
        size *= 2
    return size
