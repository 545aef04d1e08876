import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from reference import Reference
from support import GOLDEN, decibels, execute, photo, randomize

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.inference import runner
from udbm_plugin.inference.engine import strips
from udbm_plugin.inference.tiles import run_tiled
from udbm_plugin.networks.building import call
from udbm_plugin.networks.convert import convert
from udbm_plugin.networks.pipeline import Pipeline
from udbm_plugin.networks.spec import ModelSpec

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(scope="module")
def restorer(model_file):
    return Restorer.load(model_file, "cpu", "fp32")


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    reference = Reference((8, 2), (16, 2))
    return reference, reference.save(tmp_path_factory.mktemp("authors"))


@pytest.mark.parametrize("device", DEVICES)
def test_the_converted_golden_model_gives_the_golden_images(model_file, device):
    golden = {name: torch.from_numpy(array) for name, array in np.load(GOLDEN / "expected.npz").items()}
    restorer = Restorer.load(model_file, device, "fp32")
    for steps, name in ((1, "restored_1_step"), (4, "restored_4_steps")):
        done = restorer.restore(golden["image"], noise=golden["noise"], steps=steps)
        torch.testing.assert_close(done.image, golden[name], rtol=0, atol=1e-5)
        torch.testing.assert_close(done.uncertainty, golden["uncertainty"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "least"), [("fp32", 90), ("auto", 50)])
@pytest.mark.parametrize("size", [(1, 1), (3, 70), (17, 1), (211, 90)])
def test_strips_give_the_whole_image_result_on_a_ramp(oracle, monkeypatch, device, precision, least, size):
    monkeypatch.setattr(strips, "STRIP_BYTES", {"cpu": 1, "other": 1})
    torch.manual_seed(0)
    image = torch.linspace(0.02, 0.9, size[0])[:, None] + 0.1 * torch.rand(1, 3, *size)
    noise = torch.randn_like(image)
    result = Restorer(convert(*oracle[1]), device, precision)(image, noise=noise, equalize=False)
    assert decibels(result, oracle[0](image, noise)) >= least


def test_the_training_modules_match_the_reference_and_so_do_their_gradients(oracle):
    reference, pipeline = oracle[0], convert(*oracle[1])
    x, lq, t = torch.randn(2, 3, 32, 48), torch.rand(2, 3, 32, 48), torch.tensor([0.3, 1.0])
    ours, theirs = pipeline.predict(call, x, lq, lq, t), reference.predict(x, lq, t)
    assert decibels(ours.detach(), theirs.detach()) > 100
    (ours.square().sum() + theirs.square().sum()).backward()
    for name, parameter in pipeline.denoiser.named_parameters():
        expected = reference.denoiser.get_parameter(name).grad
        assert (parameter.grad - expected).norm() <= 1e-3 * expected.norm() + 1e-7, name


def test_tlc_in_strips_is_tlc_in_the_module(monkeypatch):
    monkeypatch.setattr(strips, "STRIP_BYTES", {"cpu": 1})
    network = {"width": 4, "enc_blk_nums": [1], "dec_blk_nums": [1]}
    plain = randomize(Pipeline(ModelSpec({"type": "NAFNet", **network}, crop=16)))
    local = Pipeline(ModelSpec({"type": "NAFNetLocal", **network, "train_size": [1, 3, 16, 16]}))
    local.load_state_dict(plain.state_dict())
    image = torch.rand(1, 3, 70, 50) * torch.linspace(0, 1, 50)
    expected = local.network(image).detach().clamp(0, 1)
    assert decibels(Restorer(plain, "cpu", "fp32")(image, tlc=True), expected) > 110
    assert decibels(Restorer(local, "cpu", "fp32")(image), expected) > 110
    assert decibels(Restorer(plain, "cpu", "fp32")(image), expected) < 100


def test_a_result_depends_on_the_seed_and_not_on_its_neighbours(restorer):
    images = torch.rand(3, 3, 20, 24)
    settings = {"steps": 3, "eta": 1.0, "seed": 5}
    together = restorer(images, **settings)
    restorer(torch.rand(3, 9, 9))
    assert torch.equal(together[2], restorer(images[2], **settings))
    assert not torch.equal(together[2], restorer(images[2], **{**settings, "seed": 6}))
    assert not torch.equal(together[2], restorer(images[2], **settings, strength=0))


