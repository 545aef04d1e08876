"""Our parts with BasicSR's, each through train.py."""

import cv2
import numpy as np
import pytest
import torch
from support import (
    PLAIN,
    RIDNET,
    assert_same,
    differ,
    load,
    load_state,
    log_of,
    part,
    score,
    scoring_options,
    stock_options,
    train,
    train_options,
)

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.bridge import uncertainty as measures
from udbm_plugin.bridge.schedules import SCHEDULES
from udbm_plugin.data.images import write_image
from udbm_plugin.evaluation.scores import read_scores
from udbm_plugin.networks.building import call

SWINIR = {
    "type": "SwinIR",
    "upscale": 1,
    "img_size": 14,
    "window_size": 7,
    "embed_dim": 8,
    "depths": [2],
    "num_heads": [2],
}
RRDB = {"type": "RRDBNet", "num_in_ch": 6, "num_out_ch": 3, "scale": 1, "num_feat": 8, "num_block": 1, "num_grow_ch": 4}


def padded_call(network, x, *time):
    """A foreign arch on its own, mirrored out to the multiple that it needs."""
    multiple, (height, width) = {"SwinIR": 7, "RRDBNet": 4}.get(type(network).__name__, 1), x.shape[2:]
    edges = ((0, 0), (0, 0), (0, -height % multiple), (0, -width % multiple))
    return network(torch.from_numpy(np.pad(x.numpy(), edges, "reflect")), *time)[..., :height, :width]


def network_in(run, key, prefix, options):
    from basicsr.archs import build_network

    network = build_network(options).eval()
    network.load_state_dict({name.removeprefix(prefix): value for name, value in part(load(run)[key], prefix).items()})
    return network


@torch.no_grad()
def assert_restores_by_hand(run, options, start=lambda lq, u, noise: lq + (1 + u) * noise, timed=True):
    """One step on odd sizes, against the saved networks called as the manual says."""
    restorer = Restorer.load(run / "models/net_g_latest.pth", "cpu", "fp32")
    for size in ((1, 1), (19, 30)):
        image, noise = torch.rand(1, 3, *size), torch.randn(1, 3, *size)
        if restorer.spec.network_u is None:
            expected = padded_call(network_in(run, "params_ema", "", options["network_g"]), image)
        else:
            lq, estimator = 2 * image - 1, network_in(run, "params_ema", "estimator.", options["network_u"])
            ours = options["network_u"]["type"] == "UncertaintyArch"
            u = (estimator(lq) / 2 if ours else image - padded_call(estimator, image)).abs().clamp(max=1)
            denoiser = network_in(run, "params_ema", "denoiser.", options["network_g"])
            residual = padded_call(denoiser, torch.cat([start(lq, u, noise), lq], 1), *[torch.zeros(1)] * timed)
            expected = (lq - residual + 1) / 2
        result = restorer(image, noise=noise, equalize=False)
        torch.testing.assert_close(result, expected.clamp(0, 1), rtol=0, atol=1e-5)
        assert restorer(image, steps=2).shape == image.shape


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
    assert_restores_by_hand(run, options)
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
    options = train_options(data_root, network_u=SWINIR)
    run = train(tmp_path, options)
    assert differ(part(load(run, 2)["params"], "estimator"), load(run, 4)["params"])
    assert_restores_by_hand(run, options)


def test_a_pretrained_stock_arch_is_the_estimator_in_its_own_range(data_root, tmp_path):
    from basicsr.archs.ridnet_arch import RIDNet

    network = RIDNet(**{key: value for key, value in RIDNET.items() if key != "type"})
    torch.save({"params": network.state_dict()}, tmp_path / "ridnet.pth")
    run = train(tmp_path, train_options(data_root, network_u=RIDNET), f"path:pretrain_network_u={tmp_path}/ridnet.pth")
    image = torch.rand(1, 3, 11, 13)
    u = Restorer.load(run / "models/net_g_latest.pth", "cpu").restore(image, equalize=False).uncertainty
    torch.testing.assert_close(u, (image - network(image).detach()).abs().clamp(max=1))


class TimedDenoiser(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(6, 3, 1)
        self.clock = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x, t):
        return super().forward(x) + self.clock * t.view(-1, 1, 1, 1) / 1000


def test_a_foreign_denoiser_trains_with_or_without_a_time(data_root, tmp_path, monkeypatch):
    from basicsr.utils.registry import ARCH_REGISTRY

    options = train_options(data_root, network_g=RRDB)
    assert_restores_by_hand(train(tmp_path / "plain", options), options, timed=False)
    monkeypatch.setitem(ARCH_REGISTRY._obj_map, "TimedDenoiser", TimedDenoiser)
    options = train_options(data_root, network_g={"type": "TimedDenoiser"})
    run = train(tmp_path / "timed", options)
    assert_restores_by_hand(run, options)
    assert load(run)["params"]["denoiser.clock"] != 0
    with pytest.raises(UdbmError, match="must map 6 channels to 3 at the same size"):
        train(tmp_path / "scaled", train_options(data_root, network_g={**RRDB, "scale": 4}))


@pytest.mark.parametrize("name", list(SCHEDULES)[1:])
def test_another_bridge_trains_and_its_checkpoint_remembers_it(data_root, tmp_path, name):
    run = train(tmp_path, train_options(data_root), f"bridge:schedule:type={name}", "val:val_freq=99")
    alpha, _, beta = SCHEDULES[name]()(torch.ones(()), None)
    assert_restores_by_hand(run, train_options(data_root), start=lambda lq, u, noise: alpha * lq + beta * noise)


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
