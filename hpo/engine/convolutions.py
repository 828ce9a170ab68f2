"""Small convolutions as matrix products, so that a CPU can train them in the XLA loop.

On a CPU, XLA's own convolutions are slow, and far slower still inside its loops. A plain graph has
fast ones, but pays for each operation that it starts, which is most of a small model's step. So a
small convolution is written as one product of its patches and its kernel, which is known as im2col.
Large patches fall out of the processor's cache, and the plain graph is then the faster way.
"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from hpo.engine import internals
from hpo.engine.backend import backend
from hpo.engine.batches import Batch, batch_length
from hpo.engine.network import Network
from hpo.engine.tensors import Tensor

MOST_VALUES = 2**20
"""How many values the patches and the outputs of one batch may hold, over all layers."""
POOLED_OUTPUT_WEIGHT = 3
"""In a model that pools, each output counts so many times, because XLA pools slowly."""
MOST_KERNEL_POSITIONS = 40
"""Each position of each kernel is a slice of its own, and many of them take long to compile."""

_CONVOLUTIONS = re.compile(r"\b(Conv[23]D|DepthwiseConv|conv_general_dilated)")
_POOLING = re.compile(r"\b(MaxPool|AvgPool|reduce_window)")


class Axis(NamedTuple):
    """How a kernel moves along one spatial axis of its input."""

    length: int
    kernel_size: int
    stride: int
    dilation: int
    is_padded: bool

    @property
    def reach(self) -> int:
        """How many cells of the input lie from the kernel's first position to its last."""
        return (self.kernel_size - 1) * self.dilation + 1

    @property
    def output_length(self) -> int:
        starts = self.length if self.is_padded else self.length - self.reach + 1
        return math.ceil(starts / self.stride)

    @property
    def padding(self) -> tuple[int, int]:
        """The zeros before and after the input. As in Keras, an odd one goes after it."""
        needed_length = (self.output_length - 1) * self.stride + self.reach
        zeros = max(needed_length - self.length, 0)
        return zeros // 2, zeros - zeros // 2

    def slices(self) -> list[slice]:
        """For each position of the kernel, the cells of the padded input that it multiplies."""
        span = (self.output_length - 1) * self.stride + 1
        offsets = range(0, self.reach, self.dilation)
        return [slice(offset, offset + span, self.stride) for offset in offsets]


class Convolution(NamedTuple):
    """The arguments of one call of `keras.ops.conv`."""

    inputs: Tensor
    kernel: Tensor
    strides: int | Sequence[int]
    padding: str
    data_format: str
    dilation_rate: int | Sequence[int]

    @property
    def can_be_product(self) -> bool:
        """Whether its shapes are known, its channels come last, and they form a single group."""
        shape = tuple(self.inputs.shape)
        has_one_group = shape[-1] == self.kernel.shape[-2]
        return None not in shape and self.data_format == "channels_last" and has_one_group

    def axes(self) -> list[Axis]:
        lengths = self.inputs.shape[1:-1]
        kernel_sizes = self.kernel.shape[:-2]
        strides = _for_each_axis(self.strides, len(lengths))
        dilations = _for_each_axis(self.dilation_rate, len(lengths))
        return [
            Axis(*sizes, is_padded=self.padding == "same")
            for sizes in zip(lengths, kernel_sizes, strides, dilations, strict=True)
        ]

    def output_shape(self) -> tuple[int, ...]:
        lengths = [axis.output_length for axis in self.axes()]
        return (self.inputs.shape[0], *lengths, self.kernel.shape[-1])

    def patch_values(self) -> int:
        """How many values all patches of the batch hold together."""
        patch_count = math.prod(self.output_shape()[:-1])
        patch_size: int = math.prod(self.kernel.shape[:-1])
        return patch_count * patch_size

    def natively(self) -> Tensor:
        """Its result, by the back end's own convolution."""
        return internals.native_convolution(*self)

    def as_product(self) -> Tensor:
        """Its result, as the product of a matrix of patches and the flattened kernel."""
        axes = self.axes()
        padded = ops.pad(self.inputs, [(0, 0), *(axis.padding for axis in axes), (0, 0)])
        positions = itertools.product(*(axis.slices() for axis in axes))
        shifted_inputs = [padded[:, *position] for position in positions]
        patches = ops.concatenate(shifted_inputs, axis=-1)
        patch_size = patches.shape[-1]
        patch_matrix = ops.reshape(patches, (-1, patch_size))
        kernel_matrix = ops.reshape(self.kernel, (patch_size, -1))
        return ops.reshape(ops.matmul(patch_matrix, kernel_matrix), self.output_shape())


class Products(NamedTuple):
    """A network whose convolutions are matrix products, and the largest batch that this suits."""

    network: Network
    largest_batch_size: int


def has_convolutions(network: Network) -> bool:
    """Whether the network's gradient has any convolution of the back end's own."""
    return bool(_CONVOLUTIONS.search(network.operations))


def as_products(network: Network, sample: Batch) -> Products | None:
    """The network with matrix products for all its convolutions, or None if that would not pay."""
    largest_batch_size = _largest_batch_size(network, sample)
    if largest_batch_size < batch_length(sample):
        return None
    rewritten = network.with_convolution(_convolve_by_product)
    # Depthwise and transposed convolutions do not go through `keras.ops.conv`.
    if has_convolutions(rewritten):
        return None
    return Products(rewritten, largest_batch_size)


def _convolve_by_product(*arguments: Tensor) -> Tensor:
    convolution = Convolution(*arguments)
    return convolution.as_product() if convolution.can_be_product else convolution.natively()


def _largest_batch_size(network: Network, sample: Batch) -> int:
    """The largest batch at which matrix products are the faster way, or 0 if there is none."""
    convolutions = _convolutions_in(network, sample)
    if not convolutions or not all(each.can_be_product for each in convolutions):
        return 0
    kernel_positions = sum(math.prod(each.kernel.shape[:-2]) for each in convolutions)
    if kernel_positions > MOST_KERNEL_POSITIONS:
        return 0
    patch_values = sum(each.patch_values() for each in convolutions)
    output_values = sum(math.prod(each.output_shape()) for each in convolutions)
    if _POOLING.search(network.operations):
        output_values *= POOLED_OUTPUT_WEIGHT
    return batch_length(sample) * MOST_VALUES // (patch_values + output_values)


def _convolutions_in(network: Network, sample: Batch) -> list[Convolution]:
    """The convolutions of a traced forward pass. Of their tensors, only the shapes can be used."""
    seen = []

    def record(*arguments: Tensor) -> Tensor:
        seen.append(Convolution(*arguments))
        return seen[-1].natively()

    forward_pass = backend.compiled(lambda weights, batch: network.evaluate(weights, batch, []))
    with internals.replacing_convolution(record):
        backend.listing(forward_pass, network.first_weights, sample)
    return seen


def _for_each_axis(value: int | Sequence[int], axes: int) -> Sequence[int]:
    return [value] * axes if isinstance(value, int) else value
