"""Writing a photo in its own format, or the nearest that holds it, with its metadata."""

import io
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from udbm_plugin.data import heif
from udbm_plugin.data.metadata import IPTC_RESOURCE, TAG, TEXT_TAGS, chunks_of, raw_text
from udbm_plugin.data.photos import Photo, open_photo

SUFFIX = {"JPEG": ".jpg", "PNG": ".png"}
_JPEG_SEGMENT = 65_000
_SETTINGS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"quality": 95, "exact": True, "method": 2},
    "AVIF": {"quality": 90, "subsampling": "4:4:4", "speed": 8},
}
_IHDR_END = 33


def other_format(path: Path) -> str | None:
    """The format of a result that cannot have its photo's own. We write no HEIC, and AVIF only in 8-bit sRGB or ICC."""
    with suppress(Exception), path.open("rb") as file:  # a bad file is reported when it is read
        if heif.is_photo(start := file.read(12)):
            with open_photo(data := start + file.read()) as image:
                if heif.bits(image, data) > 8 or heif.colour_chunks(image, data):
                    return "PNG"
                long = any(len(image.info.get(key) or b"") > _JPEG_SEGMENT for key in ("exif", "xmp"))
                return None if image.format == "AVIF" else "PNG" if long or image.has_transparency_data else "JPEG"
    return None


def loses_exif(photo: Photo) -> bool:
    deep_tiff = photo.format == "TIFF" and photo.pixels.dtype == np.uint16 and photo.pixels.ndim == 3
    return deep_tiff and not {ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo}.isdisjoint(_tiff_tags(photo))


def encode_photo(photo: Photo) -> bytes:
    kind, pixels, metadata = "JPEG" if photo.format == "MPO" else photo.format, photo.pixels, dict(photo.metadata)
    with io.BytesIO() as file:
        if kind == "PNG":
            _write_png(file, photo)
        elif pixels.dtype == np.uint16 and pixels.ndim == 3:
            _write_deep_tiff(file, photo)
        elif kind == "BMP" and pixels.shape[2:] == (4,):  # Pillow's header would not mark the alpha
            file.write(cv2.imencode(".bmp", pixels[..., [2, 1, 0, 3]])[1].tobytes())
        else:
            if kind == "TIFF":
                metadata["exif"] = _tiff_tags(photo)
            elif kind == "JPEG" and 0 < len(metadata.get("iptc", b"")) < _JPEG_SEGMENT:
                resources = _photoshop_resources(metadata["iptc"])
                metadata["extra"] = b"\xff\xed" + struct.pack(">H", len(resources) + 2) + resources
            Image.fromarray(pixels).save(file, kind, **_SETTINGS.get(kind, {}), **metadata)
        return file.getvalue()


def _photoshop_resources(iptc: bytes) -> bytes:
    return b"Photoshop 3.0\x008BIM" + struct.pack(">HHI", IPTC_RESOURCE, 0, len(iptc)) + iptc + b"\0" * (len(iptc) % 2)


def _pillow_png(pixels: np.ndarray, **metadata: Any) -> bytes:
    with io.BytesIO() as file:
        Image.fromarray(pixels).save(file, "PNG", compress_level=1, **metadata)
        return file.getvalue()


def _write_png(file: BinaryIO, photo: Photo) -> None:
    """OpenCV encodes the pixels, as Pillow is slower and lacks 16-bit colour. Pillow encodes the metadata."""
    pixels, metadata, text = np.atleast_3d(photo.pixels), photo.metadata, PngImagePlugin.PngInfo()
    if pixels.shape[2] != 2:
        png = cv2.imencode(".png", pixels if pixels.shape[2] == 1 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]])[1]
    elif pixels.dtype == np.uint8:
        png = _pillow_png(pixels)
    else:  # neither writes 16-bit grey with alpha, but its bytes are stored as those of 8-bit RGBA are
        png = _pillow_png(pixels.astype(">u2", order="C").view(np.uint8))
        png = png[:24] + b"\x10\x04" + png[26:]
    if "xmp" in metadata:
        text.add(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + metadata["xmp"])
    if iptc := metadata.get("iptc"):  # as ImageMagick and ExifTool keep it
        text.add_text("Raw profile type iptc", f"\nIPTC profile\n{len(iptc):8}\n{iptc.hex()}\n", zip=True)
    if isinstance(comment := metadata.get("comment"), bytes):  # a JPEG's
        text.add_itxt("Comment", comment.decode(errors="replace"))
    own = metadata.get("chunks", [])
    usual = {key: metadata[key] for key in ("icc_profile", "exif", "dpi") if key in metadata}
    made = list(chunks_of(_pillow_png(np.zeros((1, 1), np.uint8), pnginfo=text, **usual)))[1:]
    file.write(png[:8])
    for name, data in [(b"IHDR", bytes(png[16:29])), *made, *(c for c in own if c[0] != b"pHYs" or "dpi" not in usual)]:
        PngImagePlugin.putchunk(file, name, data)
    file.write(png[_IHDR_END:])


def _tiff_tags(photo: Photo) -> Image.Exif:
    exif = Image.Exif()
    exif.load(photo.metadata.get("exif", b""))
    exif.update(raw_text(exif))
    blocks = {TAG.XMLPacket: "xmp", TAG.IPTCNAA: "iptc"}
    exif.update({tag: photo.metadata[key] for tag, key in blocks.items() if key in photo.metadata})
    return exif


def _write_deep_tiff(file: BinaryIO, photo: Photo) -> None:
    import tifffile

    tags = _tiff_tags(photo)
    kinds = dict.fromkeys(TEXT_TAGS, 2) | {TAG.XMLPacket: 1, TAG.IPTCNAA: 7}  # TIFF's text, bytes and undefined
    tifffile.imwrite(
        file,
        photo.pixels,
        photometric="rgb",
        extrasamples=["unassalpha"] if photo.pixels.shape[2] == 4 else None,
        iccprofile=photo.metadata.get("icc_profile"),
        resolution=photo.metadata.get("dpi"),
        extratags=[(tag, kind, len(tags[tag]), tags[tag], True) for tag, kind in kinds.items() if tag in tags],
        metadata=None,
    )
