"""Losses that BasicSR lacks."""

from torch import Tensor, nn


class PSNRLoss(nn.Module):
    """NAFNet's loss: each image's mean squared error in decibels, so that easy tasks count as much as hard ones."""

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return self.loss_weight * 10 * ((output - target).square().mean((1, 2, 3)) + 1e-8).log10().mean()
