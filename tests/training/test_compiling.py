"""`train.compile` and `val.compile`. Most tests trace for real, but skip Inductor's code generation, which is slow."""

import json
import random
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import (
    PLAIN,
    RIDNET,
    assert_same,
    assert_same_run,
    command,
    execute,
    load,
    load_state,
    log_of,
    model_for,
    score,
    scoring_options,
    train,
    train_options,
)

from udbm_plugin.models import RestorationModel
from udbm_plugin.networks import fusion, trials
from udbm_plugin.training import compiling

SMALL = [*PLAIN, "network_g={type: NAFNet, width: 4, enc_blk_nums: [3], dec_blk_nums: [2], middle_blk_num: 0}"]
SMALL += ["train:pixel_opt={type: MSELoss}"]


@pytest.fixture
def compiler(monkeypatch):
    """It counts graphs and their calls. `change` alters their results, and `pace` is what the clock says of them."""
    seen, original = SimpleNamespace(graphs=0, calls=0, change=lambda x: x, pace=0.5), torch.compile

    def backend(module, inputs):
        seen.graphs += 1

        def run(*arguments):
            seen.calls += 1
            return [seen.change(result) for result in module(*arguments)]

        return run

    def seconds(work, device):
        before = seen.calls
        work()
        return seen.pace if seen.calls > before else 1.0

    torch._dynamo.reset()
    monkeypatch.setattr(torch, "compile", lambda function, options, **more: original(function, backend=backend, **more))
    monkeypatch.setattr(trials, "seconds", seconds)
    yield seen
    torch._dynamo.reset()


@pytest.fixture
def long_run(monkeypatch):
    monkeypatch.setattr(compiling, "FEWEST_STEPS", 1)
    monkeypatch.setattr(fusion, "WORTH_SECONDS", 1e-9)


@pytest.fixture(scope="module")
def eager(data_root, tmp_path_factory):
    return train(tmp_path_factory.mktemp("eager"), train_options(data_root), *SMALL, "train:compile=false")


def step(model, iteration, samples=4):
    model.update_learning_rate(iteration)
    model.feed_data({"lq": torch.rand(samples, 3, 16, 16), "gt": torch.rand(samples, 3, 16, 16)})
    model.optimize_parameters(iteration)


@pytest.mark.parametrize("steps", [8, 500])
def test_a_short_run_is_not_compiled(data_root, tmp_path, compiler, steps):
    step(model_for(tmp_path, train_options(data_root), *SMALL, f"train:total_iter={steps}"), 1)
    assert compiler.graphs == 0


def test_equal_blocks_share_one_graph_and_new_shapes_run_eagerly(data_root, tmp_path, compiler):
    model = model_for(tmp_path, train_options(data_root), *SMALL, "train:total_iter=700")
    step(model, 1)
    compiler.calls = 0
    step(model, 2)
    assert (compiler.graphs, compiler.calls) == (1, 5)
    step(model, 3, samples=3)
    assert (compiler.graphs, compiler.calls) == (1, 5)


def test_a_hook_that_is_added_later_still_runs(data_root, tmp_path, compiler):
    model, seen = model_for(tmp_path, train_options(data_root), *SMALL, "train:compile=true"), []
    step(model, 1)
    model.net_g.encoders[0][1].conv2.register_forward_hook(lambda *_: seen.append(1))
    step(model, 2)
    assert seen == [1]


def test_the_frozen_estimator_is_compiled_too(data_root, tmp_path, compiler):
    model = model_for(tmp_path, train_options(data_root), "train:compile=true")
    step(model, 5)
    compiler.calls = 0
    step(model, 6)
    assert (compiler.graphs, compiler.calls) == (10, 18)


def test_another_arch_is_compiled_whole(data_root, tmp_path, compiler):
    model = model_for(tmp_path, train_options(data_root), *PLAIN, f"network_g={RIDNET}", "train:compile=true")
    step(model, 1)
    compiler.calls = 0
    step(model, 2)
    assert (compiler.graphs, compiler.calls) == (1, 1)


