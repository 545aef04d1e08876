import copy
import math
from typing import get_args

import pytest
import torch
from support import assert_same, randomize

from udbm_plugin.archs import UDBMArch
from udbm_plugin.config.schema import Optimizer, Part, Scheduler, Training
from udbm_plugin.training.ema import MovingAverage
from udbm_plugin.training.muon import hidden_matrices
from udbm_plugin.training.optimization import Optimization, build_optimizers
from udbm_plugin.training.parts import Parts
from udbm_plugin.training.rates import LearningRate

TORCHS = [name for name in get_args(Optimizer.model_fields["type"].annotation) if name != "Muon"]


def optimization_of(network, options, **settings):
    train = Training(total_iter=3, grad_clip=1, **settings)
    optimizers = build_optimizers(network, options, Parts(network, train.parts), train.precision)
    return Optimization(network, optimizers, LearningRate(options.lr, train.scheduler, 0, 3), train)


@pytest.mark.parametrize("name", TORCHS)
def test_a_step_is_torchs_with_clipping_skipping_and_an_ema(name):
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    arguments = {"lr": 0.1, "weight_decay": 0.2} | ({"momentum": 0.9} if name == "SGD" else {})
    optimization, ema = optimization_of(ours, Optimizer(type=name, **arguments)), MovingAverage(ours, 0.9, False)
    plain, average = getattr(torch.optim, name)(theirs.parameters(), **arguments), theirs.weight.detach().clone()
    for step, scale in enumerate((math.inf, 100, 0.01, 5), 1):
        x = scale * torch.randn(4, 3)
        (scale * (ours(x).sum() + theirs(x).sum())).backward()
        ema.update(step, optimization.step())
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        if step > 1:
            plain.step()
        plain.zero_grad()
        average = 0.9 * average + 0.1 * theirs.weight.detach()
    torch.testing.assert_close((ours.weight, ema.network.weight), (theirs.weight, average))


@pytest.mark.parametrize("name", ["AdamW", "SGD", "Muon"])
def test_parts_get_their_own_rate_and_decay_under_the_schedule(name):
    network = torch.nn.ModuleDict({key: torch.nn.Conv2d(16, 16, 1) for key in ("a", "ab", "b", "c")})
    start = copy.deepcopy(network.state_dict())
    parts = {"a": {"frozen": True}, "a.bias": {"frozen": False}, "b": {"lr": 0.4}, "c.*": {"weight_decay": 0}}
    options = Optimizer(type=name, lr=0.1, weight_decay=0.5)
    optimization = optimization_of(network, options, parts=parts, scheduler={"type": "CosineLR"})
    for weight in optimization.weights:
        weight.grad = torch.zeros_like(weight)  # which leaves only the decay
    optimization.set_rate(2)  # three quarters of the way up the cosine
    optimization.step()
    for key, rate in {"a.weight": 0, "ab.weight": 0.1, "b.weight": 0.4, "c.weight": 0}.items():
        torch.testing.assert_close(network.state_dict()[key], start[key] * (1 - 0.75 * rate * 0.5))
    assert network["a"].bias.requires_grad and not network["a"].weight.requires_grad


def test_a_frozen_batch_norm_keeps_its_statistics():
    network = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2))
    Parts(network, {"0": Part(frozen=True)}).hold_statistics()
    network(torch.rand(5, 2) + 1)
    assert [bool(layer.running_mean.any()) for layer in network] == [False, True]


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
    ours = optimization_of(layers, Optimizer(type="Muon", lr=0.1, weight_decay=0.2), precision="fp32")
    theirs = torch.optim.Muon(flat, 0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw")
    for scale in (100, 0.01, 5):
        for layer, weight in zip(layers, flat, strict=True):
            weight.grad = scale * torch.randn_like(weight)
            layer.weight.grad = weight.grad.view_as(layer.weight).clone()
        ours.step()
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
    optimization = optimization_of(network, options, **settings)
    x = torch.rand(2, 6, 16, 16, generator=torch.Generator().manual_seed(0))
    for scale in (1, factor):
        (scale * network(x, torch.ones(2)).square().mean()).backward()
        optimization.step()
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
