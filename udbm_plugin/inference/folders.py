"""Restoring files and folder trees into an output folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from udbm_plugin.data.depth import fit_white
from udbm_plugin.data.equalize import Verdict
from udbm_plugin.data.images import FULL_RANGE, SUFFIXES, list_images
from udbm_plugin.data.parallel import helpers, in_order
from udbm_plugin.data.photo_writing import SUFFIX, encode_photo, loses_exif, other_format
from udbm_plugin.data.photos import RAW_SUFFIXES, Photo, read_photo
from udbm_plugin.errors import UdbmError, some
from udbm_plugin.inference.restorer import Restoration, Restorer, Settings
from udbm_plugin.inference.results import Origin, Results, digest
from udbm_plugin.memory import free_memory

# Photos that we cannot read. They are reported, where other clutter is passed over.
_UNSUPPORTED = (".gif", ".jxl")
_VIDEOS_AND_RAW = (".3gp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".mts", ".webm", *RAW_SUFFIXES)

Extra = Callable[[Photo, Restoration], Photo]
"""Draws a further picture from a photo and its restoration."""


@dataclass(frozen=True)
class Job:
    source: Path
    result: Path
    format: str | None = None
    """The result's, if that is not the photo's own."""
    problem: str | None = None

    def extra(self, name: str) -> Path:
        return self.result.with_name(f"{self.result.name}.{name}.png")


class Outcome(NamedTuple):
    job: Job
    error: str | None = None
    skipped: bool = False
    verdict: Verdict | None = None
    remarks: tuple[str, ...] = ()


class Plan(NamedTuple):
    jobs: list[Job]
    earlier: int
    """How many earlier results are among the inputs, and are passed over."""
    others: list[str]
    """The videos and raw files, likewise."""


def _photos_in(folder: Path, output: Path) -> tuple[list[str], int, list[str]]:
    """The names of the inputs, how many earlier results are passed over, and the videos and raw files.

    A folder of nothing but results is taken as it is, since the user must mean those.
    """
    files, results = list_images(folder, SUFFIXES + _UNSUPPORTED + _VIDEOS_AND_RAW, tolerant=True), Results()
    others = [str(folder / name) for name in files if name.lower().endswith(_VIDEOS_AND_RAW)]
    names = [name for name in files if not name.lower().endswith(_VIDEOS_AND_RAW)]
    inputs = [name for name in names if not results.origins(folder / name)] or names
    top, inner = (Path(os.path.realpath(path)) for path in (folder, output))
    if top in inner.parents:
        inside = inner.relative_to(top).as_posix() + "/"
        if own := [name for name in inputs if name.startswith(inside) and not results.lists(folder / name)]:
            raise UdbmError(f"{output} holds photos that are inputs too: {some(own, 3)}. Choose another output folder.")
        inputs = [name for name in inputs if not name.startswith(inside)]
    return inputs, len(names) - len(inputs), others


def plan(inputs: Sequence[Path], output: Path, as_png: bool = False, extras: Sequence[str] = ()) -> Plan:
    """One folder's content is mirrored into `output`. With several inputs, each keeps its name there."""
    if os.path.exists(output) and not output.is_dir():
        raise UdbmError(f"{output} is a file. Give a folder for the results.")
    found: dict[str, Path] = {}
    passed_over, others = 0, list[str]()
    for given in inputs:
        if os.path.isdir(given):
            prefix = f"{Path(os.path.abspath(given)).name}/" if len(inputs) > 1 else ""
            names, earlier, videos = _photos_in(given, output)
            others += videos
            entries, passed_over = {prefix + name: given / name for name in names}, passed_over + earlier
        elif os.path.lexists(given):
            entries = {given.name: given}
        else:
            raise UdbmError(f"{given} does not exist. Check the path.")
        for name, source in entries.items():
            if found.setdefault(name, source) != source and os.path.realpath(found[name]) != os.path.realpath(source):
                raise UdbmError(
                    f"{found[name]} and {source} would both become {output / name}. Give their folders instead."
                )
    if not found:
        only = f" Videos and raw files cannot be restored: {some(others)}." * bool(others)
        raise UdbmError(
            f"There are no JPEG, PNG, TIFF, WebP, BMP, HEIC or AVIF files in {some([*map(str, inputs)])}.{only}"
        )
    sources, taken, jobs = set(map(os.path.realpath, found.values())), set[Path](), []
    for name, source in found.items():
        kind = "PNG" if as_png else other_format(source) if os.path.isfile(source) else None
        job = Job(
            source, output / (name if not kind or name.lower().endswith(SUFFIX[kind]) else name + SUFFIX[kind]), kind
        )
        for path in (job.result, *map(job.extra, extras)):
            if os.path.realpath(path) in sources:
                job = replace(job, problem=f"A result would overwrite the input {path}. Choose another output folder.")
            elif path in taken:
                job = replace(job, problem=f"Another picture is written to {path}. Rename this input.")
            taken.add(path)
        jobs.append(job)
    if all(job.problem for job in jobs):
        raise UdbmError(jobs[0].problem)
    return Plan(jobs, passed_over, others)


