"""The exponential moving average of a network. BasicSR's walks the weights one by one, and leaves buffers behind."""

import copy

import torch
from torch import Tensor, nn


class MovingAverage:
    def __init__(self, network: nn.Module, decay: float, warmup: bool, owner: object = None) -> None:
        """`owner`, whose methods may be the network's hooks, is shared and not copied."""
        self.network, self.source = copy.deepcopy(network, {id(owner): owner}).eval(), network
        self.decay, self.warmup = decay, warmup
        self._averages, self._weights = (list[Tensor](side.parameters()) for side in (self.network, network))
        self._buffers = list(self.network.buffers())

    @torch.no_grad()
    def update(self, step: int, skipped: Tensor) -> None:
        """After a skipped step the weights are still finite, but the buffers may not be."""
        decay = min(self.decay, (1 + step) / (10 + step) if self.warmup else 1)
        torch._foreach_lerp_(self._averages, self._weights, 1 - decay)
        for average, buffer in zip(self._buffers, self.source.buffers() if self._buffers else (), strict=True):
            average.copy_(torch.where(skipped > 0, average, buffer))