def broken(_):
    raise RuntimeError("no compiler here\nand a long story")


def with_wrong_gradient(x):
    return x + (x - x.detach()) / 10


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ({"pace": 0.99}, "Running eagerly: it takes 0.99 s compiled and 1 s eagerly"),
        ({"change": broken}, "Running eagerly, because torch.compile failed: no compiler here. "),
        ({"change": with_wrong_gradient}, "Running eagerly, because running compiled differs"),
        ({"change": lambda x: x * torch.nan}, "Running eagerly, because running compiled differs"),
    ],
)
def test_a_trial_that_loses_is_logged_and_leaves_no_trace(data_root, tmp_path, compiler, long_run, eager, fault, line):
    vars(compiler).update(fault)
    run = train(tmp_path, train_options(data_root), *SMALL)
    assert line in log_of(run)
    assert_same(load(run), load(eager))


def test_the_check_sees_layers_that_start_hidden_behind_zeros(data_root, tmp_path, compiler):
    compiler.change = with_wrong_gradient
    model = model_for(tmp_path, train_options(data_root), *SMALL, "network_g:zero_init=true", "train:compile=true")
    step(model, 1)
    assert "differs" in model.compiling.trial.failure


@pytest.mark.parametrize(("first", "later"), [(0.5, 2), (2, 0.5)])
def test_a_resumed_run_keeps_its_choice(data_root, tmp_path, compiler, long_run, first, later):
    compiler.pace, compiler.change = first, lambda x: x * (1 + 1e-5)
    whole = train(tmp_path / "whole", train_options(data_root), *SMALL)
    assert list(load_state(whole)["compiled"].values()) == [first < 1]
    run = shutil.copytree(whole, tmp_path / "cut/experiments/run")
    for path in [*run.glob("*/*[68].*"), run / "models/net_g_latest.pth"]:
        path.unlink()
    compiler.pace = later
    assert_same(load(whole), load(train(tmp_path / "cut", train_options(data_root), *SMALL, "--auto_resume")))


def test_all_ranks_follow_the_one_that_failed(data_root, tmp_path, compiler, monkeypatch):
    model = model_for(tmp_path, train_options(data_root), *SMALL, "train:compile=true")
    monkeypatch.setattr(
        compiling.distributed, "gather", lambda mine: [mine, mine and trials.Trial(failure="it has no gcc.")]
    )
    step(model, 1)
    assert not model.compiling.fusion.on and model.compiling.trial.failure == "it has no gcc."
    assert not model.training_state()["compiled"]  # so that resuming tries again


def test_all_ranks_follow_the_first_one_s_record(data_root, tmp_path, compiler, monkeypatch):
    model = model_for(tmp_path, train_options(data_root), *SMALL)
    monkeypatch.setattr(compiling.distributed, "gather", lambda mine: [mine or True, mine][bool(mine) :])
    step(model, 1)
    assert model.compiling.fusion.on


def test_a_trial_leaves_a_subclass_s_draws_and_state_alone(data_root, tmp_path, compiler, monkeypatch):
    def compute_losses(self, original=RestorationModel.compute_losses):
        self.calls += 1
        self.total += torch.rand(()) + np.random.rand() + random.random()
        self.norm(self.lq)
        return original(self)

    monkeypatch.setattr(RestorationModel, "compute_losses", compute_losses)
    found = []
    for choice in ("false", "true"):
        model = model_for(tmp_path, train_options(data_root), *SMALL, f"train:compile={choice}")
        model.calls, model.total, model.norm = 0, torch.zeros(()), torch.nn.BatchNorm2d(3)
        step(model, 1)
        found.append([model.calls, model.total, model.norm.state_dict()])
    assert compiler.calls
    assert_same(*found)


