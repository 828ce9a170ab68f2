"""The module of the back end that `KERAS_BACKEND` names: `on_tensorflow` or `on_jax`.

Both have the same functions. They hold what `keras.ops` lacks, such as gradients, compilation and
vectorization, so the rest of the engine is written once.
"""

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
