"""Restoring files and folder trees into an output folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from udbm_plugin.data.images import SUFFIXES, list_images
from udbm_plugin.data.parallel import helpers, in_order
from udbm_plugin.data.photos import Photo, read_photo, write_photo
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import write_text
from udbm_plugin.hardware import free_memory
from udbm_plugin.inference.restorer import Restoration, Restorer, Settings

# Photos that we cannot read. They are reported, where other clutter is passed over.
_UNSUPPORTED = (".gif", ".heic", ".heif", ".avif", ".jxl")
_MARK = ".udbm_results"

Extra = Callable[[np.ndarray, Restoration], np.ndarray]
"""Draws a further picture from a photo's pixels and its restoration."""


@dataclass(frozen=True)
class Job:
    source: Path
    result: Path

    def extra(self, name: str) -> Path:
        return self.result.with_name(f"{self.result.name}.{name}.png")


class Outcome(NamedTuple):
    job: Job
    error: str | None = None
    skipped: bool = False
    equalized: bool = False


def plan(inputs: Sequence[Path], output: Path, as_png: bool = False, extras: Sequence[str] = ()) -> list[Job]:
    """One folder's content is mirrored into `output`. With several inputs, each keeps its name there."""
    if output.exists() and not output.is_dir():
        raise UdbmError(f"{output} is a file. Give a folder for the results.")
    found: dict[str, Path] = {}
    nested = False
    for given in inputs:
        if given.is_dir():
            prefix = f"{Path(os.path.abspath(given)).name}/" if len(inputs) > 1 else ""
            names = list_images(given, SUFFIXES + _UNSUPPORTED)
            if given.resolve() in output.resolve().parents:  # earlier results are not inputs
                inside = output.resolve().relative_to(given.resolve()).as_posix() + "/"
                if any(name.startswith(inside) for name in names) and not (output / _MARK).exists():
                    raise UdbmError(f"{output} holds photos that are inputs too. Choose another output folder.")
                names, nested = [name for name in names if not name.startswith(inside)], True
            entries = {prefix + name: given / name for name in names}
        elif given.exists():
            entries = {given.name: given}
        else:
            raise UdbmError(f"{given} does not exist. Check the path.")
        for name, source in entries.items():
            if found.setdefault(name, source) != source and found[name].resolve() != source.resolve():
                raise UdbmError(
                    f"{found[name]} and {source} would both become {output / name}. Give their folders instead."
                )
    if not found:
        raise UdbmError(f"There are no JPEG, PNG, TIFF, WebP or BMP files in {', '.join(map(str, inputs))}.")
    names = [name + ".png" * (as_png and not name.lower().endswith(".png")) for name in found]
    jobs = [Job(source, output / name) for source, name in zip(found.values(), names, strict=True)]
    sources, written = {job.source.resolve() for job in jobs}, set()
    for path in (path for job in jobs for path in (job.result, *map(job.extra, extras))):
        if path.resolve() in sources:
            raise UdbmError(f"A result would overwrite the input {path}. Choose another output folder.")
        if path in written:
            raise UdbmError(f"Two pictures would be written to {path}. Rename the input of that name.")
        written.add(path)
    if nested:
        write_text(output / _MARK, "udbm restore takes the photos in this folder for its own results.\n")
    return jobs


def restore_files(
    restorer: Restorer,
    jobs: Sequence[Job],
    settings: Settings,
    extras: dict[str, Extra],
    as_png: bool = False,
    overwrite: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Iterator[Outcome]:
    """Restore each photo that lacks an output. Threads read and write while the network runs."""
    free = free_memory(restorer.device)  # now, as the reader runs while another photo takes up memory

    def admit(height: int, width: int) -> None:
        restorer.runner.require_room(height, width, settings.steps, settings.tlc, free)

    def wanted(path: Path) -> bool:
        return overwrite or not path.exists()

    def read(job: Job) -> tuple[Job, Photo] | Outcome:
        if not any(map(wanted, (job.result, *map(job.extra, extras)))):
            return Outcome(job, skipped=True)
        try:
            return job, read_photo(job.source, admit)
        except UdbmError as error:
            return Outcome(job, str(error))

    def restore(loaded: tuple[Job, Photo] | Outcome) -> tuple[Job, dict[Path, Photo], bool] | Outcome:
        if isinstance(loaded, Outcome):
            return loaded
        job, photo = loaded
        try:
            done = restorer.restore(photo.pixels, progress=progress, **asdict(settings))
        except UdbmError as error:
            return Outcome(job, str(error))
        files = {job.extra(name): Photo(draw(photo.pixels, done)) for name, draw in extras.items()}
        files[job.result] = replace(photo, pixels=done.image, format="PNG" if as_png else photo.format)
        return job, files, done.equalized[0]

    def write(restored: tuple[Job, dict[Path, Photo], bool] | Outcome) -> Outcome:
        if isinstance(restored, Outcome):
            return restored
        job, files, equalized = restored
        try:
            for path, photo in files.items():
                if wanted(path):
                    write_photo(path, photo)
        except ValueError as error:  # ours, or Pillow's about metadata that the format cannot hold
            return Outcome(job, str(error))
        return Outcome(job, equalized=equalized)

    loaded = in_order(read, jobs, helpers(restorer.device.type, 1))
    return in_order(write, map(restore, loaded), helpers(restorer.device.type, 4))
