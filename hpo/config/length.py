"""How many steps a trainer will really run.

It ends at the config's steps or after its epochs, whichever comes first.
"""

import dataclasses
import enum
import math
from dataclasses import dataclass
from pathlib import Path

from hpo.config import blocks
from hpo.config.document import Config
from hpo.errors import InputError
from hpo.job import Extent

PLACEHOLDER_STEPS = 1000
"""What schedules are shaped for until the baseline has shown the real length."""
TOLERANCE = 0.05
"""Two lengths that differ by less than this share suit the same schedules."""
FAR_SHORT = 0.5
"""A run that ends below this share of the expected length has ended far short of it."""


class Origin(enum.Enum):
    """Where a length comes from."""

    CONFIG = enum.auto()
    ROWS = enum.auto()
    """The config's epochs over its local rows, up to the config's steps."""
    SPACE_FILE = enum.auto()
    BASELINE = enum.auto()
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class TrainingData:
    """How much training data there is, and how often a run passes over it.

    Attributes:
        batch_size: The rows in a batch of the baseline.
        rows: The rows of one epoch, or 0 for data that comes in batches of its own.
        batches: For such data, the batches of one epoch, where they were counted.
        epochs: The run's length, or 0 where that is given in steps.
        keeps_epochs_apart: Whether each epoch ends with a short batch, as under `fit`. Otherwise
            one runs on into the next.
    """

    batch_size: int
    rows: int = 0
    batches: int = 0
    epochs: int = 0
    keeps_epochs_apart: bool = False

    def steps(self, batch_size: int = 0) -> int:
        """The steps of all its epochs, with the baseline's batch size or with this one."""
        batch_size = batch_size or self.batch_size
        if not self.rows:
            return self.epochs * self.batches
        if self.keeps_epochs_apart:
            return self.epochs * math.ceil(self.rows / batch_size)
        return math.ceil(self.epochs * self.rows / batch_size)

    def rescaled(self, steps: int, batch_size: int) -> int:
        """The steps in which this batch size sees as many rows as the baseline in `steps`."""
        if self.epochs and steps == self.steps():
            return self.steps(batch_size)
        return math.ceil(steps * self.batch_size / batch_size)

    def explanation(self) -> str:
        """A sentence on how many steps its epochs are."""
        size = f"{self.batches:,} batches"
        if self.rows:
            size = f"{self.rows:,} rows in batches of {self.batch_size}"
        epochs = "1 epoch" if self.epochs == 1 else f"{self.epochs} epochs"
        return f"A run has {self.steps()} steps: {epochs} of {size}."


