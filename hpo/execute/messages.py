"""The messages between a pool and its workers."""

from dataclasses import dataclass

from hpo.errors import InputError, RunError
from hpo.job import Job, Outcome
from hpo.trainers.base import Trainer, TrainerInfo


@dataclass(frozen=True)
class Start:
    """Tells a worker to start a trainer, and to train on so many threads."""

    trainer: Trainer
    threads: int


@dataclass(frozen=True)
class Work:
    """Gives a worker jobs to train."""

    jobs: list[Job]


@dataclass(frozen=True)
class Ready:
    """Says that the worker's trainer has started."""

    info: TrainerInfo


@dataclass(frozen=True)
class Note:
    """A sentence from the trainer for the user."""

    text: str


@dataclass(frozen=True)
class Point:
    """A value of the metric from a job that is running."""

    job_name: str
    step: int
    value: float


@dataclass(frozen=True)
class Done:
    """The outcomes of jobs, by their names."""

    outcomes: dict[str, Outcome]


@dataclass(frozen=True)
class Failure:
    """An error that ends the study."""

    error: InputError | RunError


type ToWorker = Start | Work
type FromWorker = Ready | Note | Point | Done | Failure
