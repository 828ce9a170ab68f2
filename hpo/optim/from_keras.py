"""The optimizer that a Keras model is compiled with, as the text of a config."""

from collections.abc import Mapping
from typing import Any

from hpo import dialects
from hpo.errors import InputError


def config_text(optimizer: Mapping[str, Any], schema: str) -> str:
    """The text-proto for an optimizer that the engine has described.

    Raises:
        InputError: If the study's schema cannot express that optimizer.
    """
    if "unsupported" in optimizer:
        raise _inexpressible(optimizer["unsupported"])
    class_name, arguments = optimizer["class_name"], optimizer["config"]
    is_ours = class_name == "ConfigOptimizer"
    own_schema = arguments["schema"] if is_ours else dialects.FOR_KERAS_MODELS
    if own_schema != schema:
        raise InputError(
            f"the model is compiled with an optimizer of the schema {own_schema}, which cannot be "
            f"the baseline of a study of {schema}. Write schema: {own_schema}, or name the "
            "baseline in config."
        )
    if is_ours:
        return str(arguments["text"])
    try:
        return dialects.named(schema).from_keras(class_name, arguments)
    except dialects.InexpressibleError as error:
        raise _inexpressible(str(error)) from None


def _inexpressible(what: str) -> InputError:
    """The error for a compiled optimizer, schedule or argument that no config can stand for."""
    return InputError(
        f"the model is compiled with {what}, and the {dialects.FOR_KERAS_MODELS} schema cannot "
        "express that as the baseline. Name another baseline in config, or tune your own training "
        "loop through train.python."
    )