def test_arrays_and_pil_images_get_the_tensors_result(restorer):
    pixels = photo()
    expected = (restorer(torch.from_numpy(pixels).permute(2, 0, 1) / 255) * 255).round().permute(1, 2, 0).byte().numpy()
    assert np.array_equal(restorer(pixels), expected)
    assert np.array_equal(restorer(Image.fromarray(pixels)), expected)
    assert np.array_equal(restorer(pixels[..., ::-1].copy()[..., ::-1]), expected)
    assert np.abs(restorer(pixels / 255) * 255 - expected).max() < 0.51
    assert restorer(Image.fromarray(pixels).convert("LA")).mode == "LA"


def test_dark_images_are_equalised_only_for_a_model_that_expects_it(restorer, model_file):
    images = torch.stack([torch.rand(3, 20, 20) * 0.2, torch.rand(3, 20, 20)])
    assert restorer.restore(images).equalized == (True, False)
    assert restorer.restore(images, equalize=False).equalized == (False, False)
    assert not torch.equal(restorer(images), restorer(images, equalize=False))
    other = Restorer.load(model_file)
    other.pipeline.spec = replace(other.spec, equalize=False)
    assert other.restore(images).equalized == (False, False)


def test_progress_rises_to_one(restorer):
    seen = []
    restorer(torch.rand(2, 3, 8, 8), steps=2, progress=seen.append)
    assert seen == sorted(set(seen)) and seen[-1] == 1 and len(seen) > 6


@pytest.mark.parametrize(
    ("image", "settings", "message"),
    [
        (torch.rand(1, 4, 8, 8), {}, "N×3×H×W"),
        (torch.rand(3, 8, 8) * 255, {}, r"must lie in \[0, 1\]"),
        (torch.full((3, 8, 8), torch.nan), {}, "must lie in"),
        (np.zeros((3, 8, 8), np.uint8), {}, "H×W×C"),
        ("photo.png", {}, "Open files first"),
        (torch.rand(3, 8, 8), {"steps": 0, "eta": 2}, "steps must.*eta must"),
        (torch.rand(3, 8, 8), {"noise": torch.rand(3, 4, 4)}, "noise must"),
        (torch.rand(3, 8, 8), {"noise": torch.full((3, 8, 8), torch.nan)}, "noise holds NaN"),
        (torch.rand(3, 8, 8), {"tlc": "false"}, "True or False"),
    ],
)
def test_bad_input_is_explained(restorer, image, settings, message):
    with pytest.raises(UdbmError, match=message):
        restorer(image, **settings)


def test_an_image_that_cannot_fit_is_refused_with_its_need(restorer, monkeypatch):
    monkeypatch.setattr(runner, "free_memory", lambda device: 10**8)
    with pytest.raises(UdbmError, match=r"needs about 0\.\d GB on cpu, and 0\.1 GB is free"):
        restorer(torch.rand(3, 1100, 1100))


def test_tiles_cover_the_image_and_blend_without_a_step():
    x, count = torch.rand(1, 3, 150, 333), iter(range(99))
    torch.testing.assert_close(run_tiled(lambda tile: 2 * tile, x, 128, bool), 2 * x)
    blended = run_tiled(lambda tile: torch.full_like(tile, next(count)), x[..., :100, :192], 128, bool)
    assert blended.min() == 0 and blended.max() == 1 and blended.diff(dim=3).abs().max() < 0.05


def test_other_archs_are_tiled_when_large(monkeypatch):
    monkeypatch.setattr(runner, "WHOLE_PIXELS", 100 * 100)
    monkeypatch.setattr(runner, "TILE", 96)
    arch = {"type": "Restormer", "dim": 4, "num_blocks": [1] * 4, "num_refinement_blocks": 1, "heads": [1] * 4}
    restorer, image = Restorer(Pipeline(ModelSpec(arch)), "cpu", "fp32"), torch.rand(3, 101, 131)
    assert 25 < decibels(restorer(image), restorer(image, tile=False)) < 120


def test_restoring_a_tensor_needs_only_torch(model_file):
    absent = ["basicsr", "cv2", "PIL", "lmdb", "pydantic", "yaml", "matplotlib"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import torch; from udbm_plugin import Restorer\n"
        f"print(Restorer.load({str(model_file)!r})(torch.rand(1, 3, 9, 7) / 9).shape)"
    )
    assert "[1, 3, 9, 7]" in execute([sys.executable, "-c", script])
