"""A table made ready for training. Apart from the rest of the package, so that a worker needs no table library."""

from dataclasses import dataclass
from typing import Any

Rows = tuple[dict[str, Any], Any]
"""Features (`ids`, `numbers`, or both) and labels."""


@dataclass(frozen=True)
class Encoded:
    train: Rows
    validation: Rows
    vocabulary: int
    """The ids of all categorical columns, which share one table."""
    task: str
    outputs: int
    scale: float
    """One unit of a regression's encoded label, in the label's own units."""
