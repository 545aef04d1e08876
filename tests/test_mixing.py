"""Our parts with BasicSR's, each through train.py."""

import cv2
import numpy as np
import pytest
import torch
from support import assert_same, load, load_state, log_of, score, scoring_options, train, train_options

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.bridge import uncertainty as measures
from udbm_plugin.bridge.schedules import SCHEDULES
from udbm_plugin.data.images import write_image
from udbm_plugin.evaluation.scores import read_scores
from udbm_plugin.inference.networks import call

SWINIR = {
    "type": "SwinIR",
    "upscale": 1,
    "img_size": 14,
    "window_size": 7,
    "embed_dim": 8,
    "depths": [2],
    "num_heads": [2],
}
RIDNET = {"type": "RIDNet", "in_channels": 3, "mid_channels": 16, "out_channels": 3, "num_block": 1, "img_range": 1}
RRDB = {"type": "RRDBNet", "num_in_ch": 6, "num_out_ch": 3, "scale": 1, "num_feat": 8, "num_block": 1, "num_grow_ch": 4}
PLAIN = ["model_type=RestorationModel", "network_u=~", "train:estimator_iter=0"]


def restores_odd_sizes(run):
    restorer = Restorer.load(run / "models/net_g_latest.pth")
    return all(restorer(torch.rand(3, *size), steps=2).shape == (3, *size) for size in ((1, 1), (19, 30)))


def stock_options(data_root, network):
    options = train_options(data_root, model_type="SRModel", scale=1, network_g=network, path={})
    options["train"] = {
        "total_iter": 8,
        "optim_g": {"type": "Adam", "lr": 1e-3},
        "scheduler": {"type": "MultiStepLR", "milestones": [5]},
        "pixel_opt": {"type": "L1Loss"},
    }
    options["val"] |= {"save_img": False}
    options["logger"] |= {"use_tb_logger": False}
    del options["network_u"]
    return options


@pytest.mark.parametrize("network", [{**SWINIR, "window_size": 4, "img_size": 16}, RIDNET], ids=["SwinIR", "RIDNet"])
def test_the_stock_model_trains_on_our_dataset(data_root, tmp_path, network):
    run = train(tmp_path, stock_options(data_root, network))
    assert load_state(run)["iter"] == 8 and "l_pix" in log_of(run) and "# psnr" in log_of(run)


def test_the_stock_model_resumes_on_our_dataset_without_a_gpu(data_root, tmp_path):
    options = stock_options(data_root, RIDNET)
    train(tmp_path, options, "train:total_iter=4")
    assert_same(load(train(tmp_path, options, "--auto_resume")), load(train(tmp_path / "unbroken", options)))


@pytest.mark.parametrize("network", [SWINIR, RIDNET], ids=["SwinIR", "RIDNet"])
def test_a_stock_arch_trains_resumes_and_scores_with_our_step(data_root, tmp_path, network):
    options = train_options(data_root, network_g=network)
    train(tmp_path, options, *PLAIN, "train:total_iter=4")
    run = train(tmp_path, options, *PLAIN, "--auto_resume")
    assert_same(load(run), load(train(tmp_path / "unbroken", options, *PLAIN)))  # SwinIR drops paths at random
    assert restores_odd_sizes(run)
    assert load(run)["params"].keys() & {"conv_first.weight", "head.weight"}  # the arch's own keys
    assert (
        len(
            read_scores(
                score(tmp_path, scoring_options(data_root, run / "models/net_g_latest.pth")) / "scores.json"
            ).sets
        )
        == 2
    )


def test_the_bridge_trains_and_resumes_on_the_stock_dataset(data_root, tmp_path):
    stock = {"type": "PairedImageDataset", "io_backend": {"type": "disk"}}
    stock |= {"dataroot_lq": str(data_root / "a/input"), "dataroot_gt": str(data_root / "a/target")}
    loading = {"gt_size": 16, "use_hflip": True, "use_rot": True, "batch_size_per_gpu": 4, "num_worker_per_gpu": 0}
    options = train_options(data_root, datasets={"train": stock | loading, "val": stock})
    train(tmp_path, options, "train:total_iter=6")
    run = train(tmp_path, options, "--auto_resume", "datasets:train:num_worker_per_gpu=1")
    assert_same(load(run), load(train(tmp_path / "unbroken", options)))


def test_a_stock_arch_trains_as_the_estimator(data_root, tmp_path):
    assert restores_odd_sizes(train(tmp_path, train_options(data_root, network_u=SWINIR)))


