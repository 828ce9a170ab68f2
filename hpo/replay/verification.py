"""The check that a replay computes what EasyRec itself did, from the same weights and batch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from hpo.easyrec.manifest import NotReplayableError
from hpo.replay.network import ReplayedNetwork, Step
from hpo.replay.recording import Recording
from hpo.replay.scoring import ReplayScorer

TOLERANCE = 1e-4
"""How far the loss and the predictions may be off, as a share of their size."""
GRADIENT_TOLERANCE = 1e-2
"""Rounding can put an input of a ReLU on the other side of 0, which changes a row's gradient."""
METRIC_TOLERANCE = 2e-3
"""Rounding can swap two predictions, or move one across a threshold."""

SMALL_GRADIENT = 1e-3
"""A gradient below this share of the norm of all is compared as if it had that size."""
VANISHING_GRADIENT = 1e-4
"""A gradient below this share is 0 but for rounding, which differs between any two programs.

That is so for every bias that batch normalisation follows, since that subtracts the bias again.
"""


class Difference(NamedTuple):
    """How far a figure of the replay lies from EasyRec's, as a share of its size."""

    figure: str
    share: float
    tolerance: float


def verified(
    recording: Recording, network: ReplayedNetwork, scorer: ReplayScorer
) -> list[Difference]:
    """The `differences`. Raises `NotReplayableError` if one is more than rounding."""
    found = list(differences(recording, network, scorer))
    for difference in found:
        if not difference.share <= difference.tolerance:
            raise NotReplayableError(
                f"on a real batch, {difference.figure} differs from EasyRec's by "
                f"{difference.share:.2g} of its size"
            )
    return found


def differences(
    recording: Recording, network: ReplayedNetwork, scorer: ReplayScorer
) -> Iterator[Difference]:
    """The loss, each gradient, each moving average, the predictions and the metric, compared."""
    theirs = recording.arrays("first-step.npz")
    noise = {
        f"{key.removeprefix('noise ')}:0": value
        for key, value in theirs.items()
        if key.startswith("noise ")
    }
    for step in network.first_steps(noise):
        yield from _in_training(recording, step, theirs)
    yield from _in_evaluation(recording, network, scorer)


def _in_training(
    recording: Recording, step: Step, theirs: dict[str, np.ndarray]
) -> Iterator[Difference]:
    yield Difference("the loss", _share(step.loss, theirs["loss"].sum()), TOLERANCE)

    gradients = list(_gradients(recording, step, theirs))
    whole_norm = math.hypot(*(np.linalg.norm(expected) for _, _, expected in gradients))
    for name, ours, expected in gradients:
        if all(np.linalg.norm(each) < VANISHING_GRADIENT * whole_norm for each in (ours, expected)):
            continue
        share = _share(ours, expected, least_size=SMALL_GRADIENT * whole_norm)
        yield Difference(f"the gradient of {name}", share, GRADIENT_TOLERANCE)

    state_packs = [pack for pack in recording.packs if pack.key.role == "state"]
    for pack, array in zip(state_packs, step.state, strict=True):
        for name, value in pack.split(array).items():
            if f"state {name}" in theirs:
                share = _share(value, theirs[f"state {name}"], least_size=TOLERANCE)
                yield Difference(f"the new value of {name}", share, GRADIENT_TOLERANCE)


def _in_evaluation(
    recording: Recording, network: ReplayedNetwork, scorer: ReplayScorer
) -> Iterator[Difference]:
    weights = network.first_weights()
    arguments = scorer.arguments(weights, batch=0)
    for name, expected in recording.arrays("first-evaluation.npz").items():
        yield Difference(f"the metric's {name}", _share(arguments[name], expected), TOLERANCE)
    call = recording.manifest.metric
    columns, _ = scorer.columns(weights, range(call.checked_batches))
    share = _share(scorer.value(columns), call.checked_value, least_size=1)
    yield Difference("the metric", share, METRIC_TOLERANCE)


def _gradients(
    recording: Recording, step: Step, theirs: dict[str, np.ndarray]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each trained variable's name, with the replay's gradient and EasyRec's."""
    phase, named_rows = recording.training, recording.named_rows
    for index, gradient in enumerate(step.gradients):
        pack = recording.packs[index]
        if not pack.is_table:
            for name, ours in pack.split(gradient).items():
                yield name, ours.numpy(), theirs[f"gradient {name}"]
            continue
        ids = phase.layout.ids(index, phase.row(0))
        dense = tf.math.unsorted_segment_sum(gradient, ids, pack.shape(named_rows)[0]).numpy()
        for name, start in pack.first_rows(named_rows).items():
            ours = dense[start : start + len(named_rows[name])]
            expected = np.zeros_like(ours)
            positions = np.searchsorted(named_rows[name], theirs[f"ids {name}"])
            np.add.at(expected, positions, theirs[f"gradient {name}"])
            yield name, ours, expected


def _share(ours: object, expected: object, least_size: float = 0.0) -> float:
    """The distance between two arrays, as a share of the expected one's norm."""
    ours_array, expected_array = np.asarray(ours, "float64"), np.asarray(expected, "float64")
    size = max(float(np.linalg.norm(expected_array)), least_size, np.finfo("float32").tiny)
    return float(np.linalg.norm(ours_array - expected_array) / size)
