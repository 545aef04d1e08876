"""Checking data before GPU-weeks are spent on it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np
from tqdm import tqdm

from udbm_plugin.data.parallel import in_order
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.sources import Source, SourceSpec
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation.pictures import shrink

# By the end of the path of a set's inputs.
PUBLISHED_COUNTS = {
    "OTS_ALPHA/haze/OTS": (313_950, 72_135),
    "SOTS/outdoor/hazy": (500,),
    "LOL/train/low": (485,),
    "LOL/test/low": (15,),
    "syn_rain/train/input": (13_712,),
    "Test100/input": (98, 100),
    "Rain100H/input": (100,),
    "Rain100L/input": (100,),
    "Test1200/input": (1_200,),
    "Test2800/input": (2_800,),
    "train/Snow100K-L/synthetic": (50_000,),
    "test/Snow100K-S/synthetic": (16_611,),
    "test/Snow100K-L/synthetic": (16_801,),
    "Deblur/train/input": (2_103,),
    "GoPro/input": (1_111,),
    "HIDE/input": (2_025,),
    "RealBlur_J/input": (980,),
    "RealBlur_R/input": (980,),
    "BSD68": (68,),
}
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
    thumbnails: dict[str, np.ndarray] = field(default_factory=dict)
    examples: list[tuple[str, np.ndarray]] = field(default_factory=list)


def _thumbnail(image: np.ndarray) -> np.ndarray:
    """A unit vector that survives re-encoding and resizing."""
    small = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA)
    values = small.astype(np.float32).ravel() - np.float32(small.mean())
    return values / max(np.linalg.norm(values), 1e-6)


def check_set(name: str, spec: SourceSpec, training: bool, absent: bool = False) -> SetCheck:
    """Pair and decode every file of a set."""
    path = spec.locations[0].folder.as_posix()
    result = SetCheck(
        name, training, published=next((n for end, n in PUBLISHED_COUNTS.items() if path.endswith(end)), ())
    )
    if absent:
        return result
    try:
        source = Source(spec, strict=False)
    except UdbmError as error:
        result.problems.append(str(error))
        return result
    result.count, result.unused_targets = len(source), source.unused_targets
    result.problems += source.problems

    def inspect(index: int) -> np.ndarray | UdbmError | None:
        try:
            gt = source.read(index).gt
        except UdbmError as error:
            return error
        return None if gt is None else _thumbnail(gt)

    shown = spread(len(source), 3)
    for index, found in enumerate(
        tqdm(in_order(inspect, range(len(source))), name, len(source), leave=False, disable=None)
    ):
        if isinstance(found, UdbmError):
            result.problems.append(str(found))
            continue
        if found is not None:
            result.thumbnails.setdefault(source.paths(index)[1] or "", found)
        if index in shown:
            captions = (f"{name}: {source.name(index)}", "target")
            images = zip(captions, source.whole(index), strict=True)
            result.examples += [(caption, shrink(image, 240)) for caption, image in images if image is not None]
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
