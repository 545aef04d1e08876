"""A change of basis that makes the layer norm cheap.

torch's layer norm costs as much for 16 channels as the block's convolutions do. So the engine stores a narrow map in a
reflected basis, whose first channel is the mean over the channels, scaled down until it is negligible. The length of a
pixel's vector is then its deviation, and the norm is one factor for each pixel. The layers that read and write the map
have the change of basis in their weights.
"""

import torch
from torch import Tensor

NARROW = 128  # wider maps keep torch's norm, which costs little beside their convolutions
_MEAN_SCALE = 2.0**-20  # a power of two, so that no digit is lost


def _reflect(weight: Tensor, dim: int, first: float) -> Tensor:
    """Swap the direction of (1, 1, ...) with the first axis, which is its own inverse. `first` scales that axis."""
    channels = weight.shape[dim]
    if channels > NARROW:
        return weight
    rows = weight.movedim(dim, 0)
    mean = rows.sum(0, keepdim=True) / channels**0.5
    others = rows[1:] + (rows[:1] - mean) / (channels**0.5 - 1)
    return torch.cat([first * mean, others]).movedim(0, dim)


def writing(weight: Tensor, dim: int = 0) -> Tensor:
    """The weight or bias of a layer whose output is stored."""
    return _reflect(weight, dim, _MEAN_SCALE)


def reading(weight: Tensor) -> Tensor:
    """The weight of a layer whose input is stored."""
    return _reflect(weight, 1, 1 / _MEAN_SCALE)


def reading_centred(weight: Tensor) -> Tensor:
    """The same, for a layer that should see its input without the mean."""
    return _reflect(weight, 1, 0) if weight.shape[1] <= NARROW else weight - weight.mean(1, keepdim=True)
