"""The engine, which trains a Keras model under many optimizer settings on one compiled loop.

This is the only package that imports Keras, and through it TensorFlow or JAX. Start reading at
`training`, which drives a `loop` over the batches of a `feed`. Each step takes gradients from a
`network` and hands them to `update`, which applies the `rules`.
"""
