"""The interface that every runner has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from hpo.job import Job, Outcome, Report
from hpo.trainers.secrets import Masker


@dataclass(frozen=True)
class TrainerInfo:
    """What a runner knows once it has started."""

    identity: dict[str, str]
    """A hash for each thing, such as `data` and `model`, whose change makes results incomparable."""
    device: str = ""
    embeddings: bool | None = None
    stack: int = 1
    """How many jobs it can train as one."""
    versions: dict[str, str] = field(default_factory=dict)
    has_unusable_gpu: bool = False
    """Whether it trains on the CPU although the machine has a GPU."""
    optimizer: dict[str, Any] | None = None
    """The optimizer that the user's model was compiled with, as Keras serializes it, where that was asked for."""


class Trainer(ABC):
    """Made in the coordinator, where it must stay light; then pickled, and started in each worker process.

    Each is a dataclass with a `folder`, where the user's files are. On a cluster that is replaced by the node's copy.
    A worker makes it the working directory.
    """

    folder: Path
    prints_in_worker: ClassVar[bool] = False
    """Whether what the worker itself prints during a job is that job's log."""

    def masker(self) -> Masker:
        """What keeps secrets out of all text that comes from this runner."""
        return Masker()

    @abstractmethod
    def start(self, say: Callable[[str], None]) -> TrainerInfo:
        """Called once, before any job. Raises `InputError` for what the user must fix."""

    @abstractmethod
    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        """Trains at most `TrainerInfo.stack` jobs, which share their seed, steps and update rules.

        Divergence and a crash of the user's code are outcomes. An exception ends the study.
        """
