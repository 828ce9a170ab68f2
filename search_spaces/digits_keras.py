"""A small convolutional net on handwritten digits.

The digits ship with scikit-learn, and are from UCI, by Alpaydin and Kaynak.
"""

import keras
from sklearn.datasets import load_digits

import hpo


def build_model():
    return keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )


def make():
    digits = load_digits()
    return hpo.Workload(
        model=build_model,
        train=(digits.images[..., None] / 16, digits.target),
        validation=0.4,
        loss="sparse_categorical_crossentropy",
        metrics=["accuracy"],
        batch_size=32,
    )
