"""The seam to the back end that `KERAS_BACKEND` names: gradient, compile, vectorise, and little else."""

from typing import TYPE_CHECKING

import keras

if TYPE_CHECKING or keras.backend.backend() == "tensorflow":
    from hpo.engine import on_tensorflow as backend
elif keras.backend.backend() == "jax":
    from hpo.engine import on_jax as backend
else:
    raise ImportError(
        f"KERAS_BACKEND is {keras.backend.backend()}. opt-hpo trains on tensorflow or jax."
    )

__all__ = ["backend"]
