import io
import os
import re
import struct
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from support import GOLDEN, execute, photo

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.cli import main
from udbm_plugin.data.images import read_image
from udbm_plugin.data.photo_writing import encode_photo
from udbm_plugin.data.photos import Photo, read_photo
from udbm_plugin.inference import folders

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RGB = Image.fromarray(photo())


def write_photo(path, photo):
    path.write_bytes(encode_photo(photo))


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


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_exif_text_in_any_script_survives(restore, tmp_path, name):
    exif = Image.Exif()
    exif[315] = "José 雨".encode()
    RGB.save(tmp_path / "in" / name, exif=exif)
    assert restore() == 0 and exif[315] in (tmp_path / "out" / name).read_bytes()


@pytest.mark.parametrize("scale", [1, 257])
@pytest.mark.parametrize(
    ("stored", "layout", "expected"),
    [
        ([200, 120, 50, 0], {"photometric": "rgb", "extrasamples": ["unspecified"]}, [200, 120, 50]),
        ([200, 120, 50, 51], {"photometric": "rgb", "extrasamples": ["unassalpha"]}, [200, 120, 50, 51]),
        ([40, 24, 10, 51], {"photometric": "rgb", "extrasamples": ["assocalpha"]}, [200, 120, 50, 51]),
        ([55], {"photometric": "miniswhite"}, [200]),
    ],
)
def test_tiff_layouts_keep_their_colours_for_restoring_and_training(tmp_path, scale, stored, layout, expected):
    pixels = (np.tile(stored, (6, 7, 1)) * scale).astype(np.uint8 if scale == 1 else np.uint16)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(pixels.squeeze(), **layout)
        file.write(pixels[::2, ::2].squeeze(), subfiletype=1, **layout)  # a thumbnail is no second page
    assert (np.atleast_3d(read_photo(tmp_path / "a.tif").pixels)[0, 0] / scale).tolist() == expected
    assert read_image(tmp_path / "a.tif")[0, 0].tolist() == (expected * 3)[:3]


def test_broken_exif_is_no_obstacle_but_a_zero_filled_jpeg_is(tmp_path):
    RGB.resize((300, 300)).save(path := tmp_path / "a.jpg", exif=b"Exif\0\0nonsense")
    assert read_photo(path).pixels.shape == (300, 300, 3)
    path.write_bytes(path.read_bytes()[:-1000] + bytes(5000))
    for read in (read_photo, read_image):
        with pytest.raises(UdbmError, match="truncated"):
            read(path)


def test_a_cut_out_is_not_taken_for_a_dark_photo(model_file):
    pixels = np.zeros((60, 60, 4), np.uint8)
    pixels[:9, :9] = 180
    assert Restorer.load(model_file).restore(pixels).equalized == (False,)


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
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["good.png"]


def test_a_tree_is_mirrored_and_a_second_run_does_only_what_is_left(restore, tmp_path, capsys):
    (tmp_path / "in/trip").mkdir()
    for name in ("a.jpg", "a.png", "trip/b.png"):
        RGB.save(tmp_path / "in" / name)
    arguments, out = ("--png", "--uncertainty", "--compare"), tmp_path / "in/out"
    assert restore(*arguments, output="in/out") == 0
    assert len(list(out.rglob("*.png"))) == 9 and Image.open(out / "trip/b.png.compare.png").size == (96, 40)
    result = (out / "trip/b.png").read_bytes()
    assert (out / "a.png").read_bytes() == result != (out / "a.jpg.png").read_bytes()
    (out / "trip/b.png").unlink()
    (out / "a.png").write_bytes(b"")
    assert restore(*arguments, output="in/out") == 0 and "Restored 2 of 3" in capsys.readouterr().out
    assert (out / "trip/b.png").read_bytes() == (out / "a.png").read_bytes() == result


@pytest.mark.parametrize("what", ["input", "model", "settings"])
def test_only_a_result_of_this_input_model_and_settings_is_skipped(restore, tmp_path, capsys, what):
    RGB.save(tmp_path / "in/a.png")
    assert restore() == 0
    first = (tmp_path / "out/a.png").read_bytes()
    if what == "input":
        ImageOps.mirror(RGB).save(tmp_path / "in/a.png")
    other = {"input": [], "model": ["-m", str(GOLDEN / "format_1/model.safetensors")], "settings": ["--seed", "1"]}[
        what
    ]
    assert restore(*other) == 1 and f"differs in its {what}. --overwrite" in capsys.readouterr().err
    assert (tmp_path / "out/a.png").read_bytes() == first
    assert restore(*other, "--overwrite") == 0 and (tmp_path / "out/a.png").read_bytes() != first
    (tmp_path / "out").rename(tmp_path / "moved")
    assert restore(*other, output="moved") == 0 and "Skipped 1" in capsys.readouterr().out


