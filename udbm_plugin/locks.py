"""One writer for a folder, on any file system.

A lock is a hidden file beside the folder that its owner keeps touching. A killed owner's is taken over: at once on the
same machine, and on another after `LEASE` seconds without a touch.
"""

import atexit
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

from udbm_plugin.errors import UdbmError

LEASE = 30
_held: dict[Path, SoftFileLease] = {}
_inodes: dict[Path, int | None] = {}


def _lock_file(folder: Path) -> Path:
    real = Path(os.path.realpath(folder))
    return real.with_name(f".{real.name}.lock")


def claim(folder: Path) -> None:
    """Own `folder` until `release` or the end of the process. Once it is owned, this checks that it still is."""
    file = _lock_file(folder)
    inode = os.stat(folder).st_ino if os.path.exists(folder) else None
    lost = _held[file].compromise if file in _held else None
    if lost is not None and lost.reason != "refresh-failed":
        if lost.reason != "marker-missing" or inode != _inodes.get(file):
            raise UdbmError(f"Another job took {folder} over, as after a long suspension, so this one writes no more.")
        release(folder)  # someone has merely deleted the lock
    if file not in _held:
        try:
            _held[file] = _acquire(file, folder)
        except OSError as error:
            raise UdbmError(f"Cannot write in {file.parent}: {error.strerror}. Choose a writable folder.") from error
    _inodes[file] = inode


def _acquire(file: Path, folder: Path) -> SoftFileLease:
    lease = SoftFileLease(file, lease_duration=LEASE, heartbeat_interval=1, thread_local=False)
    first_seen = None
    for attempt in itertools.count():
        with suppress(Timeout):
            lease.acquire(timeout=1.5)
            break
        with suppress(FileNotFoundError), file.open("rb") as marker:  # opening it refreshes NFS's cache
            touched, owner = os.fstat(marker.fileno()).st_mtime_ns, lease.owner
            name = f"process {owner.pid} on {owner.hostname.partition('?pidns')[0]}" if owner else "another job"
            if touched != (first_seen := first_seen or touched):
                raise UdbmError(f"{folder} is in use by {name}. Wait for it or stop it, or choose another name.")
            if attempt == 1:
                print(f"{folder} is locked by {name}, which is silent. Waiting up to {LEASE} s.", file=sys.stderr)
    return lease


def release(folder: Path) -> None:
    if (lease := _held.pop(_lock_file(folder), None)) is not None:
        lease.release()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    claim(folder)
    try:
        yield
    finally:
        release(folder)


@atexit.register
def _release_all() -> None:
    while _held:
        _held.popitem()[1].release()
