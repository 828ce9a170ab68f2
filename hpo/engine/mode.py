"""How much of a loop over batches is compiled by XLA."""

import enum


class Mode(enum.Enum):
    """The ways to run a loop. `LOOP` is the fastest for the models that suit it."""

    LOOP = "the whole loop in XLA"
    STEP = "each step in XLA"
    PLAIN = "a plain graph"
