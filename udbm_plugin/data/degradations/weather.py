"""Rain, snow and haze over the range that photos and the public sets show."""

import cv2
import numpy as np
from numpy.random import Generator

from udbm_plugin.data.degradations.drawing import colour, log_uniform, smooth_field, strokes, veil


def _streaks(
    rng: Generator, shape: tuple[int, ...], density: float, length: float, width: float, angle: float, taper: float
) -> np.ndarray:
    """Parallel streaks with a peak near 1. With a `taper` of 1 they are spindles, and with 0 bars."""
    height, margin = shape[0], int(abs(np.tan(angle)) * shape[0]) + 4
    run = max(2, round(length * np.cos(angle)))
    size = (height + 2 * run, shape[1] + margin)
    count = rng.poisson(density * size[0] * size[1])
    drops = np.zeros(size, np.float32)
    drops[rng.integers(size[0], size=count), rng.integers(size[1], size=count)] = rng.uniform(0.25, 1, count)
    along = np.hanning(run + 2)[1:-1] ** taper
    across = cv2.getGaussianKernel(2 * int(2.5 * width + 1) + 1, width / 2.355)
    upright = cv2.sepFilter2D(drops, -1, across / across.max(), along)[run : run + height]
    shear = np.array([[1, -np.tan(angle), 2 + (margin - 4) * (angle > 0)], [0, 1, 0]])
    return cv2.warpAffine(upright, shear, shape[1::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _add_light(image: np.ndarray, light: np.ndarray, rng: Generator) -> np.ndarray:
    """Drops glint, which adds light, or hide the scene behind a bright blur."""
    if rng.random() < 0.75:
        return np.minimum(image + colour(light), 1)
    return veil(image, 1 - np.minimum(1.3 * light, 0.95), rng.uniform(0.8, 1))


def drizzle(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Many short, faint streaks, as a camera sees real rain. They show mainly against dark things."""
    wind, length, width = rng.normal(0, 0.2), log_uniform(rng, 6, 35), log_uniform(rng, 0.9, 2.5)
    cover, light = rng.uniform(0.1, 0.6), np.zeros(image.shape[:2], np.float32)
    for size, share in ((1, 1), (1.8, 0.2)):
        density = cover * share / (length * width * size**2)
        light += _streaks(rng, image.shape, density, length * size, width * size, wind + rng.normal(0, 0.04), 0.6)
    light *= log_uniform(rng, 0.08, 0.35) * (0.5 + smooth_field(rng, image.shape, 3))
    return veil(image, 1 - np.minimum(light, 0.9), rng.uniform(0.65, 1))


def shower(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Distinct, bright spindles of all sizes in one wind."""
    wind, length, width = rng.uniform(-0.6, 0.6), log_uniform(rng, 26, 75), log_uniform(rng, 1.0, 2.2)
    cover, light = log_uniform(rng, 0.07, 0.35), np.zeros(image.shape[:2], np.float32)
    for long, wide, share in ((0.25, 1, 0.15), (0.7, 0.8, 0.5), (1.3, 1.3, 0.35)):
        sizes = length * long, width * wide
        density, angle = cover * share / (sizes[0] * sizes[1]), wind + rng.normal(0, 0.025)
        light += _streaks(rng, image.shape, density, *sizes, angle, rng.uniform(0.5, 1.2))
    return _add_light(image, light * log_uniform(rng, 0.27, 0.85), rng)


def downpour(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Up to five layers of long streaks, each in its own direction. Sometimes the far rain also makes a veil."""
    wind, gusts, strength = rng.uniform(-0.3, 0.3), rng.uniform(0.05, 0.4), rng.uniform(0.15, 0.5)
    light = np.zeros(image.shape[:2], np.float32)
    for _ in range(rng.integers(2, 6)):
        length, width = log_uniform(rng, 25, 130), log_uniform(rng, 1.1, 2.6)
        density, angle = rng.uniform(0.12, 0.55) / (length * width), wind + rng.uniform(-gusts, gusts)
        layer = _streaks(rng, image.shape, density, length, width, angle, rng.uniform(0, 0.7))
        light += np.minimum(layer * rng.uniform(1, 2), 1) * (strength * rng.uniform(0.5, 1.2))
    if rng.random() < 0.2:
        image = veil(image, np.full(image.shape[:2], rng.uniform(0.7, 0.95), np.float32), rng.uniform(0.7, 0.95))
    return _add_light(image, light, rng)


def flurry(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Snow of any size and amount, from a few specks to thick, half-transparent flakes."""
    wind, amount, size = rng.uniform(-1.1, 1.1), log_uniform(rng, 0.08, 1.2), log_uniform(rng, 0.7, 1.8)
    opacity, drift = rng.uniform(0.45, 1), log_uniform(rng, 0.3, 2.5)
    transmission = np.ones(image.shape[:2], np.float32)
    for density, width, defocus in ((8e-3, 1, 0.55), (2.5e-3, 2.6, 0.8), (5e-4, 5.5, 1.3), (6e-5, 12, 2.8)):
        count, length = density * amount * rng.uniform(0.3, 1.3) / size**2, width * size * drift + 0.5
        flakes = strokes(rng, image.shape, count, length, max(1, round(width * size)), wind, 0.5)
        transmission *= 1 - cv2.GaussianBlur(flakes, None, defocus * size * rng.uniform(0.7, 1.3)) * opacity
    return veil(image, transmission, rng.uniform(0.88, 1))


def mist(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Haze from thin to thick, and from grey to the blue of distance or the yellow of smog.

    The invented depth is greater where the scene is pale, as sky and far hills are, and its edges follow the scene's.
    """
    pale = cv2.GaussianBlur(image.min(2), None, log_uniform(rng, 1.5, 8))
    upwards = np.linspace(rng.uniform(0, 0.5), 0, len(image), dtype=np.float32)[:, None]
    depth = 0.5 + upwards + rng.uniform(0, 0.5) * smooth_field(rng, image.shape, 2) + rng.uniform(0, 1) * pale
    airlight = np.full(3, rng.uniform(0.7, 1))
    if rng.random() < 0.3:
        airlight += rng.normal(0, 0.05) * np.array([1, 0.1, -1]) + rng.normal(0, 0.01, 3)
    return veil(image, cv2.exp(depth * (-rng.uniform(0.22, 1.1) / float(depth.mean()))), np.minimum(airlight, 1))
