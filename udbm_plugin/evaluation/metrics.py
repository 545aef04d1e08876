"""PSNR, and the field's versions of SSIM. Images are RGB from 0 to 255: uint8, or float32 if deeper or unrounded."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import cv2
import numpy as np

from udbm_plugin.errors import UdbmError

Color = Literal["y", "rgb"]

_LUMA = np.array([[65.481, 128.553, 24.966, 16 * 255]]) / 255  # BT.601, 16 to 235
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def _luma(image: np.ndarray) -> np.ndarray:
    return cv2.transform(image.astype(np.float32), _LUMA)


def _check(image: np.ndarray, target: np.ndarray, color: str) -> None:
    if color not in ("y", "rgb"):
        raise UdbmError(f"A metric's color must be y or rgb, not '{color}'.")
    if image.shape != target.shape:
        raise UdbmError(f"The image is {image.shape} and its target is {target.shape}. Give them one size.")


def psnr(image: np.ndarray, target: np.ndarray, color: Color = "y") -> float:
    _check(image, target, color)
    if color == "y":
        image, target = _luma(image), _luma(target)
    error = cv2.norm(image, target, cv2.NORM_L2SQR) / image.size
    return float(10 * np.log10(255**2 / error)) if error else float("inf")


def ssim(image: np.ndarray, target: np.ndarray, color: Color = "y") -> float:
    """With `y`, the authors' protocol: the whole map, with replicated borders. With `rgb`, BasicSR's: 5 px less."""
    _check(image, target, color)
    if color == "y":
        return float(_ssim_map(_luma(image), _luma(target)).mean(dtype=np.float64))
    if min(image.shape[:2]) <= 10:
        raise UdbmError("SSIM in RGB needs at least 11 pixels a side. Remove the image, or score luma.")
    planes = zip(cv2.split(image), cv2.split(target), strict=True)
    maps = (_ssim_map(a.astype(np.float32), b.astype(np.float32)) for a, b in planes)
    return float(np.mean([values[5:-5, 5:-5].mean(dtype=np.float64) for values in maps]))


def skimage_ssim(image: np.ndarray, target: np.ndarray) -> float:
    """scikit-image's default, which the 3-task and 5-task protocols use: RGB, flat 7×7 windows, sample variances."""
    _check(image, target, "rgb")
    if min(image.shape[:2]) < 7:
        raise UdbmError("This SSIM needs at least 7 pixels a side. Remove the image.")
    values = _ssim_map(image.astype(np.float32), target.astype(np.float32), partial(cv2.blur, ksize=(7, 7)), 49 / 48)
    return float(values[3:-3, 3:-3].mean(dtype=np.float64))


def volume_ssim(image: np.ndarray, target: np.ndarray) -> float:
    """That of NAFNet's and Restormer's forks in RGB: the Gaussian window also runs across the channels."""
    _check(image, target, "rgb")
    across = cv2.GaussianBlur(np.eye(3), (1, 11), 1.5, borderType=cv2.BORDER_REPLICATE)
    values = _ssim_map(image.astype(np.float32), target.astype(np.float32), lambda x: cv2.transform(_gauss(x), across))
    return float(values.mean(dtype=np.float64))


def _gauss(values: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(values, (11, 11), 1.5, borderType=cv2.BORDER_REPLICATE)


def _ssim_map(
    a: np.ndarray, b: np.ndarray, blur: Callable[[np.ndarray], np.ndarray] = _gauss, correction: float = 1
) -> np.ndarray:
    """SSIM from the sum and the difference of the images, which takes four blurs and keeps float32 accurate."""

    def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, square = blur(values), blur(values * values)
        square -= mean * mean
        return mean, square

    total = a + b
    offset = float(total.mean())
    total -= offset
    (mean_sum, spread_sum), (mean_gap, spread_gap) = moments(total), moments(a - b)
    mean_sum += offset
    for sums, constant in ((np.square(mean_sum, out=mean_sum), _C1), (spread_sum, _C2 / correction)):
        sums += 2 * constant
    np.square(mean_gap, out=mean_gap)
    result = mean_sum - mean_gap
    result *= spread_sum - spread_gap
    mean_sum += mean_gap
    spread_sum += spread_gap
    mean_sum *= spread_sum
    result /= mean_sum
    return result
