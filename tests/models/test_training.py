import math
import re
import sys

import pytest
import torch
from reference import Reference
from support import (
    FAST,
    PLAIN,
    REPO,
    assert_same,
    differ,
    load,
    load_state,
    log_of,
    model_for,
    pair_set,
    part,
    score,
    scoring_options,
    train,
    train_options,
    write_pairs,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from udbm_plugin import Restorer, UdbmError
from udbm_plugin.config.loading import load_options
from udbm_plugin.inference.export import export
from udbm_plugin.models import RelaxedBridgeModel
from udbm_plugin.networks.convert import convert


@pytest.fixture(scope="module")
def finished(tmp_path_factory, data_root):
    return train(
        tmp_path_factory.mktemp("finished"), train_options(data_root), "logger:use_tb_logger=true", "val:save_img=true"
    )


def test_one_command_trains_the_estimator_freezes_it_and_trains_the_bridge(finished):
    early, boundary, end = (load(finished, label) for label in (2, 4, "latest"))
    assert differ(part(early["params"], "estimator"), boundary["params"])
    assert not differ(part(early["params"], "denoiser"), boundary["params"])
    assert not differ(part(boundary["params"], "estimator"), end["params_ema"])
    assert differ(part(boundary["params"], "denoiser"), end["params"]) and differ(end["params"], end["params_ema"])
    state = load_state(finished)
    assert state["optimizers"][0]["state"][0]["step"] == 4 and state["best"]["iter"] > 4  # both started afresh
    restorer = Restorer.load(finished / "models/net_g_latest.pth", "cpu")
    assert restorer.spec.equalize and restorer.spec.crop == 16
    assert_same(dict(restorer.pipeline.state_dict()), end["params_ema"])


def test_the_log_and_tensorboard_show_the_run(finished):
    assert re.search(
        r"\[bridge] iter 6/8 .* \(real [\d.]+, rain [\d.]+\) \| [\d.]+ images/s.* left \d", log_of(finished)
    )
    tags = EventAccumulator(str(finished.parents[1] / "tb_logger/run")).Reload().Tags()
    wanted = {"losses/estimator/rain", "losses/bridge/real", "run/images_per_second", "metrics/bridge/one/psnr"}
    assert wanted <= set(tags["scalars"]) and "bridge/b" in tags["images"]
    assert all((finished / "visualization" / name / "0_8.png").exists() for name in ("b", "one"))


def test_the_saved_options_reproduce_the_run(finished, tmp_path):
    assert_same(load(train(tmp_path, finished / "options.yml")), load(finished))
    assert load_options(finished / "options.yml", ["data_root=moved"]).train_set.data_root == "moved"


def test_an_estimator_trained_alone_gives_the_same_bridge(finished, data_root, tmp_path):
    alone = train(tmp_path / "alone", train_options(data_root), "train:total_iter=4") / "models/net_g_latest.pth"
    reused = train(tmp_path / "reused", train_options(data_root), f"path:pretrain_network_u={alone}")
    assert_same(load(reused), load(finished))
    assert "[estimator]" not in log_of(reused)
    with pytest.warns(UserWarning, match="estimator restores alone"):
        Restorer.load(alone)
    assert "ESTIMATOR ALONE" in log_of(score(tmp_path, scoring_options(data_root, alone)))


@pytest.mark.parametrize("change", ["datasets:train:batch_size_per_gpu=3", "train:activation_checkpointing=true"])
def test_saving_memory_does_not_change_the_result(finished, data_root, tmp_path, change):
    assert_same(load(train(tmp_path, train_options(data_root), change)), load(finished), 2e-5)


@pytest.mark.parametrize(
    "change",
    ["num_gpu=4", "datasets:train:prefetch_mode=cpu", "datasets:train:num_worker_per_gpu=1", "val:tlc=true"],
)
def test_settings_that_do_not_concern_the_weights_leave_them_alone(finished, data_root, tmp_path, change):
    if change == "num_gpu=4" and torch.cuda.is_available():
        pytest.skip("it would use the GPU")
    run = train(tmp_path, train_options(data_root), change)
    assert_same(load(run), load(finished))
    assert (load_state(run)["best"] != load_state(finished)["best"]) == (change == "val:tlc=true")


def test_a_drawn_seed_is_saved_and_repeats_the_run(finished, data_root, tmp_path):
    run = train(tmp_path, train_options(data_root), "manual_seed=~")
    again = train(tmp_path / "again", train_options(data_root), f"manual_seed={load_state(run)['seed']}")
    assert_same(load(run), load(again))
    assert differ(load(run)["params"], load(finished)["params"])


@pytest.mark.cuda
@pytest.mark.parametrize("changes", [["datasets:train:prefetch_mode=cuda"], FAST], ids=str)
def test_a_gpu_reaches_the_cpus_score(data_root, tmp_path, changes):
    on_gpu = train(tmp_path / "gpu", train_options(data_root), *changes, "num_gpu=1", "train:precision=auto")
    on_cpu = train(tmp_path / "cpu", train_options(data_root), *changes)
    assert_same(load_state(on_gpu)["best"]["score"], load_state(on_cpu)["best"]["score"], 0.5)


def fed(model, iteration, samples=4):
    generator = torch.Generator().manual_seed(0)
    model.update_learning_rate(iteration)
    model.feed_data({side: torch.rand(samples, 3, 16, 16, generator=generator) for side in ("lq", "gt")})
    return model


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16)])
def test_the_precision_is_that_of_the_blocks_and_not_of_the_loss(data_root, tmp_path, precision, dtype):
    model, seen = fed(model_for(tmp_path, train_options(data_root), f"train:precision={precision}"), 5), []
    for network in (model.net_u, model.net_g):
        network.middle_blks.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    assert model.compute_losses()["l_pix"].dtype == torch.float32 and seen == [dtype, dtype]


