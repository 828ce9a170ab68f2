"""Gradient clipping, under the three names that Keras gives it."""

from keras import ops

from hpo.engine.rules import Numbers
from hpo.engine.tensors import Gradient, Tensor, map_values, values_of

SMALLEST_NORM = 1e-30
"""Keeps a zero gradient under a zero limit from giving 0 / 0."""


def clipped(gradients: list[Gradient], limits: Numbers) -> list[Gradient]:
    """The gradients after each clip that `limits` names.

    `clipvalue` bounds each element, `clipnorm` the L2 norm of each gradient, and `global_clipnorm`
    that of all gradients together. The values of a sparse gradient count as they are listed,
    before the repeats of an id are summed.
    """

    def clip_by_value(values: Tensor) -> Tensor:
        limit = limits["clipvalue"]
        return ops.minimum(ops.maximum(values, -limit), limit)

    def clip_by_norm(values: Tensor) -> Tensor:
        return values * _shrink_factor([values], limits["clipnorm"])

    if "clipvalue" in limits:
        gradients = [map_values(clip_by_value, gradient) for gradient in gradients]
    if "clipnorm" in limits:
        gradients = [map_values(clip_by_norm, gradient) for gradient in gradients]
    if "global_clipnorm" in limits:
        factor = _shrink_factor(values_of(gradients), limits["global_clipnorm"])
        gradients = [map_values(lambda values: values * factor, each) for each in gradients]
    return gradients


def _shrink_factor(tensors: list[Tensor], limit: Tensor) -> Tensor:
    """The factor, 1 at most, that brings the joint L2 norm of the tensors within the limit."""
    norm = ops.sqrt(sum(ops.sum(tensor * tensor) for tensor in tensors))
    return limit / ops.maximum(limit, ops.maximum(norm, SMALLEST_NORM))
