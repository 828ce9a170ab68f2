"""How many steps a trainer will really run: it ends at the config's steps or after its epochs, whichever is first."""

import dataclasses
import enum
import math
from dataclasses import dataclass
from pathlib import Path

from hpo.config import blocks
from hpo.config.document import Config
from hpo.config.rows import training_rows
from hpo.errors import InputError
from hpo.job import Extent

EASYREC_BATCH_SIZE = 32
"""EasyRec's default."""
PLACEHOLDER_STEPS = 1000
"""What schedules are shaped for until the baseline has shown the real length."""
TOLERANCE = 0.05
"""Two lengths that differ by less than this share suit the same schedules."""
FAR_SHORT = 0.5
"""A run that ends below this share of the length that was expected has ended far short of it."""


class Origin(enum.Enum):
    """Where a length comes from."""

    CONFIG = enum.auto()
    ROWS = enum.auto()
    """The config's epochs over its local rows, up to the config's steps."""
    SPACE_FILE = enum.auto()
    BASELINE = enum.auto()
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class RunLength:
    """The length of a run of the base config, and what bounds it. A count that the config does not give is 0."""

    steps: int
    origin: Origin
    max_steps: int = 0
    epochs: int = 0
    batch_size: int = 0
    rows: int = 0
    """Those of one epoch, where all were counted."""

    @classmethod
    def of(cls, config: Config, folder: Path, counts_all_rows: bool = False) -> RunLength:
        """What the config and its local files tell. Paths in the config are relative to `folder`."""
        epochs = blocks.count_at(config.tree, blocks.epochs_address(config.tree))
        batch_size = blocks.count_at(config.tree, blocks.batch_size_address(config.tree))
        is_easyrec = config.schema.name == "easyrec"
        if is_easyrec:
            batch_size = batch_size or EASYREC_BATCH_SIZE
        origin = Origin.CONFIG if config.steps else Origin.UNKNOWN
        length = cls(config.steps, origin, config.steps, epochs, batch_size)
        if not (is_easyrec and epochs):
            return length
        enough = (
            config.steps * batch_size / epochs if config.steps and not counts_all_rows else math.inf
        )
        rows = training_rows(config, folder, enough)
        if rows is None:
            return length
        steps = length._bounded(rows, batch_size, epochs)
        return dataclasses.replace(
            length, steps=steps, origin=Origin.ROWS, rows=rows if rows < enough else 0
        )

    def given(self, steps: int) -> RunLength:
        """The length with the space file's `steps`. Raises `InputError` where the config rules that out."""
        may_end_sooner = self.epochs and steps < self.steps
        if self.steps and steps != self.steps and not may_end_sooner:
            raise InputError(
                f"{steps} contradicts the config's {self.steps}{self._arithmetic()}, and a schedule suits one length "
                "only. Remove steps; to search on shorter runs, use proxy_steps."
            )
        if self.origin is Origin.ROWS and steps == self.steps:
            return dataclasses.replace(self, origin=Origin.SPACE_FILE)
        return dataclasses.replace(self, steps=steps, origin=Origin.SPACE_FILE, rows=0)

    def learned(self, steps: int) -> RunLength:
        """The length once a baseline has run for this many steps."""
        return dataclasses.replace(self, steps=steps, origin=Origin.BASELINE, rows=0)

    def after_baseline(self, extent: Extent, is_told: bool) -> RunLength:
        """The length, checked against how far the baseline came.

        `is_told` says that the trainer is handed the number of steps, as a function is. It may count in its own units.
        """
        if not extent.steps or (self.origin is not Origin.UNKNOWN and self.agrees_with(extent)):
            return self
        if self.origin is Origin.SPACE_FILE:
            if self.epochs and not self.rows and not is_told:
                raise InputError(
                    f"the baseline ran {extent.steps} steps, and not {self.steps}. Remove steps, or correct it."
                )
            return self
        if is_told:
            ends_by_epochs = self.origin is not Origin.ROWS and 0 < self.epochs < extent.steps
            return self.learned(extent.steps) if ends_by_epochs else self
        is_open = self.epochs or self.origin is Origin.UNKNOWN
        return (
            self.learned(extent.steps) if is_open or extent.steps < FAR_SHORT * self.steps else self
        )

    def agrees_with(self, extent: Extent) -> bool:
        """Whether a run that reported so far may have had this length. It may have gone on after its last report."""
        slack = max(TOLERANCE * self.steps, 1)
        return extent.steps - slack <= self.steps < extent.steps + extent.spacing + slack

    def steps_with(self, batch_size: int, epochs: int) -> int:
        """The length of a trial that has another batch size, or another number of epochs."""
        if not (self.epochs and self.batch_size and batch_size and epochs):
            return self.steps
        if self.rows:
            return self._bounded(self.rows, batch_size, epochs)
        if self.steps == self.max_steps or self.origin is Origin.UNKNOWN:
            # Nothing has shown where the rows end.
            return self.steps
        return self._bounded(self.steps * self.batch_size / self.epochs, batch_size, epochs)

    def explanation(self) -> str:
        """A sentence on the length, where that is not simply what the config or the space file says."""
        if self.origin is Origin.ROWS and self.steps != self.max_steps:
            limit = f", before the config's {self.max_steps}" if self.max_steps else ""
            return f"A run ends after {self.steps} steps{self._arithmetic()}{limit}."
        if self.origin is Origin.CONFIG and self.epochs:
            return (
                f"The config's epochs may end a run before its {self.steps} steps, and its rows cannot be counted "
                "here. The baseline's last step will tell."
            )
        if self.origin is Origin.UNKNOWN and self.steps:
            return f"The baseline's last step will give the run's length. Until then, it is taken as {self.steps}."
        return ""

    def _bounded(self, rows: float, batch_size: int, epochs: int) -> int:
        """EasyRec repeats its rows and then batches them, so only the very last batch is short."""
        steps = math.ceil(rows * epochs / batch_size)
        return min(steps, self.max_steps or steps)

    def _arithmetic(self) -> str:
        if not self.rows or self.steps == self.max_steps:
            return ""
        return (
            f" (num_epochs: {self.epochs}, over {self.rows:,} rows in batches of {self.batch_size})"
        )
