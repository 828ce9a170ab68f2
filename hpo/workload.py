"""A user's Keras model and its data."""

from collections.abc import Callable, Mapping, Sequence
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
            of them. Or batches of that form: a `tf.data.Dataset`, a `keras.utils.PyDataset`, a
            generator, or a function that makes a generator.
        validation: Rows in any form that `train` takes. Where `train` is arrays, it may instead
            be the share of them to set aside, drawn at random.
        loss: Any Keras loss. Left out, the model's own `compile` or `compute_loss` is used.
        metrics: Keras metrics. The study's `metric` may name any of them.
        batch_size: The rows in a training batch of arrays. A dataset keeps its own batches.
        weighted_metrics: Like `metrics`, but weighted by `sample_weight`.
        loss_weights: The weight of each output's loss.
        shuffle: Whether arrays, or the batches of a `PyDataset`, are shuffled for each epoch.
        validation_batch_size: The rows in a validation batch of arrays. Left out, it is the size
            of a training batch.
        epochs: The run's length. The space file's `steps` or `epochs` takes its place.
        steps_per_epoch: How many batches make an epoch. Left out, that is one pass over `train`.
        validation_steps: How many of the validation batches to use. Left out, all are used.
        class_weight: The weight of each class in the training loss, by its index.
        callbacks: Keras callbacks, or a function that makes a list of them. With any that can
            change a run, trials train under `fit`.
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
    epochs: int | None = None
    steps_per_epoch: int | None = None
    validation_steps: int | None = None
    class_weight: Mapping[int, float] | None = None
    callbacks: Sequence[Any] | Callable[[], Sequence[Any]] | None = None
