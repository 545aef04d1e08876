import io
import struct
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from support import execute, photo

from udbm_plugin import Restorer
from udbm_plugin.cli import main
from udbm_plugin.data.photos import Photo, read_photo, write_photo
from udbm_plugin.inference import folders

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RGB = Image.fromarray(photo())


def exif_with(orientation):
    exif = Image.Exif()
    exif.update({274: orientation, 271: "Maker", 0x8769: {36867: "2020:01:02 03:04:05"}})
    return exif.tobytes()


@pytest.fixture
def restore(model_file, tmp_path):
    (tmp_path / "in").mkdir()

    def run(*more, inputs=("in",), output="out"):
        paths = [str(tmp_path / name) for name in inputs]
        return main(
            ["restore", *paths, "-m", str(model_file), "-o", str(tmp_path / output), "--precision", "fp32", *more]
        )

    return run


@pytest.mark.parametrize(
    ("name", "mode", "expected"),
    [
        ("a.JPG", "RGB", "RGB"),
        ("a.jpeg", "L", "L"),
        ("a.jpg", "CMYK", "RGB"),
        ("写真.PNG", "RGBA", "RGBA"),
        ("a.png", "LA", "LA"),
        ("a.png", "P", "RGB"),
        ("a.png", "1", "L"),
        ("a.Tif", "RGBA", "RGBA"),
        ("a.tiff", "CMYK", "RGB"),
        ("a.webp", "RGBA", "RGBA"),
        ("a.bmp", "P", "RGB"),
    ],
)
def test_a_photo_keeps_its_kind(restore, model_file, tmp_path, name, mode, expected):
    image = RGB.convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(photo(1)[..., 0]))
    image.save(tmp_path / "in" / name, lossless=True, quality=98)
    assert restore() == 0
    with Image.open(tmp_path / "in" / name) as source, Image.open(tmp_path / "out" / name) as result:
        assert (result.format, result.mode, result.size) == (source.format, expected, source.size)
        wanted = Restorer.load(model_file, precision="fp32")(np.asarray(source.convert(expected)))
        if result.format == "JPEG":
            Image.fromarray(wanted).save(encoded := io.BytesIO(), "JPEG", quality=95, subsampling=0)
            wanted = Image.open(encoded)
        assert np.array_equal(result, wanted)
        assert "A" not in mode or np.array_equal(result.getchannel("A"), source.getchannel("A"))


