"""Image files as training and scoring see them: upright RGB of 8 or 16 bits, without alpha."""

import io
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from udbm_plugin.data.heif import is_container
from udbm_plugin.data.photos import decode_photo, require_jpeg_end, stored_bits
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import write_bytes

PHONE_SUFFIXES = (".heic", ".heif", ".hif", ".avif")
SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".webp", ".bmp", *PHONE_SUFFIXES)
FULL_RANGE = 65535


def is_hidden(name: str) -> bool:
    """Dot files, and the folders that archivers and network drives add."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def list_images(folder: Path, suffixes: tuple[str, ...] = SUFFIXES, tolerant: bool = False) -> list[str]:
    """The sorted paths of the images under `folder`, relative to it and with forward slashes.

    If `tolerant`, a subfolder that cannot be listed is in the list itself, and fails when it is read.
    """

    def walk(path: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(path)
        if real in ancestors:  # a link back up the tree
            return
        if tolerant and prefix and not os.access(path, os.R_OK | os.X_OK):
            yield prefix.rstrip("/")
            return
        with os.scandir(path) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # a link may be a loop
                    if not entry.name.endswith(".lmdb"):
                        yield from walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
                elif entry.name.lower().endswith(suffixes):
                    yield prefix + entry.name

    try:
        return sorted(walk(str(folder), "", frozenset()))
    except OSError as error:
        raise UdbmError(f"Cannot list {error.filename}: {error.strerror}. Check the path and its rights.") from error


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UdbmError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from error


def _needs_pillow(data: bytes) -> bool:
    """OpenCV misreads several kinds of TIFF without an error, lacks HEIC, and does not turn AVIF."""
    return data[:2] in (b"II", b"MM") or is_container(data)


def is_deep(data: bytes) -> bool:
    """Whether a file has over 8 bits, by its header."""
    return stored_bits(data) > 8 if _needs_pillow(data) or data[:4] == b"\x89PNG" else False


def decode_deep(data: bytes, name: object) -> np.ndarray:
    """uint8 or uint16, as it is stored."""
    if _needs_pillow(data):
        try:
            pixels = np.atleast_3d(decode_photo(io.BytesIO(data)).pixels)
        except UdbmError as error:
            raise UdbmError(f"{name}: {error}") from error
        image = pixels.take([0, 1, 2] if pixels.shape[2] > 2 else [0, 0, 0], axis=2)
    else:
        try:
            require_jpeg_end(data)
            image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
        except (cv2.error, OSError):
            image = None
    if image is None or image.dtype not in (np.uint8, np.uint16):
        raise UdbmError(f"{name} is truncated, damaged or not an image. Replace or remove it.")
    return image


def to_bytes(image: np.ndarray) -> np.ndarray:
    """From uint8, uint16, or floats from 0 to 255."""
    scale = 1 / 257 if image.dtype == np.uint16 else 1
    return image if image.dtype == np.uint8 else cv2.convertScaleAbs(image, alpha=scale)


def decode(data: bytes, name: object) -> np.ndarray:
    return to_bytes(decode_deep(data, name))


def encode(image: np.ndarray, suffix: str = ".png") -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def read_image(path: Path) -> np.ndarray:
    return decode(read_file(path), path)


def write_image(path: Path, image: np.ndarray) -> None:
    write_bytes(path, encode(image, path.suffix), durable=False)


def to_array(image: Tensor) -> np.ndarray:
    """A 3×H×W tensor in [0, 1], rounded to 8 bits."""
    return (image * 255).round_().clamp_(0, 255).to(torch.uint8).permute(1, 2, 0).contiguous().cpu().numpy()


def to_unit_range(image: np.ndarray) -> np.ndarray:
    """As float32 in [0, 1], which it may be already."""
    return image if image.dtype == np.float32 else image / np.float32(np.iinfo(image.dtype).max)


def to_tensor(image: np.ndarray) -> Tensor:
    return torch.from_numpy(to_unit_range(image)).permute(2, 0, 1)


def png_names(names: list[str]) -> list[str]:
    """A distinct .png name for each name: a.jpg gives a.png, or a.jpg.png if that would clash."""
    stems = [os.path.splitext(name)[0] for name in names]
    taken = Counter(text.casefold() for name, stem in zip(names, stems, strict=True) for text in {name, stem})
    return [(stem if taken[stem.casefold()] == 1 else name) + ".png" for name, stem in zip(names, stems, strict=True)]
