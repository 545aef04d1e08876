"""What says how to display a photo and who made it."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from PIL import ExifTags, Image, PngImagePlugin, TiffTags

TAG = ExifTags.Base
# A TIFF's tags mostly describe its own layout. These describe the photo.
TEXT_TAGS = (TAG.ImageDescription, TAG.Make, TAG.Model, TAG.DateTime, TAG.Artist, TAG.Copyright)
IPTC_RESOURCE = 0x0404  # among Photoshop's, in a JPEG
Chunk = tuple[bytes, bytes]
_HEADER = b"Exif\0\0"
_PNG_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"pHYs", b"tEXt", b"zTXt", b"iTXt")
_READ_APART = (b"XML:com.adobe.xmp\0", b"Raw profile type exif\0")
_ATTACHMENTS = {
    "HDR gain map": (b"hdr-gain-map/1.0", b"iso:ts:21496:-1", b"aux:hdrgainmap", b"ns.apple.com/HDRGainMap"),
    "motion video": (b'Semantic="MotionPhoto"', b'MicroVideo="1"', b"MotionPhoto_Data"),
    "extended XMP": (b"ns.adobe.com/xmp/extension/",),
}
# The XMP properties that point to those, and the thumbnail.
_STALE = (
    rb"(?:(?:hdrgm|HDRGainMap|G?Container):\w+|G?Camera:(?:MotionPhoto|MicroVideo)\w*"
    rb"|\w+:HasExtendedXMP|xmp:Thumbnails)"
)
_STALE_XMP = re.compile(
    rb"""\s(?:xmlns:(?:hdrgm|HDRGainMap)|%s)=(["']).*?\1|<%s(?:\s[^<>]*)?/>|<(%s)[\s>].*?(?:</\2>|\Z)"""
    % ((_STALE,) * 3),
    re.DOTALL,
)


def orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(TAG.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # viewers show such a photo as it is stored
        return 1


def _upright_exif(raw: bytes, keep_tag: bool = True) -> bytes:
    """Reset the orientation and unlink the outdated thumbnail, in place: rewriting would break maker notes and text."""
    data = bytearray(raw.removeprefix(_HEADER))
    order = "<" if data[:2] == b"II" else ">"
    with suppress(struct.error):
        (start,) = struct.unpack_from(order + "I", data, 4)
        (count,) = struct.unpack_from(order + "H", data, start)
        end = start + 2 + 12 * count
        for entry in range(start + 2, end, 12):
            if struct.unpack_from(order + "H", data, entry)[0] == TAG.Orientation:
                struct.pack_into(order + "HIHH", data, entry + 2, 3, 1, 1, 0)
                if not keep_tag:
                    data[entry:end] = data[entry + 12 : end] + bytes(12)
                    struct.pack_into(order + "H", data, start, count - 1)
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


def _upright_xmp(xmp: bytes) -> bytes:
    """Edited as text, so that all else stays as its program wrote it."""
    return re.sub(rb"""(tiff:Orientation(?:=["']|>))\d""", rb"\g<1>1", _STALE_XMP.sub(b"", xmp))


def read_metadata(image: Image.Image, turned: bool) -> dict[str, Any]:
    """Any `icc_profile`, `dpi`, `exif`, `xmp`, `comment` and `iptc`, for the photo once it is upright."""
    metadata = {key: image.info[key] for key in ("icc_profile", "comment") if image.info.get(key)}
    with suppress(TypeError):
        if all(1 < dots < 10**6 for dots in image.info.get("dpi", [0])):
            metadata["dpi"] = tuple(map(float, image.info["dpi"]))[:: -1 if turned else 1]
    iptc = image.info.get("photoshop", {}).get(IPTC_RESOURCE) if image.format in ("JPEG", "MPO") else None
    if image.format == "TIFF":
        tags = cast(Any, image).tag_v2
        if TAG.IPTCNAA in tags.tagtype:
            tags.tagtype[TAG.IPTCNAA] = TiffTags.UNDEFINED  # Photoshop declares its bytes as numbers
            iptc = tags[TAG.IPTCNAA]
        if len(exif := _descriptive_tags(image.getexif())):
            metadata["exif"] = exif.tobytes()
    elif image.info.get("exif"):
        # Pillow rewrites an AVIF's EXIF if that has an orientation.
        metadata["exif"] = _upright_exif(image.info["exif"], keep_tag=image.format != "AVIF")
    elif "Raw profile type exif" in image.info:  # as ImageMagick writes it into a PNG
        metadata["exif"] = _upright_exif(bytes.fromhex(image.info["Raw profile type exif"].split("\n", 3)[-1]))
    if xmp := image.info.get("xmp") or image.info.get("XML:com.adobe.xmp"):
        metadata["xmp"] = _upright_xmp(xmp.encode("latin-1") if isinstance(xmp, str) else bytes(xmp))
    return metadata | ({"iptc": iptc} if iptc else {})


def chunks_of(png: bytes) -> Iterator[Chunk]:
    """Without the pixels."""
    file = io.BytesIO(png)
    file.seek(8)
    with suppress(struct.error, SyntaxError):  # whatever follows the picture's end
        while (header := PngImagePlugin.ChunkStream(file).read())[0] != b"IEND":
            name, start, length = header
            if name != b"IDAT":
                yield name, png[start : start + length]
            file.seek(start + length + 4)


def png_chunks(png: bytes) -> list[Chunk]:
    """Those on colour, resolution and authorship, which Pillow would not write back."""
    return [(name, data) for name, data in chunks_of(png) if name in _PNG_CHUNKS and not data.startswith(_READ_APART)]


def attachments(image: Image.Image, data: bytes) -> tuple[str, ...]:
    """What a phone has added to the picture, and a result cannot keep."""
    if image.format not in ("JPEG", "MPO", "HEIF", "AVIF"):
        return ()
    found = {name for name, marks in _ATTACHMENTS.items() if any(mark in data for mark in marks)}
    found |= {"HDR gain map"} if data[4:8] == b"ftyp" and b"tmap" in data[:64] else set()
    return tuple(sorted(found | ({"depth map"} if image.info.get("depth_images") else set())))
