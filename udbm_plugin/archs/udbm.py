"""UDBM's denoiser and uncertainty estimator. Both work on images in [-1, 1] and predict lq - hq."""

import torch
from torch import Tensor, nn

from udbm_plugin.archs.layers import gate
from udbm_plugin.archs.unet import UNet


class Sinusoid(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.half_size = size // 2

    def forward(self, time: Tensor) -> Tensor:
        steps = torch.arange(self.half_size, device=time.device)
        angles = time[:, None].float() * 10000 ** (-steps / (self.half_size - 1))
        return torch.cat([angles.sin(), angles.cos()], dim=1)


class UDBMArch(UNet):
    """The denoiser: (concat(x_t, lq), τ) → lq - hq. It has `depth` blocks on its fourth level and one on the others.

    `zero_init` starts `ending` and the x_t weights at zero, so that the bridge's strong noise does not swamp the
    first layer early in training. `pad_edge` pads by repeating the edge. The authors' zeros are a mid-grey strip that
    no training crop has, and which a network can take for a highlight in a dark photo.
    """

    def __init__(
        self, width: int = 48, depth: int = 28, in_channels: int = 6, zero_init: bool = False, pad_edge: bool = False
    ) -> None:
        if width < 4:
            raise ValueError("the width must be 4 or more")
        super().__init__(in_channels, 3, width, (1, 1, 1, depth), 1, (1, 1, 1, 1), 1e-5, 2 * width, pad_edge)
        self.time_mlp = nn.Sequential(
            Sinusoid(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, 4 * width)
        )
        if zero_init:
            self.start_at_zero()
            self.state_weights.zero_()

    @property
    def state_weights(self) -> Tensor:
        """A view of the weights that the first layer gives x_t."""
        return self.intro.weight.detach()[:, :3]

    def embed(self, time: Tensor | None) -> Tensor:
        if time is None:
            raise ValueError("UDBMArch needs a time input. Train it with model_type: RelaxedBridgeModel.")
        with torch.autocast(time.device.type, enabled=False):
            return gate(self.time_mlp(time))


class UncertaintyArch(UNet):
    """The estimator: lq → lq - hq, followed by any further channels that a learnt uncertainty needs."""

    def __init__(
        self, width: int = 32, depth: int = 16, out_channels: int = 3, zero_init: bool = False, pad_edge: bool = False
    ) -> None:
        super().__init__(3, out_channels, width, (1, 1, 1, depth), 1, (1, 1, 1, 1), 1e-5, pad_edge=pad_edge)
        if zero_init:
            self.start_at_zero()
