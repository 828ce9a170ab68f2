"""Stored studies hold these hashes, and start anew when one changes.

So a failure here costs users their studies. An upgrade of Keras or TensorFlow may force that on the
model's hash. A change to the engine should not.
"""

import numpy as np
import pytest

from hpo.data.encoded import Encoded
from hpo.engine import models
from hpo.engine.feed import feed_of
from hpo.engine.network import Network

RNG = np.random.default_rng(0)
NUMBERS = RNG.normal(size=(300, 6)).astype("float32")
IDS = RNG.integers(0, 30, (300, 5)).astype("int32")
ROWS = {"ids": IDS, "numbers": NUMBERS}, (NUMBERS[:, :1] > 0).astype("float32")


@pytest.mark.parametrize(
    ("model", "task", "fingerprint"),
    [("deepfm", "binary", "12020a756db813e4"), ("dcn", "regression", "f33c6d417cfea511")],
)
def test_a_built_in_model_keeps_its_fingerprints(model, task, fingerprint):
    workload = models.workload(Encoded(ROWS, ROWS, 5000, task, 1, 1.0), model, (8,), 4, 16)
    feed = feed_of(workload)
    assert feed.fingerprint == "f1b143c385501d9c"
    assert Network(workload, feed, seed=0).fingerprint == fingerprint
