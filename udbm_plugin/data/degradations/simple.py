"""One plain model of each degradation. Test sets are made from these, so they must never change."""

import cv2
import numpy as np
from numpy.random import Generator

from udbm_plugin.data.degradations.drawing import colour, smooth_field, strokes, veil


def rain(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Layers of streaks in one wind. Nearer layers are sparser, longer, wider and less in focus."""
    wind, amount = rng.uniform(-0.5, 0.5), rng.uniform(0.25, 1)
    transmission = np.ones(image.shape[:2], np.float32)
    for density, typical, width, defocus in ((7e-3, 13, 1, 0.5), (2e-3, 30, 1, 0.7), (3e-4, 55, 2, 1.1)):
        angle, length = wind + rng.normal(0, 0.06), typical * rng.uniform(0.6, 1.4)
        streaks = cv2.GaussianBlur(
            strokes(rng, image.shape, density * amount, length, width, angle, 0.025), None, defocus
        )
        transmission *= 1 - streaks * rng.uniform(0.4, 0.95)
    return veil(image, transmission, rng.uniform(0.85, 1))


def snow(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Flakes that hide what is behind them, from far specks to near, blurred discs."""
    wind, amount = rng.uniform(-0.9, 0.9), rng.uniform(0.25, 1)
    transmission = np.ones(image.shape[:2], np.float32)
    for density, width, defocus in ((8e-3, 1, 0.6), (2.5e-3, 3, 0.9), (5e-4, 6, 1.5), (6e-5, 13, 3.0)):
        length = width * rng.uniform(0.6, 2.2) + 1
        flakes = cv2.GaussianBlur(strokes(rng, image.shape, density * amount, length, width, wind, 0.5), None, defocus)
        transmission *= 1 - flakes * rng.uniform(0.7, 1)
    return veil(image, transmission, rng.uniform(0.92, 1))


def haze(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Transmission exp(-β·depth), with an invented depth that grows upwards, undulates and follows bright regions."""
    height, width = image.shape[:2]
    coarse = cv2.resize(image, (12, 12), interpolation=cv2.INTER_LINEAR).min(2)
    scene = cv2.resize(cv2.blur(coarse, (3, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
    upwards = np.linspace(rng.uniform(0.2, 0.7), 0, height, dtype=np.float32)[:, None]
    depth = 0.25 + upwards + rng.uniform(0.1, 0.4) * smooth_field(rng, image.shape, 3) + 0.3 * scene
    airlight = np.minimum(rng.uniform(0.72, 1) + rng.normal(0, 0.012, 3), 1)
    return veil(image, cv2.exp(-rng.uniform(0.35, 1.6) * depth), airlight)


def blur(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Camera shake: the light is spread along a path with inertia, centred so that the image does not shift."""
    points, length = 96, rng.uniform(4, 21)
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(rng.normal(0, 0.02), rng.uniform(0.02, 0.2), points))
    speed = np.exp(np.cumsum(rng.normal(0, 0.06, points)))
    path = np.cumsum(np.stack([np.sin(heading), np.cos(heading)]) * speed * length / speed.sum(), axis=1)
    path -= path.mean(1, keepdims=True)
    radius = int(np.abs(path).max()) + 1
    rows, columns = np.maximum(1 - np.abs(path[..., None] - np.arange(-radius, radius + 1)), 0)  # bilinear weights
    kernel = (rows.T @ columns / points).astype(np.float32)
    return cv2.sqrt(np.maximum(cv2.filter2D(image * image, -1, kernel), 0))  # squaring stands in for linear light


def low(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Uneven underexposure in linear light, with a colour cast, photon noise and read noise."""
    exposure = 0.005 * 18 ** rng.random()
    light = colour(exposure * (0.6 + 0.8 * smooth_field(rng, image.shape, 3)))
    signal = image * image * light * np.tile(rng.uniform(0.88, 1.12, 3).astype(np.float32), (image.shape[1], 1))
    photon, read = rng.uniform(2e-5, 2e-4), rng.uniform(2e-5, 2e-4)
    signal += cv2.sqrt(photon * signal + read**2) * rng.standard_normal(image.shape, np.float32)
    return cv2.sqrt(np.maximum(signal, 0))
