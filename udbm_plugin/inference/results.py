"""Which photos `udbm restore` wrote, and from what. Each folder of results has a hidden list, a JSON line a file.

A line is added before its file appears, and names the file's content. So a crash, an edit or a copy cannot make it
vouch for the wrong file.
"""

import hashlib
import json
import os
import threading
from contextlib import suppress
from pathlib import Path

from udbm_plugin.errors import UdbmError
from udbm_plugin.files import write_bytes

FORMAT = 1
LIST = ".udbm_results"
Origin = dict[str, str]
"""Digests of the `input`, the `model` and the `settings` that made a result."""


def digest(data: bytes | Path) -> str:
    if isinstance(data, bytes):
        return hashlib.sha256(data).hexdigest()[:32]
    total = hashlib.sha256()
    with data.open("rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()[:32]


class Results:
    def __init__(self) -> None:
        self._lists: dict[Path, dict[str, list[tuple[str, Origin]]]] = {}
        self._writing = threading.RLock()

    def _list(self, folder: Path) -> dict[str, list[tuple[str, Origin]]]:
        with self._writing:
            if folder not in self._lists:
                found = self._lists[folder] = {}
                for line in (folder / LIST).read_bytes().splitlines() if os.path.isfile(folder / LIST) else ():
                    with suppress(ValueError, KeyError, TypeError):  # cut off by a crash
                        entry = json.loads(line)
                        found.setdefault(entry["name"], []).append((entry["content"], entry["origin"]))
            return self._lists[folder]

    def lists(self, path: Path) -> bool:
        """Whether a result was ever written there."""
        return path.name in self._list(path.parent)

    def origins(self, path: Path) -> list[Origin]:
        """What this file was made from. Empty unless it is a result, as it was written."""
        with suppress(OSError):
            if (entries := self._list(path.parent).get(path.name)) and path.is_file():
                content = digest(path)
                return [origin for known, origin in entries if known == content]
        return []

    def needs_writing(self, path: Path, origin: Origin, overwrite: bool) -> bool:
        """False if `path` is that very result. Refuses to replace what is not ours, or another result unasked."""
        if not os.path.lexists(path) or (path.is_file() and not path.stat().st_size):
            return True
        origins = self.origins(path)
        if not origins:
            raise UdbmError(
                f"{path} exists, and udbm restore did not write it or it was edited since. It is never replaced: "
                "choose another output folder, or move it."
            )
        if not overwrite and origin not in origins:
            other = " and ".join(key for key in origin if origin[key] != origins[-1].get(key))
            raise UdbmError(f"{path} is an earlier result, which differs in its {other}. --overwrite replaces it.")
        return overwrite

    def write(self, path: Path, data: bytes, origin: Origin) -> None:
        entry = {"format": FORMAT, "name": path.name, "content": (content := digest(data)), "origin": origin}
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._writing, (path.parent / LIST).open("ab") as file:
            self._list(path.parent).setdefault(path.name, []).append((content, origin))
            file.write(b"\n" + json.dumps(entry).encode())  # which also ends a line that a crash cut off
            file.flush()
            os.fsync(file.fileno())
        write_bytes(path, data)
