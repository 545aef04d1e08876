import re
import subprocess
import sys

import compare
import prepare
import pytest
from support import REPO, photo

from udbm_plugin.config.loading import load_options
from udbm_plugin.data.images import write_image


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Every image differs from all others, so that a file's bytes tell where it came from."""
    root = tmp_path_factory.mktemp("study")
    folders = {folder: range(1) for pair in prepare.TEST_SETS.values() for folder in pair}
    folders |= {f"LOL/train/{side}": range(5) for side in ("low", "high")}
    folders |= {f"syn_rain/train/{side}": range(31, 35) for side in prepare.SIDES}
    paths = [f"{folder}/{n}.png" for folder, numbers in (folders | {"BSDS": range(8)}).items() for n in numbers]
    for seed, path in enumerate(paths):
        write_image(root / "source" / path, photo(seed))
    subprocess.run([sys.executable, prepare.__file__, root / "source", "-o", root / "data"], check=True)
    return root / "data"


def test_no_split_sees_the_images_that_it_is_scored_on(prepared):
    parts = ("tune/train", "tune/test", "final/train", "final/test")
    tuned, held_out, trained, tested = ({p.read_bytes() for p in (prepared / part).rglob("*.png")} for part in parts)
    assert tuned and held_out and tested
    assert trained == tuned | held_out and not tuned & held_out and not trained & tested


def test_every_run_has_valid_options_and_differs_from_the_others():
    for runs in compare.RUNS.values():
        options = [load_options(compare.STUDY / f"{run.file}.yml", run.settings, is_train=True) for run in runs]
        assert all(first != second for index, first in enumerate(options) for second in options[:index])


def test_the_long_run_has_the_shipped_files_networks_and_recipe():
    long = load_options(REPO / "study/long.yml", is_train=True)
    shipped = load_options(REPO / "options/udbm_fast.yml", ["train:precision=auto"], is_train=True)
    assert (long.train, long.network_g, long.network_u) == (shipped.train, shipped.network_g, shipped.network_u)


def test_a_comparison_prints_its_table_and_repeats_no_run(prepared, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(compare.RUNS, "final", [compare.Run("Fast", "fast", steps=6)])
    monkeypatch.setattr(sys, "argv", ["compare.py", "final", "--seeds=1", f"--data={prepared}", f"-o={tmp_path}"])
    with capsys.disabled():
        compare.main()
    monkeypatch.delattr(subprocess, "run")
    compare.main()
    assert re.search(r"^\| Fast \| 6( \| \d+\.\d\d){8} \|", capsys.readouterr().out, re.M)
