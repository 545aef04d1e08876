"""Pictures of results, as uint8 RGB arrays."""

from collections.abc import Sequence

import cv2
import numpy as np
from torch import Tensor

from udbm_plugin.data.images import FULL_RANGE, to_bytes
from udbm_plugin.data.photos import Photo
from udbm_plugin.inference.folders import Extra
from udbm_plugin.inference.restorer import Restoration

_GAP, _CAPTION = 4, 22


def heat_map(values: np.ndarray) -> np.ndarray:
    """Colours for H×W values in [0, 1]. Their square root is shown, as most are small."""
    levels = cv2.convertScaleAbs(np.sqrt(values), alpha=255)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)


def uncertainty_map(u: Tensor) -> np.ndarray:
    return heat_map(u.mean(0).cpu().numpy())


def error_map(image: np.ndarray, target: np.ndarray) -> np.ndarray:
    return heat_map(cv2.absdiff(image, target).mean(2) / 255)


def centre_crop(image: np.ndarray, size: int) -> np.ndarray:
    top, left = (max(side - size, 0) // 2 for side in image.shape[:2])
    return image[top : top + size, left : left + size]


def shrink(image: np.ndarray, longest: int) -> np.ndarray:
    scale = longest / max(image.shape[:2])
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA) if scale < 1 else image


def grid(lines: Sequence[Sequence[tuple[str, np.ndarray]]]) -> np.ndarray:
    """Lines of captioned pictures on white."""
    width = max(image.shape[1] for line in lines for _, image in line) + _GAP
    strips = []
    for line in lines:
        height = max(len(image) for _, image in line) + _CAPTION
        strip = np.full((height, max(map(len, lines)), width, 3), 255, np.uint8)
        for column, (caption, image) in enumerate(line):
            label = np.full((_CAPTION, width, 3), 255, np.uint8)
            text = caption.encode(errors="replace").decode()
            cv2.putText(label, text, (2, _CAPTION - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
            strip[:_CAPTION, column] = label
            strip[_CAPTION : _CAPTION + len(image), column, : image.shape[1]] = image
        strips.append(strip.reshape(height, -1, 3))
    return np.vstack(strips)


def panels(
    lq: np.ndarray,
    u: Tensor | None,
    result: np.ndarray,
    target: np.ndarray | None,
    longest: int = 480,
    title: str = "input",
) -> list[tuple[str, np.ndarray]]:
    """A line for `grid`: input, uncertainty, result and target."""
    images = {title: lq, "uncertainty": None if u is None else uncertainty_map(u), "result": result, "target": target}
    return [(caption, shrink(to_bytes(image), longest)) for caption, image in images.items() if image is not None]


def _before_and_after(photo: Photo, done: Restoration) -> Photo:
    """It displays as the photo does, except that a part of the 16-bit range is spread over all of it."""
    pixels = np.hstack([photo.pixels, done.image])
    if done.white_level:
        colours = np.atleast_3d(pixels)[..., : 3 if pixels.shape[2:] > (2,) else 1]
        colours[:] = (colours * np.float32(FULL_RANGE / done.white_level)).round().clip(0, FULL_RANGE)
    return Photo(pixels, "PNG", photo.metadata)


EXTRAS: dict[str, Extra] = {
    "uncertainty": lambda photo, done: Photo(uncertainty_map(done.uncertainty[0])),
    "compare": _before_and_after,
}