class _Work(NamedTuple):
    job: Job
    origin: Origin
    photo: Photo
    files: dict[Path, Photo]
    verdict: Verdict | None = None
    remarks: tuple[str, ...] = ()


def _remarks(result: Photo, guessed: Restoration | None, photo: Photo) -> Iterator[str]:
    """What the result lacks, and how a 16-bit range was read if the user did not say."""
    if photo.dropped:
        yield f"Dropped its {' and '.join(photo.dropped)}, which would not fit the result."
    if loses_exif(result):
        yield "A 16-bit colour TIFF keeps only EXIF's text tags. --png keeps them all."
    if guessed is not None and guessed.white_level:
        yield f"Took {guessed.white_level:,} for white, as in the model's training. --white-level sets another."
    elif guessed is not None and photo.pixels.dtype == np.uint16 and (peak := int(photo.pixels.max())) < 16_384:
        yield f"Its values end at {peak:,} of 65,535. If they have fewer bits, add --white-level {fit_white(peak)}."


def _guarded(step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Whatever goes wrong with one photo becomes its outcome, and costs no other."""

    def run(work: Job | _Work | Outcome) -> Any:
        if isinstance(work, Outcome):
            return work
        try:
            return step(work)
        except Exception as error:  # decoders, encoders and file systems share no kind of error
            cause = f"{error.strerror}: {error.filename}." if isinstance(error, OSError) and error.filename else error
            return Outcome(work if isinstance(work, Job) else work.job, str(cause) or type(error).__name__)

    return run


def restore_files(
    restorer: Restorer,
    model: str,
    jobs: Sequence[Job],
    settings: Settings,
    extras: dict[str, Extra],
    every_extra: Sequence[str],
    overwrite: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Iterator[Outcome]:
    """Restore each photo that lacks this result. `model` identifies the weights.

    Threads read and write while the network runs.
    """
    free, results = free_memory(restorer.device), Results()  # now, as the reader runs beside another photo
    common = {"model": model, "settings": digest(f"({settings.identity()}, {restorer.dtype})".encode())}

    def admit(height: int, width: int) -> None:
        restorer.runner.require_room(height, width, settings.steps, settings.tlc, free)

    def read(job: Job) -> _Work | Outcome:
        if job.problem or not os.path.isfile(job.source):
            return Outcome(job, job.problem or "It is a broken link, or not a file that can be read.")
        origin = {"input": digest(job.source), **common}
        needed = [results.needs_writing(path, origin, overwrite) for path in (job.result, *map(job.extra, extras))]
        return _Work(job, origin, read_photo(job.source, admit), {}) if any(needed) else Outcome(job, skipped=True)

    def restore(work: _Work) -> _Work:
        job, photo = work.job, work.photo
        chosen = replace(settings, white_level=FULL_RANGE) if photo.format in ("HEIF", "AVIF") else settings
        done = restorer.restore(photo.pixels, progress=progress, **asdict(chosen))
        files = {job.result: replace(photo, pixels=done.image, format=job.format or photo.format)}
        files |= {job.extra(name): draw(photo, done) for name, draw in extras.items()}
        remarks = tuple(_remarks(files[job.result], None if chosen.white_level else done, photo))
        return work._replace(files=files, verdict=done.verdicts[0], remarks=remarks)

    def write(work: _Work) -> Outcome:
        for path, photo in work.files.items():
            if results.needs_writing(path, work.origin, overwrite):
                results.write(path, encode_photo(photo), work.origin)
        for path in map(work.job.extra, every_extra if overwrite else ()):
            if (origins := results.origins(path)) and work.origin not in origins:  # of the result that was replaced
                path.unlink()
        return Outcome(work.job, verdict=work.verdict, remarks=work.remarks)

    loaded = in_order(_guarded(read), jobs, helpers(restorer.device.type, 1))
    return in_order(_guarded(write), map(_guarded(restore), loaded), helpers(restorer.device.type, 4))
