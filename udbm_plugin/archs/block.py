"""The NAF block, with or without a time input."""

from contextlib import nullcontext
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from udbm_plugin.archs.layers import Recomputable, Window, gate, global_mean, is_plain, local_mean, normalize


class Affine(NamedTuple):
    """x·gain + bias. Both are 1×C, or N×C where they depend on the sample's time."""

    gain: Tensor
    bias: Tensor


def _mapped(x: Tensor, affine: Affine) -> Tensor:
    gain, bias = (part.to(x.dtype)[..., None, None] for part in affine)
    return torch.addcmul(bias, x, gain)


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of each pixel."""

    def affine(self, modulation: Affine | None = None) -> Affine:
        return Affine(self.weight[None], self.bias[None])

    def forward(self, x: Tensor) -> Tensor:
        return _mapped(normalize(x, self.eps), self.affine())


class GainNorm(nn.Module):
    """The same without a bias, which the time supplies. The authors' checkpoints name its gain `g`."""

    def __init__(self, channels: int, eps: float) -> None:
        super().__init__()
        self.g, self.eps = nn.Parameter(torch.ones(1, channels, 1, 1)), eps

    def affine(self, modulation: Affine | None) -> Affine:
        """The gain and the modulation after it, as one map."""
        assert modulation is not None
        return Affine(self.g.view(1, -1) * modulation.gain, modulation.bias)

    def forward(self, x: Tensor) -> Tensor:
        return normalize(x, self.eps) * self.g.to(x.dtype)


class NAFBlock(Recomputable):
    """x += beta·conv3(y·sca(mean y)) with y = gate(conv2(conv1(norm1 x))); x += gamma·conv5(gate(conv4(norm2 x)))."""

    def __init__(self, channels: int, eps: float, time_channels: int = 0) -> None:
        super().__init__()
        c = channels
        self.window: Window | None = None  # TLC's pooling window
        self.mlp = nn.Sequential(nn.Identity(), nn.Linear(time_channels, 4 * c)) if time_channels else None
        self.norm1, self.norm2 = (GainNorm(c, eps) if time_channels else ChannelNorm(c, eps) for _ in range(2))
        self.conv1 = nn.Conv2d(c, 2 * c, 1)
        self.conv2 = nn.Conv2d(2 * c, 2 * c, 3, padding=1, groups=2 * c)
        self.sca = nn.Sequential(nn.Identity(), nn.Conv2d(c, c, 1))
        self.conv3 = nn.Conv2d(c, c, 1)
        self.conv4 = nn.Conv2d(c, 2 * c, 1)
        self.conv5 = nn.Conv2d(c, c, 1)
        self.beta = nn.Parameter(torch.zeros(1, c, 1, 1))
        self.gamma = nn.Parameter(torch.zeros(1, c, 1, 1))

    def modulations(self, time: Tensor | None) -> tuple[Affine | None, Affine | None]:
        """What the gated time embedding does after each of the two norms."""
        if self.mlp is None:
            return None, None
        shift1, scale1, shift2, scale2 = _unrounded(self.mlp, cast(Tensor, time)).float().chunk(4, dim=1)
        return Affine(1 + scale1, shift1), Affine(1 + scale2, shift2)

    def affines(self, time: Tensor | None) -> tuple[Affine, Affine]:
        """Each norm's own parameters and its modulation, as one map."""
        first, second = self.modulations(time)
        return self.norm1.affine(first), self.norm2.affine(second)

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        return self.run(self._body, x, time)

    def _body(self, x: Tensor, time: Tensor | None) -> Tensor:
        first, second = self.modulations(time)
        y = gate(self.conv2(self.conv1(_modulated(self.norm1, x, first))))
        if self.window is None:
            attention = _unrounded(self.sca, global_mean(y).to(self.beta.dtype)).to(y.dtype)
        else:
            attention = self.sca(local_mean(y, self.window))
        x = x + _scaled_output(self.conv3, y * attention, self.beta)
        return x + _scaled_output(self.conv5, gate(self.conv4(_modulated(self.norm2, x, second))), self.gamma)


def _unrounded(layer: nn.Module, vectors: Tensor) -> Tensor:
    """For a layer that sees one vector an image, casting its weights to bf16 would be more work than it saves."""
    kind = vectors.device.type
    casting = kind != "meta" and torch.is_autocast_enabled(kind)  # older compilers cannot trace is_autocast_available
    with torch.autocast(kind, enabled=False) if casting else nullcontext():
        return layer(vectors)


def _modulated(norm: nn.Module, x: Tensor, modulation: Affine | None) -> Tensor:
    if modulation is None:
        return norm(x)
    if is_plain(norm, GainNorm):  # saves a pass over x
        norm = cast(GainNorm, norm)
        return _mapped(normalize(x, norm.eps), norm.affine(modulation))
    return _mapped(norm(x), modulation)


def _scaled_output(conv: nn.Conv2d, x: Tensor, scale: Tensor) -> Tensor:
    if is_plain(conv, nn.Conv2d) and conv.bias is not None:
        return conv._conv_forward(x, *scaled(conv, scale))
    return scale.to(x.dtype) * conv(x)


def scaled(conv: nn.Conv2d, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of scale·conv(x), which cost far less to scale than its output does."""
    assert conv.bias is not None
    return conv.weight * scale.view(-1, 1, 1, 1), conv.bias * scale.view(-1)
