import copy
import math

import pytest
import torch
from support import assert_same, randomize

from udbm_plugin.archs import UDBMArch
from udbm_plugin.toolbox.options.schema import Optimizer, Scheduler, Training
from udbm_plugin.toolbox.training.muon import hidden_matrices
from udbm_plugin.toolbox.training.optimization import LearningRate, Optimization


def test_a_step_is_adam_with_clipping_and_an_ema():
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    settings = Training(total_iter=3, grad_clip=1, ema_decay=0.9, ema_warmup=False)
    optimization = Optimization(ours, Optimizer(lr=0.1), settings, 3, with_ema=True)
    adam, average = torch.optim.Adam(theirs.parameters(), 0.1), theirs.weight.detach().clone()
    for step, scale in enumerate((100, 0.01, 5), 1):
        x = scale * torch.randn(4, 3)
        (scale * (ours(x).sum() + theirs(x).sum())).backward()
        optimization.step(step)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        adam.step()
        adam.zero_grad()
        average = 0.9 * average + 0.1 * theirs.weight.detach()
    torch.testing.assert_close((ours.weight, optimization.ema.weight), (theirs.weight, average))


@pytest.mark.parametrize(
    ("scheduler", "rates"),
    [
        ({"type": "MultiStepLR", "milestones": [3], "gamma": 0.1}, [0.5, 1, 1, 0.1]),
        ({"type": "CosineLR"}, [0.5, 0.8536, 0.5, 0.1464]),
        ({"type": "CosineAnnealingRestartLR", "periods": [2, 2], "restart_weights": [1, 0.5]}, [0.5, 0.5, 0, 0.25]),
    ],
)
def test_learning_rates_count_from_the_stage_and_can_be_replayed(scheduler, rates):
    stepped, replayed = (LearningRate(1, Scheduler(**scheduler), warmup=2, steps=4) for _ in range(2))
    assert [stepped.at(step) for step in range(1, 5)] == pytest.approx(rates, abs=1e-4)
    assert replayed.at(4) == stepped.at(4)


@pytest.mark.parametrize("shape", [(32, 16, 1), (16, 24, 2)])
def test_muon_is_torchs_on_the_flattened_weights(shape):
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(torch.nn.Conv2d(*shape) for _ in range(2))  # one shape, so they are batched
    flat = [layer.weight.detach().flatten(1).clone().requires_grad_() for layer in layers]
    start = [weight.detach().clone() for weight in flat]
    settings = Training(total_iter=3, precision="fp32", grad_clip=1)
    ours = Optimization(layers, Optimizer(type="Muon", lr=0.1, weight_decay=0.2), settings, 3, with_ema=False)
    theirs = torch.optim.Muon(flat, 0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw")
    for step, scale in enumerate((100, 0.01, 5), 1):
        for layer, weight in zip(layers, flat, strict=True):
            weight.grad = scale * torch.randn_like(weight)
            layer.weight.grad = weight.grad.view_as(layer.weight).clone()
        ours.step(step)
        torch.nn.utils.clip_grad_norm_(flat, 1)
        theirs.step()
    for layer, weight, first in zip(layers, flat, start, strict=True):  # torch's iterates in bf16
        assert (layer.weight.flatten(1) - weight).norm() < 0.03 * (weight - first).norm()


def test_muon_takes_only_the_convolutions_that_mix_pixels_features():
    network = UDBMArch(16, 1)
    taken = set(hidden_matrices(network))
    names = {name for name, weight in network.named_parameters() if weight in taken}
    assert {name for name in names if name.startswith("encoders.0.")} == {
        f"encoders.0.0.conv{number}.weight" for number in (1, 3, 4, 5)
    }
    assert {name.split(".")[0] for name in names} == {"encoders", "downs", "middle_blks", "ups", "decoders"}


def stepped(network, factor=1, **settings):
    """The optimisation of a copy after two steps, of which the second has its loss multiplied by `factor`."""
    network, states = copy.deepcopy(network), []
    options = Optimizer(type="Muon", lr=0.01, weight_decay=0.1)
    optimization = Optimization(network, options, Training(total_iter=2, grad_clip=1, **settings), 2, with_ema=False)
    x = torch.rand(2, 6, 16, 16, generator=torch.Generator().manual_seed(0))
    for step, scale in enumerate((1, factor), 1):
        (scale * network(x, torch.ones(2)).square().mean()).backward()
        optimization.step(step)
        moments = [optimizer.state_dict()["state"] for optimizer in optimization.optimizers]
        states.append(copy.deepcopy({"weights": dict(network.state_dict()), "moments": moments}))
    return states


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_non_finite_gradient_changes_neither_muons_weights_nor_its_momentum(poison):
    before, after = stepped(randomize(UDBMArch(4, 1)), poison, state_rate=0.3)
    assert len(before["moments"]) == 2
    assert_same(before, after)


def test_the_state_rate_scales_the_steps_of_the_state_weights_alone():
    network = randomize(UDBMArch(4, 1))
    full, slow = (stepped(network, state_rate=rate)[0]["weights"] for rate in (1, 0.25))
    full_step, slow_step = (weights.pop("intro.weight") - network.intro.weight.detach() for weights in (full, slow))
    torch.testing.assert_close(slow_step[:, :3], full_step[:, :3] / 4)
    assert torch.equal(slow_step[:, 3:], full_step[:, 3:]) and full_step.abs().min() > 0
    assert_same(full, slow)
