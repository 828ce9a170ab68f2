"""What stored studies depend on: a change to any of these would restart users' searches.

The hashes were recorded from version 0.2.0, before dialects were objects.
"""

import hashlib

import numpy as np
import pytest

import hpo
from hpo.search.starts import starts_of
from hpo.space.file import SpaceFile

SOLVER = "base_lr: 0.01 momentum: 0.9 stepsize: 300 gamma: 0.1 weight_decay: 5e-4 max_iter: 1000"
SPACES = {
    "easyrec": "steps: 1000",
    "easyrec, narrowed": "steps: 500\nsearch: {decay_steps: [10, 20], warmup: {high: 0.1}}",
    "keras": "schema: keras\nsteps: 1000",
    "keras_v2": "schema: keras_v2\nsteps: 1000",
    "zoo": "schema: zoo\nsteps: 1000\nsearch: {steps_per_epoch: 10}",
    "text": "schema: text\nconfig: solver.prototxt",
}
HASHES = {
    "easyrec": ("f1db1701b8", "675c832165", "36296acb3d"),
    "easyrec, narrowed": ("4d75829bf9", "b431f7d6a8", "8d5f852a49"),
    "keras": ("8b835daad9", "a3f0dc1ce8", "d47884b66e"),
    "keras_v2": ("f043ae72e9", "c8d05e444d", "54f0b10797"),
    "zoo": ("87915ab717", "1901b6d4c7", "68192f57d7"),
    "text": ("d5cc3fb413", "3307f4c9a8", "4f53cda18c"),
}
"""Of each space's ranges, of the configs of 50 seeded draws, and of its starts."""


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


def hashes_of(space):
    rng = np.random.default_rng(0)
    configs = [space.config(space.random(rng)).text for _ in range(50)]
    return digest(space.ranges()), digest(configs), digest(starts_of(space))


@pytest.mark.parametrize("name", SPACES)
def test_ranges_draws_and_starts_stay(write, name):
    write("solver.prototxt", SOLVER)
    space = hpo.Space(SpaceFile(write("space.yaml", SPACES[name])), embeddings=True)
    assert hashes_of(space) == HASHES[name]
