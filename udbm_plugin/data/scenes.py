"""Holding out a tenth of a set's scenes for validation. A scene's side depends on its name, not on a seed."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from typing import Literal

from udbm_plugin.errors import UdbmError

Split = Literal["train", "val"]
_ENOUGH = 5


def _stem(name: str) -> str:
    return os.path.splitext(name)[0].casefold()


def _folder(name: str) -> str:
    """GOPR0372/47.png is a frame of the scene GOPR0372."""
    return name.split("/")[0].casefold() if "/" in name else _first_number(name)


def _first_number(name: str) -> str:
    """scene12_frame3.png and 0012_crop3.png are parts of the scenes scene12 and 0012."""
    return re.sub(r"(?<=\d)[^\d/][^/]*$", "", _stem(name))


def scenes_of(names: Sequence[str], sizes: Sequence[int]) -> list[str]:
    """Each target's scene, by the coarsest rule that gives enough of them.

    Folders that repeat the same files, as `udbm data synth --copies` writes them, are not scenes.
    """
    files = [name.rpartition("/")[2] for name in names]
    if len(sizes) == len(files) and 2 * len(set(zip(files, sizes, strict=True))) <= len(files):
        names = files
    rules: list[Callable[[str], str]] = [_folder, _first_number, _stem]
    found = [list(map(rule, names)) for rule in rules]
    return (
        found[0]
        if "/" in names[0] and len(set(found[0])) > 1
        else next((scenes for scenes in found if len(set(scenes)) >= _ENOUGH), found[-1])
    )


def held_out(scenes: Sequence[str], where: object) -> set[str]:
    """At least one scene, and at most half. Adding files moves no scene, unless one of those limits decides."""
    draws = {scene: int.from_bytes(hashlib.sha256(os.fsencode(scene)).digest()[:4], "big") / 2**32 for scene in scenes}
    if len(draws) < 2:
        raise UdbmError(f"{where} holds one scene, so none can be held out. Add more, or a validation folder.")
    count = min(max(sum(draw < 0.1 for draw in draws.values()), 1), len(draws) // 2)
    return set(sorted(draws, key=draws.__getitem__)[:count])
