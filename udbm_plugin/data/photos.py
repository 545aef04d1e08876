"""People's photos, with what restoring must keep: depth, grey, alpha, the ICC profile and EXIF."""

import io
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin

from udbm_plugin.data.metadata import TAG, TEXT_TAGS, orientation, raw_text, read_metadata
from udbm_plugin.errors import UdbmError

MAX_PIXELS = 500_000_000  # the largest multi-shot cameras give 400 million
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
_RAW_SUFFIXES = (".dng", ".nef", ".cr2", ".arw", ".pef", ".srw")  # TIFF files whose first page is a preview


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray
    """Upright, H×W or H×W×C, uint8 or uint16: grey, grey and alpha, RGB or RGBA."""
    format: str = "PNG"
    metadata: dict[str, Any] = field(default_factory=dict)
    """Arguments for Pillow's `save`."""


def _upright(pixels: np.ndarray, image: Image.Image) -> np.ndarray:
    turn = 1 if image.format == "TIFF" else orientation(image)  # both TIFF readers turn the image by themselves
    pixels = pixels.swapaxes(0, 1) if turn in (5, 6, 7, 8) else pixels
    pixels = pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def from_pil(original: Image.Image) -> Photo:
    """Turn it upright, and bring palette, CMYK and other modes to RGB."""
    original.load()
    image, metadata = original, read_metadata(original)
    if image.mode in ("I", "F"):
        raise UdbmError("It has 32-bit samples. Save it with 8 or 16 bits per channel.")
    if image.mode in ("CMYK", "LAB") and (profile := metadata.pop("icc_profile", None)):
        from PIL import ImageCms

        srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
        with suppress(ImageCms.PyCMSError):  # a profile for another colour space says nothing about these pixels
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
            metadata["icc_profile"] = srgb.tobytes()
    if not image.mode.startswith("I;16"):
        grey = image.mode in ("1", "L", "LA", "La")
        image = image.convert(("L" if grey else "RGB") + "A" * image.has_transparency_data)
    pixels = _upright(np.asarray(image), original)
    if pixels.dtype == np.uint16 and _tiff_tag(original, TAG.PhotometricInterpretation) == 0:  # 0 is white
        pixels = ~pixels
    return Photo(pixels, original.format or "PNG", metadata)


def _tiff_tag(image: Image.Image, tag: int) -> Any:
    value = getattr(image, "tag_v2", {}).get(tag)
    return value[0] if isinstance(value, tuple) and value else value


def to_pil(photo: Photo) -> Image.Image:
    image = Image.fromarray(photo.pixels)
    image.info.update(photo.metadata)
    return image


def require_jpeg_end(data: bytes) -> None:
    """Decoders fill in the rest of a JPEG that runs out into zeros, as an interrupted copy does."""
    position = 2
    while data[:2] == b"\xff\xd8" and data[position : position + 1] == b"\xff":
        marker = data[position + 1 : position + 2]
        if marker == b"\xda":  # the first scan, past any thumbnail
            if data.find(b"\xff\xd9", position) < 0:
                raise OSError("it has no end marker")
            return
        position += 1 if marker == b"\xff" else 2 + int.from_bytes(data[position + 2 : position + 4], "big")


def _require_one_picture(image: Image.Image) -> None:
    previews = []
    for page in range(1 if image.format == "MPO" else min(getattr(image, "n_frames", 1), 16)):
        if image.format == "TIFF":
            image.seek(page)
        previews.append((_tiff_tag(image, TAG.NewSubfileType) or 0) & 1)
    image.seek(0)
    if previews[0] or not all(previews[1:]):
        raise UdbmError("It is animated or has several pages. Save the one that you want as its own file.")


def read_photo(path: Path, admit: Callable[[int, int], None] | None = None) -> Photo:
    """`admit` sees the size in the header, and may raise to refuse the photo before it is decoded."""
    if path.suffix.lower() in _RAW_SUFFIXES:
        raise UdbmError("It is a camera's raw file. Develop it to TIFF or JPEG first.")
    try:
        with path.open("rb") as file:
            return decode_photo(file, admit)
    except OSError as error:
        raise UdbmError(f"It cannot be read: {error.strerror}.") from error


