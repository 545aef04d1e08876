"""What a camera and its software do to a picture."""

import cv2
import numpy as np
from numpy.random import Generator

from udbm_plugin.data.degradations.drawing import colour, log_uniform, quantize, smooth_field


def _sensor_noise(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Of deviation near 1. Demosaicing ties neighbouring pixels together, and partly the channels too."""
    grey = rng.uniform(0, 0.8)
    noise = (1 - grey) ** 0.5 * rng.standard_normal(shape, np.float32)
    noise += colour(grey**0.5 * rng.standard_normal(shape[:2], np.float32))
    kernel = cv2.getGaussianKernel(5, rng.uniform(0.3, 0.9))
    kernel /= np.linalg.norm(kernel)
    return cv2.sepFilter2D(noise, -1, kernel, kernel) * _rows(rng.uniform(0.8, 1.25, 3), shape)


def _rows(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One value for each channel, as a row of pixels, which NumPy broadcasts far faster."""
    return np.tile(values.astype(np.float32), (shape[1], 1))


def dim(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Underexposure by about two to seven stops, through a tone curve that crushes shadows, with a cast and noise."""
    white = log_uniform(rng, 0.07, 0.45)
    light = colour(white * (1 + rng.uniform(0, 0.3) * (smooth_field(rng, image.shape, 2) - 0.5)))
    toe, cast = rng.uniform(0.1, 0.85), np.exp(rng.normal(0, log_uniform(rng, 0.01, 0.08), 3))
    # What is nearly white in the photo was often far brighter in the scene, and a short exposure shows that.
    glare = rng.uniform(0, min(0.65 / white - 1, 4)) * np.square(np.maximum(image - 0.7, 0) / 0.3)
    signal = (image * (1 - toe + toe * image) + glare) * light * _rows(cast, image.shape)
    deviation = log_uniform(rng, 0.5, 3.5) / 255 * cv2.sqrt(0.5 + signal * (1.5 / white))
    return np.maximum(signal + deviation * _sensor_noise(rng, image.shape), 0)


def grain(image: np.ndarray, rng: Generator) -> np.ndarray:
    """The noise of a high ISO, which the tone curve makes strongest in the darker midtones."""
    level = np.clip(image, 0, 1)
    deviation = log_uniform(rng, 2, 16) / 255 * (0.5 + 2 * cv2.sqrt(level) * (1 - level))
    return image + deviation * _sensor_noise(rng, image.shape)


def resize(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Shrunk a little and enlarged again, which softens the damage and the scene alike."""
    size, scale = image.shape[1::-1], rng.uniform(0.6, 0.95)
    down, up = rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4], 2)
    small = cv2.resize(image, [max(1, round(side * scale)) for side in size], interpolation=int(down))
    return cv2.resize(small, size, interpolation=int(up))


def jpeg(image: np.ndarray, rng: Generator) -> np.ndarray:
    """At a quality of 55 to 95."""
    _, file = cv2.imencode(".jpg", quantize(image[..., ::-1]), [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))])
    return cv2.imdecode(file, cv2.IMREAD_COLOR_RGB).astype(np.float32) / 255
