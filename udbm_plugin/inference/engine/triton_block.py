"""The engine's block as five Triton kernels, where torch's operations take about twenty-five."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from udbm_plugin.archs.block import NAFBlock
from udbm_plugin.inference.engine.basis import NARROW
from udbm_plugin.inference.engine.block import Block, Part
from udbm_plugin.inference.engine.kernels import Conv, with_affine
from udbm_plugin.inference.engine.triton_kernels import depthwise_gate, pointwise
from udbm_plugin.inference.engine.workspace import new_map

FEW_CHANNELS = 48
# A tile's pixels and channels, for maps of few channels and of more. All fit the shared memory of any card with bf16.
_POINTWISE_TILES = (128, 32), (64, 64)
_DEPTHWISE_TILES = (64, 16), (16, 64)


class _Matrix(NamedTuple):
    """A 1×1 convolution, after a norm if it has that norm's `eps`."""

    weight: Tensor
    bias: Tensor
    eps: float | None = None


def _matrix(conv: Conv) -> _Matrix:
    return _Matrix(conv.weight.flatten(1).contiguous(), cast(Tensor, conv.bias).float())


def _apply(matrix: _Matrix, x: Tensor, out: Tensor, scale: Tensor | None = None) -> None:
    """With a norm, fill `out`, through the gate if it has half the channels. Otherwise add to it."""
    (weight, bias, eps), (_, inputs, height, width), outputs = matrix, x.shape, out.shape[1]
    rows, columns = _POINTWISE_TILES[inputs > FEW_CHANNELS]
    tiles = -(-height * width // rows) * -(-outputs // columns)
    sizes = height * width, inputs // 8, outputs // 8
    norm = inputs * (eps or 0.0), (inputs > NARROW) / inputs, eps is not None  # a narrow map's mean is not stored
    depth = min(columns, 128 // x.element_size())
    pointwise[tiles,](x, weight, bias, scale, out, *sizes, *norm, outputs < len(weight), rows, columns, depth)


class TritonBlock(Block):
    @staticmethod
    def suits(block: NAFBlock) -> bool:
        return block.conv1.in_channels % 8 == 0

    def __init__(self, block: NAFBlock, dtype: torch.dtype) -> None:
        super().__init__(block, dtype)
        self.wide.clear()
        self.taps = block.conv2.weight.flatten(1).T.float().contiguous(), cast(Tensor, block.conv2.bias).float().clone()
        self.third, self.fifth = _matrix(self.conv3), _matrix(self.conv5)
        self.timed_bytes = 2 * block.conv1.weight.numel() * dtype.itemsize

    def at(self, embedded: Tensor | None) -> list[Any]:
        block = self.source
        folded = map(with_affine, (block.conv1, block.conv4), block.affines(embedded))
        return [
            _Matrix(weight.to(self.dtype).contiguous(), bias.float(), norm.eps)
            for (weight, bias), norm in zip(folded, (block.norm1, block.norm2), strict=True)
        ]

    def fill(self, part: Part, conv1: _Matrix) -> Tensor:
        (_, channels, height, width), pixels = part.halo.shape, part.y.shape[2] * part.y.shape[3]
        doubled = new_map(part.x, (2 * channels, height, width))
        _apply(conv1, part.halo, doubled)
        rows, columns = _DEPTHWISE_TILES[channels > FEW_CHANNELS]
        sums = part.y.new_empty(-(-pixels // rows), channels, dtype=torch.float32)
        sizes = pixels, min(part.strip.top, 1), height, width, channels // 8
        depthwise_gate[len(sums) * -(-channels // columns),](doubled, *self.taps, part.y, sums, *sizes, rows, columns)
        return sums

    def attending(self, attention: Tensor, pixels: int) -> Callable[[Part], None]:
        return lambda part: _apply(self.third, part.y, part.x, attention)

    def feed_forward(self, part: Part, conv4: _Matrix) -> None:
        _apply(conv4, part.x, part.y)
        _apply(self.fifth, part.y, part.x)
