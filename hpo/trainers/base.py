"""The interface that every trainer has. `hpo.capabilities` lists them, with what each can do."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from hpo.config.length import TrainingData
from hpo.job import Job, Outcome, Report
from hpo.trainers.secrets import Masker

if TYPE_CHECKING:
    from hpo.readings.tracker import Goal
    from hpo.space.file import SpaceFile
    from hpo.space.spec import Train

type Say = Callable[[str], None]
"""Takes a sentence for the user."""


@dataclass(frozen=True)
class Cache:
    """A place where a trainer may keep what it has prepared, from one run of a study to the next.

    Attributes:
        folder: The place. It need not exist yet.
        input_digests: Gives a hash of each local file that the trainer reads.
        is_for_a_check: Whether only a single step will be trained, so that a sample will do.
    """

    folder: Path
    input_digests: Callable[[], dict[str, str]]
    is_for_a_check: bool = False


@dataclass(frozen=True)
class RealTrainerInfo:
    """What a trainer has learned from the user's own trainer, which the space file cannot tell.

    Attributes:
        release: That trainer's name and version.
        metric: The name under which it reports the study's metric, if that has shown.
        optimizer_fields: The fields of each optimizer that it has.
        steps: The run's length, or 0 where that has not shown.
        obstacle: Why the trials must be left to the fallback of this trainer's row, if they must.
    """

    release: str
    metric: str
    optimizer_fields: dict[str, list[str]]
    steps: int = 0
    obstacle: str = ""


@dataclass(frozen=True)
class Request:
    """What a trainer is made from.

    Attributes:
        file: The space file, which also puts its line in front of an error.
        train: Its section `train`.
        goal: The metric to report.
        seed: The study's seed.
        say: Takes what the user should know, such as how a table was read.
        cache: Where it may keep files.
    """

    file: SpaceFile
    train: Train
    goal: Goal
    seed: int
    say: Say
    cache: Cache | None = None


@dataclass(frozen=True)
class TrainerInfo:
    """What a trainer knows once it has started.

    Attributes:
        identity: A text for each thing, such as `data` or `model`, whose change makes results
            incomparable.
        device: What it trains on, where it knows.
        embeddings: Whether the model has embeddings, where it knows.
        stack: How many jobs it can train as one.
        versions: The versions of the libraries that it trains with.
        has_unusable_gpu: Whether it trains on the CPU although the machine has a GPU.
        optimizer: The optimizer that the user's model was compiled with, as Keras serializes it.
        real_trainer: What it has learned from the user's own trainer.
        data: The training data that it has read on starting.
        trains_one_at_a_time: Whether its jobs cannot be threads after all.
    """

    identity: dict[str, str]
    device: str = ""
    embeddings: bool | None = None
    stack: int = 1
    versions: dict[str, str] = field(default_factory=dict)
    has_unusable_gpu: bool = False
    optimizer: dict[str, Any] | None = None
    real_trainer: RealTrainerInfo | None = None
    data: TrainingData | None = None
    trains_one_at_a_time: bool = False


@dataclass
class Trainer(ABC):
    """A way to train a job.

    A trainer is made in the coordinator, where it must import nothing heavy. It is then pickled,
    and started once in each worker process.

    Attributes:
        folder: Where the user's files are. A worker makes it the working directory.
        prints_in_worker: Whether what the worker itself prints during a job is that job's log.
        needs_trial_step: Whether `check` should train one step, since nothing less finds a fault.
    """

    folder: Path

    prints_in_worker: ClassVar[bool] = False
    needs_trial_step: ClassVar[bool] = False

    @abstractmethod
    def start(self, say: Say) -> TrainerInfo:
        """Is called once, before any job. Raises `InputError` for what the user must fix."""

    @abstractmethod
    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        """Trains at most `TrainerInfo.stack` jobs, which share their batches and update rules.

        Divergence and a crash of the user's code are outcomes. An exception ends the study.
        """

    def embeddings(self) -> bool | None:
        """Whether the model has embeddings, where that is known before the trainer starts."""
        return None

    def training_data(self) -> TrainingData | None:
        """The training data that it holds, where that is known before the trainer starts."""
        return None

    def stand_in(self) -> str | None:
        """The name of the built-in model that is trained in place of the config's own, if any."""
        return None

    def masker(self) -> Masker:
        """What keeps secrets out of all the text that comes from this trainer."""
        return Masker()

    def moved_to(self, folder: Path) -> Self:
        """The same trainer, for a machine that has the user's files in another folder."""
        return dataclasses.replace(self, folder=folder)


class TrainerClass(Protocol):
    """What a row of `hpo.capabilities.TRAINERS` names: a subclass of `Trainer` with this method."""

    def from_request(self, request: Request) -> Trainer:
        """Makes the trainer. Raises `InputError` for any fault that shows before it starts."""
