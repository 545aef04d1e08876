"""Where images are kept: a folder or an LMDB. Both list the same names and give the same bytes."""

import json
import os
import re
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from udbm_plugin.data.images import is_hidden, list_images, read_file
from udbm_plugin.errors import UdbmError

LMDB_FORMAT = 2
META_FILE = "meta_info.txt"
ORIGIN_FILE = "udbm.json"
_META_LINE = re.compile(r"(.+) \(\d+, ?\d+, ?\d+\) \S+\s*")


class DamagedLmdbError(UdbmError):
    pass


@dataclass(frozen=True)
class FolderStore:
    path: Path

    def names(self) -> list[str]:
        return list_images(self.path)

    def read(self, name: str) -> bytes:
        return read_file(self.path / name)

    def sizes(self, names: Iterable[str]) -> list[int]:
        found = []
        for name in names:
            with suppress(OSError):
                found.append(os.stat(f"{self.path}/{name}").st_size)
        return found


# LMDB refuses to open one file twice in a process. A read-only handle without locks also survives a fork.
_handles: dict[str, lmdb.Environment] = {}
_checksums: dict[str, np.ndarray] = {}
_opening = threading.Lock()


def close_lmdb(path: Path) -> None:
    _checksums.pop(os.path.realpath(path), None)
    if (handle := _handles.pop(os.path.realpath(path), None)) is not None:
        handle.close()


def image_checksum(name: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(lmdb_key(name)))


def lmdb_key(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


@dataclass(frozen=True)
class LmdbStore:
    """BasicSR's format: each file under its name without the extension, and a line for it in meta_info.txt."""

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(os.path.realpath(self.path)))

    def origin(self) -> dict[str, Any]:
        """What `udbm data lmdb` recorded about it. Empty for an LMDB that another tool made."""
        file = self.path / ORIGIN_FILE
        try:
            origin = json.loads(file.read_bytes()) if file.exists() else {}
            is_newer = origin.get("format", LMDB_FORMAT) > LMDB_FORMAT
        except (OSError, ValueError, AttributeError, TypeError) as error:
            raise self.damaged(f"{ORIGIN_FILE} cannot be read") from error
        if is_newer:
            raise UdbmError(f"{self.path} has format {origin['format']}. Upgrade udbm_plugin to read it.")
        return origin

    def damaged(self, cause: object) -> "DamagedLmdbError":
        return DamagedLmdbError(f"{self.path} is damaged: {cause}. Build it again with `udbm data lmdb`.")

    def names(self) -> list[str]:
        """This also checks that the files are whole: reading past the end of data.mdb would kill the process."""
        origin, names = self.origin(), self.listed()
        try:
            info, pages = self._handle().info(), self._handle().stat()
            size = (self.path / "data.mdb").stat().st_size
        except (lmdb.Error, OSError) as error:
            raise self.damaged(error) from error
        if size < (info["last_pgno"] + 1) * pages["psize"]:
            raise self.damaged("data.mdb is truncated")
        if origin and len(names) != pages["entries"]:
            raise self.damaged(f"{META_FILE} lists {len(names):,} of its {pages['entries']:,} images")
        return names

    def listed(self) -> list[str]:
        meta = self.path / META_FILE
        if not meta.is_file():
            raise self.damaged(f"{META_FILE} is missing")
        names = []
        for number, line in enumerate(meta.read_text("utf-8-sig", "surrogateescape").split("\n"), 1):
            if match := _META_LINE.fullmatch(line):
                names.append(match[1])
            elif line.strip():
                raise self.damaged(f"line {number} of {META_FILE} is not 'name.png (h,w,c) level'")
        return sorted(name for name in set(names) if not any(map(is_hidden, name.split("/"))))

    def read(self, name: str) -> bytes:
        try:
            with self._handle().begin() as transaction:
                # Files that differ only in their extension are stored under their whole names.
                data = transaction.get(lmdb_key(name)) or transaction.get(lmdb_key(os.path.splitext(name)[0]))
        except lmdb.Error as error:
            raise self.damaged(error) from error
        if data is None:
            raise self.damaged(f"it lists {name} but does not hold it")
        # A PNG checks itself when it is decoded.
        if data[:4] != b"\x89PNG" and len(known := self._checksums()):
            found = image_checksum(name, data)
            if known[min(int(known.searchsorted(found)), len(known) - 1)] != found:
                raise DamagedLmdbError(
                    f"{self.path} is damaged: {name} fails its checksum. Delete it, and build it again."
                )
        return bytes(data)

    def sizes(self, names: Iterable[str]) -> list[int]:
        """Of the files that it was built from. Empty if it does not say."""
        known = dict(zip(self.listed(), self.origin().get("sizes", ()), strict=False))
        return [known[name] for name in names if name in known]

    def _checksums(self) -> np.ndarray:
        """Sorted, in an array. A dict by name would be copied by each forked worker."""
        if (key := str(self.path)) not in _checksums:
            _checksums[key] = np.sort(np.array(self.origin().get("checksums", ()), np.int64))
        return _checksums[key]

    def _handle(self) -> lmdb.Environment:
        key = str(self.path)
        if key not in _handles:
            with _opening:
                if key not in _handles:
                    _handles[key] = lmdb.open(key, readonly=True, lock=False, readahead=False, meminit=False)
        return _handles[key]


Store = FolderStore | LmdbStore


@dataclass(frozen=True)
class Location:
    """A folder of images, perhaps narrowed by a pattern such as `*/blur`, and its LMDB if one is to be read."""

    folder: Path
    pattern: tuple[str, ...] = ()
    lmdb: Path | None = None

    @classmethod
    def parse(cls, path: Path) -> "Location":
        """Split `path` before its first part that has a `*`. A folder named *.lmdb is an LMDB."""
        cut = next((i for i, part in enumerate(path.parts) if "*" in part), len(path.parts))
        folder = Path(*path.parts[:cut])
        return cls(folder, path.parts[cut:], folder if folder.suffix == ".lmdb" else None)

    def __str__(self) -> str:
        return str((self.lmdb or self.folder).joinpath(*self.pattern))

    def exists(self) -> bool:
        """Whether the user has this data in either form."""
        return os.path.isdir(self.folder) or (self.lmdb is not None and os.path.isdir(self.lmdb))

    def require(self) -> None:
        if not self.exists():
            raise UdbmError(
                f"The folder {self.folder} does not exist. Put the data there, set data_root to where it is, "
                "or remove this entry by setting it to ~."
            )

    def open(self) -> Store:
        self.require()
        if self.lmdb is not None and self.lmdb.is_dir():
            return LmdbStore(self.lmdb)
        if self.lmdb is not None:
            raise UdbmError(f"{self.lmdb} does not exist. Build it with `udbm data lmdb`, or use the disk backend.")
        return FolderStore(self.folder)

    def select(self, names: list[str]) -> dict[str, str]:
        """The names that fit the pattern, each with the name to pair it by, which lacks the pattern's fixed text."""
        if not self.pattern:
            return {name: name for name in names}
        regex = re.compile(re.escape("/".join(self.pattern)).replace(r"\*", "([^/]*)") + "(?:/(.*))?")
        matches = ((name, regex.fullmatch(name)) for name in names)
        return {
            name: "/".join(filter(None, match.groups())) + ("" if match[regex.groups] else ".*")
            for name, match in matches
            if match
        }
