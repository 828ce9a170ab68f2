"""A table that is ready for training.

This module stands apart from the rest of the package, so that a worker needs no table library.
"""

from dataclasses import dataclass
from typing import Any

type Rows = tuple[dict[str, Any], Any]
"""The features (an array of `ids`, one of `numbers`, or both) and the labels."""


@dataclass(frozen=True)
class Encoded:
    """The arrays that a built-in model trains on, and what it must know of them."""

    train: Rows
    validation: Rows
    vocabulary: int
    """How many ids all categorical columns have together. They share one embedding table."""
    task: str
    """`binary`, `multiclass` or `regression`."""
    outputs: int
    """The number of classes of a multiclass task, and 1 for any other."""
    scale: float
    """One unit of a regression's encoded label, in the label's own units."""
