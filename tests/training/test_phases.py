"""Progressive crops and batches, mixup, and the forks' schedulers."""

import math
from collections import Counter

import pytest
import torch
from support import assert_same, assert_same_run, load, log_of, model_for, save_options, train, train_options

from udbm_plugin import UdbmError
from udbm_plugin.config.schema import Scheduler
from udbm_plugin.host.inputs import train_loader
from udbm_plugin.host.plan import make_plan
from udbm_plugin.networks.checkpoint import read_checkpoint
from udbm_plugin.training.phases import plan_phases
from udbm_plugin.training.rates import LearningRate

PHASES = "train:phases=[{iters: 2, global_batch: 8}, {iters: 1, gt_size: 24, global_batch: 3, batch_size_per_gpu: 2}]"
MIXUP = "train:mixup={share: 1}"


def batches_of(model, rank=0, ranks=1):
    phases = plan_phases(model.options.train, model.options.train_set, model.spans, rank, ranks)
    return list(train_loader(model.opt, phases, range(1, 9)))


def test_each_stage_goes_through_the_phases_with_the_exact_task_mix(data_root, tmp_path):
    batches = batches_of(model_for(tmp_path, train_options(data_root), PHASES))
    assert [tuple(batch["lq"].shape[::2]) for batch in batches] == [(8, 16), (8, 16), (3, 24), (3, 24)] * 2
    tasks = torch.cat([batch["task"] for batch in batches]).tolist()
    assert all(Counter(tasks[first : first + 4]) == {0: 3, 1: 1} for first in range(len(tasks) - 3))


def test_a_dataset_of_basicsrs_is_cropped_down(data_root, tmp_path):
    options = train_options(data_root)
    roots = {"dataroot_lq": str(data_root / "a/input"), "dataroot_gt": str(data_root / "a/input")}
    stock = {"type": "PairedImageDataset", "io_backend": {"type": "disk"}, "use_hflip": True, "use_rot": True}
    options["datasets"]["train"] = {**stock, **roots, "gt_size": 24, "batch_size_per_gpu": 4, "num_worker_per_gpu": 0}
    batches = batches_of(model_for(tmp_path, options, "train:phases=[{iters: 1, gt_size: 8}, {iters: 1}]", MIXUP))
    assert [batch["lq"].shape[2] for batch in batches] == [8, 24, 24, 24] * 2
    assert all(torch.equal(batch["lq"], batch["gt"]) for batch in batches)
    with pytest.raises(UdbmError, match="gives crops of 24"):
        model_for(tmp_path, options, "train:phases=[{iters: 1, gt_size: 32}]")


def test_mixup_blends_both_sides_with_one_weight_on_any_number_of_ranks(data_root, tmp_path):
    plain = batches_of(model_for(tmp_path, train_options(data_root)))
    model = model_for(tmp_path, train_options(data_root), MIXUP)
    mixed, second_rank, blended = batches_of(model), batches_of(model, 1, 2), 0
    for before, after, share in zip(plain, mixed, second_rank, strict=True):
        rows = [torch.cat([batch["lq"], batch["gt"]], 1).flatten(1).double() for batch in (before, after)]
        weights = torch.linalg.lstsq(rows[0].T, rows[1].T).solution
        assert_same(weights.T @ rows[0], rows[1], 1e-5)
        assert_same([weights.sum(0), weights.sum(1)], [torch.ones(4).double()] * 2, 1e-4)
        assert len({round(float(w), 3) for w in weights.diagonal()} - {1}) <= 1
        assert torch.equal(after["lq"][1::2], share["lq"]) and torch.equal(after["task"], before["task"])
        blended += bool(weights.diagonal().min() < 0.999)
    assert blended >= 6


@pytest.mark.parametrize("stop", [2, 6])
def test_resuming_across_a_phase_is_exact(data_root, tmp_path, stop):
    options, changes = train_options(data_root), [PHASES, "train:mixup={beta: 1.2}"]
    whole = train(tmp_path / "whole", options, *changes)
    resumed = train(tmp_path / "again", options, *changes, f"path:resume_state={whole}/training_states/{stop}.state")
    assert_same(load(whole), load(resumed))
    if stop == 2:
        assert_same_run(whole, resumed)
    assert "Iterations 7 to 8: 3 crops of 24²" in log_of(resumed)


def test_a_plan_has_a_column_for_each_phase(data_root, tmp_path, monkeypatch):
    monkeypatch.setattr("udbm_plugin.host.plan._SECONDS", 0.01)
    found = make_plan(save_options(tmp_path, train_options(data_root)), [PHASES])
    assert [(stage.span.end, stage.batches.crop, stage.part) for stage in found.stages] == [
        (2, 16, 4),
        (4, 24, 2),
        (6, 16, 4),
        (8, 24, 2),
    ]


def test_nafnets_scheduler_is_torchs():
    rate = LearningRate(1e-3, Scheduler(type="TrueCosineAnnealingLR", T_max=20, eta_min=1e-7), -1, 30)
    optimizer = torch.optim.SGD([torch.zeros(())], 1e-3)
    stock = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20, 1e-7)
    for step in range(1, 31):
        assert rate.at(step) == pytest.approx(stock.get_last_lr()[0], rel=1e-6)
        optimizer.step()
        stock.step()


def test_restormers_scheduler_is_basicsrs_with_a_floor_for_each_period():
    keys = {"periods": [5, 10], "restart_weights": [1, 0.5]}
    ours = LearningRate(3e-4, Scheduler(type="CosineAnnealingRestartCyclicLR", eta_mins=[2e-4, 1e-6], **keys), -1, 15)
    stock = [
        LearningRate(3e-4, Scheduler(type="CosineAnnealingRestartLR", eta_min=f, **keys), -1, 15) for f in (2e-4, 1e-6)
    ]
    assert all(math.isclose(ours.at(step), stock[step > 6].at(step)) for step in range(1, 16))
    with pytest.raises(UdbmError, match="as many periods"):
        LearningRate(3e-4, Scheduler(type="CosineAnnealingRestartCyclicLR", **keys), -1, 15)


def test_a_given_estimator_starts_in_the_bridges_first_phase(data_root, model_file, tmp_path):
    run = train(tmp_path, train_options(data_root), PHASES, "network_u=~", f"path:pretrain_network_u={model_file}")
    assert [read_checkpoint(run / f"models/net_g_{step}.pth").spec.crop for step in (6, 8)] == [16, 24]
