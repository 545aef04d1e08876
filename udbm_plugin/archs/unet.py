"""The U-Net behind UDBM's two networks and NAFNet."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udbm_plugin.archs.block import NAFBlock
from udbm_plugin.archs.layers import Window, cropped


class Level(nn.ModuleList):
    def forward(self, x: Tensor, time: Tensor | None) -> Tensor:
        for block in self:
            x = block(x, time)
        return x


class UNet(nn.Module):
    """Takes any size: it pads the bottom and right, with zeros or by repeating the edge, and crops back."""

    pad_multiple = 1
    global_skip = False
    window: Window | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        width: int,
        encoders: Sequence[int],
        middle: int,
        decoders: Sequence[int],
        eps: float,
        time_channels: int = 0,
        pad_edge: bool = False,
    ) -> None:
        super().__init__()
        if len(encoders) != len(decoders) or width < 2 or width % 2:
            raise ValueError("the width must be even, with as many decoder levels as encoder levels")
        require_counts(*encoders, middle, *decoders)
        widths = [width * 2**level for level in range(len(encoders))]
        self.width, self.pad_edge = width, pad_edge
        self.stride = 2 ** len(encoders)

        def level(channels: int, blocks: int) -> Level:
            return Level(NAFBlock(channels, eps, time_channels) for _ in range(blocks))

        self.intro = nn.Conv2d(in_channels, width, 3, padding=1)
        self.encoders = nn.ModuleList(map(level, widths, encoders))
        self.downs = nn.ModuleList(nn.Conv2d(c, 2 * c, 2, stride=2) for c in widths)
        self.middle_blks = level(width * self.stride, middle)
        self.ups = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * c, 4 * c, 1, bias=False), nn.PixelShuffle(2)) for c in reversed(widths)
        )
        self.decoders = nn.ModuleList(map(level, reversed(widths), decoders))
        self.ending = nn.Conv2d(width, out_channels, 3, padding=1)
        self.built_layout = self.layout()

    def layout(self) -> list[tuple[object, ...]]:
        """Each layer's name, class, settings and replaced methods. The time branch is left out."""
        return [
            (name, type(layer), layer.extra_repr(), *(key for key, value in vars(layer).items() if callable(value)))
            for name, layer in self.named_modules(remove_duplicate=False)
            if name and not name.startswith("time_mlp")
        ]

    def embed(self, time: Tensor | None) -> Tensor | None:
        """What the blocks get as their time input."""
        return None

    def pad(self, x: Tensor) -> Tensor:
        height, width = ((side + self.stride - 1) // self.stride * self.stride - side for side in x.shape[2:])
        mode = "replicate" if self.pad_edge else "constant"
        return F.pad(x, (0, width, 0, height), mode).contiguous(memory_format=torch.channels_last)

    def forward(self, image: Tensor, time: Tensor | None = None) -> Tensor:
        time = self.embed(time)
        x = self.intro(self.pad(image))
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(x, time))
            x = down(skips[-1])
        x = self.middle_blks(x, time)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(skips.pop() + up(x), time)  # a sum is laid out like its first term, and a GPU's shuffle is NCHW
        return self.finish(self.ending(x), image)

    def finish(self, output: Tensor, image: Tensor) -> Tensor:
        output = cropped(output, image).to(image.dtype)
        return image + output if self.global_skip else output

    def window_at(self, channels: int, window: Window | None) -> Window | None:
        """A TLC window of input pixels, in the pixels of the level that has `channels`."""
        step = channels // self.width
        return None if window is None else (max(1, window[0] // step), max(1, window[1] // step))

    def pool_locally(self, window: Window | None) -> None:
        """Have the blocks pool over a window of input pixels (TLC), or with None over the whole image."""
        self.window = window
        for block in self.modules():
            if isinstance(block, NAFBlock):
                block.window = self.window_at(block.beta.shape[1], window)

    def start_at_zero(self) -> None:
        for parameter in self.ending.parameters():
            nn.init.zeros_(parameter)


def require_counts(*counts: int) -> None:
    if not all(type(count) is int and count >= 0 for count in counts):
        raise ValueError("a depth or a number of blocks must be a whole number from 0")


def count_children(weights: dict[str, Any], prefix: str) -> int:
    """How many numbered modules a state dict holds under `prefix`."""
    return len({key.removeprefix(prefix + ".").split(".")[0] for key in weights if key.startswith(prefix + ".")})
