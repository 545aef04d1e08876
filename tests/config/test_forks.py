"""Files in the form of NAFNet's and Restormer's own."""

import pytest
import torch
from basicsr.utils.registry import MODEL_REGISTRY
from support import assert_same, load, log_of, save_options, score, train

from udbm_plugin import UdbmError
from udbm_plugin.archs import NAFNet
from udbm_plugin.cli import main
from udbm_plugin.config.loading import load_options
from udbm_plugin.evaluation.scores import read_scores
from udbm_plugin.host.patches import our_names
from udbm_plugin.training.losses import PSNRLoss

SSIM = {"type": "calculate_ssim", "crop_border": 0, "test_y_channel": False}


def pairs(root, kind, name):
    roots = {"dataroot_gt": str(root / name / "target"), "dataroot_lq": str(root / name / "input")}
    return {"name": name, "type": kind, **roots, "io_backend": {"type": "disk"}}


def nafnet(root):
    loading = {"gt_size": 16, "num_worker_per_gpu": 0, "batch_size_per_gpu": 2, "filename_tmpl": "{}"}
    return {
        "name": "run",
        "model_type": "ImageRestorationModel",
        "scale": 1,
        "num_gpu": 2,
        "manual_seed": 42,
        "datasets": {
            "train": {**pairs(root, "PairedImageDataset", "a"), **loading, "use_flip": True, "use_rot": False},
            "val": pairs(root, "PairedImageDataset", "b"),
        },
        "network_g": {"type": "NAFNetLocal", "width": 4, "enc_blk_nums": [1], "dec_blk_nums": [1]},
        "path": {"pretrain_network_g": None, "strict_load_g": True, "resume_state": None},
        "train": {
            "optim_g": {"type": "AdamW", "lr": 1e-3, "betas": [0.9, 0.9]},
            "scheduler": {"type": "TrueCosineAnnealingLR", "T_max": 4, "eta_min": 1e-7},
            "total_iter": 4,
            "pixel_opt": {"type": "PSNRLoss", "loss_weight": 1, "reduction": "mean"},
        },
        "val": {"val_freq": 2.0, "grids": False, "metrics": {"ssim": dict(SSIM)}},
        "logger": {"print_freq": 1, "save_checkpoint_freq": 2, "wandb": {"project": None}},
        "dist_params": {"backend": "nccl", "port": 29500},
    }


def restormer(root):
    options = nafnet(root) | {"model_type": "ImageCleanModel"}
    progressive = {"iters": [2, 1], "gt_sizes": [8, 16], "mini_batch_sizes": [2, 1], "geometric_augs": True}
    loading = {"gt_size": 16, "num_worker_per_gpu": 0, "batch_size_per_gpu": 2}
    options["datasets"] = {
        "train": pairs(root, "Dataset_PairedImage", "a") | loading | progressive,
        "val": pairs(root, "Dataset_PairedImage", "b"),
    }
    options["network_g"] = {"type": "Restormer", "dim": 8, "num_blocks": [1] * 4, "num_refinement_blocks": 1}
    options["train"]["mixing_augs"] = {"mixup": True, "mixup_beta": 1.2, "use_identity": True}
    options["val"] |= {"window_size": 16, "rgb2bgr": True, "use_image": True, "max_minibatch": 8}
    return options


def test_the_keys_mean_what_they_mean_in_the_forks(data_root, tmp_path):
    first, second = (load_options(save_options(tmp_path, make(data_root))) for make in (nafnet, restormer))
    assert (first.train.grad_clip, first.train.global_batch, first.train.ema_decay) == (0.01, 4, 0)
    assert (first.train.precision, first.train_set.use_hflip, first.train_set.use_rot) == ("fp32", True, False)
    assert second.train.grad_clip is None and second.train_set.use_hflip and second.train_set.use_rot
    assert [tuple(dict(phase).values()) for phase in second.train.phases] == [(2, 8, 2, 4), (1, 16, 1, 2)]
    assert dict(second.train.mixup) == {"beta": 1.2, "share": 0.5}
    path = save_options(tmp_path, nafnet(data_root))
    changed = load_options(path, ["train:use_grad_clip=false", "train:global_batch=3", "val:use_image=false"])
    assert (changed.train.grad_clip, changed.train.global_batch, changed.val.rounded) == (None, 3, False)


@pytest.mark.parametrize("make", [nafnet, restormer])
def test_a_file_trains_resumes_and_scores(data_root, tmp_path, make):
    run = train(tmp_path, make(data_root))
    again = train(tmp_path / "again", make(data_root), f"path:resume_state={run}/training_states/2.state")
    copy = train(tmp_path / "copy", run / "options.yml", "path:experiments_root=~")
    assert_same(load(run)["params"], load(again)["params"])
    assert_same(load(run)["params"], load(copy)["params"])
    assert "fork of BasicSR" in log_of(run) and "lr 5.00e-04" in log_of(run) and "no effect" not in log_of(run)
    options = {key: value for key, value in make(data_root).items() if key not in ("train", "logger")}
    options |= {"name": "scores", "datasets": {"test": options["datasets"]["val"]}}
    folder = score(tmp_path, options, f"path:pretrain_network_g={run}/models/net_g_latest.pth", "val:grids=true")
    scores = read_scores(folder / "scores.json")
    assert scores.metrics["ssim"]["type"] == "udbm_fork_ssim" and len(scores.sets[0].images) == 3
    assert [note.split()[0] for note in scores.notes] == ["grids", "ssim"]
    assert all(note in log_of(folder) and note in (folder / "scores.csv").read_text("utf-8") for note in scores.notes)


def test_what_cannot_be_followed_is_refused(data_root, tmp_path):
    path = save_options(tmp_path, restormer(data_root))
    for override, message in (("datasets:train:iters=[1]", "one length"), ("datasets:val:mean=[0.5]", "mean cannot")):
        with pytest.raises(UdbmError, match=message):
            load_options(path, [override])


def test_another_projects_model_keeps_its_name(data_root, tmp_path, forget):
    assert "ImageCleanModel" in our_names()
    MODEL_REGISTRY.register(type("ImageCleanModel", (), {}))
    assert "ImageCleanModel" not in our_names() and "ImageRestorationModel" in our_names()
    options = restormer(data_root) | {"datasets": {}}
    assert load_options(save_options(tmp_path, options)).model_type == "ImageCleanModel"


def test_the_loss_on_luma():
    output, target = torch.rand(2, 2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    luma = ((output - target) * torch.tensor([65.481, 128.553, 24.966]).view(3, 1, 1)).sum(1) / 255
    assert PSNRLoss(1, "mean", True)(output, target) == pytest.approx(10 * luma.square().mean((1, 2)).log10().mean())


def test_official_gopro_weights_get_a_word_about_tlc(data_root, tmp_path, capsys):
    torch.save({"params": NAFNet(3, 2, 1, [1, 1, 1, 28], [1] * 4).state_dict()}, tmp_path / "gopro.pth")
    command = ["restore", str(data_root / "one/input"), "-m", str(tmp_path / "gopro.pth"), "-o"]
    assert main([*command, str(tmp_path / "a")]) == 0 and "Add --tlc" in capsys.readouterr().err
    assert main([*command, str(tmp_path / "b"), "--tlc"]) == 0 and "TLC" not in capsys.readouterr().err
