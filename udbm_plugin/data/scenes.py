"""Holding out a tenth of a set's scenes for validation. A scene's side depends on its name, not on a seed."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

from udbm_plugin.errors import UdbmError

Split = Literal["train", "val"]


def _stem(name: str) -> str:
    return os.path.splitext(name)[0].casefold()


def _first_number(name: str) -> str:
    """scene12_frame3.png and 0012_crop3.png are parts of the scenes scene12 and 0012."""
    return re.sub(r"(?<=\d)[^\d/][^/]*$", "", _stem(name))


def _without_last_number(name: str) -> str:
    """kitchen_003.png is a part of the scene kitchen."""
    return re.sub(r"[-_ ]*\d+$", "", _stem(name))


def _are_copies(names: Sequence[str], read: Callable[[str], bytes]) -> bool:
    """Whether the folders repeat the same files, as `udbm data synth --copies` writes them."""
    by_file = defaultdict(list)
    for name in names:
        by_file[name.rpartition("/")[2]].append(name)
    repeated = [found for found in by_file.values() if len(found) > 1]
    sample = repeated[:: 1 + len(repeated) // 8]
    return 2 * sum(map(len, repeated)) > len(names) and all(read(found[0]) == read(found[1]) for found in sample)


def scenes_of(names: Sequence[str], read: Callable[[str], bytes]) -> list[str]:
    """Each target's scene: its folder, or the coarsest part of its name that gives four scenes, or its whole name."""
    if _are_copies(names, read):
        names = [name.rpartition("/")[2] for name in names]
    folders = [name.rpartition("/")[0].casefold() for name in names]
    if len(set(folders)) > 1:
        return [folder or _stem(name) for folder, name in zip(folders, names, strict=True)]
    found = [list(map(rule, names)) for rule in (_first_number, _without_last_number)]
    even = (s for s in found if len(set(s)) >= 4 and 2 * max(Counter(s).values()) <= len(s))
    return min(even, key=lambda scenes: len(set(scenes)), default=list(map(_stem, names)))


def held_out(scenes: Sequence[str], where: object) -> set[str]:
    """One scene at least, and a third of the images at most. Within those limits, adding files moves no scene."""
    sizes = Counter(scenes)
    if len(sizes) < 2:
        raise UdbmError(f"{where} holds one scene, so none can be held out. Add more, or a validation folder.")
    draws = {scene: int.from_bytes(hashlib.sha256(os.fsencode(scene)).digest()[:4], "big") / 2**32 for scene in sizes}
    held, room = set[str](), len(scenes) / 3
    for scene in sorted(draws, key=draws.__getitem__):
        if sizes[scene] <= room and (draws[scene] < 0.1 or not held):
            held.add(scene)
            room -= sizes[scene]
    return held or {min(sorted(sizes), key=sizes.__getitem__)}
