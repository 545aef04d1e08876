"""What Pillow's plugins do not tell about HEIC and AVIF, which share a container."""

import io
import struct
from functools import cache

import numpy as np
from PIL import Image

from udbm_plugin.data.metadata import Chunk

_BRANDS = (b"avif", b"avis", b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_LIKE_SRGB = {1, 2}, {1, 2, 6, 13}  # H.273's primaries and transfer curves that viewers show as sRGB


def is_container(data: bytes) -> bool:
    return data[4:8] == b"ftyp"


def is_photo(start: bytes) -> bool:
    """By the first 12 bytes. Videos use the same container."""
    return is_container(start) and start[8:12] in _BRANDS


@cache
def formats() -> tuple[str, ...]:
    import pi_heif

    pi_heif.register_heif_opener()
    return "AVIF", "HEIF"


def _property(data: bytes, name: bytes) -> bytes:
    """The start of the first image's box of that name."""
    start = data.find(b"ipco") - 4
    boxes = data[start : start + int.from_bytes(data[start : start + 4], "big")]
    return boxes.partition(name)[2][:8]


def bits(image: Image.Image, data: bytes) -> int:
    if image.format == "HEIF":
        return image.info["bit_depth"]
    flags = _property(data, b"av1C")[2]
    return 12 if flags & 0x20 else 10 if flags & 0x40 else 8


def deep_pixels(data: bytes) -> np.ndarray:
    """Of a HEIC, upright, with the values as they are stored."""
    import pi_heif

    return np.array(pi_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False))


def colour_chunks(image: Image.Image, data: bytes) -> list[Chunk]:
    """A colour space other than sRGB that is named by its codes and not by a profile, as PNG's cICP chunk."""
    if not is_container(data) or image.info.get("icc_profile") or not (codes := _property(data, b"colrnclx")):
        return []
    primaries, transfer = struct.unpack_from(">HH", codes)
    if primaries in _LIKE_SRGB[0] and transfer in _LIKE_SRGB[1]:
        return []
    return [(b"cICP", bytes([primaries, transfer, 0, 1]))]
