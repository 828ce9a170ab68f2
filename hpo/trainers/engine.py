"""Trains a built-in model or the user's Keras model on the compiled engine."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpo import machine, metrics, usercode
from hpo.data.encoded import Encoded
from hpo.errors import InputError, RunError
from hpo.job import Job, Outcome, Report
from hpo.trainers.base import Trainer, TrainerInfo
from hpo.workload import Workload

GPU_STACK = 32


@dataclass(frozen=True)
class BuiltIn:
    data: Encoded
    model: str
    hidden: Sequence[int]
    embedding_dim: int
    batch_size: int


@dataclass
class EngineTrainer(Trainer):
    source: BuiltIn | str
    """A built-in model, or the `file.py:function` that gives a `Workload`."""
    folder: Path
    metric: str
    seed: int
    stack: int | None = None
    reads_optimizer: bool = False
    """Whether the baseline is the optimizer that the model was compiled with, if it was."""

    def start(self, say: Callable[[str], None]) -> TrainerInfo:
        import keras

        from hpo.engine import models
        from hpo.engine.backend import backend
        from hpo.engine.compiled import described

        backend.use_cores(machine.cores())
        self._say, self._is_out_of_memory = functools.cache(say), backend.is_out_of_memory
        gpu = backend.gpu()
        if machine.gpus() and not gpu:
            say(
                f"This machine has a GPU that {backend.NAME} cannot see. To train on it: {backend.INSTALL_GPU}"
            )
        if isinstance(self.source, BuiltIn):
            data = self.source.data
            metric = metrics.of_task(data.task, data.scale)[self.metric]
            self._trainer = self._engine(models.workload(**vars(self.source)), metric)
        else:
            # Whatever the user's code draws at random, such as a split, is then the same in every run.
            keras.utils.set_random_seed(0)
            workload = usercode.call(self.source, self.folder)
            if not isinstance(workload, Workload):
                raise InputError(
                    f"{self.source} gave a {type(workload).__name__}. Make it return an hpo.Workload."
                )
            name = self.metric.removeprefix("val_")
            with usercode.blamed(self.source, self.folder):
                self._trainer = self._engine(workload, None if name == "loss" else name)
        self._stack = self.stack or (GPU_STACK if gpu else 1)
        network = self._trainer.network
        return TrainerInfo(
            {"data": self._trainer.feed.fingerprint, "model": network.fingerprint},
            f"{f'GPU {gpu}' if gpu else 'CPU'}, {backend.NAME}",
            embeddings=any(kind != "dense" for kind in network.kinds),
            stack=self._stack,
            versions={"keras": keras.__version__},
            has_unusable_gpu=bool(machine.gpus()) and not gpu,
            optimizer=described(network.optimizer)
            if self.reads_optimizer and network.optimizer
            else None,
        )

    def _engine(self, workload: Workload, metric: Any) -> Any:
        from hpo.engine.training import Engine

        return Engine(workload, metric, self.seed, self._say)

    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        if len(jobs) > self._stack:
            size = self._stack
            return self.run(jobs[:size], report) + self.run(jobs[size:], report)
        try:
            return list(self._trainer.train(jobs, report))
        except InputError:
            raise
        except Exception as error:
            if len(jobs) == 1 and self._is_out_of_memory(error):
                raise RunError(
                    "one trial does not fit in the device's memory. Use a smaller batch or model."
                ) from error
            if len(jobs) == 1 and isinstance(self.source, str):
                raise usercode.fault(error, self.source, self.folder) from error
            if len(jobs) == 1:
                raise
            self._stack = (
                (1 << (len(jobs) - 1).bit_length()) // 2 if self._is_out_of_memory(error) else 1
            )
            cause = (
                "Out of memory" if self._is_out_of_memory(error) else "This model cannot be stacked"
            )
            self._say(f"{cause}: training {self._stack} at a time.")
        return self.run(jobs, report)
