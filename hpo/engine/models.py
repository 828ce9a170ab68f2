"""The built-in models, for a table of categorical and numeric columns. All give logits, or a standardised label."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from hpo.data.encoded import Encoded
from hpo.engine.rules import Tensor
from hpo.workload import Workload

VALIDATION_BATCH_SIZE = 4096
"""These models score each row by itself, so the size changes only the speed."""


def workload(
    data: Encoded, model: str, hidden: Sequence[int], embedding_dim: int, batch_size: int
) -> Workload:
    losses = {
        "binary": keras.losses.BinaryCrossentropy(from_logits=True),
        "multiclass": keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        "regression": keras.losses.MeanSquaredError(),
    }
    return Workload(
        model=lambda: _build(data, model, hidden, embedding_dim),
        train=data.train,
        validation=data.validation,
        loss=losses[data.task],
        batch_size=batch_size,
        validation_batch_size=VALIDATION_BATCH_SIZE,
    )


def _build(data: Encoded, model: str, hidden: Sequence[int], embedding_dim: int) -> Any:
    inputs = {
        name: keras.Input(x.shape[1:], dtype=x.dtype.name, name=name)
        for name, x in data.train[0].items()
    }
    features, terms = [], []
    if "ids" in inputs:
        vectors = layers.Embedding(data.vocabulary, embedding_dim, name="deep")(inputs["ids"])
        features.append(layers.Flatten()(vectors))
        if model == "deepfm":
            terms.append(
                ops.sum(
                    layers.Embedding(data.vocabulary, data.outputs, name="wide")(inputs["ids"]),
                    axis=1,
                )
            )
            terms.append(_pairs(vectors, data.outputs))
    if "numbers" in inputs:
        features.append(inputs["numbers"])
        if model == "deepfm":
            terms.append(layers.Dense(data.outputs, use_bias=False)(inputs["numbers"]))
    deep = joined = ops.concatenate(features, axis=1) if len(features) > 1 else features[0]
    for units in hidden:
        deep = layers.Dense(units, activation="relu")(deep)
    if model == "dcn":
        deep = ops.concatenate([deep, _crossed(joined)], axis=1)
    return keras.Model(inputs, sum(terms, layers.Dense(data.outputs)(deep)))


def _pairs(vectors: Tensor, outputs: int) -> Tensor:
    """The factorisation machine's sum over pairs of fields. Several classes each weigh its dimensions their own way."""
    pairs = 0.5 * (ops.square(ops.sum(vectors, axis=1)) - ops.sum(ops.square(vectors), axis=1))
    return (
        ops.sum(pairs, axis=1, keepdims=True)
        if outputs == 1
        else layers.Dense(outputs, use_bias=False)(pairs)
    )


def _crossed(first: Tensor) -> Tensor:
    """Two cross layers of DCN-V2: x <- x0 * (W x + b) + x."""
    crossed = first
    for _ in range(2):
        crossed = first * layers.Dense(first.shape[1])(crossed) + crossed
    return crossed
