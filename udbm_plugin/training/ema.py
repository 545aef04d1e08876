"""The exponential moving average of a network. BasicSR's walks the weights one by one, and leaves buffers behind."""

import copy

import torch
from torch import Tensor, nn


class MovingAverage:
    def __init__(self, network: nn.Module, decay: float, warmup: bool) -> None:
        self.network, self.decay, self.warmup = copy.deepcopy(network).eval(), decay, warmup
        self._averages, self._weights = (
            list[Tensor](weight for weight in side.parameters() if weight.requires_grad)
            for side in (self.network, network)
        )
        self._buffers = list(zip(self.network.buffers(), network.buffers(), strict=True))

    @torch.no_grad()
    def update(self, step: int, skipped: Tensor) -> None:
        """After a skipped step the weights are still finite, but the buffers may not be."""
        decay = min(self.decay, (1 + step) / (10 + step) if self.warmup else 1)
        torch._foreach_lerp_(self._averages, self._weights, 1 - decay)
        for average, buffer in self._buffers:
            average.copy_(torch.where(skipped > 0, average, buffer))
