import numpy as np
import pytest
from support import model_for, photo, train, train_options

from udbm_plugin import Restorer
from udbm_plugin.data.equalize import judge
from udbm_plugin.data.images import read_image, to_tensor, write_image


def painted(image, rows, columns, colour):
    image = image.copy()
    image[rows, columns] = colour
    return image


DIM, FLAT = photo(0, 300, 400) // 6, np.full((300, 400, 3), (33, 25, 23), np.uint8)
CASES = {
    "underexposed": (DIM, "underexposed"),
    "hot pixels": (painted(DIM, slice(None, None, 9), slice(None, None, 9), 255), "underexposed"),
    "a lit window": (painted(DIM, slice(30), slice(30), (250, 200, 90)), "has highlights"),
    "a blue sign": (painted(DIM, slice(30), slice(30), (0, 0, 240)), "has highlights"),
    "a dark product on black": (painted(0 * DIM, slice(150), slice(200), 3 * DIM[:150, :200]), "is nearly flat"),
    "one darker pixel": (painted(FLAT, 0, 0, 5), "is nearly flat"),
    "a lens cap": (np.random.default_rng(0).normal(FLAT, 4).round().astype(np.uint8), "is nearly flat"),
    "one pixel": (FLAT[:1, :1], "is nearly flat"),
    "daylight": (photo(), "bright"),
}


@pytest.mark.parametrize(("image", "verdict"), CASES.values(), ids=CASES)
def test_only_an_underexposed_scene_is_equalised(image, verdict):
    assert judge(to_tensor(image)) == verdict


def test_a_large_photo_is_judged_as_a_small_one():
    for name in ("underexposed", "a lit window", "a dark product on black"):
        image, verdict = CASES[name]
        assert judge(to_tensor(image.repeat(5, 0).repeat(5, 1))) == verdict


@pytest.mark.parametrize("others", [[], ["datasets:train:tasks:rain=~"]], ids=["mixed", "alone"])
def test_photos_like_the_equalised_training_inputs_get_validations_result(tmp_path, others):
    for seed, name in enumerate(("a", "b", "one")):
        for index in range(5):
            clean = photo(10 * seed + index)
            write_image(tmp_path / name / f"input/{index}.png", (0.4 * clean).astype(np.uint8))  # a mean of 0.2
            write_image(tmp_path / name / f"target/{index}.png", clean)
    run = train(tmp_path, train_options(tmp_path), *others, "datasets:val_b:equalize=as_trained", "val:save_img=true")
    restorer = Restorer.load(run / "models/net_g_latest.pth", "cpu", "fp32")
    for index in range(5):
        validated = read_image(run / f"visualization/b/{index}_8.png")
        assert np.array_equal(restorer(read_image(tmp_path / f"b/input/{index}.png")), validated)
        assert restorer.restore(read_image(tmp_path / f"b/target/{index}.png")).equalized == (False,)


def test_inputs_that_brightness_cannot_tell_apart_keep_the_usual_limits(data_root, tmp_path):
    same = "datasets:train:tasks:rain={dataroot_lq: a/input, dataroot_gt: a/target}"
    assert model_for(tmp_path, train_options(data_root), same).pipeline.spec.darkness is None
