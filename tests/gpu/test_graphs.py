"""CUDA graphs, in training and in `Restorer`."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from support import assert_same, command, execute, load_state, train, train_options
from torch import nn

from udbm_plugin import Restorer
from udbm_plugin.archs import NAFNet, Restormer, UDBMArch
from udbm_plugin.hardware import autocast
from udbm_plugin.networks.pipeline import Pipeline
from udbm_plugin.networks.spec import ModelSpec
from udbm_plugin.training.replay import Replay, is_replayable


def test_only_layers_known_to_be_pure_are_replayed():
    class Mine(UDBMArch):
        pass

    restormer = Restormer(dim=4, num_blocks=[1] * 4, num_refinement_blocks=1, heads=[1] * 4)
    assert all(map(is_replayable, [UDBMArch(4, 1), NAFNet(width=4), restormer]))
    dropping, hooked = UDBMArch(4, 1), UDBMArch(4, 1)
    dropping.intro = nn.Sequential(dropping.intro, nn.Dropout())
    hooked.ending.register_forward_hook(lambda *_: None)
    assert not any(map(is_replayable, [Mine(4, 1), dropping, hooked]))


def once(run, x):
    run(x).square().mean().backward()


def accumulated(run, x):
    once(run, x)
    once(run, 1 - x)


def two_calls(run, x):
    (run(x) * run(1 - x)).mean().backward()


def backward_twice(run, x):
    output = run(x)
    output.square().mean().backward(retain_graph=True)
    output.mean().backward()


def chained(run, x):
    run(torch.cat([run(x), x[:, 3:]], 1)).square().mean().backward()


@pytest.mark.cuda
@pytest.mark.parametrize(("dtype", "recompute"), [(torch.float32, True), (torch.bfloat16, False)], ids=str)
@pytest.mark.parametrize("step", [accumulated, two_calls, backward_twice, chained])
def test_a_replay_follows_new_weights_and_inputs_however_the_losses_use_it(step, dtype, recompute):
    torch.manual_seed(0)
    network, replay, calls = UDBMArch(8, 1).to("cuda", memory_format=torch.channels_last), Replay(), []
    for layer in network.modules():
        layer.recompute = recompute

    def plainly(*inputs):
        calls.append(1)
        return network(*inputs)

    def run(x):
        with autocast(x.device, dtype):
            return replay.stand_in(network, plainly)(x, torch.ones(2, device="cuda")).float()

    def gradient(x, on, preparing=False):
        network.zero_grad()
        with replay.switched(on, preparing):
            step(run, x)
        return torch.cat([weight.grad.flatten() for weight in network.parameters()])

    new_input = partial(torch.rand, 2, 6, 32, 32, device="cuda")
    gradient(new_input(), False)
    gradient(new_input(), True, preparing=True)
    for _ in range(2):
        for weight in network.parameters():
            weight.detach().add_(torch.randn_like(weight), alpha=0.05)
        x = new_input()
        expected = gradient(x, False)
        calls.clear()
        assert (gradient(x, True) - expected).norm() < 0.01 * expected.norm() and not calls
    network.ending.register_forward_hook(lambda *_: None)
    gradient(x, True)
    assert calls


@pytest.mark.cuda
def test_two_ranks_train_with_graphs_as_without(data_root, tmp_path):
    backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"  # NCCL needs a card for each rank
    changes = ["num_gpu=auto", "train:precision=auto", "datasets:train:batch_size_per_gpu=1"]
    (tmp_path / "soon.py").write_text("from udbm_plugin.training import compiling\ncompiling.FEWEST_STEPS = 1")
    line = command("train", tmp_path, train_options(data_root), *changes, f"dist_params:backend={backend}", ranks=2)
    log = execute(line, UDBM_IMPORTS=str(tmp_path / "soon.py"))
    assert len(re.findall("Running with CUDA graphs", log)) == 2, log
    one = train(tmp_path / "one", train_options(data_root))
    assert_same(load_state(tmp_path / "experiments/run")["best"]["score"], load_state(one)["best"]["score"], 0.5)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_restoring_gives_the_same_bits_with_graphs_for_many_sizes_and_threads(precision):
    pipeline = Pipeline(
        ModelSpec(*({"type": name, "width": 8, "depth": 1} for name in ("UDBMArch", "UncertaintyArch")))
    )
    for weight in pipeline.parameters():
        weight.detach().add_(torch.randn_like(weight), alpha=0.05)
    plain, graphed = (partial(Restorer(pipeline, "cuda", precision, on), steps=2) for on in (False, True))
    images = [torch.rand(3, side, 50) for _ in range(2) for side in range(20, 34, 2) for _ in range(3)]
    expected = list(map(plain, images))
    assert all(map(torch.equal, map(graphed, images), expected))
    with ThreadPoolExecutor(3) as threads:
        assert all(map(torch.equal, threads.map(graphed, images), expected))
