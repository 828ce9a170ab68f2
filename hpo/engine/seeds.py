"""The random generators that a whole process shares: those of Python and of NumPy.

Keras draws a model's initial weights from them, and so may the user's code that makes batches.
"""

import random
import threading

import numpy as np

IN_USE = threading.RLock()
"""Is held while they are seeded or drawn from, so that trials in other threads change no draw."""


def seed_shared_generators(seed: int) -> None:
    """Seeds them, and leaves the back end's own generators alone."""
    with IN_USE:
        random.seed(seed)
        np.random.seed(seed)
