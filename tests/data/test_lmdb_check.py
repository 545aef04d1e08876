import os
import shutil
import subprocess
import sys

import pytest
from support import GOLDEN, pair_set, photo, save_options, scoring_options, write_pairs

from udbm_plugin import UdbmError
from udbm_plugin.cli import main
from udbm_plugin.data import lmdb_check
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.images import write_image
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.stores import LmdbStore


def arguments(action, root):
    options = scoring_options(root, "", datasets={"test": pair_set("s")}, io_backend="lmdb")
    return ["data", action, "-opt", str(save_options(root, options)), *["-o", str(root / "out")] * (action == "check")]


def dataset(root):
    return AiODataset({**pair_set("s"), "data_root": str(root), "io_backend": "lmdb"})


@pytest.fixture
def root(tmp_path):
    for index in range(6):
        for side in ("input", "target"):
            write_image(tmp_path / f"first/s/{side}/{index}.bmp", photo(index))  # all of one size in bytes
    assert main(arguments("lmdb", tmp_path / "first")) == 0
    return tmp_path / "first"


CHANGES = {
    r"only the folder has 9\.bmp": lambda folder: write_image(folder / "9.bmp", photo()),
    r"2\.bmp changed": lambda folder: write_image(folder / "2.bmp", photo(50)),
    r"3\.bmp changed": lambda folder: write_image(folder / "3.bmp", photo(3, width=50)),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_copy_is_no_change_but_an_edit_is_caught_and_rebuilt(root, tmp_path, monkeypatch, capsys, message):
    monkeypatch.setattr(lmdb_check, "_SAMPLE", 1)
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile)
    for path in copy.rglob("*.bmp"):
        os.utime(path, (1e9, 1e9))
    assert len(dataset(copy)) == 6
    CHANGES[message](copy / "s/target")
    with pytest.raises(UdbmError, match=message):
        dataset(copy)
    capsys.readouterr()
    assert main(arguments("check", copy)) == 1 and "does not match" in capsys.readouterr().out
    assert main(arguments("lmdb", copy)) == 0
    output = capsys.readouterr().out
    assert "input.lmdb: kept" in output and "target.lmdb: built" in output
    monkeypatch.delattr(lmdb_check, "read_file")  # the copy's times are now known
    assert len(dataset(copy)) == 6


DAMAGE = {
    "half of the data": lambda lmdb: os.truncate(lmdb / "data.mdb", (lmdb / "data.mdb").stat().st_size // 2),
    "empty data": lambda lmdb: os.truncate(lmdb / "data.mdb", 0),
    "no data": lambda lmdb: (lmdb / "data.mdb").unlink(),
    "half of the list": lambda lmdb: os.truncate(lmdb / "meta_info.txt", (lmdb / "meta_info.txt").stat().st_size // 2),
    "half of the record": lambda lmdb: os.truncate(lmdb / "udbm.json", 20),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_lmdb_is_named_and_rebuilt(root, damage):
    damage(root / "s/input.lmdb")
    with pytest.raises(UdbmError, match=r"input\.lmdb is damaged"):
        dataset(root)
    assert main(arguments("lmdb", root)) == 0
    assert LmdbStore(root / "s/input.lmdb").read("5.bmp") == (root / "s/input/5.bmp").read_bytes()


def test_zeros_inside_an_lmdb_are_never_read_as_an_image(root, capsys):
    data = (root / "s/input.lmdb/data.mdb").read_bytes()
    part = (root / "s/input/4.bmp").read_bytes()[1000:1500]
    (root / "s/input.lmdb/data.mdb").write_bytes(data.replace(part, bytes(500)))
    with pytest.raises(UdbmError, match=r"4\.bmp fails its checksum"):
        dataset(root)[4]
    assert main(arguments("check", root)) == 1 and "4.bmp fails" in capsys.readouterr().out
    assert main(arguments("lmdb", root)) == 0 and dataset(root)[4]["lq"].equal(dataset(root)[4]["gt"])


def test_a_fingerprint_follows_any_files_size_but_not_the_backend(tmp_path):
    write_pairs((root := tmp_path) / "s", 40)
    assert main(arguments("lmdb", root)) == 0
    packed, files = (AiODataset({**pair_set("s"), "data_root": str(root), "io_backend": b}) for b in ("lmdb", "disk"))
    before = files.source.fingerprint()
    assert packed.source.fingerprint() == before
    unsampled = min(set(range(len(files))) - set(spread(len(files), 32)))
    write_image(root / "s/target" / files.source.name(unsampled), photo(width=9))
    assert files.source.fingerprint() != before


def test_format_1_and_basicsrs_lmdbs_are_compared_too(tmp_path, capsys):
    from basicsr.utils.lmdb_util import make_lmdb_from_imgs

    write_pairs(tmp_path / "s", 1, seed=2)
    shutil.copytree(GOLDEN / "format_1/one/input.lmdb", tmp_path / "s/input.lmdb")
    (tmp_path / "s/input/0.png").write_bytes(LmdbStore(tmp_path / "s/input.lmdb").read("0.png"))
    make_lmdb_from_imgs(str(tmp_path / "s/target"), str(tmp_path / "s/target.lmdb"), ["0.png"], ["0"], compress_level=9)
    assert len(dataset(tmp_path)) == 1
    for side in ("target", "input"):
        write_image(tmp_path / f"s/{side}/0.png", photo(7))
        with pytest.raises(UdbmError, match=rf"{side}\.lmdb does not match"):
            dataset(tmp_path)
    assert main(arguments("lmdb", tmp_path)) == 1 and "another tool made it" in capsys.readouterr().err


def test_of_two_commands_at_once_one_builds(tmp_path):
    write_pairs(tmp_path / "s", 300)
    command = [sys.executable, "-m", "udbm_plugin", *arguments("lmdb", tmp_path)]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    output = "".join(job.communicate()[0] for job in jobs)
    assert output.count("input.lmdb: built") == output.count("target.lmdb: built") == 1
    assert len(dataset(tmp_path)) == 300


def test_a_synthetic_set_appears_only_when_it_is_whole(tmp_path):
    write_pairs(tmp_path / "s", 3)
    (tmp_path / "s/target/2.png").write_bytes(b"broken")
    assert main(["data", "synth", str(tmp_path / "s/target"), "-o", str(tmp_path / "out"), "--degrade", "rain"]) == 1
    assert not list((tmp_path / "out").iterdir())
