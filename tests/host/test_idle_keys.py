import re
import sys
import types

import pytest
from support import PLAIN, REPO, RIDNET, log_of, stock_options, train, train_options

from udbm_plugin import UdbmError
from udbm_plugin.config import load_opt
from udbm_plugin.host.idle_keys import idle_keys

SHORT = ["train:total_iter=1", "datasets:val_b=~"]


def named(run):
    return set(re.findall(r"WARNING: (\S+) has no effect", log_of(run)))


def test_keys_that_change_nothing_are_named(data_root, tmp_path):
    changes = {
        "datasets.train.use_shuffle": "false",
        "datasets.train.dataset_enlarge_ratio": 100,
        "datasets.train.tasks.rain.sigma": 10,
        "datasets.train.tasks.rain.gt_border": 10,
        "train.terminal_share": 0.5,
        "train.state_rate": 0.5,
        "train.optim_u": "{lr: 1}",
        "train.activation_checkpointing": "true",
        "val.steps": 3,
        "val.cuda_graphs": "true",
        "path.param_key_g": "params",
    }
    overrides = [f"{key.replace('.', ':')}={value}" for key, value in changes.items()]
    assert named(train(tmp_path, train_options(data_root, network_g=RIDNET), *PLAIN, *SHORT, *overrides)) == set(
        changes
    )


def test_keys_that_a_stock_model_ignores_are_named(data_root, tmp_path):
    changes = ["train:global_batch=8", "train:grad_clip=1", "train:ema_decay=0.9", "logger:keep_checkpoints=1"]
    run = train(tmp_path, stock_options(data_root, RIDNET), *SHORT, *changes, "bridge:uncertainty=residual")
    assert named(run) == {"train.global_batch", "train.grad_clip", "logger.keep_checkpoints", "bridge"}


@pytest.mark.parametrize(
    "name", ["udbm_aio_S", "udbm_fast", "udbm_demo", "udbm_denoise", "nafnet_aio", "ablations/strict"]
)
def test_the_shipped_files_have_none(name):
    from basicsr.models import build_model

    opt = load_opt(REPO / f"options/{name}.yml", [] if name == "udbm_demo" else ["network_g:width=4"])
    assert not list(idle_keys(opt, build_model(opt)))


def test_a_key_that_a_stock_dataset_never_reads_is_refused(data_root, tmp_path):
    options = train_options(data_root)
    options["datasets"]["train"] = {"type": "PairedImageDataset", "batch_size_per_gpu": 1, "gt_sizes": [16, 32]}
    with pytest.raises(UdbmError, match="gt_sizes: PairedImageDataset does not read this key"):
        train(tmp_path, options)
    assert not (tmp_path / "experiments").exists()


def test_wandb_starts_without_the_function_that_it_dropped(data_root, tmp_path, monkeypatch):
    calls, wandb = [], types.ModuleType("wandb")
    wandb.__spec__, wandb.init = (
        sys.__spec__,
        lambda **keywords: calls.append(keywords) or types.SimpleNamespace(id="x1"),
    )
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    run = train(tmp_path, train_options(data_root), "logger:use_tb_logger=true", "logger:wandb={project: p}")
    assert [(call["project"], call["sync_tensorboard"]) for call in calls] == [("p", True)] and "run x1" in log_of(run)