def decode_photo(file: BinaryIO, admit: Callable[[int, int], None] | None = None) -> Photo:
    Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit is below a 200 MP phone's. Ours is checked next.
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UdbmError(f"It claims {image.width}×{image.height} pixels, over the limit of {MAX_PIXELS:,}.")
            _require_one_picture(image)
            if admit is not None:
                admit(image.height, image.width)
            file.seek(0)
            data = file.read()
            require_jpeg_end(data)
            layout = str(image.tile[0].args) if image.format == "PNG" else ""
            if image.mode in ("RGB", "RGBA") and (";16" in layout or _tiff_tag(image, TAG.BitsPerSample) == 16):
                return _decode_deep(data, image, [0, 3] if layout.startswith("LA") else [2, 1, 0, 3])
            photo = from_pil(image)
            if image.format == "WEBP":
                photo.metadata["lossless"] = b"VP8 " not in data
            return photo
    except UdbmError:
        raise
    except Image.UnidentifiedImageError as error:
        raise UdbmError("It is not a readable JPEG, PNG, TIFF, WebP or BMP image. Convert it to one.") from error
    except Exception as error:  # decoders report damage as nearly any exception
        raise UdbmError(f"It is truncated or damaged ({error}). Copy it again.") from error


def _decode_deep(data: bytes, image: Image.Image, channels: list[int]) -> Photo:
    """16-bit colour, which Pillow would cut to 8 bits."""
    import cv2

    if _tiff_tag(image, TAG.PlanarConfiguration) == 2:
        raise UdbmError("It is a 16-bit TIFF stored by plane. Save it with interleaved channels.")
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise OSError("OpenCV cannot decode it")
    pixels = _upright(pixels[..., channels[: pixels.shape[2] if image.has_transparency_data else 3]], image)
    if _tiff_tag(image, TAG.ExtraSamples) == 1:  # the colours are multiplied by the alpha
        pixels[..., :3] = np.minimum(
            pixels[..., :3] * (np.float32(65535) / np.maximum(pixels[..., 3:], 1)) + 0.5, 65535
        )
    return Photo(pixels, image.format or "PNG", read_metadata(image))


def _tiff_exif(photo: Photo) -> Image.Exif:
    exif = Image.Exif()
    exif.load(photo.metadata.get("exif", b""))
    exif.update(raw_text(exif))
    return exif


def encode_photo(photo: Photo) -> bytes:
    """Lossy formats get quality 95, and JPEG keeps full colour resolution."""
    kind, pixels = "JPEG" if photo.format == "MPO" else photo.format, photo.pixels
    with io.BytesIO() as file:
        if kind == "PNG":
            _write_png(file, photo)
        elif pixels.dtype == np.uint16 and pixels.ndim == 3:
            _write_deep_tiff(file, photo)
        elif kind == "BMP" and pixels.shape[2:] == (4,):  # Pillow's header would not mark the alpha
            import cv2

            file.write(cv2.imencode(".bmp", pixels[..., [2, 1, 0, 3]])[1].tobytes())
        else:
            settings: dict[str, dict[str, Any]] = {
                "JPEG": {"quality": 95, "subsampling": 0},
                "WEBP": {"quality": 95, "exact": True, "method": 2},
            }
            metadata = photo.metadata | ({"exif": _tiff_exif(photo)} if kind == "TIFF" else {})
            Image.fromarray(pixels).save(file, kind, **settings.get(kind, {}), **metadata)
        return file.getvalue()


def _write_png(file: BinaryIO, photo: Photo) -> None:
    """Pillow cannot write 16-bit colour and is slower. OpenCV cannot write grey with alpha."""
    pixels = np.atleast_3d(photo.pixels)
    height, width, channels = pixels.shape
    rows = pixels.astype(pixels.dtype.newbyteorder(">"), order="C").reshape(height, -1).view(np.uint8)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)  # PNG's filter 2, "up"
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    chunks = {b"IHDR": struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, colour_type, 0, 0, 0)}
    if dpi := photo.metadata.get("dpi"):
        chunks[b"pHYs"] = struct.pack(">IIB", *(round(dots / 0.0254) for dots in dpi), 1)
    if profile := photo.metadata.get("icc_profile"):
        chunks[b"iCCP"] = b"ICC Profile\0\0" + zlib.compress(profile)
    if exif := photo.metadata.get("exif"):
        chunks[b"eXIf"] = exif.removeprefix(b"Exif\0\0")
    file.write(b"\x89PNG\r\n\x1a\n")
    for name, data in {**chunks, b"IDAT": packer.compress(filtered.data) + packer.flush(), b"IEND": b""}.items():
        PngImagePlugin.putchunk(file, name, data)


def _write_deep_tiff(file: BinaryIO, photo: Photo) -> None:
    import tifffile

    exif = _tiff_exif(photo)
    tifffile.imwrite(
        file,
        photo.pixels,
        photometric="rgb",
        extrasamples=["unassalpha"] if photo.pixels.shape[2] == 4 else None,
        iccprofile=photo.metadata.get("icc_profile"),
        resolution=photo.metadata.get("dpi"),
        extratags=[(tag, "s", 0, exif[tag], True) for tag in TEXT_TAGS if tag in exif],
        metadata=None,
    )
