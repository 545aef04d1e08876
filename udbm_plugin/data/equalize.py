"""The histogram equalisation that the authors apply to low-light inputs, and which photos get it. Needs torch only."""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Verdict = Literal["underexposed", "bright", "has highlights", "is nearly flat"]


class Brightness(NamedTuple):
    """Of a 3×H×W image in [0, 1]."""

    mean: float
    """The mean grey level."""
    highlight: float
    """The 99.9th percentile of the brightest channel, after a 3×3 blur that removes hot pixels."""


# A well-exposed night scene is as dark on average as an underexposed one, but something in it is bright.
DARK = Brightness(mean=0.15, highlight=0.7)


def _mean(image: Tensor) -> float:
    red, green, blue = image.mean((1, 2)).tolist()
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _step(image: Tensor) -> int:
    """Between the pixels that are looked at, so that there are about a million at most."""
    return 1 + int((image[0].numel() / 2**20) ** 0.5)


def brightness(image: Tensor) -> Brightness:
    brightest = F.avg_pool2d(image, 3, _step(image), 1, count_include_pad=False).amax(0).flatten()
    return Brightness(_mean(image), float(brightest.topk(1 + len(brightest) // 1000).values[-1]))


def _is_flat(image: Tensor) -> bool:
    """Whether there is no scene to bring out: one colour fills half of it, or only noise varies."""
    sample = image[:, :: _step(image), :: _step(image)]
    levels = (sample * 255).round().clamp(0, 255).int().flatten(1)
    commonest = min(int(channel.bincount().max()) for channel in levels)
    columns = min(sample.shape[2], 32)
    coarse = F.adaptive_avg_pool2d(sample.cpu(), (min(sample.shape[1], 1024 // columns), columns)).amax(0)
    return 2 * commonest > levels.shape[1] or float(coarse.quantile(0.98) - coarse.quantile(0.02)) < 3 / 255


def judge(image: Tensor, limits: Brightness = DARK) -> Verdict:
    """Only an underexposed photo is equalised by default, since equalising any other ruins it."""
    if not _mean(image) < limits.mean:
        return "bright"
    if brightness(image).highlight > limits.highlight:
        return "has highlights"
    return "is nearly flat" if _is_flat(image) else "underexposed"


def equalize_levels(levels: Tensor, top: int = 255) -> Tensor:
    """Equalise each channel of a C×H×W tensor of integers from 0 to `top`. For 8 bits this is `cv2.equalizeHist`."""
    result = levels.clone()
    for channel in result:
        values = channel.flatten().int()
        counts = torch.bincount(values, minlength=top + 1)
        darkest = int(counts[counts.nonzero()[0]])
        if darkest < len(values):  # a flat channel stays as it is
            table = ((counts.cumsum(0) - darkest).float() * (top / (len(values) - darkest))).round().clamp(0, top)
            channel.copy_(table.to(levels.dtype).index_select(0, values).view_as(channel))
    return result


def equalize(image: Tensor) -> Tensor:
    """Equalise a C×H×W image in [0, 1]: on 8 bits if it holds no more than that, else on 16."""
    levels = (image * 65535).round_().clamp_(0, 65535).int()
    if (levels % 257).any():
        return equalize_levels(levels, 65535) / 65535
    return equalize_levels(levels // 257) / 255
