"""People's photos, with what restoring must keep: depth, grey, alpha, the ICC profile and EXIF."""

import io
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from udbm_plugin.errors import UdbmError
from udbm_plugin.files import atomic_write

MAX_PIXELS = 500_000_000  # the largest multi-shot cameras give 400 million
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
_TAG = ExifTags.Base
# A TIFF's tags mostly describe its own layout. These describe the photo.
_TEXT_TAGS = (_TAG.ImageDescription, _TAG.Make, _TAG.Model, _TAG.DateTime, _TAG.Artist, _TAG.Copyright)
_DIRECTORIES = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray
    """Upright, H×W or H×W×C, uint8 or uint16: grey, grey and alpha, RGB or RGBA."""
    format: str = "PNG"
    metadata: dict[str, Any] = field(default_factory=dict)
    """Arguments for Pillow's `save`."""


def _metadata(image: Image.Image, is_tiff: bool) -> dict[str, Any]:
    exif = image.getexif()
    if is_tiff:
        source, exif = exif, Image.Exif()
        exif.update({tag: source[tag] for tag in _TEXT_TAGS if tag in source})
        exif.update({tag: source.get_ifd(tag) for tag in _DIRECTORIES if tag in source})
    if _TAG.Orientation in exif:
        exif[_TAG.Orientation] = 1
    metadata = {"icc_profile": image.info["icc_profile"]} if image.info.get("icc_profile") else {}
    if all(1 < dots < 10**6 for dots in image.info.get("dpi", [0])):
        metadata["dpi"] = tuple(map(float, image.info["dpi"]))
    return metadata | ({"exif": exif.tobytes()} if len(exif) else {})


def from_pil(original: Image.Image) -> Photo:
    """Turn it upright, and bring palette, CMYK and other modes to RGB."""
    image = ImageOps.exif_transpose(original)
    metadata = _metadata(original, original.format == "TIFF")
    if image.mode in ("I", "F"):
        raise UdbmError("It has 32-bit samples. Save it with 8 or 16 bits per channel.")
    if image.mode in ("CMYK", "LAB"):
        from PIL import ImageCms

        profile, srgb = metadata.pop("icc_profile", None), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
        if profile and image.mode == "CMYK":
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
            metadata["icc_profile"] = srgb.tobytes()
    if not image.mode.startswith("I;16"):
        grey = image.mode in ("1", "L", "LA", "La")
        image = image.convert(("L" if grey else "RGB") + "A" * image.has_transparency_data)
    pixels = np.asarray(image)
    return Photo(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), original.format or "PNG", metadata)


def to_pil(photo: Photo) -> Image.Image:
    image = Image.fromarray(photo.pixels)
    image.info.update(photo.metadata)
    return image


def read_photo(path: Path, admit: Callable[[int, int], None] = lambda height, width: None) -> Photo:
    """`admit` sees the size in the header, and may raise to refuse the photo before it is decoded."""
    Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit is below a 200 MP phone's. Ours is checked next.
    try:
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UdbmError(f"It claims {image.width}×{image.height} pixels, over the limit of {MAX_PIXELS:,}.")
            if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
                raise UdbmError("It is animated or has several pages. Save the one that you want as its own file.")
            admit(image.height, image.width)
            layout = str(image.tile[0].args) if image.tile else ""
            bits = getattr(image, "tag_v2", {}).get(_TAG.BitsPerSample, [8])[0]
            if image.mode in ("RGB", "RGBA") and (bits == 16 or (image.format == "PNG" and ";16" in layout)):
                return _read_deep(path, image, grey=layout.startswith("LA"))
            photo = from_pil(image)
            if image.format == "WEBP":
                photo.metadata["lossless"] = b"VP8 " not in path.read_bytes()
            return photo
    except UdbmError:
        raise
    except Image.UnidentifiedImageError as error:
        raise UdbmError("It is not a readable JPEG, PNG, TIFF, WebP or BMP image. Convert it to one.") from error
    except (FileNotFoundError, PermissionError) as error:
        raise UdbmError(f"It cannot be read: {error.strerror}.") from error
    except Exception as error:  # decoders report damage as nearly any exception
        raise UdbmError(f"It is truncated or damaged ({error}). Copy it again.") from error


def _read_deep(path: Path, image: Image.Image, grey: bool) -> Photo:
    """16-bit colour, which Pillow would cut to 8 bits."""
    import cv2

    is_tiff = image.format == "TIFF"
    orientation = image.getexif().get(_TAG.Orientation, 1)
    if is_tiff and getattr(image, "tag_v2", {}).get(_TAG.PlanarConfiguration) == 2:
        raise UdbmError("It is a 16-bit TIFF stored by plane. Save it with interleaved channels.")
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise OSError("OpenCV cannot decode it")
    pixels = pixels[..., [0, 3] if grey else [2, 1, 0, 3][: pixels.shape[2]]]
    if not is_tiff:  # OpenCV's TIFF reader turns the image by itself
        pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
        pixels = pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    return Photo(np.ascontiguousarray(pixels), image.format or "PNG", _metadata(image, is_tiff))


def write_photo(path: Path, photo: Photo) -> None:
    """Write atomically. Lossy formats get quality 95, and JPEG keeps full colour resolution."""
    kind, pixels = "JPEG" if photo.format == "MPO" else photo.format, photo.pixels
    with atomic_write(path) as file:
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
            Image.fromarray(pixels).save(file, kind, **settings.get(kind, {}), **photo.metadata)


def _write_png(file: BinaryIO, photo: Photo) -> None:
    """Pillow cannot write 16-bit colour and takes three times as long. OpenCV cannot write grey with alpha."""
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

    exif = Image.Exif()
    exif.load(photo.metadata.get("exif", b""))
    tifffile.imwrite(
        file,
        photo.pixels,
        photometric="rgb",
        extrasamples=["unassalpha"] if photo.pixels.shape[2] == 4 else None,
        iccprofile=photo.metadata.get("icc_profile"),
        resolution=photo.metadata.get("dpi"),
        extratags=[(tag, "s", 0, str(exif[tag]).encode(), True) for tag in _TEXT_TAGS if tag in exif],
        metadata=None,
    )
