"""Running the U-Net for inference: in place and in strips of rows, with the whole-image result."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, cast

import torch
from torch import Tensor, nn

from udbm_plugin.archs.block import NAFBlock
from udbm_plugin.archs.layers import LOCAL_MEAN_BYTES, Window
from udbm_plugin.archs.unet import UNet
from udbm_plugin.inference.engine.basis import reading, writing
from udbm_plugin.inference.engine.block import Block, parts_of
from udbm_plugin.inference.engine.kernels import Conv, ImageConv
from udbm_plugin.inference.engine.strips import strip_bytes, strips_of
from udbm_plugin.inference.engine.workspace import new_map, workspace
from udbm_plugin.networks.snapshot import Snapshot

TIMES_KEPT = 10


Timed = dict[Block, list[Any]]
"""The layers that depend on the time."""


class Engine:
    """A frozen copy of `network` that takes one image at a time."""

    @torch.no_grad()
    def __init__(self, network: UNet, dtype: torch.dtype, kind: type[Block] = Block) -> None:
        self.network, self.dtype = network, dtype
        # Once glibc has freed a block this large, it keeps the strips' memory instead of faulting it in each time.
        torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
        self.intro = Conv(writing(network.intro.weight), writing(cast(Tensor, network.intro.bias)), dtype, 1)
        self.ending = ImageConv(reading(network.ending.weight), network.ending.bias, dtype, min(4, network.stride))
        self.downs = [
            Conv(writing(reading(conv.weight)), writing(cast(Tensor, conv.bias)), dtype, stride=(2, 2))
            for conv in _convs(network.downs)
        ]
        # Output channels go from (channel, row, column) to (row, column, channel), so the pixel shuffle is a view.
        self.ups = [
            Conv(writing(reading(conv.weight).unflatten(0, (-1, 4))).transpose(0, 1).flatten(0, 1), None, dtype)
            for conv in _convs(network.ups)
        ]
        self.levels = [
            [(kind if kind.suits(block) else Block)(block, dtype) for block in cast(Iterable[NAFBlock], level)]
            for level in (*network.encoders, network.middle_blks, *network.decoders)
        ]
        self.snapshot = Snapshot(network)
        blocks = [block for level in self.levels for block in level]

        @lru_cache(TIMES_KEPT)
        @torch.inference_mode()
        def at(time: float | None) -> Timed:
            with torch.autocast(network.intro.weight.device.type, enabled=False):
                embedded = network.embed(None if time is None else network.intro.weight.new_full((1,), time))
                return {block: block.at(embedded) for block in blocks}

        self.at = at

    def memory_needed(self, pixels: int, tlc: bool) -> int:
        """x, y, half a map of slack, TLC's maps, what a strip makes on its way, and further forms of the weights."""
        size = pixels * self.network.width * self.dtype.itemsize
        packed = sum(map(Tensor.numel, self.snapshot.weights)) * self.dtype.itemsize * self.intro.onednn
        timed = TIMES_KEPT * sum(block.timed_bytes for level in self.levels for block in level)
        return (
            int(2.5 * size)
            + tlc * (size + pixels * LOCAL_MEAN_BYTES)
            + 8 * min(size, strip_bytes(self.intro.weight))
            + packed
            + timed
        )

    @torch.inference_mode()
    def __call__(self, image: Tensor, timed: Timed, window: Window | None, progress: Callable[[float], None]) -> Tensor:
        """`timed` comes from `at`. `window` turns on TLC. `progress` gets the share of the levels that are done."""
        padded, levels, skips = self.network.pad(image.to(self.dtype)), enumerate(self.levels, 1), []
        top = (self.network.width, padded.shape[2], padded.shape[3])

        def run_level(x: Tensor) -> Tensor:
            done, blocks = next(levels)
            y = make(x.shape[1:], True)
            parts = parts_of(x, y)
            for block in blocks:
                block(y, parts, timed[block], block.source.window or self.network.window_at(x.shape[1], window))
            progress(done / len(self.levels))
            return x

        with workspace(padded, top) as make, torch.cuda.device_of(image):
            x = _edge(self.intro, padded, make(top, False))
            del padded
            for down in self.downs:
                skips.append(run_level(x))
                x = _halve(down, x, make((2 * x.shape[1], x.shape[2] // 2, x.shape[3] // 2), False))
            x = run_level(x)
            for up in self.ups:
                x = _merge(up, x, skips.pop())
                x = run_level(x)
            x = _edge(self.ending, x, new_map(x, (self.network.ending.out_channels, *top[1:])))
        return self.network.finish(x, image)


def _edge(conv: Conv, x: Tensor, output: Tensor) -> Tensor:
    for strip in strips_of(max(x, output, key=Tensor.numel)):
        strip.of(output).copy_(strip.without_halo(conv(strip.halo.of(x))))
    return output


def _halve(down: Conv, x: Tensor, output: Tensor) -> Tensor:
    for strip in strips_of(output):
        strip.of(output).copy_(down(strip.doubled.of(x)))
    return output


def _merge(up: Conv, x: Tensor, skip: Tensor) -> Tensor:
    """skip += pixel_shuffle(up(x))"""
    for strip in strips_of(x):
        coarse = up(strip.of(x))[0].permute(1, 2, 0).unflatten(2, (2, -1)).transpose(1, 2)
        strip.doubled.of(skip).permute(0, 2, 3, 1).view(coarse.shape).add_(coarse)
    return skip


def _convs(module: nn.Module) -> list[nn.Conv2d]:
    return [child for child in module.modules() if isinstance(child, nn.Conv2d)]
