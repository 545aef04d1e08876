"""Reading people's photos, with what restoring must keep: depth, grey, alpha and the metadata."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from udbm_plugin.data import heif
from udbm_plugin.data.metadata import TAG, attachments, orientation, png_chunks, read_metadata
from udbm_plugin.errors import UdbmError

MAX_PIXELS = 500_000_000  # the largest multi-shot cameras give 400 million
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
RAW_SUFFIXES = (".3fr", ".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw")


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray
    """Upright, H×W or H×W×C, uint8 or uint16: grey, grey and alpha, RGB or RGBA."""
    format: str = "PNG"
    metadata: dict[str, Any] = field(default_factory=dict)
    """As `read_metadata` gives it."""
    dropped: tuple[str, ...] = ()
    """What else its file held, which would not fit a restored picture."""


def _upright(pixels: np.ndarray, image: Image.Image) -> np.ndarray:
    turn = 1 if image.format == "TIFF" else orientation(image)  # both TIFF readers turn the image by themselves
    pixels = pixels.swapaxes(0, 1) if turn in (5, 6, 7, 8) else pixels
    pixels = pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def _loaded_metadata(image: Image.Image) -> dict[str, Any]:
    """Loading finds a PNG's late chunks, and makes a TIFF forget its orientation."""
    turned = orientation(image) > 4
    image.load()
    return read_metadata(image, turned)


def from_pil(original: Image.Image) -> Photo:
    """Turn it upright, and bring palette, CMYK and other modes to RGB."""
    metadata, image = _loaded_metadata(original), original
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
    if pixels.dtype == np.uint16 and _tiff_tag(original, TAG.BitsPerSample) == 12:
        pixels = pixels << 4 | pixels >> 8
    if pixels.dtype == np.uint16 and _tiff_tag(original, TAG.PhotometricInterpretation) == 0:  # 0 is white
        pixels = ~pixels
    if pixels.dtype == np.uint16 and "transparency" in image.info:
        pixels = np.dstack([pixels, (pixels != image.info["transparency"]) * np.uint16(65535)])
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
    if path.suffix.lower() in RAW_SUFFIXES:  # many are TIFF files whose first page is a preview
        raise UdbmError("It is a camera's raw file. Develop it to TIFF or JPEG first.")
    try:
        with path.open("rb") as file:
            return decode_photo(file, admit)
    except OSError as error:
        raise UdbmError(f"It cannot be read: {error.strerror}.") from error


def open_photo(data: bytes) -> Image.Image:
    """With only its header read."""
    Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit is below a 200 MP phone's. `decode_photo` has ours.
    return Image.open(io.BytesIO(data), formats=heif.formats() if heif.is_container(data) else FORMATS)


def _bits(image: Image.Image, data: bytes) -> int:
    if image.format == "PNG":
        return data[24]
    return heif.bits(image, data) if heif.is_container(data) else _tiff_tag(image, TAG.BitsPerSample) or 8


def stored_bits(data: bytes) -> int:
    """Per sample, by the header. 8 for a file that cannot be read."""
    with suppress(Exception), open_photo(data) as image:
        return _bits(image, data)
    return 8


def decode_photo(file: BinaryIO, admit: Callable[[int, int], None] | None = None) -> Photo:
    try:
        start = file.read(12)
        if not (start[:2] in (b"\xff\xd8", b"\x89P", b"II", b"MM", b"RI", b"BM") or heif.is_photo(start)):
            raise Image.UnidentifiedImageError  # before a long video is read
        with open_photo(data := start + file.read()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UdbmError(f"It claims {image.width}×{image.height} pixels, over the limit of {MAX_PIXELS:,}.")
            _require_one_picture(image)
            if admit is not None:
                admit(image.height, image.width)
            require_jpeg_end(data)
            deep = _bits(image, data) > 8 and (image.mode in ("RGB", "RGBA") or heif.is_container(data))
            photo = _decode_deep(data, image) if deep else from_pil(image)
            if image.format == "WEBP":
                photo.metadata["lossless"] = b"VP8 " not in data
            elif chunks := png_chunks(data) if image.format == "PNG" else heif.colour_chunks(image, data):
                photo.metadata["chunks"] = chunks
            return replace(photo, dropped=attachments(image, data))
    except UdbmError:
        raise
    except Image.UnidentifiedImageError as error:
        raise UdbmError("It is not a readable JPEG, PNG, TIFF, WebP, BMP, HEIC or AVIF image. Convert it.") from error
    except Exception as error:  # decoders report damage as nearly any exception
        raise UdbmError(f"It is truncated or damaged ({error}). Copy it again.") from error


def _decode_deep(data: bytes, image: Image.Image) -> Photo:
    """Colour of over 8 bits, which Pillow would cut to 8."""
    import cv2

    if _tiff_tag(image, TAG.PlanarConfiguration) == 2:
        raise UdbmError("It is a 16-bit TIFF stored by plane. Save it with interleaved channels.")
    if image.format == "HEIF":
        pixels = heif.deep_pixels(data)
    elif (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise OSError("OpenCV cannot decode it")
    elif pixels.ndim == 3:
        channels = [0, 3] if image.format == "PNG" and data[25] == 4 else [2, 1, 0, 3]  # 4 is grey with alpha
        pixels = pixels[..., channels[: pixels.shape[2] if image.has_transparency_data else 3]]
    if heif.is_container(data):
        pixels = cv2.addWeighted(pixels, 65535 / (2 ** _bits(image, data) - 1), pixels, 0, 0)
    pixels = _upright(pixels, image)
    metadata = _loaded_metadata(image) if image.format == "PNG" else read_metadata(image, orientation(image) > 4)
    if _tiff_tag(image, TAG.ExtraSamples) == 1:  # the colours are multiplied by the alpha
        pixels[..., :3] = np.minimum(
            pixels[..., :3] * (np.float32(65535) / np.maximum(pixels[..., 3:], 1)) + 0.5, 65535
        )
    return Photo(pixels, image.format or "PNG", metadata)
