"""The model that comes with the plugin, on photos that it has not seen."""

import cv2
import graphics
import numpy as np
import pytest
import torch
from skimage import data
from support import REPO, load, score, train, write_pairs

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.cli import main
from udbm_plugin.data.degradations import degrade
from udbm_plugin.data.images import read_image, write_image
from udbm_plugin.evaluation.metrics import psnr
from udbm_plugin.evaluation.pictures import shrink
from udbm_plugin.files import model_path
from udbm_plugin.hardware import has_native_bf16
from udbm_plugin.networks.checkpoint import read_checkpoint

CLAIMED = ["rain", "downpour", "snow", "haze", "dim", "noise"]
PHOTOS = [shrink(photo(), 256) for photo in (data.astronaut, data.coffee, data.chelsea)]


@pytest.fixture(scope="module", params=["fp32", "bf16"])
def restorer(request):
    if request.param == "bf16" and not has_native_bf16(torch.device("cpu")):
        pytest.skip("emulated bf16 takes minutes at these sizes")
    return Restorer.load(device="cpu", precision=request.param)


@pytest.mark.parametrize("kind", [*CLAIMED, "clean"])
def test_bf16_gives_the_same_picture(kind):
    image = degrade(shrink(PHOTOS[0], 100), kind, np.random.default_rng(0), [25])
    assert psnr(*(Restorer.load(device="cpu", precision=precision)(image) for precision in ("bf16", "fp32"))) > 40


@pytest.mark.parametrize("kind", CLAIMED)
def test_it_gains_3_db_on_what_it_claims(restorer, kind):
    inputs = [degrade(photo, kind, np.random.default_rng(seed), [25]) for seed, photo in enumerate(PHOTOS)]
    assert np.mean([psnr(restorer(lq), gt) - psnr(lq, gt) for lq, gt in zip(inputs, PHOTOS, strict=True)]) > 3


@pytest.mark.parametrize("side", [256, 250, 241])
def test_a_dark_photo_is_brightened_whatever_padding_its_size_needs(restorer, side):
    photo = PHOTOS[0][:side, :side]
    assert restorer(photo // 9).mean() > 0.7 * photo.mean()


def test_it_leaves_finished_pictures_alone(restorer):
    rng, grey = (
        np.random.default_rng(0),
        [cv2.cvtColor(page(), cv2.COLOR_GRAY2RGB) for page in (data.camera, data.page)],
    )
    night = [shrink(photo(), 300) for photo in (data.hubble_deep_field, data.rocket)]
    flat = [np.full((96, 96, 3), colour, np.uint8) for colour in (255, 200, 128, 40, 0, (135, 206, 235), (20, 30, 90))]
    drawn = [kind(rng, PHOTOS[0]) for kind in (graphics.document, graphics.screen, graphics.cutout)]
    scores = [round(psnr(restorer(picture), picture), 1) for picture in (*PHOTOS, *grey, *night, *flat, *drawn)]
    assert min(scores) > 30, scores


def test_it_is_small_and_the_default_of_restore_and_export(tmp_path):
    assert model_path("shipped").stat().st_size <= 8e6
    write_image(tmp_path / "photo.png", PHOTOS[0])
    assert main(["restore", str(tmp_path / "photo.png"), "-o", str(tmp_path / "restored")]) == 0
    assert main(["export", "-o", str(tmp_path / "model.safetensors")]) == 0
    assert np.array_equal(
        read_image(tmp_path / "restored/photo.png"), Restorer.load(tmp_path / "model.safetensors")(PHOTOS[0])
    )


def test_fine_tuning_starts_from_it_and_a_test_never_does(tmp_path):
    write_pairs(tmp_path / "train", 4)
    short = ["train:total_iter=1", "train:estimator_iter=0", "datasets:train:gt_size=16", "logger:use_tb_logger=false"]
    given = ["name=run", f"data_root={tmp_path}"]
    run = train(tmp_path, REPO / "options/udbm_finetune.yml", *given, *short, "datasets:train:num_worker_per_gpu=0")
    tuned = load(run)["params"]
    assert all((tuned[name] - weight).abs().max() < 1e-4 for name, weight in read_checkpoint("shipped").weights.items())
    with pytest.raises(UdbmError, match="no weights to score"):
        score(tmp_path, REPO / "options/udbm_own_test.yml", *given)
