"""Running the U-Net for inference: in place and in strips of rows, with the whole-image result.

A block's only non-local operation is one mean. So it runs in two passes over the strips: the first fills y and sums
it, and the second updates x in place. Memory is then two full-size maps, plus the skips.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from udbm_plugin.archs.block import NAFBlock, scaled
from udbm_plugin.archs.layers import LOCAL_MEAN_BYTES, Window, gate, local_mean
from udbm_plugin.archs.unet import UNet
from udbm_plugin.inference.engine.basis import NARROW, reading, writing
from udbm_plugin.inference.engine.cores import CORES
from udbm_plugin.inference.engine.kernels import Conv, ImageConv, NarrowNormConv, NormConv, WideNormConv
from udbm_plugin.inference.engine.snapshot import Snapshot
from udbm_plugin.inference.engine.strips import Strip, strip_bytes, strips_of
from udbm_plugin.inference.engine.workspace import new_map, workspace

_TIMES_KEPT = 10


class _Part(NamedTuple):
    """The views of one strip, which a level's blocks share."""

    strip: Strip
    x: Tensor
    halo: Tensor
    y: Tensor
    y_rows: Tensor


def _parts(x: Tensor, y: Tensor) -> list[_Part]:
    rows = y[0].permute(1, 2, 0)
    return [_Part(s, s.of(x), s.halo.of(x), s.of(y), rows[s.top : s.bottom]) for s in strips_of(x)]


class _Block:
    def __init__(self, block: NAFBlock, dtype: torch.dtype) -> None:
        self.source, self.dtype = block, dtype
        wide = block.conv1.in_channels > NARROW
        self.wide = [Conv(conv.weight, conv.bias, dtype) for conv in (block.conv1, block.conv4) if wide]
        self.conv2 = Conv(block.conv2.weight, block.conv2.bias, dtype, 1, groups=block.conv2.groups)
        self.conv3, self.conv5 = (
            Conv(writing(weight), writing(bias), dtype)
            for weight, bias in (scaled(block.conv3, block.beta), scaled(block.conv5, block.gamma))
        )
        attention = cast(nn.Conv2d, block.sca[1])
        self.sca = cast(Tensor, attention.bias), attention.weight.flatten(1)
        self.attend = Conv(attention.weight, attention.bias, dtype)  # the same map, for TLC's many means

    def at(self, embedded: Tensor | None) -> list[NormConv]:
        """norm1 with conv1, and norm2 with conv4, at one time."""
        block = self.source
        kind, convs = (WideNormConv, self.wide) if self.wide else (NarrowNormConv, [block.conv1, block.conv4])
        parts = zip(convs, block.affines(embedded), (block.norm1, block.norm2), strict=True)
        return [kind(conv, affine, norm.eps, self.dtype) for conv, affine, norm in parts]  # type: ignore[arg-type]

    def __call__(self, y: Tensor, parts: list[_Part], timed: list[NormConv], window: Window | None) -> None:
        """Update x in place, with y as scratch space."""
        (height, width), (conv1, conv4), sums, local = y.shape[2:], timed, [], None
        for part in parts:
            CORES.adapt()
            torch.mul(*part.strip.without_halo(self.conv2(conv1(part.halo))).chunk(2, 1), out=part.y)
            sums.append(part.y_rows.sum(1))  # by row, so that bf16's rounding averages out
        conv3, attention = self.conv3, None
        if window is None or (window[0] >= height and window[1] >= width):
            total = (sums[0] if len(sums) == 1 else torch.cat(sums)).sum(0, dtype=torch.float32)
            attention = torch.addmv(*self.sca, total, alpha=1 / (height * width)).view(-1, 1, 1)
            if height * width > 100 * len(attention):  # then the weights are far smaller than y
                conv3, attention = Conv(conv3.weight * attention, conv3.bias, self.dtype), None
        else:
            local = local_mean(y, window)
        for part in reversed(parts):  # the last ones are still in the cache
            CORES.adapt()
            if local is not None:
                attention = self.attend(part.strip.of(local))
            conv3.add_to(part.x, part.y if attention is None else part.y.mul_(attention.to(self.dtype)))
            self.conv5.add_to(part.x, gate(conv4(part.x)))


Timed = dict[_Block, list[NormConv]]
"""The layers that depend on the time."""


class Engine:
    """A frozen copy of `network` that takes one image at a time."""

    @torch.no_grad()
    def __init__(self, network: UNet, dtype: torch.dtype) -> None:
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
            [_Block(cast(NAFBlock, block), dtype) for block in level.children()]
            for level in (*network.encoders, network.middle_blks, *network.decoders)
        ]
        self.snapshot = Snapshot(network)
        blocks = [block for level in self.levels for block in level]

        @lru_cache(_TIMES_KEPT)
        @torch.inference_mode()
        def at(time: float | None) -> Timed:
            with torch.autocast(network.intro.weight.device.type, enabled=False):
                embedded = network.embed(None if time is None else network.intro.weight.new_full((1,), time))
                return {block: block.at(embedded) for block in blocks}

        self.at = at

    def memory_needed(self, pixels: int, tlc: bool) -> int:
        """x, y, half a map of slack, TLC's maps, what a strip makes on its way, and oneDNN's packed weights."""
        size = pixels * self.network.width * self.dtype.itemsize
        packed = sum(map(Tensor.numel, self.snapshot.weights)) * self.dtype.itemsize * self.intro.onednn
        return (
            int(2.5 * size)
            + tlc * (size + pixels * LOCAL_MEAN_BYTES)
            + 8 * min(size, strip_bytes(self.intro.weight))
            + packed
        )

    @torch.inference_mode()
    def __call__(self, image: Tensor, timed: Timed, window: Window | None, progress: Callable[[float], None]) -> Tensor:
        """`timed` comes from `at`. `window` turns on TLC. `progress` gets the share of the levels that are done."""
        padded, levels, skips = self.network.pad(image.to(self.dtype)), enumerate(self.levels, 1), []
        top = (self.network.width, padded.shape[2], padded.shape[3])

        def run_level(x: Tensor) -> Tensor:
            done, blocks = next(levels)
            y = make(x.shape[1:], True)
            parts = _parts(x, y)
            for block in blocks:
                block(y, parts, timed[block], block.source.window or self.network.window_at(x.shape[1], window))
            progress(done / len(self.levels))
            return x

        with workspace(padded, top) as make:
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
