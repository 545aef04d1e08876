"""A photo's EXIF, ICC profile and resolution, as arguments for Pillow's `save`."""

import struct
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

TAG = ExifTags.Base
# A TIFF's tags mostly describe its own layout. These describe the photo.
TEXT_TAGS = (TAG.ImageDescription, TAG.Make, TAG.Model, TAG.DateTime, TAG.Artist, TAG.Copyright)
_HEADER = b"Exif\0\0"


def orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(TAG.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # viewers show such a photo as it is stored
        return 1


def _upright_exif(raw: bytes) -> bytes:
    """Reset the orientation and unlink the outdated thumbnail, in place: rewriting would break maker notes and text."""
    data = bytearray(raw.removeprefix(_HEADER))
    order = "<" if data[:2] == b"II" else ">"
    with suppress(struct.error):
        (start,) = struct.unpack_from(order + "I", data, 4)
        end = start + 2 + 12 * struct.unpack_from(order + "H", data, start)[0]
        for entry in range(start + 2, end, 12):
            if struct.unpack_from(order + "H", data, entry)[0] == TAG.Orientation:
                struct.pack_into(order + "HIHH", data, entry + 2, 3, 1, 1, 0)
        struct.pack_into(order + "I", data, end, 0)
    return _HEADER + data


def raw_text(exif: Image.Exif) -> dict[int, bytes]:
    """The text tags as their own bytes. Given strings, Pillow would cut them to ASCII."""
    return {tag: str(exif[tag]).encode("latin-1", "replace") for tag in TEXT_TAGS if tag in exif}


def _descriptive_tags(source: Image.Exif) -> Image.Exif:
    exif = Image.Exif()
    exif.update(raw_text(source))
    exif.update({tag: source.get_ifd(tag) for tag in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo) if tag in source})
    return exif


def read_metadata(image: Image.Image) -> dict[str, Any]:
    """For the photo once it is upright."""
    metadata = {"icc_profile": image.info["icc_profile"]} if image.info.get("icc_profile") else {}
    with suppress(TypeError):
        if all(1 < dots < 10**6 for dots in image.info.get("dpi", [0])):
            metadata["dpi"] = tuple(map(float, image.info["dpi"]))
    if image.format == "TIFF":
        if len(exif := _descriptive_tags(image.getexif())):
            metadata["exif"] = exif.tobytes()
    elif image.info.get("exif"):
        metadata["exif"] = _upright_exif(image.info["exif"])
    return metadata