def test_a_missing_compiler_is_named(data_root, tmp_path, eager):
    line = command("train", tmp_path, train_options(data_root), *SMALL, "train:compile=true")
    log = execute(line, CXX="no-such-compiler", TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache"))
    assert re.search(r"WARNING: Running eagerly, because torch.compile failed: .*compiler", log)
    assert_same(load(tmp_path / "experiments/run"), load(eager))


SPY = """
from basicsr.utils.registry import MODEL_REGISTRY
from udbm_plugin.models import RestorationModel

@MODEL_REGISTRY.register()
class Spy(RestorationModel):
    def compute_losses(self):
        losses, nodes = super().compute_losses(), [self.output.grad_fn]
        for node in nodes:
            nodes += [child for child, _ in node.next_functions if child is not None and child not in nodes]
        self.log_dict["compiled_blocks"] = sum("CompiledFunction" in node.name() for node in nodes)
        return losses
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_inductor_trains_two_ranks_that_accumulate_and_recompute_and_resumes_exactly(data_root, tmp_path, eager):
    (tmp_path / "spy.py").write_text(SPY)
    changes = [*SMALL, "model_type=Spy", "train:compile=true", "train:activation_checkpointing=true", "--auto_resume"]

    def run(root):
        line = command(
            "train", root, train_options(data_root), *changes, "datasets:train:batch_size_per_gpu=1", ranks=2
        )
        log = execute(line, UDBM_IMPORTS=str(tmp_path / "spy.py"))
        assert "Running compiled" in log and re.search("iter 8/8.*compiled_blocks 5", log)
        return root / "experiments/run"

    whole = run(tmp_path / "whole")
    assert_same(load(whole)["params"], load(eager)["params"], 2e-5)
    cut = shutil.copytree(whole, tmp_path / "cut/experiments/run")
    for path in cut.glob("*/*[68].*"):
        path.unlink()
    assert_same_run(whole, run(tmp_path / "cut"))


@pytest.mark.parametrize(
    ("choice", "worth", "fault", "line"),
    [
        ("auto", 600, {}, None),
        ("auto", 1e-9, {}, "Running compiled"),
        ("auto", 1e-9, {"pace": 2}, "Running eagerly: "),
        ("true", 600, {"change": lambda x: x * 1.1}, "running compiled differs"),
    ],
)
def test_a_large_test_set_gets_the_same_choice(
    data_root, eager, tmp_path, compiler, monkeypatch, choice, worth, fault, line
):
    options = scoring_options(data_root, eager / "models/net_g_latest.pth", model_type="RestorationModel")
    plain = score(tmp_path / "plain", options, "val:compile=false")
    monkeypatch.setattr(fusion, "WORTH_SECONDS", worth)
    vars(compiler).update(fault)
    run = score(tmp_path, options, f"val:compile={choice}")
    assert line in log_of(run) if line else compiler.graphs == 0
    first, second = (json.loads((folder / "scores.json").read_bytes())["sets"] for folder in (plain, run))
    assert_same(first, second, 1e-3)


@pytest.mark.cuda
def test_triton_trains_two_ranks_that_accumulate_and_recompute(data_root, tmp_path, eager):
    (tmp_path / "spy.py").write_text(SPY)
    backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"  # NCCL needs a card for each rank
    changes = [*SMALL, "model_type=Spy", "train:compile=true", "train:activation_checkpointing=true", "num_gpu=auto"]
    changes += ["train:precision=auto", "datasets:train:batch_size_per_gpu=1", f"dist_params:backend={backend}"]
    line = command("train", tmp_path, train_options(data_root), *changes, ranks=2)
    assert re.search("iter 8/8.*compiled_blocks 5", execute(line, UDBM_IMPORTS=str(tmp_path / "spy.py")))
    assert_same(load_state(tmp_path / "experiments/run")["best"]["score"], load_state(eager)["best"]["score"], 0.5)
