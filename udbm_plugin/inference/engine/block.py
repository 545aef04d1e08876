"""A block of the engine.

Its only non-local operation is one mean. So it runs in two passes over the strips: the first fills y and sums it, and
the second updates x in place. Memory is then two full-size maps, plus the skips.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from udbm_plugin.archs.block import NAFBlock, scaled
from udbm_plugin.archs.layers import Window, gate, local_mean
from udbm_plugin.inference.engine.basis import NARROW, writing
from udbm_plugin.inference.engine.cores import CORES
from udbm_plugin.inference.engine.kernels import Conv, NarrowNormConv, WideNormConv
from udbm_plugin.inference.engine.strips import Strip, strips_of


class Part(NamedTuple):
    """The views of one strip, which a level's blocks share."""

    strip: Strip
    x: Tensor
    halo: Tensor
    y: Tensor
    y_rows: Tensor


def parts_of(x: Tensor, y: Tensor) -> list[Part]:
    rows = y[0].permute(1, 2, 0)
    return [Part(s, s.of(x), s.halo.of(x), s.of(y), rows[s.top : s.bottom]) for s in strips_of(x)]


class Block:
    """With torch's operations. A subclass may do `at`, `fill`, `attending` and `feed_forward` in other ways."""

    timed_bytes = 0
    """The size of what `at` makes, where that is worth counting."""

    @staticmethod
    def suits(block: NAFBlock) -> bool:
        return True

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

    def __call__(self, y: Tensor, parts: list[Part], timed: list[Any], window: Window | None) -> None:
        """Update x in place, with y as scratch space."""
        (height, width), (conv1, conv4), sums, local = y.shape[2:], timed, [], None
        for part in parts:
            CORES.adapt()
            sums.append(self.fill(part, conv1))
        if window is None or (window[0] >= height and window[1] >= width):
            total = (sums[0] if len(sums) == 1 else torch.cat(sums)).sum(0, dtype=torch.float32)
            add_attended = self.attending(torch.addmv(*self.sca, total, alpha=1 / (height * width)), height * width)
        else:
            local = local_mean(y, window)
        for part in reversed(parts):  # the last ones are still in the cache
            CORES.adapt()
            if local is None:
                add_attended(part)
            else:
                self.conv3.add_to(part.x, part.y.mul_(self.attend(part.strip.of(local))))
            self.feed_forward(part, conv4)

    def at(self, embedded: Tensor | None) -> list[Any]:
        """norm1 with conv1, and norm2 with conv4, at one time."""
        block = self.source
        kind, convs = (WideNormConv, self.wide) if self.wide else (NarrowNormConv, [block.conv1, block.conv4])
        parts = zip(convs, block.affines(embedded), (block.norm1, block.norm2), strict=True)
        return [kind(conv, affine, norm.eps, self.dtype) for conv, affine, norm in parts]  # type: ignore[arg-type]

    def fill(self, part: Part, conv1: Any) -> Tensor:
        """y = gate(conv2(conv1(x))). Returns partial sums of y, with a column for each channel."""
        torch.mul(*part.strip.without_halo(self.conv2(conv1(part.halo))).chunk(2, 1), out=part.y)
        return part.y_rows.sum(1)  # by row, so that bf16's rounding averages out

    def attending(self, attention: Tensor, pixels: int) -> Callable[[Part], None]:
        """A function for x += conv3(y·attention)."""
        attention = attention.view(-1, 1, 1)
        if pixels > 100 * len(attention):  # then the weights are far smaller than y
            conv3 = Conv(self.conv3.weight * attention, self.conv3.bias, self.dtype)
            return lambda part: conv3.add_to(part.x, part.y)
        return lambda part: self.conv3.add_to(part.x, part.y.mul_(attention.to(self.dtype)))

    def feed_forward(self, part: Part, conv4: Any) -> None:
        self.conv5.add_to(part.x, gate(conv4(part.x)))