def test_feed_uncertainty_gives_the_denoiser_u_after_the_state_and_the_input(data_root, tmp_path):
    model, seen = fed(model_for(tmp_path, train_options(data_root), "bridge:feed_uncertainty=true"), 5), []
    model.net_g.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0].chunk(3, 1)))
    model.compute_losses()
    lq = 2 * model.lq - 1
    torch.testing.assert_close(seen[1:], [lq, model.net_u(lq).abs() / 2])


def test_the_losses_are_algorithm_1s(data_root, tmp_path):
    reference = Reference((4, 1), (6, 1))
    export(convert(*reference.save(tmp_path)), tmp_path / "start.pth")
    changes = [f"path:pretrain_network_g={tmp_path}/start.pth", "network_g:width=6", "train:terminal_share=0.25"]
    model = fed(model_for(tmp_path, train_options(data_root), *changes), 1)
    lq, hq = 2 * model.lq - 1, 2 * model.gt - 1
    torch.testing.assert_close(model.compute_losses()["l_pix"].mean(), reference.estimator_loss(lq, hq))
    torch.testing.assert_close(model.output, (lq - reference.residual(lq) + 1) / 2)
    expected = reference.bridge_loss(lq, hq, fed(model, 5).draw_times(), model.draw_noise())
    torch.testing.assert_close(model.compute_losses()["l_pix"].mean(), expected)


def test_a_bridges_pixel_loss_sees_twice_the_range_that_further_losses_do(data_root, tmp_path):
    changes = [
        "train:pixel_opt={type: CharbonnierLoss, eps: 0.01}",
        "train:losses:mse={type: MSELoss, loss_weight: 3, per_sample: true}",
    ]
    changes += ["train:losses:tv={type: WeightedTVLoss, stages: [bridge]}"]
    model = model_for(tmp_path, train_options(data_root), *changes)
    assert fed(model, 1).compute_losses().keys() == {"l_pix", "l_mse"}
    losses, error = fed(model, 5).compute_losses(), model.output - model.gt
    expected = {
        "l_pix": ((2 * error) ** 2 + 0.01).sqrt().mean((1, 2, 3)),
        "l_mse": 3 * error.square().mean((1, 2, 3)),
        "l_tv": sum(model.output.diff(dim=dim).abs().mean() for dim in (2, 3)),
    }
    torch.testing.assert_close(losses, expected)