@pytest.mark.parametrize(
    ("suffix", "channels"), [(".png", 1), (".png", 2), (".png", 3), (".png", 4), (".tif", 1), (".tif", 3), (".tif", 4)]
)
def test_16_bits_stay_16_bits_through_equalisation(restore, tmp_path, capsys, suffix, channels):
    pixels = np.random.default_rng(0).integers(0, 5000, (40, 48, channels), np.uint16).squeeze()
    source, result = tmp_path / "in" / f"a{suffix}", tmp_path / "out" / f"a{suffix}"
    write_photo(
        source, Photo(pixels, "PNG" if suffix == ".png" else "TIFF", {"icc_profile": ICC, "exif": exif_with(1)})
    )
    independent = cv2.imread(str(source), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(np.atleast_3d(independent)[..., 0], np.atleast_3d(pixels)[..., 2 if channels > 2 else 0])
    assert restore() == 0 and "Equalised as low light" in capsys.readouterr().out
    restored = read_photo(result)
    assert restored.pixels.shape == pixels.shape and len(np.unique(np.atleast_3d(restored.pixels)[..., 0])) > 1000
    assert channels % 2 or np.array_equal(restored.pixels[..., -1], pixels[..., -1])
    assert restored.metadata["icc_profile"] == ICC and b"Maker" in restored.metadata["exif"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["png", "tif", "deep png", "deep tif"])
def test_every_orientation_comes_upright(tmp_path, orientation, kind):
    path, deep = tmp_path / f"a.{kind[-3:]}", np.asarray(RGB).astype(np.uint16) * 257
    if kind == "deep tif":
        tifffile.imwrite(path, deep, extratags=[(274, "H", 1, orientation)])
    elif kind == "deep png":
        write_photo(path, Photo(deep, "PNG", {"exif": exif_with(orientation)}))
    else:
        RGB.save(path, exif=exif_with(orientation))
    tagged = RGB.copy()
    tagged.info["exif"] = exif_with(orientation)
    assert np.array_equal(read_photo(path).pixels // (257 if "deep" in kind else 1), ImageOps.exif_transpose(tagged))


@pytest.mark.parametrize(
    ("name", "kind"), [("a.jpg", "JPEG"), ("a.jpg", "MPO"), ("a.webp", "WEBP"), ("a.png", "PNG"), ("a.tif", "TIFF")]
)
def test_a_phone_photo_keeps_its_profile_and_exif(restore, tmp_path, name, kind):
    frames = {"save_all": True, "append_images": [RGB.resize((8, 8))]} if kind == "MPO" else {}
    RGB.save(tmp_path / "in" / name, kind, exif=exif_with(6), icc_profile=ICC, **frames)
    assert restore() == 0
    with Image.open(tmp_path / "out" / name) as result:
        exif = result.getexif()
        assert (result.size, result.info["icc_profile"], exif.get(274, 1), exif[271]) == ((40, 48), ICC, 1, "Maker")
        assert exif.get_ifd(0x8769)[36867] == "2020:01:02 03:04:05"


def test_bad_files_are_named_and_the_rest_are_finished(restore, tmp_path, capsys, monkeypatch):
    folder, buffer = tmp_path / "in", io.BytesIO()
    RGB.resize((1, 1)).save(folder / "good.png")
    RGB.save(buffer, "JPEG")
    (folder / "cut.jpg").write_bytes(buffer.getvalue()[:-200])
    (folder / "text.png").write_text("not an image")
    (folder / "notes.txt").write_text("clutter")
    for name in ("pages.tif", "moving.webp", "moving.png", "moving.gif"):
        RGB.save(folder / name, save_all=True, append_images=[ImageOps.invert(RGB)])
    for name, side in (("giant.png", 60_000), ("large.png", 9_000)):
        data = bytearray((folder / "good.png").read_bytes())
        data[16:24] = struct.pack(">II", side, side)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
        (folder / name).write_bytes(data)
    monkeypatch.setattr(folders, "free_memory", lambda device: 10**9)
    assert restore() == 1
    errors = dict(
        line.removeprefix(f"Failed: {folder}/").split(": ", 1) for line in capsys.readouterr().err.splitlines()
    )
    assert len(errors) == 8 and "truncated" in errors["cut.jpg"] and "pages" in errors["pages.tif"]
    assert "over the limit" in errors["giant.png"] and "needs about" in errors["large.png"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["good.png"]


def test_a_tree_is_mirrored_and_a_second_run_does_only_what_is_left(restore, tmp_path, capsys):
    (tmp_path / "in/trip").mkdir()
    for name in ("a.jpg", "a.png", "trip/b.png"):
        RGB.save(tmp_path / "in" / name)
    arguments, out = ("--png", "--uncertainty", "--compare"), tmp_path / "in/out"
    assert restore(*arguments, output="in/out") == 0
    assert len(list(out.rglob("*.png"))) == 9 and Image.open(out / "trip/b.png.compare.png").size == (96, 40)
    result = (out / "trip/b.png").read_bytes()
    assert (out / "a.png.png").read_bytes() == result != (out / "a.jpg.png").read_bytes()
    (out / "trip/b.png").unlink()
    (out / "a.png.png").write_text("mine")
    assert restore(*arguments, output="in/out") == 0 and "Restored 1 of 3" in capsys.readouterr().out
    assert (out / "trip/b.png").read_bytes() == result and (out / "a.png.png").read_text() == "mine"
    assert restore(*arguments, "--overwrite", output="in/out") == 0 and (out / "a.png.png").read_bytes() == result


def test_inputs_are_never_overwritten_and_results_never_collide(restore, tmp_path, capsys):
    (tmp_path / "other").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "in")
    for folder in ("in", "other"):
        RGB.save(tmp_path / folder / "a.png")
    assert restore("--overwrite", output="link") == 1 and "would overwrite the input" in capsys.readouterr().err
    assert restore(inputs=["in/a.png", "other/a.png"]) == 1 and "would both become" in capsys.readouterr().err
    assert restore(inputs=["in", "other"]) == 0 and len(list(tmp_path.glob("out/*/a.png"))) == 2


def test_the_command_imports_neither_torch_for_help_nor_basicsr_to_restore(model_file, tmp_path):
    RGB.save(tmp_path / "a.png")
    script = "import sys; sys.modules[sys.argv.pop(1)] = None; from udbm_plugin.cli import main; sys.exit(main())"
    assert "restore" in execute([sys.executable, "-c", script, "torch", "--help"])
    arguments = ["restore", tmp_path / "a.png", "-m", model_file, "-o", tmp_path / "out"]
    assert "Restored 1 of 1" in execute([sys.executable, "-c", script, "basicsr", *arguments])