def test_originals_and_edited_results_are_never_replaced(restore, tmp_path, capsys):
    (tmp_path / "in/new").mkdir()
    for name in ("original.png", "new/original.png", "new/edited.png", "new/free.png"):
        RGB.save(tmp_path / "in" / name)
    assert restore(inputs=["in/new"], output="in") == 1 and "--overwrite" not in capsys.readouterr().err
    RGB.save(tmp_path / "in/edited.png")
    assert restore("--overwrite", "--seed", "1", inputs=["in/new"], output="in") == 1
    assert "Restored 1 of 3" in capsys.readouterr().out
    assert all(np.array_equal(read_image(tmp_path / "in" / name), RGB) for name in ("original.png", "edited.png"))


def test_results_are_inputs_only_if_they_are_all_that_is_given(restore, tmp_path, capsys):
    RGB.save(tmp_path / "in/a.png")
    assert restore("--compare", output="in/A") == restore(output="in/B") == 0
    assert "Passed over 2 earlier results" in capsys.readouterr().out
    assert [path.name for path in (tmp_path / "in/B").rglob("*.png")] == ["a.png"]
    assert restore(inputs=["in/B"]) == 0 and (tmp_path / "out/a.png").exists()


def test_no_odd_name_or_link_costs_the_other_photos(restore, tmp_path, capsys):
    folder = tmp_path / "in"
    (folder / "blocked").mkdir()
    for name in ("n" * 248 + ".jpg", "a.jpg", "a.jpg.png", "blocked/b.jpg", "z.jpg"):
        RGB.save(folder / name)
    (folder / "loop.jpg").symlink_to("loop.jpg")
    (folder / "gone.jpg").symlink_to("nowhere")
    os.mkfifo(folder / "pipe.jpg")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/blocked").write_text("a file in the way")
    assert restore("--png") == 1 and capsys.readouterr().err.count("Failed: ") == 6
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"a.jpg.png", "z.jpg.png"}


def test_each_choice_about_a_dark_photo_says_how_to_override_it(restore, tmp_path, capsys):
    night = photo() // 8
    Image.fromarray(night).save(tmp_path / "in/dark.png")
    night[:5, :5] = 250
    Image.fromarray(night).save(tmp_path / "in/night.png")
    assert restore() == 0
    assert re.search(
        r"dark.png. --equalize never.*\n.*has highlights: .*night.png. --equalize always", capsys.readouterr().out
    )


def test_inputs_are_never_overwritten_and_results_never_collide(restore, tmp_path, capsys):
    (tmp_path / "other").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "in")
    for folder in ("in", "other"):
        RGB.save(tmp_path / folder / "a.png")
    assert restore("--overwrite", output="link") == 1 and "would overwrite the input" in capsys.readouterr().err
    assert restore("--overwrite", inputs=["."], output="other") == 1 and "inputs too" in capsys.readouterr().err
    assert restore(inputs=["in/a.png", "other/a.png"]) == 1 and "would both become" in capsys.readouterr().err
    assert restore(inputs=["in", "other"]) == 0 and len(list(tmp_path.glob("out/*/a.png"))) == 2


def test_the_command_imports_neither_torch_for_help_nor_basicsr_to_restore(model_file, tmp_path):
    RGB.save(tmp_path / "a.png")
    script = "import sys; sys.modules[sys.argv.pop(1)] = None; from udbm_plugin.cli import main; sys.exit(main())"
    assert "restore" in execute([sys.executable, "-c", script, "torch", "--help"])
    arguments = ["restore", tmp_path / "a.png", "-m", model_file, "-o", tmp_path / "out"]
    assert "Restored 1 of 1" in execute([sys.executable, "-c", script, "basicsr", *arguments])


def test_explicit_defaults_are_the_same_settings_and_stale_extras_go(restore, tmp_path, capsys):
    RGB.save(tmp_path / "in/a.png")
    assert (
        restore("--compare") == restore("--eta", "0", "--strength", "1") == 0 and "Skipped 1" in capsys.readouterr().out
    )
    assert restore("--seed", "3", "--overwrite") == 0 and not (tmp_path / "out/a.png.compare.png").exists()


def test_originals_in_the_output_folder_are_never_taken_for_results(restore, tmp_path, capsys):
    (tmp_path / "in/2023").mkdir()
    for name in ("in/2023/old.png", "in/b.png", "new.png"):
        RGB.save(tmp_path / name)
    assert restore(inputs=["new.png"], output="in/2023") == 0
    assert restore(output="in/2023") == 1 and "inputs too: 2023/old.png." in capsys.readouterr().err
