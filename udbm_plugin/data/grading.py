"""Other finished looks for a photo: pale, low-key, faded like film, or soft.

A model that has seen raised blacks and soft edges only in haze takes every blurred or faded photo for a hazy one.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from udbm_plugin.data.images import to_unit_range


def graded(versions: Sequence[np.ndarray], rng: Generator) -> list[np.ndarray]:
    """Gives all `versions` of a picture one look. The last is the clean one."""
    gamma = np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.05, 3)).astype(np.float32)
    images = [to_unit_range(version) ** gamma for version in versions]
    if rng.random() < 0.12 and np.percentile(images[-1].max(2), 99) > 0.9:  # as dark as night, with its highlights
        power = rng.uniform(2, 4)
        images = [image**power for image in images]
    else:
        colour = 0 if rng.random() < 0.06 else rng.uniform(0.5, 1.1)
        black, white = rng.uniform(0, 0.11), min(rng.uniform(0.75, 1.15), 1)
        greys = [image.mean(2, keepdims=True) for image in images]
        images = [
            black + (white - black) * (g + (x - g) * colour).clip(0, 1) for x, g in zip(images, greys, strict=True)
        ]
        if rng.random() < 0.25:
            softness = rng.uniform(0.5, 1.3)
            images = [cv2.GaussianBlur(image, None, softness) for image in images]
    return [(x * np.iinfo(v.dtype).max).round().astype(v.dtype) for x, v in zip(images, versions, strict=True)]
