import make_data
import numpy as np
import pytest
from support import REPO, load, photo, train

from udbm_plugin.data.images import read_image, write_image


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for index in range(16):
        scene = np.clip(2 * photo(index, 100, 120).astype(int) - 128, 0, 255) // (4 if index < 2 else 1)
        write_image(root / "source" / f"{index:02}.png", scene.astype(np.uint8))
    make_data.prepare(root / "source", root / "data")
    return root


def test_held_out_photos_are_not_trained_on_and_dark_ones_are_never_lit(prepared):
    def scenes(folder):
        return {int(path.stem.split("_")[0]) for path in (prepared / "data").glob(f"{folder}/*")}

    assert scenes("val/*") == {5, 15} and scenes("train/*") == set(range(16)) - {5, 15}
    assert scenes("train/lit") == scenes("train/photos") - {0, 1}
    assert np.array_equal(read_image(prepared / "data/val/photos/5_0.png"), read_image(prepared / "source/05.png"))


def test_the_options_train_on_those_folders(prepared, tmp_path):
    changes = [f"data_root={prepared / 'data'}", "name=run", "train:total_iter=3", "train:estimator_iter=1"]
    run = train(tmp_path, REPO / "options/udbm_photos.yml", *changes, "network_g:width=4", "logger:use_tb_logger=false")
    assert load(run, "best")["params_ema"]["denoiser.ending.weight"].any()
