"""What the degradations draw with. Images are float32 RGB in [0, 1], and maps are float32 H×W."""

import cv2
import numpy as np
from numpy.random import Generator

_SUBPIXEL = 4  # fractional bits of the strokes' coordinates


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def quantize(image: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)


def smooth_field(rng: Generator, shape: tuple[int, ...], cells: int) -> np.ndarray:
    """Values around [0, 1] that vary over about `cells` cells a side."""
    return cv2.resize(rng.random((cells, cells), np.float32), shape[1::-1], interpolation=cv2.INTER_CUBIC)


def colour(values: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(values, cv2.COLOR_GRAY2RGB)


def strokes(
    rng: Generator, shape: tuple[int, ...], density: float, length: float, width: int, angle: float, spread: float
) -> np.ndarray:
    """The coverage of particles that fall at `angle` ± `spread` and move about `length` pixels during the exposure."""
    size = np.array(shape[1::-1]) + 2 * length
    canvas = np.zeros(shape[:2], np.uint8)
    for brightness in (110, 180, 255):
        count = rng.poisson(density * size.prod() / 3)
        centres = rng.random((count, 1, 2)) * size - length
        angles = rng.normal(angle, spread, count)
        halves = np.stack([np.sin(angles), np.cos(angles)], 1) * rng.uniform(0.25, 0.75, (count, 1)) * length
        ends = ((centres + np.stack([-halves, halves], 1)) * 2**_SUBPIXEL).astype(np.int32)
        if count:
            cv2.polylines(canvas, ends, False, brightness, width, cv2.LINE_AA if width == 1 else cv2.LINE_8, _SUBPIXEL)
    return canvas.astype(np.float32) / 255


def veil(image: np.ndarray, transmission: np.ndarray, light: np.ndarray | float) -> np.ndarray:
    """Scattering: I = J·t + A·(1 - t)."""
    row = np.broadcast_to(np.asarray(light, np.float32), image.shape[1:]).copy()
    return (image - row) * colour(transmission) + row
