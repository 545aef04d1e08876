"""The NAF block, with or without a time input."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udbm_plugin.archs.layers import Recomputable, gate, local_mean, normalize


class Affine(NamedTuple):
    """What follows a norm: x·gain + bias. Both are 1×C, or N×C where they depend on the sample's time."""

    gain: Tensor
    bias: Tensor


class Gain(nn.Module):
    """The parameter of a time-modulated norm, under the name that the authors' checkpoints give it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.g = nn.Parameter(torch.ones(1, channels, 1, 1))


class NAFBlock(Recomputable):
    """x += beta·conv3(y·sca(mean y)) with y = gate(conv2(conv1(norm1 x))); x += gamma·conv5(gate(conv4(norm2 x)))."""

    def __init__(self, channels: int, eps: float, time_channels: int = 0) -> None:
        super().__init__()
        c = channels
        self.eps = eps
        self.window: tuple[int, int] | None = None  # TLC's pooling window
        self.mlp = nn.Sequential(nn.Identity(), nn.Linear(time_channels, 4 * c)) if time_channels else None
        self.norm1: Gain | nn.LayerNorm = Gain(c) if time_channels else nn.LayerNorm(c)
        self.norm2: Gain | nn.LayerNorm = Gain(c) if time_channels else nn.LayerNorm(c)
        self.conv1 = nn.Conv2d(c, 2 * c, 1)
        self.conv2 = nn.Conv2d(2 * c, 2 * c, 3, padding=1, groups=2 * c)
        self.sca = nn.Sequential(nn.Identity(), nn.Conv2d(c, c, 1))
        self.conv3 = nn.Conv2d(c, c, 1)
        self.conv4 = nn.Conv2d(c, 2 * c, 1)
        self.conv5 = nn.Conv2d(c, c, 1)
        self.beta = nn.Parameter(torch.zeros(1, c, 1, 1))
        self.gamma = nn.Parameter(torch.zeros(1, c, 1, 1))

    def affines(self, time: Tensor | None) -> tuple[Affine, Affine]:
        """The maps that follow the two norms, given the gated time embedding."""
        if self.mlp is None:
            first, second = (Affine(n.get_parameter("weight")[None], n.get_parameter("bias")[None]) for n in self.norms)
            return first, second
        shift1, scale1, shift2, scale2 = self.mlp(time).float().chunk(4, dim=1)
        g1, g2 = (norm.get_parameter("g").view(1, -1) for norm in self.norms)
        return Affine(g1 * (1 + scale1), shift1), Affine(g2 * (1 + scale2), shift2)

    @property
    def norms(self) -> tuple[nn.Module, nn.Module]:
        return self.norm1, self.norm2

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        return self.run(self._body, x, time)

    def _body(self, x: Tensor, time: Tensor | None) -> Tensor:
        first, second = self.affines(time)
        y = gate(self.conv2(self.conv1(self._normalize(x, first))))
        pooled = y.mean((2, 3), keepdim=True) if self.window is None else local_mean(y, self.window)
        x = x + F.conv2d(y * self.sca(pooled), *scaled(self.conv3, self.beta))
        return x + F.conv2d(gate(self.conv4(self._normalize(x, second))), *scaled(self.conv5, self.gamma))

    def _normalize(self, x: Tensor, affine: Affine) -> Tensor:
        gain, bias = (part.to(x.dtype)[..., None, None] for part in affine)
        return torch.addcmul(bias, normalize(x, self.eps), gain)


def scaled(conv: nn.Conv2d, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of scale·conv(x), which cost far less to scale than its output does."""
    assert conv.bias is not None
    return conv.weight * scale.view(-1, 1, 1, 1), conv.bias * scale.view(-1)