def test_other_losses_see_the_ranges_that_they_expect(data_root, tmp_path, monkeypatch):
    from basicsr.utils.registry import LOSS_REGISTRY

    class Perceptual(torch.nn.Module):  # BasicSR's needs a download, and returns its two terms like this
        def forward(self, output, target):
            return target.mean(), None

    monkeypatch.setitem(LOSS_REGISTRY._obj_map, "Perceptual", Perceptual)
    changes = ["train:pixel_opt={type: PSNRLoss}", "train:perceptual_opt={type: Perceptual}"]
    changes += ["train:losses:weighted={type: Perceptual, loss_weight: 2}"]
    model = model_for(
        tmp_path, train_options(data_root, network_g={"type": "NAFNet", "zero_init": True}), *PLAIN, *changes
    )
    model.feed_data({"lq": torch.full((2, 3, 4, 4), 0.5), "gt": torch.full((2, 3, 4, 4), 0.6)})
    model.optimize_parameters(1)
    expected = {"l_pix": -20, "l_percep": 0.6, "l_weighted": 1.2, "loss": -18.2}
    assert {name: model.get_current_log()[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_times_are_uniform_but_for_the_terminal_share(data_root, tmp_path):
    model = model_for(tmp_path, train_options(data_root), "train:terminal_share=0.5", "train:total_iter=204")
    times = torch.stack([fed(model, iteration, 40).draw_times() for iteration in range(5, 205)])
    assert ((times == 1).sum(1) == 20).all() and (times == 1).any(0).all()
    assert float(times[times < 1].mean()) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_non_finite_loss_changes_nothing_and_a_run_of_them_stops(data_root, tmp_path, monkeypatch, poison):
    original = RelaxedBridgeModel.compute_losses

    def poisoned(self):
        return {"l_pix": original(self)["l_pix"] + (poison if self.iteration > 6 else 0)}

    monkeypatch.setattr(RelaxedBridgeModel, "compute_losses", poisoned)
    with pytest.raises(UdbmError, match="not finite in 4 steps in a row"):
        train(tmp_path, train_options(data_root), "train:total_iter=20", "train:max_skipped=3")
    run = tmp_path / "experiments/run"
    assert_same(load(run, 8)["params"], load(run, 6)["params"])
    assert_same(load_state(run, 8)["optimizers"][0]["state"], load_state(run, 6)["optimizers"][0]["state"])
    assert all(value.isfinite().all() for value in load(run, 8)["params_ema"].values())
    assert "Skipped 2 steps" in log_of(run)


@pytest.mark.parametrize("changes", [[], FAST], ids=["paper", "fast"])
def test_a_step_never_reads_a_value_back_from_the_device(data_root, tmp_path, monkeypatch, changes):
    original, steps = RelaxedBridgeModel.optimize_parameters, []

    def guarded(self, iteration):
        with monkeypatch.context() as patch:
            for name in ("item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__"):
                patch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(f"Tensor.{name} in a step"))
            steps.append(original(self, iteration))

    monkeypatch.setattr(RelaxedBridgeModel, "optimize_parameters", guarded)
    train(tmp_path, train_options(data_root), *changes)
    assert len(steps) == 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data_root=/nowhere", "/nowhere/a/input does not exist.*data_root"),
        ("datasets:train:tasks:real:dataroot_gt=b/target", "2 of the 5 inputs.*3.png, 4.png"),
        ("path:pretrain_network_u=lost.pth", "lost.pth does not exist"),
        ("path:pretrain_network_g={model}", "do not fit the network"),
        ("train:estimator_iter=0", "estimator would stay random"),
        ("train:scheduler={{type: CosineAnnealingRestartLR, periods: [1]}}", "periods end before"),
        ("train:pixel_opt={{type: L1loss}}", "mean 'L1Loss'"),
        ("val:metrics:psnr:type=calculate_psnr", "crop_border"),
        ("val:metrics:psnr={{type: calculate_psnr, crop_border: 0, test_y_chanel: true}}", "mean 'test_y_channel'"),
        ("train:scheduler={{type: CosineLR, eta_min: le-6}}", "must hold numbers"),
        ("model_type=RelaxedBridgModel", "mean 'RelaxedBridgeModel'"),
        ("train:parts:denoiser.endin:lr=1", "mean 'denoiser.ending'"),
        ("train:parts:denoiser:frozen=true", "freezes all that the bridge stage trains"),
        ("train:optim_g={{type: SGD, nesterov: true}}", "Cannot build SGD"),
        ("train:losses:pix={{type: MSELoss}}", "another loss is logged as l_pix"),
        ("model_type=MyBridge", "No model named 'MyBridge'.*UDBM_IMPORTS"),
        ("network_g:depth=-1", "whole number from 0"),
        ("network_g:depth=1000000", "over 20,000 tensors"),
        ("network_g={{type: UDBMArch, width: 2000}}", "over 2,000,000,000 weights"),
        ("data_root=~data", "~data/a/input does not exist"),
        ("val:metrics:psnr={{type: calculate_psnr, crop_border: 0, color: y}}", "unknown key 'color'"),
        ("path:checkpoints=somewhere", "unknown key"),
    ],
)
def test_bad_input_stops_before_anything_is_created_or_renamed(data_root, model_file, tmp_path, change, message):
    (tmp_path / "experiments/run").mkdir(parents=True)
    with pytest.raises(UdbmError, match=message):
        train(tmp_path, train_options(data_root), change.format(model=model_file))
    assert {path.name for path in tmp_path.rglob("*")} == {"experiments", "run", "options.yml"}


