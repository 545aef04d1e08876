"""Synthetic degradations. Each maps a float32 RGB image in [0, 1] and a random generator to another such image."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.random import Generator

from udbm_plugin.data.degradations.camera import dim, grain, jpeg, resize
from udbm_plugin.data.degradations.drawing import quantize
from udbm_plugin.data.degradations.simple import blur, haze, low, rain, snow
from udbm_plugin.data.degradations.weather import downpour, drizzle, flurry, mist, shower
from udbm_plugin.errors import UdbmError, suggest

DEFAULT_SIGMAS = (15.0, 25.0, 50.0)
Effect = Callable[[np.ndarray, Generator], np.ndarray]

# In the order in which light meets them. `noise` comes between the two, and `clean` leaves the image alone.
_BEFORE_NOISE: list[Effect] = [haze, mist, rain, drizzle, shower, downpour, snow, flurry, blur, low, dim, grain]
_AFTER_NOISE: list[Effect] = [resize, jpeg]
KINDS = (*(e.__name__ for e in _BEFORE_NOISE), "noise", *(e.__name__ for e in _AFTER_NOISE), "clean")


def parse_kinds(text: str) -> frozenset[str]:
    """The kinds in a name such as `rain` or `low_haze_snow`."""
    kinds = text.split("_")
    for kind in kinds:
        if kind not in KINDS:
            raise UdbmError(f"'{kind}' is not a degradation. {suggest(kind, KINDS)} Join several with '_'.")
    return frozenset(kinds)


def draw_name(name: str, sometimes: Mapping[str, float], rng: Generator) -> str:
    """`name`, joined by each further one with its probability."""
    return "_".join([name, *(other for other in sorted(sometimes) if rng.random() < sometimes[other])])


def degrade(
    clean: np.ndarray, name: str, rng: Generator, sigmas: Sequence[float] = DEFAULT_SIGMAS, truncate: bool = False
) -> np.ndarray:
    """Degrade a uint8 or uint16 image. `noise` is Gaussian, with one of `sigmas` in 8-bit levels."""
    kinds = parse_kinds(name)

    def apply(effects: list[Effect], image: np.ndarray) -> np.ndarray:
        for effect in effects:
            if effect.__name__ in kinds:
                image = effect(image, rng).astype(np.float32, copy=False)
        return image

    white = np.iinfo(clean.dtype).max
    image = apply(_BEFORE_NOISE, clean.astype(np.float32) / white)
    if "noise" in kinds:
        image += sigmas[int(rng.integers(len(sigmas)))] / 255 * rng.standard_normal(image.shape, np.float32)
    image = apply(_AFTER_NOISE, image)
    if white == 255 and not truncate:
        return quantize(image)
    return (image.clip(0, 1) * white + (1e-3 if truncate and white == 255 else 0.5)).astype(clean.dtype)