@dataclass(frozen=True)
class RunLength:
    """The length of a run of the base config, and what bounds it.

    Attributes:
        steps: The length.
        origin: Where that is known from.
        max_steps: The config's own number of steps. This and the counts below are 0 if unknown.
        epochs: The config's number of epochs.
        batch_size: The config's batch size.
        rows: The rows of one epoch, where all were counted.
        data: The training data, where the trainer holds it or the space file gives `epochs`.
    """

    steps: int
    origin: Origin
    max_steps: int = 0
    epochs: int = 0
    batch_size: int = 0
    rows: int = 0
    data: TrainingData | None = None

    @classmethod
    def of(cls, config: Config, folder: Path, counts_all_rows: bool = False) -> RunLength:
        """What the config and its local files tell. Paths in the config are relative to `folder`.

        Rows are counted only until they fill the config's steps, unless `counts_all_rows` is set.
        """
        epochs = config.epochs
        batch_size = blocks.count_at(config.tree, blocks.batch_size_address(config.tree))
        batch_size = batch_size or config.dialect.default_batch_size
        origin = Origin.CONFIG if config.steps else Origin.UNKNOWN
        length = cls(config.steps, origin, config.steps, epochs, batch_size)
        if not epochs or not batch_size:
            return length
        enough_rows = math.inf
        if config.steps and not counts_all_rows:
            enough_rows = config.steps * batch_size / epochs
        rows = config.dialect.count_rows(config, folder, enough_rows)
        if rows is None:
            return length
        steps = length._steps_over(rows, batch_size, epochs)
        all_rows = rows if rows < enough_rows else 0
        return dataclasses.replace(length, steps=steps, origin=Origin.ROWS, rows=all_rows)

    @property
    def is_certain(self) -> bool:
        """Whether a run is known to have this length, and cannot end sooner with its data."""
        may_end_sooner = self.origin is Origin.CONFIG and self.epochs > 0
        return self.origin is not Origin.UNKNOWN and not may_end_sooner

    def given(self, steps: int) -> RunLength:
        """The length with the space file's `steps`. Raises `InputError` if it cannot hold."""
        may_end_sooner = self.epochs and steps < self.steps
        if self.steps and steps != self.steps and not may_end_sooner:
            raise InputError(
                f"{steps} contradicts the config's {self.steps}{self._arithmetic()}, and a "
                "schedule suits one length only. Remove steps; to search on shorter runs, use "
                "proxy_steps."
            )
        if self.origin is Origin.ROWS and steps == self.steps:
            return dataclasses.replace(self, origin=Origin.SPACE_FILE)
        return dataclasses.replace(self, steps=steps, origin=Origin.SPACE_FILE, rows=0)

    def learned(self, steps: int) -> RunLength:
        """The length once a baseline has run for this many steps."""
        return dataclasses.replace(self, steps=steps, origin=Origin.BASELINE, rows=0)

    def after_baseline(self, extent: Extent, is_told: bool) -> RunLength:
        """The length, checked against how far the baseline came.

        `is_told` says that the trainer is handed the number of steps, as a function is. Such a
        trainer may count in units of its own.

        Raises:
            InputError: If the baseline contradicts the space file's `steps`.
        """
        is_confirmed = self.origin is not Origin.UNKNOWN and self.agrees_with(extent)
        if not extent.steps or is_confirmed:
            return self
        if self.origin is Origin.SPACE_FILE:
            if self.epochs and not self.rows and not is_told:
                raise InputError(
                    f"the baseline ran {extent.steps} steps, and not {self.steps}. "
                    "Remove steps, or correct it."
                )
            return self
        if is_told:
            # A count that is no higher than the number of epochs may well be a count of epochs.
            trusts_baseline = self.origin is not Origin.ROWS and 0 < self.epochs < extent.steps
        else:
            is_open = self.epochs > 0 or self.origin is Origin.UNKNOWN
            trusts_baseline = is_open or extent.steps < FAR_SHORT * self.steps
        return self.learned(extent.steps) if trusts_baseline else self

    def agrees_with(self, extent: Extent) -> bool:
        """Whether a run may have had this length. It may have gone on after its last report."""
        slack = max(TOLERANCE * self.steps, 1)
        return extent.steps - slack <= self.steps < extent.steps + extent.spacing + slack

    def steps_with(self, batch_size: int, epochs: int) -> int:
        """The length of a trial that has another batch size, or another number of epochs."""
        is_bounded_by_config = self.epochs or self.max_steps
        is_other_size = batch_size != self.batch_size
        if self.data and self.data.epochs and is_other_size and not is_bounded_by_config:
            return self.data.steps(batch_size)
        if not (self.epochs and self.batch_size and batch_size and epochs):
            return self.steps
        if self.rows:
            return self._steps_over(self.rows, batch_size, epochs)
        if self.steps == self.max_steps or self.origin is Origin.UNKNOWN:
            # Nothing has shown where the rows end.
            return self.steps
        estimated_rows = self.steps * self.batch_size / self.epochs
        return self._steps_over(estimated_rows, batch_size, epochs)

    def explanation(self) -> str:
        """A sentence on the length, or nothing where it is what the config or space file says."""
        if self.data and self.data.epochs:
            return self.data.explanation()
        if self.origin is Origin.ROWS and self.steps != self.max_steps:
            limit = f", before the config's {self.max_steps}" if self.max_steps else ""
            return f"A run ends after {self.steps} steps{self._arithmetic()}{limit}."
        if self.origin is Origin.CONFIG and self.epochs:
            return (
                f"The config's epochs may end a run before its {self.steps} steps, and its rows "
                "cannot be counted here. The baseline's last step will tell."
            )
        if self.origin is Origin.UNKNOWN and self.steps:
            return (
                "The baseline's last step will give the run's length. "
                f"Until then, it is taken as {self.steps}."
            )
        return ""

    def _steps_over(self, rows: float, batch_size: int, epochs: int) -> int:
        """The steps over these rows, up to the config's. Only the very last batch is short."""
        steps = math.ceil(rows * epochs / batch_size)
        return min(steps, self.max_steps or steps)

    def _arithmetic(self) -> str:
        """How the length follows from the rows, in brackets, where it does."""
        if not self.rows or self.steps == self.max_steps:
            return ""
        return (
            f" (num_epochs: {self.epochs}, over {self.rows:,} rows in batches of {self.batch_size})"
        )
