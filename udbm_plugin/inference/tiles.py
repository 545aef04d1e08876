"""Blended overlapping tiles, for archs that the engine cannot run in strips."""

from collections.abc import Callable

import torch
from torch import Tensor

OVERLAP = 64


def _spans(length: int, tile: int) -> list[slice]:
    if length <= tile:
        return [slice(0, length)]
    count = -(-(length - OVERLAP) // (tile - OVERLAP))
    starts = (round(i * (length - tile) / (count - 1)) for i in range(count))
    return [slice(start, start + tile) for start in starts]


def _ramp(length: int, device: torch.device) -> Tensor:
    """A weight that fades over the overlap at both ends, without reaching zero."""
    position = torch.arange(length, device=device) + 0.5
    return (torch.minimum(position, length - position) / OVERLAP).clamp(max=1) ** 2


def run_tiled(apply: Callable[[Tensor], Tensor], x: Tensor, tile: int, progress: Callable[[float], None]) -> Tensor:
    """Apply a function with three output channels to tiles of x, which are at most `tile` pixels on a side."""
    total, weights = x.new_zeros(len(x), 3, *x.shape[2:]), x.new_zeros(x.shape[2:])
    tiles = [(rows, columns) for rows in _spans(x.shape[2], tile) for columns in _spans(x.shape[3], tile)]
    for done, (rows, columns) in enumerate(tiles, 1):
        output = apply(x[..., rows, columns])
        weight = _ramp(output.shape[2], x.device)[:, None] * _ramp(output.shape[3], x.device)
        total[..., rows, columns].addcmul_(output, weight)
        weights[rows, columns] += weight
        progress(done / len(tiles))
    return total.div_(weights)
