import os
import subprocess
import sys
from pathlib import Path

import prepare
import pytest
from support import REPO, execute, photo

from udbm_plugin.config.loading import load_options
from udbm_plugin.data.images import write_image


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Every image differs from all others, so that a file's bytes tell where it came from."""
    root = tmp_path_factory.mktemp("study")
    folders = {folder: range(1) for pair in prepare.TEST_SETS.values() for folder in pair}
    folders |= {f"LOL/train/{side}": range(5) for side in ("low", "high")}
    folders |= {f"syn_rain/train/{side}": range(31, 35) for side in ("input", "target")}
    paths = [f"{folder}/{n}.png" for folder, numbers in (folders | {"BSDS": range(8)}).items() for n in numbers]
    for seed, path in enumerate(paths):
        write_image(root / "source" / path, photo(seed))
    subprocess.run([sys.executable, prepare.__file__, root / "source", "-o", root / "data"], check=True)
    return root / "data"


def test_training_sees_no_image_that_is_scored(prepared):
    trained, tested = ({p.read_bytes() for p in (prepared / part).rglob("*.png")} for part in ("train", "test"))
    assert len(trained) == 26 and len(tested) == 12 and not trained & tested


@pytest.mark.parametrize("path", sorted((REPO / "study").glob("*.yml")), ids=lambda path: path.stem)
def test_each_file_is_valid(path):
    assert load_options(path, is_train=path.stem != "test").name == path.stem


def test_the_script_reports_its_runs_and_repeats_none(prepared, tmp_path):
    settings = {"RECIPES": "fast", "SEEDS": "1", "DATA": str(prepared), "OUTPUT": str(tmp_path)}
    settings["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", REPO / "study/run.sh", "train:total_iter=3", "train:estimator_iter=1"]
    first, second = (execute(command, **settings) for _ in range(2))
    assert "Stage: bridge" in first and "Stage: bridge" not in second and "fast_seed1 psnr" in second
