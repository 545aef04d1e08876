"""Running the U-Net for inference: in place and in strips of rows, with the whole-image result.

A block's only non-local operation is one mean. So it runs in two passes over strips that fit the cache: the first
fills y and sums it, and the second updates x in place. Memory is then two full-size maps, plus the skips.
"""

from collections.abc import Callable, Iterator
from typing import cast

import torch
from torch import Tensor, nn

from udbm_plugin.archs.block import NAFBlock, scaled
from udbm_plugin.archs.layers import Window, gate, local_mean
from udbm_plugin.archs.unet import UNet
from udbm_plugin.inference.engine.kernels import Conv, Norm
from udbm_plugin.inference.engine.snapshot import Snapshot

STRIP_BYTES = {"cpu": 2 << 20, "other": 256 << 20}
_MIN_ROWS = 8  # below this, the one-row halos cost more than the cache saves


def _strips(x: Tensor) -> Iterator[tuple[int, int]]:
    """Row ranges of nearly equal height that cover x."""
    height = x.shape[2]
    budget = STRIP_BYTES["cpu" if x.is_cpu else "other"]
    count = min(-(-x.numel() * x.element_size() // budget), max(1, height // _MIN_ROWS))
    rows = -(-height // count)
    return ((top, min(top + rows, height)) for top in range(0, height, rows))


def _rows(x: Tensor, top: int, bottom: int) -> Tensor:
    """A view of rows whose strides mark it as channels last, which a plain slice's batch stride does not."""
    _, channels, height, width = x.shape
    if top <= 0 and bottom >= height:
        return x
    top, bottom, row = max(top, 0), min(bottom, height), width * channels
    shape, strides = (1, channels, bottom - top, width), ((bottom - top) * row, 1, row, channels)
    return x.as_strided(shape, strides, x.storage_offset() + top * row)


def _with_halo(apply: Callable[[Tensor], Tensor], x: Tensor, top: int, bottom: int) -> Tensor:
    """Rows `top` to `bottom` of a zero-padded 3×3 operation on x."""
    skip = min(top, 1)
    return _rows(apply(_rows(x, top - 1, bottom + 1)), skip, skip + bottom - top)


def _new(like: Tensor, channels: int, height: int, width: int) -> Tensor:
    return like.new_empty(1, height, width, channels).permute(0, 3, 1, 2)


class _Block:
    def __init__(self, block: NAFBlock, dtype: torch.dtype) -> None:
        self.source = block
        self.conv1, self.conv4 = (Conv(conv.weight, conv.bias, dtype) for conv in (block.conv1, block.conv4))
        self.conv2 = Conv(block.conv2.weight, block.conv2.bias, dtype, 1, groups=block.conv2.groups)
        self.conv3 = Conv(*scaled(block.conv3, block.beta), dtype)
        self.conv5 = Conv(*scaled(block.conv5, block.gamma), dtype)
        attention = cast(nn.Conv2d, block.sca[1])
        self.sca = cast(Tensor, attention.bias), attention.weight.flatten(1)
        self.attend = Conv(attention.weight, attention.bias, dtype)  # the same map, for TLC's many means

    def __call__(self, x: Tensor, y: Tensor, norms: tuple[Norm, Norm], window: Window | None) -> None:
        """Update x in place, with y as scratch space."""
        channels = x.shape[1]
        strips = list(_strips(x))
        sums = []
        for top, bottom in strips:
            z = _with_halo(lambda rows: self.conv2(self.conv1(norms[0](rows))), x, top, bottom)
            gated = torch.mul(z[:, :channels], z[:, channels:], out=_rows(y, top, bottom))
            # By row, so that bf16's rounding averages out.
            sums.append(gated.permute(0, 2, 3, 1).sum(2))
        local = None
        if window is None or (window[0] >= x.shape[2] and window[1] >= x.shape[3]):
            total = (sums[0] if len(sums) == 1 else torch.cat(sums, 1)).sum((0, 1), dtype=torch.float32)
            attention = torch.addmv(*self.sca, total, alpha=1 / (x.shape[2] * x.shape[3])).to(x.dtype).view(-1, 1, 1)
        else:
            local = local_mean(y, window)
        for top, bottom in strips:
            rows, gated = _rows(x, top, bottom), _rows(y, top, bottom)
            gated *= attention if local is None else self.attend(_rows(local, top, bottom))
            self.conv3.add_to(rows, gated)
            self.conv5.add_to(rows, gate(self.conv4(norms[1](rows))))


class Engine:
    """A frozen copy of `network` that takes one image at a time."""

    @torch.no_grad()
    def __init__(self, network: UNet, dtype: torch.dtype) -> None:
        self.network, self.dtype = network, dtype
        # Once glibc has freed a block this large, it keeps the strips' memory instead of faulting it in each time.
        torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
        self.intro, self.ending = (Conv(c.weight, c.bias, dtype, 1) for c in (network.intro, network.ending))
        self.downs = [Conv(conv.weight, conv.bias, dtype, stride=2) for conv in _convs(network.downs)]
        # Output channels go from (channel, row, column) to (row, column, channel), so the pixel shuffle is a view.
        self.ups = [
            Conv(conv.weight.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1), None, dtype)
            for conv in _convs(network.ups)
        ]
        self.levels = [
            [_Block(cast(NAFBlock, block), dtype) for block in level.children()]
            for level in (*network.encoders, network.middle_blks, *network.decoders)
        ]
        self.snapshot = Snapshot(network)
        self._recent: dict[float | None, dict[_Block, tuple[Norm, Norm]]] = {}

    def norms(self, time: float | None) -> dict[_Block, tuple[Norm, Norm]]:
        if time in self._recent:
            return self._recent[time]
        embedded = self.network.embed(None if time is None else self.network.intro.weight.new_tensor([time]))
        norms = {}
        for block in (block for level in self.levels for block in level):
            source, (first, second) = block.source, block.source.affines(embedded)
            norms[block] = Norm(first, source.norm1.eps, self.dtype), Norm(second, source.norm2.eps, self.dtype)
        if len(self._recent) < 32:
            self._recent[time] = norms
        return norms

    def bytes_per_pixel(self, tlc: bool) -> int:
        """x, y, TLC's means, and half a map for the allocator's slack."""
        return int(self.network.width * self.dtype.itemsize * (3.5 if tlc else 2.5))

    @torch.inference_mode()
    def __call__(
        self, image: Tensor, time: float | None, window: Window | None, progress: Callable[[float], None]
    ) -> Tensor:
        """`window` turns on TLC. `progress` gets the share of the levels that are done."""
        norms = self.norms(time)
        levels = enumerate(self.levels, 1)

        def run_level(x: Tensor) -> Tensor:
            done, blocks = next(levels)
            y = _new(x, *x.shape[1:])
            for block in blocks:
                block(x, y, norms[block], block.source.window or self.network.window_at(x.shape[1], window))
            progress(done / len(self.levels))
            return x

        x = self._edge(self.intro, self.network.pad(image.to(self.dtype)), self.network.width)
        skips = []
        for down in self.downs:
            skips.append(run_level(x))
            x = _new(x, 2 * x.shape[1], x.shape[2] // 2, x.shape[3] // 2)
            for top, bottom in _strips(x):
                _rows(x, top, bottom).copy_(down(_rows(skips[-1], 2 * top, 2 * bottom)))
        x = run_level(x)
        for up in self.ups:
            x = self._merge(up, x, skips.pop())
            x = run_level(x)
        x = self._edge(self.ending, x, self.network.ending.out_channels)
        return self.network.finish(x, image)

    @staticmethod
    def _edge(conv: Conv, x: Tensor, channels: int) -> Tensor:
        output = _new(x, channels, *x.shape[2:])
        for top, bottom in _strips(output if channels > x.shape[1] else x):
            _rows(output, top, bottom).copy_(_with_halo(conv, x, top, bottom))
        return output

    @staticmethod
    def _merge(up: Conv, x: Tensor, skip: Tensor) -> Tensor:
        """skip += pixel_shuffle(up(x))"""
        for top, bottom in _strips(x):
            shape = (bottom - top, x.shape[3], 2, -1)
            coarse = up(_rows(x, top, bottom)).permute(0, 2, 3, 1).reshape(shape).transpose(1, 2)
            _rows(skip, 2 * top, 2 * bottom).permute(0, 2, 3, 1).view(coarse.shape).add_(coarse)
        return skip


def _convs(module: nn.Module) -> list[nn.Conv2d]:
    return [child for child in module.modules() if isinstance(child, nn.Conv2d)]