def test_a_corrupt_file_is_named_and_training_goes_on(tmp_path):
    for name in ("a", "b", "one"):
        write_pairs(tmp_path / name, 3)
    for name in ("a", "b"):
        (tmp_path / name / "input/0.png").write_bytes(b"broken")
    run = train(tmp_path, train_options(tmp_path))
    assert load_state(run)["best"] and "a/input/0.png" in log_of(run) and "b/input/0.png" in log_of(run)


def test_the_shipped_fine_tuning_file_starts_from_a_checkpoint_and_improves_it(model_file, tmp_path):
    write_pairs(tmp_path / "train", 6)
    write_pairs(tmp_path / "val", 2, seed=1)
    shrink = ["datasets:train:gt_size=32", "datasets:train:num_worker_per_gpu=0", "train:warmup_iter=2", "name=run"]
    shrink += ["train:total_iter=20", "train:estimator_iter=2", "train:optim_g:lr=2e-3", f"data_root={tmp_path}"]
    run = train(tmp_path, REPO / "options/udbm_finetune.yml", f"path:pretrain_network_g={model_file}", *shrink)
    before, after = (
        re.search(
            r"^val +2 +\S+ +(\S+)",
            log_of(score(tmp_path / label, scoring_options(tmp_path, weights, datasets={"test": pair_set("val")}))),
            re.M,
        )[1]
        for label, weights in (("before", model_file), ("after", run / "models/net_g_latest.pth"))
    )
    assert float(after) > float(before) + 1
    assert_same(
        part(load(run, 2)["params"], "denoiser"),
        part(Restorer.load(model_file, "cpu").pipeline.state_dict(), "denoiser"),
    )


@pytest.mark.parametrize(
    "name",
    [
        "udbm_aio_S",
        "udbm_denoise",
        "udbm_gopro",
        "nafnet_aio",
        "restormer_aio",
        "ablations/bayescap",
        "ablations/strict",
    ],
)
def test_a_shipped_file_trains_on_the_authors_layout(name, tmp_path):
    path = REPO / "options" / f"{name}.yml"
    options = load_options(path)
    for entry in (*options.train_set.tasks.values(), *options.scored_sets.values()):
        write_pairs(tmp_path, 2, sides=(entry.dataroot_lq or "unused", entry.dataroot_gt), size=(16, 20))
    shrink = [f"data_root={tmp_path}", "name=run", "train:total_iter=3", "train:global_batch=5"]
    shrink += ["datasets:train:gt_size=16", "datasets:train:num_worker_per_gpu=0"]
    if options.is_bridge:
        shrink += ["train:estimator_iter=2", f"train:cap_iter={int('bayescap' in name)}"]
        shrink += [f"network_{which}:{key}" for which in "gu" for key in ("width=4", "depth=1")]
    else:
        shrink += ["network_g:width=4" if "naf" in name else "network_g:dim=8"]
    assert load_state(train(tmp_path, path, *shrink), 3)["best"]["iter"] == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_loader_workers_share_the_dataset_instead_of_a_pickled_copy(data_root, tmp_path, monkeypatch):
    monkeypatch.setattr("udbm_plugin.data.dataset.AiODataset.__reduce_ex__", None)
    run = train(tmp_path, train_options(data_root), "datasets:train:num_worker_per_gpu=1")
    assert (run / "models/net_g_latest.pth").exists()
