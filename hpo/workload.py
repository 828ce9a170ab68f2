"""A user's Keras model and its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    """A Keras model and its data, as the function that `train.keras` names returns them.

    The arguments mean what they mean to `Model.compile` and `Model.fit`.

    Attributes:
        model: A function that builds the model. It is called once for each seed. A model that is
            already built, such as one to fine-tune, starts every run from its present weights.
            If the model is compiled and the space file names no config, its optimizer is the
            baseline.
        train: `(x, y)` or `(x, y, sample_weight)`, each an array, a DataFrame, or a dict or list
            of them; or a batched `tf.data.Dataset`.
        validation: Rows in any form that `train` takes. Where `train` is arrays, it may instead
            be the share of them to set aside, drawn at random.
        loss: Any Keras loss. Left out, the model's own `compile` or `compute_loss` is used.
        metrics: Keras metrics. The study's `metric` may name any of them.
        batch_size: The rows in a training batch of arrays. A dataset keeps its own batches.
        weighted_metrics: Like `metrics`, but weighted by `sample_weight`.
        loss_weights: The weight of each output's loss.
        shuffle: Whether arrays are shuffled for each epoch. False takes the rows in order.
        validation_batch_size: The rows in a validation batch of arrays. Left out, it is the size
            of a training batch.
    """

    model: Any
    train: Any
    validation: Any = 0.2
    loss: Any = None
    metrics: Sequence[Any] | dict[str, Any] | None = None
    batch_size: int = 256
    weighted_metrics: Sequence[Any] | dict[str, Any] | None = None
    loss_weights: Any = None
    shuffle: bool = True
    validation_batch_size: int | None = None
