"""Small images, options and runs for the tests."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import torch
import yaml

from udbm_plugin.config import load_opt
from udbm_plugin.data.images import write_image

REPO = Path(__file__).resolve().parents[1]
GOLDEN = REPO / "tests" / "golden"


def photo(seed=0, height=40, width=48):
    coarse = np.random.default_rng(seed).integers(30, 226, (5, 6, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def write_pairs(folder, count, seed=0, sides=("input", "target"), size=(40, 48)):
    for index in range(count):
        clean = photo(100 * seed + index, *size)
        noise = np.random.default_rng(index).normal(10, 12, clean.shape)
        write_image(folder / sides[0] / f"{index}.png", np.clip(clean + noise, 0, 255).astype(np.uint8))
        write_image(folder / sides[1] / f"{index}.png", clean)


def pair_set(name, **more):
    return {"type": "AiODataset", "name": name, "dataroot_lq": f"{name}/input", "dataroot_gt": f"{name}/target", **more}


METRICS = {"psnr": {"type": "udbm_psnr"}, "ssim": {"type": "udbm_ssim"}}
FAST = ["train:optim_g:type=Muon", "train:state_rate=0.1", "datasets:train:mosaic=2", "datasets:train:cache_mb=1"]


def train_options(data_root, **changes):
    """Four iterations of each stage, saved and validated every other one."""
    tasks = {
        "real": {"ratio": 3, "dataroot_lq": "a/input", "dataroot_gt": "a/target", "equalize": True},
        "rain": {"dataroot_gt": "b/target", "degrade": "rain"},
    }
    train = {"type": "AiODataset", "tasks": tasks, "gt_size": 16, "batch_size_per_gpu": 4, "num_worker_per_gpu": 0}
    return {
        "name": "run",
        "model_type": "RelaxedBridgeModel",
        "num_gpu": 0,
        "manual_seed": 1,
        "data_root": str(data_root),
        "network_u": {"type": "UncertaintyArch", "width": 4, "depth": 1},
        "network_g": {"type": "UDBMArch", "width": 4, "depth": 1},
        "datasets": {"train": train, "val_b": pair_set("b"), "val_one": pair_set("one")},
        "train": {
            "total_iter": 8,
            "estimator_iter": 4,
            "global_batch": 4,
            "optim_g": {"lr": 1e-3},
            "ema_decay": 0.9,
            "grad_clip": 1,
            "precision": "fp32",
        },
        "val": {"val_freq": 2, "metrics": METRICS},
        "logger": {"print_freq": 2, "save_checkpoint_freq": 2},
        **changes,
    }


def scoring_options(data_root, weights, **changes):
    return {
        "name": "scores",
        "model_type": "RelaxedBridgeModel",
        "num_gpu": 0,
        "data_root": str(data_root),
        "datasets": {"test_a": pair_set("a"), "test_b": pair_set("b")},
        "path": {"pretrain_network_g": str(weights)},
        "val": {"metrics": METRICS},
        **changes,
    }


def save_options(root, options):
    if isinstance(options, Path):
        return options
    root.mkdir(parents=True, exist_ok=True)
    (root / "options.yml").write_text(yaml.safe_dump(options, sort_keys=False))
    return root / "options.yml"


def _arguments(root, options, overrides):
    flags = [entry for entry in overrides if entry.startswith("--")]
    forced = [entry for entry in overrides if entry not in flags]
    return ["-opt", str(save_options(root, options)), *flags, *(["--force_yml", *forced] if forced else [])]


def _run_here(pipeline, root, options, overrides):
    from basicsr.utils.logger import initialized_logger

    from udbm_plugin.host.patches import end_run

    with mock.patch.object(sys, "argv", ["script", *_arguments(root, options, overrides)]):
        try:
            pipeline(str(root))
        finally:
            end_run()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for handler in logging.getLogger("basicsr").handlers:
                handler.close()
            logging.getLogger("basicsr").handlers.clear()
            initialized_logger.clear()


def train(root, options, *overrides):
    """Run BasicSR's train.py in this process, with `root` as its root. Returns the folder of a run named `run`."""
    from basicsr.train import train_pipeline

    _run_here(train_pipeline, root, options, overrides)
    return root / "experiments" / "run"


def score(root, options, *overrides):
    """Likewise for test.py and a run named `scores`."""
    from basicsr.test import test_pipeline

    _run_here(test_pipeline, root, options, overrides)
    return root / "results" / "scores"


def model_for(root, options, *overrides, is_train=True):
    """The model alone, as a user's script builds it."""
    from basicsr.models import build_model

    return build_model(load_opt(save_options(root, options), [f"path:experiments_root={root}", *overrides], is_train))


def command(script, root, options, *overrides, ranks=0):
    """The command line of the checkout's launcher, under torchrun if there are `ranks`."""
    folder = {"train": "experiments", "test": "results"}[script]
    overrides = (*overrides, f"path:{folder}_root={root / folder}", *["--launcher=pytorch"] * bool(ranks))
    launcher = ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}", "--master_addr=127.0.0.1"]
    start = [*launcher, f"--master_port={free_port()}"] if ranks else []
    return [sys.executable, *start, str(REPO / "basicsr" / f"{script}.py"), *_arguments(root, options, overrides)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def execute(arguments, cwd=None, status=0, **environment):
    done = subprocess.run(
        list(map(str, arguments)), cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


def load(run, label="latest"):
    return torch.load(run / "models" / f"net_g_{label}.pth", weights_only=True)


def load_state(run, iteration=8):
    return torch.load(run / "training_states" / f"{iteration}.state", weights_only=True)


def log_of(run):
    return "".join(path.read_text("utf-8", "replace") for path in sorted(run.glob("*.log")))


def assert_same(first, second, tolerance=0.0):
    """Compare nested checkpoints or states: bit for bit unless a tolerance is given."""
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        first, second = list(first.values()), [second[key] for key in first]
    if isinstance(first, list | tuple):
        for a, b in zip(first, second, strict=True):
            assert_same(a, b, tolerance)
    elif isinstance(first, torch.Tensor | float):
        torch.testing.assert_close(first, second, rtol=0, atol=tolerance)
    else:
        assert first == second


def assert_same_run(first, second, iteration=8):
    for label in ("latest", "best"):
        assert_same(load(first, label), load(second, label))
    assert_same(load_state(first, iteration), load_state(second, iteration))


def decibels(a, b):
    return float(-10 * (a.double() - b.double()).square().mean().log10())


def randomize(network, seed=0):
    """Move every parameter off its starting value, since `beta` and `gamma` start by hiding their blocks."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            scale = 0.3 if name.endswith(("beta", "gamma", "temperature")) or "norm" in name else 0.01
            parameter += scale * torch.randn(parameter.shape, generator=generator)
    return network


RIDNET = {"type": "RIDNet", "in_channels": 3, "mid_channels": 16, "out_channels": 3, "num_block": 1, "img_range": 1}
PLAIN = ["model_type=RestorationModel", "network_u=~", "train:estimator_iter=0"]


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


def wait_for(path, process):
    deadline = time.monotonic() + 200
    while not path.exists():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)


def part(weights, prefix):
    return {name: value for name, value in weights.items() if name.startswith(prefix)}


def differ(first, second):
    return any(not torch.equal(first[name], second[name]) for name in first)
