"""NumPy arrays and PIL images on their way to a tensor and back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from udbm_plugin.errors import UdbmError


class Converted(NamedTuple):
    tensor: Tensor
    """3×H×W, in [0, 1]."""
    back: Callable[[Tensor], Any]
    """Gives such a tensor the image's own form again."""
    visible: Tensor | None
    """Where the alpha is not zero, if there is one."""
    white_level: int | None
    """Of a 16-bit image that is taken to fill part of the range."""


def as_tensor(image: Any, white_level: int | None = None, known: Sequence[int] = ()) -> Converted:
    """A 16-bit image's white is at `white_level`, or by default at the lowest `known` level that holds it."""
    if isinstance(image, np.ndarray):
        return _array_as_tensor(image, white_level, known)
    from PIL import Image

    from udbm_plugin.data.photos import from_pil, to_pil

    if not isinstance(image, Image.Image):
        raise UdbmError(f"Give a tensor, a NumPy array or a PIL image, not a {type(image).__name__}. Open files first.")
    photo = from_pil(image)
    array = _array_as_tensor(photo.pixels, white_level, known)
    return array._replace(back=lambda result: to_pil(replace(photo, pixels=array.back(result))))


def _array_as_tensor(array: np.ndarray, white_level: int | None, known: Sequence[int]) -> Converted:
    whole = array.dtype.kind == "u" and array.dtype.itemsize <= 2
    if array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,) or not (whole or array.dtype.kind == "f"):
        raise UdbmError(
            f"Give an H×W or H×W×C array with up to 4 channels, of uint8, uint16 or floats, "
            f"not {array.dtype} {array.shape}."
        )
    pixels = np.atleast_3d(array)
    colours, top = 3 if pixels.shape[2] > 2 else 1, np.iinfo(array.dtype).max if whole else 1
    if top == 65535 and (white_level or known):
        peak = int(pixels[..., :colours].max())
        if peak > (top := white_level or min([white for white in known if white >= peak] or [top])):
            raise UdbmError(f"It goes up to {peak:,}, above the white level of {top:,}. Raise that, or leave it out.")
    tensor = torch.from_numpy(pixels[..., :colours].astype(np.float32, order="C")).div_(top).permute(2, 0, 1)

    def back(result: Tensor) -> np.ndarray:
        values = (result if colours == 3 else result.mean(0, keepdim=True)) * top
        restored = pixels.copy()  # with the alpha
        restored[..., :colours] = (values.round_() if whole else values).permute(1, 2, 0).numpy()
        return restored.reshape(array.shape)

    visible = torch.from_numpy(pixels[..., -1] > 0) if pixels.shape[2] > colours else None
    return Converted(
        tensor.expand(3, -1, -1), back, visible, top if whole and top < np.iinfo(array.dtype).max else None
    )
