"""16-bit images, which may fill only part of their range. Their white level is the value that stands for 1."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import cv2
import numpy as np

from udbm_plugin.data.images import FULL_RANGE, decode_deep, is_deep
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.stores import Location
from udbm_plugin.errors import UdbmError

_USUAL = (255, 1023, 4095, 16383, FULL_RANGE)
_SAMPLES = 48


class RangeError(UdbmError):
    """A set's white level is too low. Training on without such pairs would lose the brightest."""


def fit_white(peak: int, known: Sequence[int] = ()) -> int:
    """The lowest of a model's `known` levels that holds `peak`, or else that of 8, 10, 12, 14 or 16 bits."""
    return min([white for white in known if white >= peak] or [white for white in _USUAL if white >= peak])


def find_white(locations: Iterable[Location], known: Sequence[int] = ()) -> int | None:
    """From a sample of the files, or None if none of it has 16 bits. Bad files are reported when they are read."""
    peaks: list[int] = []
    for location in locations:
        with suppress(UdbmError):
            store = location.open()
            names = list(location.select(store.names()))
            for row in spread(len(names), _SAMPLES):
                with suppress(UdbmError):
                    if is_deep(data := store.read(names[row])):
                        peaks.append(int(decode_deep(data, names[row]).max()))
                if peaks and peaks[-1] > max([_USUAL[-2], *known]):
                    return FULL_RANGE
    return fit_white(max(peaks), known) if peaks else None


def stretch(image: np.ndarray, white: int, name: object) -> np.ndarray:
    """A 16-bit image over the whole range. No level is lost."""
    if white == FULL_RANGE:
        return image
    if (peak := int(image.max())) > white:
        raise RangeError(
            f"{name} goes up to {peak:,}, above its set's white level of {white:,}. "
            f"Set white_level: {fit_white(peak)}, or your sensor's own."
        )
    return cv2.addWeighted(image, FULL_RANGE / white, image, 0, 0)
