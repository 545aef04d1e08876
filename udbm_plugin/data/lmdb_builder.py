"""Packing a folder into an LMDB in BasicSR's format. The files go in as they are, without re-encoding."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import lmdb
from tqdm import tqdm

from udbm_plugin import locks
from udbm_plugin.data.images import decode, png_names
from udbm_plugin.data.lmdb_check import difference, file_stats
from udbm_plugin.data.parallel import in_order
from udbm_plugin.data.stores import (
    LMDB_FORMAT,
    META_FILE,
    ORIGIN_FILE,
    DamagedLmdbError,
    FolderStore,
    LmdbStore,
    close_lmdb,
    image_checksum,
    lmdb_key,
)
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import write_bytes, write_text

_COMMIT_BYTES = 64 << 20


def build_lmdb(folder: Path, names: list[str], target: Path) -> bool:
    """Store `names` from `folder` in `target`. Returns False if it is up to date.

    An LMDB of ours is replaced only by a complete new one, and only if the folder still has all of its files.
    """
    with locks.claimed(target):
        origin = {"format": LMDB_FORMAT, **file_stats(folder, names)}  # first, so that a later change shows
        if target.exists() and _is_current(LmdbStore(target), folder, names):
            known = LmdbStore(target).origin()
            if known and known != (now := known | origin | _packed(target)):  # the files were copied, and are the same
                write_text(target / ORIGIN_FILE, json.dumps(now))
            return False
        _build(FolderStore(folder), names, target, origin)
        return True


def _packed(path: Path) -> dict[str, int]:
    return {"packed": (path / "data.mdb").stat().st_mtime_ns}


def _is_current(store: LmdbStore, folder: Path, names: list[str]) -> bool:
    """If it is not, this refuses unless it can be built again without loss."""
    ours, stored = (store.path / ORIGIN_FILE).exists(), []
    close_lmdb(store.path)
    try:
        stored = store.listed()
        whole = store.names()
        touched = not _packed(store.path).items() <= store.origin().items()
        found = difference(store, whole, folder, names, "sample" if not ours else "all" if touched else "changed")
    except DamagedLmdbError as error:
        found = str(error).rpartition(". ")[0]
    if found is None:
        return True
    if not ours:
        raise UdbmError(
            f"{store.path} does not match {folder} ({found}), and another tool made it. Move it away first."
        )
    if lost := sorted(set(stored) - set(names)):
        raise UdbmError(
            f"{store.path} holds {len(lost):,} images that {folder} no longer has, such as {lost[0]}. "
            "If you do not need them, delete the LMDB and run this again."
        )
    print(f"Building {store.path} again: {found}.", file=sys.stderr)
    return False


def _build(store: FolderStore, names: list[str], target: Path, origin: dict[str, Any]) -> None:
    partial, replaced = (target.with_name(f".{target.name}.{state}") for state in ("partial", "replaced"))
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        lines, checksums = _fill(store, names, partial, sum(origin["sizes"]))
        write_bytes(partial / META_FILE, lmdb_key("".join(lines)))
        write_text(partial / ORIGIN_FILE, json.dumps(origin | _packed(partial) | {"checksums": checksums}))
        if target.exists():
            close_lmdb(target)
            shutil.rmtree(replaced, ignore_errors=True)
            target.rename(replaced)
        partial.rename(target)
        shutil.rmtree(replaced, ignore_errors=True)
    except (OSError, lmdb.Error) as error:
        raise UdbmError(f"Cannot write {target}: {error}. Free some space, or set io_backend.root.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _fill(store: FolderStore, names: list[str], path: Path, total_bytes: int) -> tuple[list[str], list[int]]:
    """Write the files, and return their lines for meta_info.txt and their checksums."""

    def load(name: str) -> tuple[bytes, str, int]:
        data = store.read(name)
        height, width, channels = decode(data, store.path / name).shape
        return data, f"{name} ({height},{width},{channels}) 1\n", image_checksum(name, data)

    lines: list[str] = []
    checksums: list[int] = []
    pending: list[tuple[bytes, bytes]] = []
    pending_bytes = 0
    # Each value wastes under a page, and the map is only address space until it is written.
    with lmdb.open(str(path), map_size=total_bytes + len(names) * 20_000 + (64 << 20), sync=False) as env:
        keys = [lmdb_key(os.path.splitext(name)[0]) for name in png_names(names)]
        for name, key in zip(names, keys, strict=True):
            if len(key) > env.max_key_size() or "\n" in name or "\r" in name:
                raise UdbmError(f"The name {name!r} is too long for an LMDB key, or has a line break. Rename it.")
        loaded = tqdm(in_order(load, names), store.path.name, len(names), unit="image", disable=None)
        for key, (data, line, checksum) in zip(keys, loaded, strict=True):
            lines.append(line)
            checksums.append(checksum)
            pending.append((key, data))
            pending_bytes += len(data)
            if pending_bytes > _COMMIT_BYTES or len(lines) == len(names):
                with env.begin(write=True) as transaction:
                    transaction.cursor().putmulti(pending)
                pending, pending_bytes = [], 0
        env.sync(True)
    return lines, checksums
