"""The engine, which trains a model under many optimizer settings on one compiled loop.

Only this package and `hpo.replay` import Keras, TensorFlow or JAX. Start reading at `base`, which
drives a `loop` over the batches of a `feed`. Each step takes gradients from a `model` and hands
them to `update`, which applies the `rules`. `training` sets all that up for a Keras `network`.
"""
