import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from support import assert_same, load, pair_set, photo, save_options, scoring_options, train, train_options, write_pairs
from torch.utils.data import DataLoader

from udbm_plugin.cli import main
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.images import read_image, write_image
from udbm_plugin.data.stores import LmdbStore


def udbm_data(action, root, options, *more):
    return main(["data", action, "-opt", str(save_options(root, options)), *more])


def dataset(root, name, backend):
    return AiODataset({**pair_set(name), "phase": "test", "data_root": str(root), "io_backend": backend})


@pytest.fixture
def odd_files(tmp_path):
    """Inputs in every kind of file. Each shows the same picture as its target."""
    folder, clean = tmp_path / "雨 set", photo()
    (folder / "input").mkdir(parents=True)
    image, exif = Image.fromarray(clean), Image.Exif()
    exif[274] = 6
    for name in ("turned.JPG", "turned png.png"):
        image.transpose(Image.Transpose.ROTATE_90).save(folder / "input" / name, exif=exif, quality=98, subsampling=0)
    image.convert("RGBA").save(folder / "input/0001_0.8_0.2.png")
    image.save(folder / "input/0001_0.8_0.2.bmp")
    image.convert("L").save(folder / "input/grey.png")
    (folder / "input/深い.png").write_bytes(cv2.imencode(".png", clean[..., ::-1].astype(np.uint16) * 257)[1])
    write_image(folder / "input/tiny.png", clean[:5, :7])
    for name in ("turned", "turned png", "0001_0.8_0.2", "深い"):
        write_image(folder / f"target/{name}.png", clean)
    write_image(folder / "target/grey.png", np.asarray(image.convert("L").convert("RGB")))
    write_image(folder / "target/tiny.png", clean[:5, :7])
    assert udbm_data("lmdb", tmp_path, scoring_options(tmp_path, "", datasets={"test": pair_set(folder.name)})) == 0
    return folder


def test_odd_files_read_alike_from_folders_and_lmdb(odd_files):
    disk, packed = (dataset(odd_files.parent, odd_files.name, backend) for backend in ("disk", "lmdb"))
    assert len(disk) == len(packed) == 7
    for one, other in zip(disk, packed, strict=True):
        assert one["name"] == other["name"] and torch.equal(one["lq"], other["lq"]) and ".lmdb" in other["lq_path"]
        assert (one["lq"] - one["gt"]).abs().max() <= (0.03 if "JPG" in one["name"] else 0), one["name"]


def test_one_setting_switches_training_to_lmdb_with_the_same_result(odd_files, tmp_path):
    entry = pair_set(odd_files.name)
    options = train_options(tmp_path)
    options["datasets"]["train"]["tasks"] = {"odd": {key: entry[key] for key in ("dataroot_lq", "dataroot_gt")}}
    options["datasets"] = {"train": options["datasets"]["train"], "val": entry}
    from_disk = load(train(tmp_path / "disk", options))
    for side in ("input", "target"):
        shutil.rmtree(odd_files / side)
    assert_same(
        load(train(tmp_path / "lmdb", options, "io_backend=lmdb", "datasets:train:num_worker_per_gpu=1")), from_disk
    )


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_one_lmdb_serves_several_sets_and_their_workers(odd_files, start):
    sets = [dataset(odd_files.parent, odd_files.name, "lmdb") for _ in range(2)]
    expected = [found[0]["gt"] for found in sets]  # the parent has it open now
    loader = DataLoader(sets[0] + sets[1], None, sampler=[0, 7], num_workers=1, multiprocessing_context=start)
    assert_same([item["gt"] for item in loader], expected)