def test_a_pretrained_stock_arch_is_the_estimator_in_its_own_range(data_root, tmp_path):
    from basicsr.archs.ridnet_arch import RIDNet

    network = RIDNet(**{key: value for key, value in RIDNET.items() if key != "type"})
    torch.save({"params": network.state_dict()}, tmp_path / "ridnet.pth")
    run = train(tmp_path, train_options(data_root, network_u=RIDNET), f"path:pretrain_network_u={tmp_path}/ridnet.pth")
    image = torch.rand(1, 3, 11, 13)
    u = Restorer.load(run / "models/net_g_latest.pth", "cpu").restore(image).uncertainty
    torch.testing.assert_close(u, (image - network(image).detach()).abs().clamp(max=1))


class TimedDenoiser(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(6, 3, 1)
        self.clock = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x, t):
        return super().forward(x) + self.clock * t.view(-1, 1, 1, 1) / 1000


def test_a_foreign_denoiser_trains_with_or_without_a_time(data_root, tmp_path, monkeypatch):
    from basicsr.utils.registry import ARCH_REGISTRY

    assert restores_odd_sizes(train(tmp_path / "plain", train_options(data_root, network_g=RRDB)))
    monkeypatch.setitem(ARCH_REGISTRY._obj_map, "TimedDenoiser", TimedDenoiser)
    run = train(tmp_path / "timed", train_options(data_root, network_g={"type": "TimedDenoiser"}))
    assert restores_odd_sizes(run) and load(run)["params"]["denoiser.clock"] != 0
    with pytest.raises(UdbmError, match="must map 6 channels to 3 at the same size"):
        train(tmp_path / "scaled", train_options(data_root, network_g={**RRDB, "scale": 4}))


@pytest.mark.parametrize("name", list(SCHEDULES)[1:])
def test_another_bridge_trains_and_its_checkpoint_remembers_it(data_root, tmp_path, name):
    run = train(tmp_path, train_options(data_root), f"bridge:schedule:type={name}", "val:val_freq=99")
    assert restores_odd_sizes(run) and Restorer.load(run / "models/net_g_latest.pth").spec.schedule["type"] == name


@pytest.mark.parametrize(("measure", "cap_iter"), [("heteroscedastic", 0), ("bayescap", 120)])
def test_a_learnt_variance_follows_spatially_varying_noise(tmp_path, measure, cap_iter):
    def scene(seed):
        """A picture, and the deviation of the noise on its target, which grows with its brightness."""
        level = cv2.resize(np.random.default_rng(seed).random((3, 3)), (32, 32))[..., None].repeat(3, 2)
        return 80 + 90 * level, 2 + 30 * level

    for seed in range(24):
        clean, deviation = scene(seed)
        write_image(tmp_path / f"a/input/{seed}.png", clean.round().astype(np.uint8))
        noisy = np.random.default_rng(seed).normal(clean, deviation)
        write_image(tmp_path / f"a/target/{seed}.png", noisy.clip(0, 255).round().astype(np.uint8))
    changes = ["datasets:train:tasks:rain=~", "datasets:train:tasks:real:equalize=false", "network_u:zero_init=true"]
    changes += ["datasets:val_b=~", "datasets:val_one=~", "logger:save_checkpoint_freq=999", "train:optim_g:lr=5e-3"]
    changes += [
        "train:total_iter=151",
        "train:estimator_iter=150",
        f"train:cap_iter={cap_iter}",
        "train:scheduler={type: CosineLR}",
    ]
    run = train(tmp_path, train_options(tmp_path), f"bridge:uncertainty={measure}", *changes)
    pipeline, (clean, deviation) = Restorer.load(run / "models/net_g_latest.pth", "cpu").pipeline, scene(99)
    lq = torch.from_numpy(clean / 127.5 - 1).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        u = variance = pipeline.uncertainty(call, lq)
        if cap_iter:
            cap = pipeline.calibrate(call, lq - pipeline.estimate(call, lq).residual)
            variance = measures.generalized_gaussian_variance(cap.scale, cap.shape)
    learnt = 127.5 * variance[0].permute(1, 2, 0).sqrt().numpy()
    assert np.corrcoef(learnt.ravel(), deviation.ravel())[0, 1] > 0.85
    assert learnt.mean() == pytest.approx(deviation.mean(), rel=0.25) and 0 <= u.min() <= u.max() <= 1
