"""What the search is told about the present, and the decisions that it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hpo.config.length import RunLength
from hpo.job import Job, Outcome
from hpo.search.records import Confirmation, Record, Reference


@dataclass(frozen=True)
class Situation:
    """The state of the workers and of the clock.

    Attributes:
        running: The jobs that have been started and have no outcome, each with its seconds so far.
        slots: How many jobs can train at the same time.
        capacity: How many jobs the workers can hold. That is more where they queue or stack jobs.
        seconds_left: Until the study's timeout, or None where it has none.
    """

    running: Mapping[str, float]
    slots: int
    capacity: int
    seconds_left: float | None = None


@dataclass(frozen=True)
class StartTrial:
    """Run a search trial. A new one is recorded first; any other was interrupted earlier."""

    record: Record
    job: Job
    is_new: bool


@dataclass(frozen=True)
class StartReruns:
    """Run what is left of one stage of confirmation, which has `total` runs so far.

    `is_test` says that they test a finalist against the baseline.
    """

    jobs: list[Job]
    stage: str
    total: int
    is_test: bool = False


@dataclass(frozen=True)
class Wait:
    """Wait for the next outcome, but no longer than so many seconds."""

    seconds: float | None


@dataclass(frozen=True)
class Abandon:
    """Give up the trials that are running, as the rest of the time is for the verdict."""


@dataclass(frozen=True)
class Finish:
    """End the run. `confirmation` is a new verdict, and `notes` are sentences for the user."""

    confirmation: Confirmation | None = None
    notes: list[str] = field(default_factory=list)


type Decision = StartTrial | StartReruns | Wait | Abandon | Finish


@dataclass(frozen=True)
class Review:
    """What follows from the outcome of one job.

    Attributes:
        record: The trial whose config the job trained.
        title: What the job is called in the progress display.
        outcome: The outcome to record, or None where it says nothing about the config.
        is_rerun: Whether the job was a confirmation run, and not a search trial.
        reference: Set where this run shows what later runs are read by and held against.
        length: Set where the baseline shows that a run has another length than was planned.
        notes: Sentences for the user.
        failure: Why the study cannot go on, if it cannot.
    """

    record: Record
    title: str
    outcome: Outcome | None
    is_rerun: bool = False
    reference: Reference | None = None
    length: RunLength | None = None
    notes: list[str] = field(default_factory=list)
    failure: str = ""
