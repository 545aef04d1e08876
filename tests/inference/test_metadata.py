"""Phone formats, and all that says how to display a photo and who made it."""

import io
import struct
from xml.dom import minidom

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, IptcImagePlugin, PngImagePlugin
from support import photo

from udbm_plugin.cli import main
from udbm_plugin.data.images import decode_deep
from udbm_plugin.data.metadata import chunks_of
from udbm_plugin.data.photo_writing import encode_photo
from udbm_plugin.data.photos import Photo, decode_photo, from_pil, read_photo

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
IPTC = b"\x1c\x02\x50\x00\x04Anna"
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="r"><rdf:Description xmlns:dc="d" xmlns:tiff="t"
 xmlns:Container="c" {}><dc:creator>Анна</dc:creator>{}</rdf:Description></rdf:RDF></x:xmpmeta>"""
PLAIN_XMP = XMP.format("", "").encode()
RGB = Image.fromarray(photo())


@pytest.fixture
def restore(model_file, tmp_path):
    (tmp_path / "in").mkdir()
    return lambda *more: main(
        ["restore", str(tmp_path / "in"), "-m", str(model_file), "-o", str(tmp_path / "out"), *more]
    )


def exif_with(orientation):
    exif = Image.Exif()
    exif.update({274: orientation, 315: "Anna"})
    return exif.tobytes()


def write_heic(path, pixels, **more):
    mode = ("RGBA" if pixels.shape[2] == 4 else "RGB") + ";16" * (pixels.dtype == np.uint16)
    pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes()).save(path, quality=-1, chroma=444, **more)


@pytest.mark.parametrize(
    ("name", "result", "kind"),
    [("a.HEIC", "a.HEIC.jpg", "JPEG"), ("a.avif", "a.avif", "AVIF"), ("heic.jpg", "heic.jpg", "JPEG")],
)
def test_a_phone_photo_comes_back_upright_with_its_profile_and_author(restore, tmp_path, name, result, kind):
    path, tags = tmp_path / "in" / name, {"exif": exif_with(6), "xmp": PLAIN_XMP, "icc_profile": ICC}
    RGB.save(path, quality=100, subsampling="4:4:4", **tags) if kind == "AVIF" else write_heic(path, photo(), **tags)
    for pixels in (read_photo(path).pixels, decode_deep(path.read_bytes(), path)):
        assert np.abs(pixels - np.rot90(photo(), -1).astype(int)).max() <= 3
    assert restore("--compare") == 0
    for file, size, form in ((result, (40, 48), kind), (f"{result}.compare.png", (80, 48), "PNG")):
        with Image.open(tmp_path / "out" / file) as image:
            assert (image.format, image.size, image.info["icc_profile"], image.info["xmp"]) == (
                form,
                size,
                ICC,
                PLAIN_XMP,
            )
            assert image.getexif().get(274, 1) == 1 and image.getexif()[315] == "Anna"


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_ten_bits_are_kept_in_a_png(restore, tmp_path, name):
    levels, path = 4 * photo().astype(np.uint16) + 1, tmp_path / "in" / name
    if name == "a.heic":
        write_heic(path, levels << 6, matrix_coefficients=0)
    elif cv2.haveImageWriter(name):
        cv2.imwrite(str(path), levels[..., ::-1], [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 100])
    else:
        pytest.skip("this OpenCV has no AVIF")
    assert np.abs(read_photo(path).pixels / 65535 * 1023 - levels).max() < 0.01
    assert restore() == 0 and read_photo(tmp_path / "out" / f"{name}.png").pixels.dtype == np.uint16


def test_a_heics_alpha_and_colour_codes_go_into_a_png(restore, tmp_path):
    write_heic(tmp_path / "in/alpha.heic", np.dstack([photo(), photo(1)[..., 0]]))
    write_heic(tmp_path / "in/p3.heic", photo(), color_primaries=12, transfer_characteristics=13)
    assert restore() == 0
    assert np.array_equal(read_photo(tmp_path / "out/alpha.heic.png").pixels[..., 3], photo(1)[..., 0])
    assert dict(chunks_of((tmp_path / "out/p3.heic.png").read_bytes()))[b"cICP"] == bytes([12, 13, 0, 1])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_every_kind_of_png_keeps_its_pixels_and_chunks(channels, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (5, 7, channels), dtype).squeeze()
    chunks = [(b"gAMA", struct.pack(">I", 62500)), (b"cHRM", bytes(range(32))), (b"tEXt", b"Author\0Anna")]
    chunks += [(b"pHYs", struct.pack(">IIB", 1, 2, 0)), (b"cICP", bytes([9, 16, 0, 1]))]
    metadata = {"icc_profile": ICC, "xmp": PLAIN_XMP, "exif": exif_with(1), "chunks": chunks}
    again = decode_photo(io.BytesIO(encode_photo(Photo(pixels, "PNG", metadata))))
    assert np.array_equal(again.pixels, pixels) and again.pixels.dtype == dtype and again.metadata == metadata


def test_a_pngs_gamma_and_transparent_level_reach_both_pictures(restore, tmp_path):
    info, grey = PngImagePlugin.PngInfo(), photo()[..., 0].astype(np.uint16) * 257
    info.add(b"gAMA", struct.pack(">I", 62500))
    Image.fromarray(grey).save(tmp_path / "in/a.png", pnginfo=info, transparency=int(grey[0, 0]), dpi=(100, 200))
    assert restore("--compare") == 0
    for name in ("a.png", "a.png.compare.png"):
        assert np.array_equal(read_photo(tmp_path / "out" / name).pixels[:, :48, 1] == 0, grey == grey[0, 0])
        with Image.open(tmp_path / "out" / name) as image:
            assert image.info["gamma"] == 0.625 and image.info["dpi"] == pytest.approx((100, 200), abs=0.02)


def test_a_jpeg_keeps_xmp_and_iptc_and_loses_its_gain_map_with_a_word(restore, tmp_path, capsys):
    hdr = 'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0" tiff:Orientation="6"'
    xmp = XMP.format(hdr, "<Container:Directory><rdf:Seq><Container:Item/></rdf:Seq></Container:Directory>").encode()
    source = Photo(
        photo(), "JPEG", {"xmp": xmp, "iptc": IPTC, "exif": exif_with(6), "dpi": (100, 200), "comment": b"hi"}
    )
    (tmp_path / "in/a.jpg").write_bytes(encode_photo(source))
    assert restore() == 0 and "a.jpg: Dropped its HDR gain map" in capsys.readouterr().out
    with Image.open(tmp_path / "out/a.jpg") as image:
        assert IptcImagePlugin.getiptcinfo(image) == {(2, 80): b"Anna"} and image.info["dpi"] == (200, 100)
        kept = minidom.parseString(image.info["xmp"]).toxml()
        assert image.info["comment"] == b"hi"
    assert "Анна" in kept and 'Orientation="1"' in kept and "hdrgm" not in kept and "Directory" not in kept


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_keeps_xmp_and_iptc(restore, tmp_path, dtype):
    tags = [(700, 1, len(PLAIN_XMP), PLAIN_XMP, True), (33723, 7, len(IPTC), IPTC, True)]
    tifffile.imwrite(tmp_path / "in/a.tif", photo().astype(dtype), extratags=tags)
    assert restore() == 0
    with tifffile.TiffFile(tmp_path / "out/a.tif") as file:
        assert (file.pages[0].tags[700].value, file.pages[0].tags[33723].value) == (PLAIN_XMP, IPTC)


def test_videos_and_raw_files_are_named(restore, tmp_path, capsys):
    for name in ("IMG_1.MOV", "IMG_1.CR3", "notes.txt"):
        (tmp_path / "in" / name).write_bytes(b"x")
    assert restore() == 1 and "IMG_1.MOV" in capsys.readouterr().err
    RGB.save(tmp_path / "in/IMG_1.jpg")
    assert restore() == 0
    output = capsys.readouterr().out
    assert "2 videos and raw files" in output and "IMG_1.CR3" in output and "notes" not in output


def test_an_avifs_exif_text_is_not_cut_to_ascii():
    exif, file = Image.Exif(), io.BytesIO()
    exif.update({274: 1, 315: "José".encode()})
    RGB.save(file, "AVIF", exif=exif.tobytes())
    with Image.open(file) as image:
        image.info["exif"] = exif.tobytes()  # with the orientation, as other encoders leave it
        assert "José".encode() in encode_photo(from_pil(image))
