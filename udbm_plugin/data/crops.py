"""Random training crops."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator


@dataclass(frozen=True)
class Cropper:
    """Cuts the same square from several images of one size, and flips it the same way.

    A mosaic joins one tile from each cell of a `mosaic`×`mosaic` grid over the image. Channel attention then pools over
    all parts of the picture, as it does at test time.
    """

    size: int
    hflip: bool = True
    rotate: bool = False
    mosaic: int = 1

    def __call__(self, images: Sequence[np.ndarray], rng: Generator, zoom: float = 1) -> list[np.ndarray]:
        """The crops show the images enlarged by `zoom`, or by as much more as they need to fill a crop."""
        (height, width), cells = images[0].shape[:2], range(self.mosaic)
        side = self._side if zoom == 1 else max(1, min(round(self._side / zoom), min(height, width) // self.mosaic))
        corners = [
            [(self._start(height, i, side, rng), self._start(width, j, side, rng)) for j in cells] for i in cells
        ]
        mirror, upend, transpose = rng.random(3) < 0.5
        crops = []
        for image in images:
            crop = cv2.vconcat([cv2.hconcat([self._tile(image, *corner, side) for corner in row]) for row in corners])
            crop = cv2.flip(crop, 1) if self.hflip and mirror else crop
            crop = cv2.flip(crop, 0) if self.rotate and upend else crop
            crops.append(cv2.transpose(crop) if self.rotate and transpose else crop)
        return crops

    @property
    def _side(self) -> int:
        return self.size // self.mosaic

    def _start(self, length: int, cell: int, side: int, rng: Generator) -> int:
        """Where a tile begins along one axis. In a small image the tiles overlap."""
        first, end = cell * length // self.mosaic, (cell + 1) * length // self.mosaic
        start = first + int(rng.integers(max(end - first - side, 0) + 1))
        return min(start, max(length - side, 0))

    def _tile(self, image: np.ndarray, top: int, left: int, side: int) -> np.ndarray:
        """An image smaller than the tile is mirrored to fill it."""
        tile = image[top : top + side, left : left + side]
        tile = cv2.copyMakeBorder(tile, 0, side - len(tile), 0, side - tile.shape[1], cv2.BORDER_REFLECT)
        how = cv2.INTER_AREA if side > self._side else cv2.INTER_CUBIC
        return tile if side == self._side else cv2.resize(tile, (self._side, self._side), interpolation=how)