def test_basicsr_reads_our_lmdbs_and_we_read_its_own(tmp_path):
    from basicsr.data.paired_image_dataset import PairedImageDataset
    from basicsr.utils.lmdb_util import make_lmdb_from_imgs

    write_pairs(tmp_path / "ours", 2)
    udbm_data("lmdb", tmp_path, scoring_options(tmp_path, "", datasets={"test": pair_set("ours")}))
    roots = {"dataroot_lq": str(tmp_path / "ours/input.lmdb"), "dataroot_gt": str(tmp_path / "ours/target.lmdb")}
    stock = PairedImageDataset({**roots, "io_backend": {"type": "lmdb"}, "phase": "val", "scale": 1})
    assert torch.equal(stock[1]["lq"], dataset(tmp_path, "ours", "disk")[1]["lq"])
    (tmp_path / "theirs").mkdir()
    for side, keys in (("input", ["7_0.8_0.2", "8_1_0.04"]), ("target", ["7", "8"])):
        make_lmdb_from_imgs(
            str(tmp_path / "ours" / side), str(tmp_path / f"theirs/{side}.lmdb"), ["0.png", "1.png"], keys
        )
    found = dataset(tmp_path, "theirs", "lmdb")[1]
    assert found["name"] == "8_1_0.04.png" and torch.equal(found["gt"], stock[1]["gt"])


def test_a_rebuild_follows_the_folder_and_never_loses_images(tmp_path, capsys):
    write_pairs(tmp_path / "s", 2)
    options = scoring_options(
        tmp_path, "", datasets={"test_1": pair_set("s"), "test_2": {**pair_set("s"), "name": "t"}}
    )
    store = LmdbStore(tmp_path / "s/input.lmdb")
    assert udbm_data("lmdb", tmp_path, options) == udbm_data("lmdb", tmp_path, options) == 0
    output = capsys.readouterr().out
    assert output.count("built") == output.count("kept") == 2  # the shared folders are stored once
    (tmp_path / "s/input/2.png").write_bytes(b"broken")
    assert udbm_data("lmdb", tmp_path, options) == 1 and "2.png is truncated" in capsys.readouterr().err
    assert store.names() == ["0.png", "1.png"] and not list((tmp_path / "s").glob(".*"))
    write_pairs(tmp_path / "s", 3)
    assert udbm_data("lmdb", tmp_path, options) == 0 and len(store.names()) == 3
    (tmp_path / "s/input/0.png").unlink()
    assert udbm_data("lmdb", tmp_path, options) == 1 and store.read("0.png")


def test_lmdbs_can_live_away_from_read_only_data(data_root, tmp_path):
    backend = {"type": "lmdb", "root": str(tmp_path / "fast")}
    assert udbm_data("lmdb", tmp_path, scoring_options(data_root, "", io_backend=backend)) == 0
    assert dataset(data_root, "a", backend)[0]["lq_path"] == str(tmp_path / "fast/a/input.lmdb/0.png")


def test_check_lists_every_problem_and_leak(tmp_path, capsys):
    for seed, name in enumerate(("a", "b", "LOL/test")):
        write_pairs(tmp_path / name, 4, seed, ("low", "high") if seed == 2 else ("input", "target"))
    (tmp_path / "a/target/0.png").unlink()
    (tmp_path / "a/input/1.png").write_bytes(b"broken")
    write_image(tmp_path / "a/input/2.png", photo(width=31))
    write_image(tmp_path / "b/target/copy.jpg", read_image(tmp_path / "LOL/test/high/3.png"))
    options = train_options(tmp_path)
    lol = {"type": "AiODataset", "dataroot_lq": "LOL/test/low", "dataroot_gt": "LOL/test/high"}
    options["datasets"] = {"train": options["datasets"]["train"], "val": lol}
    assert udbm_data("check", tmp_path, options, "-o", str(tmp_path / "out")) == 1
    output = capsys.readouterr().out
    for expected in ("Problems: 3", "no target", "1.png is truncated", "31×40", "training targets: 1", "copy.jpg"):
        assert expected in output
    assert "val 4 15 8 bits, 0 to 255 0 0" in " ".join(output.split())
    assert read_image(tmp_path / "out/pairs.png").size


def test_synth_is_reproducible_and_pairs_up(data_root, tmp_path):
    def synth(name, *more):
        return main(
            ["data", "synth", str(data_root / "b/target"), "-o", str(tmp_path / name), "--degrade", "haze_rain", *more]
        )

    assert [synth("x"), synth("y"), synth("z", "--seed", "1", "--copies", "2"), synth("x")] == [0, 0, 0, 1]
    x, y, z = ([item["lq"] for item in dataset(tmp_path, name, "disk")] for name in "xyz")
    assert_same(x, y)
    assert len({image.numpy().tobytes() for image in x + z}) == 9
