"""The types of the values that pass through compiled code."""

from collections.abc import Callable
from typing import Any, NamedTuple

type Tensor = Any
"""A tensor of the back end in use. Outside compiled code, a NumPy array or a number also serves."""


class Weights(NamedTuple):
    """The values of a model's variables."""

    trainable: list[Tensor]
    non_trainable: list[Tensor]
    """Frozen weights, moving averages, and the seeds of dropout."""


class SparseGradient(NamedTuple):
    """The gradient of an embedding table, like TensorFlow's `IndexedSlices`.

    It has a row of values for each id that the batch looked up, repeats included.
    """

    ids: Tensor
    values: Tensor
    table_rows: int


type Gradient = Tensor | SparseGradient | None
"""The gradient of one variable. It is None where the loss does not depend on the variable."""


def map_values(change: Callable[[Tensor], Tensor], gradient: Gradient) -> Gradient:
    """The gradient with a function applied to its values, whether it is dense or sparse."""
    if gradient is None:
        return None
    if isinstance(gradient, SparseGradient):
        return gradient._replace(values=change(gradient.values))
    return change(gradient)


def values_of(gradients: list[Gradient]) -> list[Tensor]:
    """The values of all gradients that exist, whether they are dense or sparse."""
    values = []
    for gradient in gradients:
        if isinstance(gradient, SparseGradient):
            values.append(gradient.values)
        elif gradient is not None:
            values.append(gradient)
    return values
