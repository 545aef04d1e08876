"""Whether an LMDB still holds what its folder does.

Names and sizes are compared for every file. A file whose time has changed may only have been copied, so its content
is compared.
"""

import os
from pathlib import Path
from typing import Literal

import numpy as np

from udbm_plugin.data.images import decode_deep, list_images, read_file
from udbm_plugin.data.parallel import in_order
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.stores import LmdbStore
from udbm_plugin.errors import UdbmError, some

Depth = Literal["sample", "changed", "all"]
"""Whose content to compare: some of the files whose time has changed, all of those, or every file."""
_SAMPLE = 1000  # of the newest, and as many again spread over the rest
_DECODED_SAMPLE = 30


def file_stats(folder: Path, names: list[str]) -> dict[str, list[int]]:
    try:
        stats = [os.stat(f"{folder}/{name}") for name in names]
    except OSError as error:
        raise UdbmError(f"Cannot read {error.filename}: {error.strerror}. Replace or remove it.") from error
    return {"sizes": [stat.st_size for stat in stats], "times": [stat.st_mtime_ns for stat in stats]}


def difference(store: LmdbStore, stored: list[str], folder: Path, names: list[str], depth: Depth) -> str | None:
    """How the images `names` in `folder` differ from those `stored` in the LMDB, if they do."""
    origin, now = store.origin(), file_stats(folder, names)
    # BasicSR's script encodes each image again, and lists it as a PNG.
    in_folder, in_lmdb = ({n if origin else os.path.splitext(n)[0]: n for n in side} for side in (names, stored))
    for ours, theirs, where in ((in_folder, in_lmdb, "folder"), (in_lmdb, in_folder, "LMDB")):
        if only := [name for key, name in ours.items() if key not in theirs]:
            return f"only the {where} has {some(only, 3)}"
    then = {key: origin.get(key) or [None] * len(names) for key in now}  # format 1 recorded neither
    rows = range(len(names))
    if resized := [names[row] for row in rows if then["sizes"][row] not in (None, now["sizes"][row])]:
        return f"{some(resized, 3)} changed"
    suspects = [row for row in rows if depth == "all" or then["times"][row] != now["times"][row]]
    if depth == "sample":
        count = _SAMPLE if origin else _DECODED_SAMPLE
        newest = sorted(suspects, key=now["times"].__getitem__)[-count:]
        suspects = sorted({*newest, *(suspects[index] for index in spread(len(suspects), count))})

    def differs(row: int) -> bool:
        name = names[row]
        ours, theirs = read_file(folder / name), store.read(name if origin else in_lmdb[os.path.splitext(name)[0]])
        return ours != theirs and (
            bool(origin) or not np.array_equal(decode_deep(ours, name), decode_deep(theirs, name))
        )

    changed = [names[row] for row, found in zip(suspects, in_order(differs, suspects), strict=True) if found]
    return f"{some(changed, 3)} changed" if changed else None


def require_current(store: LmdbStore, stored: list[str], folder: Path, thorough: bool) -> None:
    """Nothing is asked of an LMDB whose folder is gone or empty."""
    names = list_images(folder) if folder.is_dir() else []
    if names and (found := difference(store, stored, folder, names, "all" if thorough else "sample")):
        raise UdbmError(
            f"{store.path} does not match {folder}: {found}. Run `udbm data lmdb` again; if that keeps it, delete it "
            "first. To use the LMDB as it is, name it as the dataroot."
        )
