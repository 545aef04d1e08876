"""Paths, and writing files so that a crash never leaves half of one."""

import glob
import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from udbm_plugin.errors import UdbmError

SHIPPED = "shipped"
_PARTIAL = ".udbm-{}.partial"


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once it is complete. `durable` also guards against a power cut."""
    partial = path.with_name(_PARTIAL.format(os.urandom(8).hex()))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, RuntimeError) as error:
        # torch.save hides a failed write behind a RuntimeError of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UdbmError(
            f"Cannot write {path}: {cause.strerror or cause}. Earlier files are untouched. "
            "Free some space or choose a writable folder, then run again."
        ) from error


def write_bytes(path: Path, data: bytes, durable: bool = True) -> None:
    with atomic_write(path, durable) as file:
        file.write(data)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    write_bytes(path, text.encode(encoding, "backslashreplace"))


def remove_partial_files(folder: Path) -> None:
    """Delete what `atomic_write` left in `folder` when its process was killed."""
    for name in glob.glob(_PARTIAL.format("*"), root_dir=folder):
        (folder / name).unlink(missing_ok=True)


def shipped_options() -> Path:
    """The folder of option files: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "options" if (package / "options").is_dir() else package.parent / "options"


def model_path(text: str | Path) -> Path:
    """`shipped` names the model that comes with the plugin, unless a file has that name."""
    if str(text) == SHIPPED and not os.path.isfile(text):
        return Path(__file__).resolve().parent / "weights" / "udbm_photos.safetensors"
    return user_path(text)


def user_path(text: str | Path) -> Path:
    """With `~` expanded. `Path.expanduser` would fail on a name such as `~data`, where there is no such user."""
    return Path(os.path.expanduser(text))


def unused(stem: Path) -> Path:
    """`stem` and the time, as a name that nothing has yet."""
    name = f"{stem.name}_{time.strftime('%Y%m%d_%H%M%S')}"
    candidates = (stem.with_name(name + f"_{number}" * (number > 1)) for number in itertools.count(1))
    return next(path for path in candidates if not os.path.lexists(path))


def archive(folder: Path) -> Path | None:
    """Rename an earlier run's folder as BasicSR does, but never onto another archive. Returns the new path.

    If the folder is a link, as to a scratch disk, the run stays there.
    """
    real = Path(os.path.realpath(folder))
    if not real.exists() or not any(real.iterdir()):
        return None
    target = real.rename(unused(real.with_name(f"{real.name}_archived")))
    real.mkdir()
    print(f"{folder} exists already, and is now {target}.", flush=True)
    return target
