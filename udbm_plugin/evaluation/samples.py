"""The crops that a test run keeps for reports: of a few evenly spaced images, and of its best and worst."""

import math
from pathlib import Path

import numpy as np

from udbm_plugin.data.images import to_bytes, write_image
from udbm_plugin.data.randomness import spread
from udbm_plugin.evaluation.pictures import centre_crop

SIZE = 256
_EACH = 3  # more than one, since the mean of several seeds may rank them otherwise


def sample_path(folder: Path, set_name: str, index: int, role: str) -> Path:
    """`role` is input, result or target."""
    return folder / "samples" / set_name / f"{index}_{role}.png"


def evenly_spaced(count: int) -> list[int]:
    return list(spread(count, _EACH))


class Samples:
    """Of one set, or of one rank's share of it."""

    def __init__(self, count: int) -> None:
        self.fixed = evenly_spaced(count)
        self.crops: dict[int, dict[str, np.ndarray]] = {}
        self.gains: dict[int, float] = {}

    def offer(self, index: int, gain: float, images: dict[str, np.ndarray | None]) -> None:
        ranked = sorted((gains := self.gains | ({} if math.isnan(gain) else {index: gain})), key=gains.__getitem__)
        self.gains = {kept: gains[kept] for kept in ranked[:_EACH] + ranked[-_EACH:]}
        self.crops[index] = {role: centre_crop(x, SIZE).copy() for role, x in images.items() if x is not None}
        self.crops = {kept: crops for kept, crops in self.crops.items() if kept in self.gains or kept in self.fixed}

    def write(self, folder: Path, set_name: str) -> None:
        for index, crops in self.crops.items():
            for role, crop in crops.items():
                write_image(sample_path(folder, set_name, index, role), to_bytes(crop))
