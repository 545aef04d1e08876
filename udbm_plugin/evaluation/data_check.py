"""Checking data before GPU-weeks are spent on it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from udbm_plugin.data.images import FULL_RANGE, to_bytes
from udbm_plugin.data.parallel import in_order
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.sources import Source, SourceSpec
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation.pictures import shrink
from udbm_plugin.evaluation.published import published_counts

_THUMBNAIL = 16
_SAME = 0.995  # the correlation of thumbnails above which two targets count as one picture


@dataclass
class SetCheck:
    name: str
    training: bool
    count: int | None = None
    """None if the set is not there."""
    published: tuple[int, ...] = ()
    problems: list[str] = field(default_factory=list)
    unused_targets: int = 0
    ranges: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The lowest and the highest value in its files of 8 bits, and in those of 16."""
    white: int | None = None
    thumbnails: dict[str, np.ndarray] = field(default_factory=dict)
    examples: list[tuple[str, np.ndarray]] = field(default_factory=list)


class _Seen(NamedTuple):
    thumbnail: np.ndarray | None
    ranges: list[tuple[int, int, int]]


def _stored_range(image: np.ndarray, source: Source) -> tuple[int, int, int]:
    """The bits, and the lowest and highest value as the file has them."""
    scale = 1 if image.dtype == np.uint8 else source.white / FULL_RANGE
    return 8 * image.itemsize, round(int(image.min()) * scale), round(int(image.max()) * scale)


def _thumbnail(image: np.ndarray) -> np.ndarray:
    """A unit vector that survives re-encoding and resizing."""
    small = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA)
    values = small.astype(np.float32).ravel() - np.float32(small.mean())
    return values / max(np.linalg.norm(values), 1e-6)


def check_set(name: str, spec: SourceSpec, training: bool, absent: bool = False) -> SetCheck:
    """Pair and decode every file of a set."""
    result = SetCheck(name, training, published=published_counts(spec))
    if absent:
        return result
    try:
        source = Source(spec, strict=False)
    except UdbmError as error:
        result.problems.append(str(error))
        return result
    result.count, result.unused_targets = len(source), source.unused_targets
    result.problems += source.problems

    def inspect(index: int) -> _Seen | UdbmError:
        try:
            pair = source.read(index)
        except UdbmError as error:
            return error
        ranges = [_stored_range(image, source) for image in pair if image is not None]
        return _Seen(None if pair.gt is None else _thumbnail(pair.gt), ranges)

    shown = spread(len(source), 3)
    for index, found in enumerate(
        tqdm(in_order(inspect, range(len(source))), name, len(source), leave=False, disable=None)
    ):
        if isinstance(found, UdbmError):
            result.problems.append(str(found))
            continue
        for bits, low, high in found.ranges:
            lowest, highest = result.ranges.get(bits, (low, high))
            result.ranges[bits] = min(low, lowest), max(high, highest)
        if found.thumbnail is not None:
            result.thumbnails.setdefault(source.paths(index)[1] or "", found.thumbnail)
        if index in shown:
            captions = (f"{name}: {source.name(index)}", "target")
            images = zip(captions, source.whole(index), strict=True)
            result.examples += [(caption, to_bytes(shrink(x, 240))) for caption, x in images if x is not None]
    result.white = source.white if 16 in result.ranges else None
    result.problems = list(dict.fromkeys(result.problems))
    return result


def find_leaks(checks: list[SetCheck]) -> Iterator[tuple[str, str]]:
    """Each test target that is also a training target, or nearly so, with that training target."""
    train, test = (
        {path: vector for check in checks if check.training == side for path, vector in check.thumbnails.items()}
        for side in (True, False)
    )
    if not train:
        return
    train_paths, test_paths, matrix = list(train), list(test), np.stack(list(train.values())).T
    for first in range(0, len(test_paths), 256):
        paths = test_paths[first : first + 256]
        for path, similarity in zip(paths, np.stack([test[path] for path in paths]) @ matrix, strict=True):
            if similarity.max() > _SAME:
                yield path, train_paths[similarity.argmax()]
