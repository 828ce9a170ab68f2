"""Training. The only package that imports Keras, and through it TensorFlow or JAX."""
