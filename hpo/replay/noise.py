"""Uniform noise for dropout, from a hash of each element's position.

XLA compiles TensorFlow's own generator badly for a CPU: with it, dropout took longer than all the
rest of a step. A few integer operations fuse with their neighbours, and cost next to nothing.
"""

import tensorflow as tf

from hpo.engine.tensors import Tensor

_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1))
"""The shifts and the factors of the last step of MurmurHash3, which mixes all bits."""
_MANTISSA_BITS = 24
_WORD_BITS = 32


def uniform(shape: Tensor, seed: Tensor) -> Tensor:
    """Float32 numbers from 0 up to 1, for a seed of two int64 numbers."""
    words = tf.unstack(tf.reshape(tf.bitcast(seed, "uint32"), [-1]))
    key = tf.zeros((), "uint32")
    for word in words:
        key = _mixed(key + word)
    positions = tf.cast(tf.range(tf.reduce_prod(shape)), "uint32")
    bits = _mixed(_mixed(positions) + key)
    mantissas = tf.bitwise.right_shift(bits, _WORD_BITS - _MANTISSA_BITS)
    numbers = tf.cast(tf.bitcast(mantissas, "int32"), "float32") / 2**_MANTISSA_BITS
    return tf.reshape(numbers, shape)


def _mixed(words: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        words = tf.bitwise.bitwise_xor(words, tf.bitwise.right_shift(words, shift)) * factor
    return words
