"""16-bit data, which may fill only part of its range."""

import cv2
import numpy as np
import pytest
from support import (
    assert_same,
    load,
    log_of,
    pair_set,
    photo,
    save_options,
    score,
    scoring_options,
    train,
    train_options,
)

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.cli import main
from udbm_plugin.config.loading import load_options
from udbm_plugin.data.images import decode_deep, read_image, write_image
from udbm_plugin.evaluation.scores import read_scores
from udbm_plugin.networks.checkpoint import read_checkpoint


def write_deep(root, white, suffix=".png"):
    """The same 12-bit pictures, with noise of a third of an 8-bit level."""
    for name in ("a", "b", "one"):
        for index in range(2):
            rng = np.random.default_rng(index)
            clean = 16 * photo(index).astype(int) + rng.integers(16, size=(40, 48, 3))
            for side, image in (("target", clean), ("input", clean + rng.normal(0, 5, clean.shape).round())):
                write_image(
                    root / name / side / f"{index}{suffix}",
                    (image.clip(0, 4095) * (white / 4095)).round().astype(np.uint16),
                )
    return root


def stored(path):
    return decode_deep(path.read_bytes(), path).astype(float)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    roots = {white: write_deep(tmp_path_factory.mktemp("deep"), white, ".tif") for white in (4095, 65535)}
    return {white: (root, train(root, train_options(root))) for white, root in roots.items()}


def test_12_bits_train_as_the_same_data_at_full_range_does(runs):
    assert_same(*(load(run)["params_ema"] for _, run in runs.values()), 1e-6)
    for white, (_, run) in runs.items():
        assert read_checkpoint(run / "models/net_g_latest.pth").spec.white_levels == [white]
        assert f"16-bit with white at {white:,}" in log_of(run)


def test_lmdbs_and_a_mix_with_8_bits_train_too(runs, data_root, tmp_path):
    root, run = runs[4095]
    assert main(["data", "lmdb", "-opt", str(root / "options.yml")]) == 0
    assert_same(load(train(tmp_path / "lmdb", train_options(root), "io_backend:type=lmdb")), load(run))
    mixed = train(tmp_path, train_options(root), f"datasets:train:tasks:rain:dataroot_gt={data_root}/b/target")
    assert "Skipped" not in log_of(mixed) and load(mixed)["udbm"] == load(run)["udbm"]


def test_scores_and_results_keep_the_depth_and_the_range(runs, tmp_path, capsys):
    root, run = runs[4095]
    model, rgb = run / "models/net_g_latest.pth", ["val:metrics:psnr:color=rgb", "val:save_img=true"]
    folder = score(tmp_path, scoring_options(root, model, datasets={"test": pair_set("a")}), *rgb)
    command = ["restore", str(root / "a/input"), "-m", str(model), "--precision", "fp32", "--compare", "-o"]
    assert main([*command, str(tmp_path / "out")]) == 0
    lq, gt, result = stored(root / "a/input/0.tif"), stored(root / "a/target/0.tif"), stored(tmp_path / "out/0.tif")
    (found,) = read_scores(folder / "scores.json").sets
    for scores, image in ((found.images[0].input, lq), (found.images[0].output, result)):
        assert scores["psnr"] == pytest.approx(10 * np.log10(4095**2 / np.mean((image - gt) ** 2)), abs=2e-3)
    assert np.abs(stored(folder / "visualization/a/0_scores.png") - result).max() <= 1 and 2000 < result.max() <= 4095
    assert found.recipe == {"white_level": 4095} and read_image(tmp_path / "out/0.tif.compare.png").mean() > 80
    assert main([*command, str(tmp_path / "low"), "--white-level", "1023"]) == 1
    assert "above the white level of 1,023" in capsys.readouterr().err


def test_a_photo_beyond_the_models_range_is_not_clipped(runs):
    restorer = Restorer.load(runs[4095][1] / "models/net_g_latest.pth")
    levels = [restorer.restore(photo().astype(np.uint16) * scale).white_level for scale in (1, 16, 64, 257)]
    assert levels == [4095, 4095, None, None]


def test_a_value_above_the_white_level_is_named(runs, model_file, tmp_path):
    with pytest.raises(UdbmError, match=r"above its set's white level of 1,023\. Set white_level: 4095"):
        score(tmp_path, scoring_options(runs[4095][0], model_file), "white_level=1023")
    with pytest.raises(UdbmError, match="above its set's white level"):
        train(tmp_path, train_options(runs[4095][0]), "white_level=1023")


def test_tasks_with_the_same_targets_share_a_level_that_resuming_keeps(runs, tmp_path):
    root, run = runs[4095]
    changes = ["datasets:train:tasks:rain:dataroot_gt=b/../a/target", "datasets:train:tasks:real:white_level=9000"]
    assert load_options(root / "options.yml", changes).train_set.white_levels() == [9000]
    with pytest.raises(UdbmError, match=r"white levels \[4095\], but the data now has \[9000\]"):
        train(tmp_path, train_options(root), *changes, f"path:resume_state={run}/training_states/2.state")


def test_the_data_check_shows_depth_and_range_and_a_visible_sheet(runs, tmp_path, capsys):
    root = runs[4095][0]
    options = save_options(tmp_path, scoring_options(root, "none", datasets={"test": pair_set("a")}))
    assert main(["data", "check", "-opt", str(options), "-o", str(tmp_path)]) == 0
    values = np.stack([stored(path) for path in root.glob("a/*/*.tif")])
    assert f"16 bits, {values.min():,.0f} to {values.max():,.0f}, white at 4,095" in capsys.readouterr().out
    assert cv2.absdiff(read_image(tmp_path / "pairs.png")[22:62, :48], photo()).mean() < 2
