"""Self-ensemble: the mean of an image's results under its eight flips and turns."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

Restore = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]
"""From an N×C×H×W image, and perhaps its noise, to the result and the uncertainty map."""


def self_ensemble(restore: Restore, image: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
    sums = torch.zeros_like(image), torch.zeros_like(image)
    for transpose, axes in itertools.product((False, True), ((), (2,), (3,), (2, 3))):
        turned = (x if x is None else (x.mT if transpose else x).flip(axes) for x in (image, noise))
        lq, first = (x if x is None else x.contiguous(memory_format=torch.channels_last) for x in turned)
        assert lq is not None
        for total, result in zip(sums, restore(lq, first), strict=True):
            total += result.flip(axes).mT if transpose else result.flip(axes)
    return sums[0].div_(8), sums[1].div_(8)
