"""The built-in models, for a table of categorical and numeric columns.

They are `mlp`, `deepfm` and `dcn`. Each gives logits, or for regression a standardized label.
The order in which layers are made decides their initial weights, and so a study's fingerprint.
"""

from collections.abc import Sequence

import keras
from keras import layers, ops

from hpo.data.encoded import Encoded
from hpo.engine.tensors import Tensor
from hpo.workload import Workload

VALIDATION_BATCH_SIZE = 4096
"""These models score each row by itself, so the size changes only the speed."""
CROSS_LAYERS = 2


def workload(
    data: Encoded, model: str, hidden: Sequence[int], embedding_dim: int, batch_size: int
) -> Workload:
    """The built-in model of this name on an encoded table, with the loss that suits its task."""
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


def _build(data: Encoded, model: str, hidden: Sequence[int], embedding_dim: int) -> keras.Model:
    """A multilayer perceptron. DeepFM adds terms to its output, and DCN a cross network."""
    training_features, _ = data.train
    inputs = {
        name: keras.Input(array.shape[1:], dtype=array.dtype.name, name=name)
        for name, array in training_features.items()
    }
    features = []
    deepfm_terms = []
    if "ids" in inputs:
        ids = inputs["ids"]
        vectors = layers.Embedding(data.vocabulary, embedding_dim, name="deep")(ids)
        features.append(layers.Flatten()(vectors))
        if model == "deepfm":
            wide_weights = layers.Embedding(data.vocabulary, data.outputs, name="wide")(ids)
            deepfm_terms.append(ops.sum(wide_weights, axis=1))
            deepfm_terms.append(_pairwise_interactions(vectors, data.outputs))
    if "numbers" in inputs:
        numbers = inputs["numbers"]
        features.append(numbers)
        if model == "deepfm":
            deepfm_terms.append(layers.Dense(data.outputs, use_bias=False)(numbers))

    all_features = ops.concatenate(features, axis=1) if len(features) > 1 else features[0]
    activations = all_features
    for units in hidden:
        activations = layers.Dense(units, activation="relu")(activations)
    if model == "dcn":
        activations = ops.concatenate([activations, _cross_network(all_features)], axis=1)
    output = layers.Dense(data.outputs)(activations)
    for term in deepfm_terms:
        output = output + term
    return keras.Model(inputs, output)


def _pairwise_interactions(vectors: Tensor, outputs: int) -> Tensor:
    """The factorization machine's sum of the dot products of all pairs of a row's embeddings.

    With several outputs, each weighs the dimensions of the embeddings in its own way.
    """
    square_of_sum = ops.square(ops.sum(vectors, axis=1))
    sum_of_squares = ops.sum(ops.square(vectors), axis=1)
    interactions = 0.5 * (square_of_sum - sum_of_squares)
    if outputs == 1:
        return ops.sum(interactions, axis=1, keepdims=True)
    return layers.Dense(outputs, use_bias=False)(interactions)


def _cross_network(features: Tensor) -> Tensor:
    """The cross layers of DCN-V2. Each is x <- x0 * (W x + b) + x, where x0 is the features."""
    crossed = features
    for _ in range(CROSS_LAYERS):
        crossed = features * layers.Dense(features.shape[1])(crossed) + crossed
    return crossed
