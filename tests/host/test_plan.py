import re
import sys

import pytest
import torch
from support import FAST, PLAIN, RIDNET, execute, log_of, save_options, stock_options, train, train_options

from udbm_plugin.cli import main
from udbm_plugin.host import plan
from udbm_plugin.memory import TensorBytes
from udbm_plugin.models import RelaxedBridgeModel
from udbm_plugin.training import forecast


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setattr(plan, "_SECONDS", 0)
    monkeypatch.chdir(tmp_path)


def planned(root, options, *changes, processes=1):
    return plan.make_plan(save_options(root, options), [f"path:experiments_root={root}/runs", *changes], processes)


def printed(root, options, capsys, *changes, status=0):
    changes = ["--force_yml", f"path:experiments_root={root}/runs", *changes]
    assert main(["plan", "-opt", str(save_options(root, options)), *changes]) == status
    return "".join(capsys.readouterr())


@pytest.mark.parametrize("changes", [[], FAST, [*PLAIN, f"network_g={RIDNET}"], ["train:estimator_iter=7"]], ids=str)
def test_the_disk_is_that_of_the_run_and_nothing_is_created(data_root, tmp_path, changes):
    found = planned(tmp_path, train_options(data_root), *changes)
    assert [path.name for path in tmp_path.iterdir()] == ["options.yml"]
    run = train(tmp_path, train_options(data_root), *changes)
    assert found.checkpoints == len(list(run.glob("*/*.state")))
    assert found.disk == pytest.approx(sum(path.stat().st_size for path in run.glob("*/*")), rel=0.05)
    assert sum(map(found.validations, found.stages)) == log_of(run).count("Best mean")


def test_the_time_counts_each_process_s_share_and_the_slower_of_step_and_loader(data_root, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "seconds", lambda work, device: [work(), 1.0][1])
    monkeypatch.setattr(plan, "_loading_seconds", lambda *_: 3.0)
    options = train_options(data_root)
    changes = ["train:global_batch=16", "datasets:val_b=~", "datasets:val_one=~", "logger:keep_checkpoints=1"]
    for processes, step in ((1, 4), (2, 2), (8, 1)):
        found = planned(tmp_path, options, *changes, processes=processes)
        assert [stage.step for stage in found.stages] == [step, step] and found.checkpoints == 2
        assert [found.seconds(stage) for stage in found.stages] == [4 * max(step, 3)] * 2


def test_bf16_is_compared_with_fp32(data_root, tmp_path):
    for precision, low, high in (("fp32", 0, 1e-6), ("bf16", 1e-4, 0.1)):
        for stage in planned(tmp_path, train_options(data_root), f"train:precision={precision}").stages:
            assert low <= stage.gradient_error < high


def test_a_given_estimator_is_not_planned(data_root, model_file, tmp_path):
    found = planned(tmp_path, train_options(data_root), f"path:pretrain_network_u={model_file}", "network_u=~")
    assert [stage.span.stage for stage in found.stages] == ["bridge"]


def test_the_command_prints_each_answer(data_root, tmp_path, capsys):
    text = printed(tmp_path, train_options(data_root), capsys)
    for line in ("fp32 on 1 CPU thread", "estimator +bridge", "Peak memory +[\\d.]+ .B with 4", "Loader: ", "Disk: "):
        assert re.search(line, text)


def test_what_does_not_fit_is_a_problem(data_root, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(plan, "used_memory", lambda device: 0)
    monkeypatch.setattr(plan, "free_memory", lambda device: 1000)
    text = printed(tmp_path, train_options(data_root), capsys, "train:total_iter=1000000000", status=1)
    assert "bridge stage does not fit. Set batch_size_per_gpu to 1" in text and "Set logger.keep_checkpoints" in text


def test_a_model_of_basicsrs_is_refused(data_root, tmp_path, capsys):
    assert "Only our models" in printed(tmp_path, stock_options(data_root, RIDNET), capsys, status=1)


def test_live_tensors_are_counted_once():
    x = torch.zeros(100)
    with TensorBytes(x.device) as made:
        doubled = torch.cat([x + 1, x.view(10, 10).add_(1).flatten()])
    assert (made.peak, made.now) == (1200, doubled.nbytes)


def test_the_log_has_the_peak_and_times_the_later_stage_ahead(data_root, tmp_path, monkeypatch):
    timed = forecast._step_seconds
    monkeypatch.setattr(forecast, "FEWEST_STEPS", 1)
    monkeypatch.setattr(forecast, "_step_seconds", lambda m, span: [timed(m, span), 1e5 if span.start else 1][1])
    run = train(tmp_path, train_options(data_root))
    assert re.search(
        r"iter 2/8 .* left 0:00:\d\d in this stage, (\d+ days?, |[1-9]|0:[1-9]).* in all \| peak \d", log_of(run)
    )
    monkeypatch.undo()
    plain = train(tmp_path / "plain", train_options(data_root))
    assert "in all at this pace" in log_of(plain)
    assert (run / "models/net_g_8.pth").read_bytes() == (plain / "models/net_g_8.pth").read_bytes()


def test_a_later_stage_that_will_not_fit_is_named_at_the_start(data_root, tmp_path, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(forecast, "FEWEST_STEPS", 1)
    monkeypatch.setattr(RelaxedBridgeModel, "bridge_losses", too_large)
    with pytest.raises(torch.OutOfMemoryError):
        train(tmp_path, train_options(data_root))
    assert re.search("(?s)bridge stage will not fit.*iter 2/8", log_of(tmp_path / "experiments/run"))


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu(data_root, tmp_path):
    found = planned(tmp_path, train_options(data_root), "num_gpu=1", "train:precision=auto")
    assert all(stage.gradient_error < 0.1 and stage.largest_part > 100 for stage in found.stages)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not inherit it")
def test_the_peak_is_not_that_of_the_parent_process():
    child = "import torch, udbm_plugin.memory as m; print(m.peak_memory(torch.device('cpu')))"
    parent = f"import os, sys; held = b'x' * 1_200_000_000; os.execv(sys.executable, [sys.executable, '-c', {child!r}])"
    assert 5e7 < int(execute([sys.executable, "-c", parent]).split()[0]) < 1.2e9
