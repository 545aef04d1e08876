"""However a network is changed, `Restorer` gives what its own forward gives."""

import pytest
import torch
from support import decibels, randomize
from torch import nn

from udbm_plugin import Restorer
from udbm_plugin.archs import block
from udbm_plugin.archs.unet import UNet
from udbm_plugin.inference import runner
from udbm_plugin.networks.building import call
from udbm_plugin.networks.pipeline import Pipeline
from udbm_plugin.networks.spec import ModelSpec

NAF = {"type": "NAFNet", "width": 4, "enc_blk_nums": [1], "dec_blk_nums": [1]}
SPECS = {
    "bridge": ModelSpec({"type": "UDBMArch", "width": 4, "depth": 1}, {"type": "UncertaintyArch", "width": 4}),
    "NAFNet": ModelSpec(NAF, crop=8),
}


def subclass(network, **methods):
    network.__class__ = type("Mine", (type(network),), methods)


def halved(name):
    def change(network):
        original = getattr(type(network), name)
        subclass(network, **{name: lambda *arguments: original(*arguments) / 2})

    return change


def hooked(name):
    return lambda network: network.get_submodule(name).register_forward_hook(lambda _, __, output: output + 1)


def replaced(name, make):
    return lambda network: network.set_submodule(name, make(network.get_submodule(name)))


LAYERS = ("norm1", "norm2", "conv1", "conv2", "conv3", "conv4", "conv5", "sca")
LATE_CHANGES = {
    **{f"hook on {name}": hooked(f"decoders.0.0.{name}") for name in LAYERS},
    "hook on the network": hooked(""),
    "pre-hook": lambda network: network.ending.register_forward_pre_hook(lambda _, inputs: -inputs[0]),
    "forward": halved("forward"),
    "an instance's forward": lambda network: setattr(network.ending, "forward", lambda x: x[:, :3]),
    "a block's class": lambda network: halved("forward")(network.middle_blks[0]),
    "another norm": replaced("encoders.0.0.norm2", lambda _: nn.GroupNorm(1, 4)),
    "another conv5": replaced("encoders.0.0.conv5", lambda _: nn.Conv2d(4, 4, 3, padding=1)),
    "an added activation": replaced("intro", lambda conv: nn.Sequential(conv, nn.ReLU())),
    "another bias": lambda network: setattr(network.ending, "bias", nn.Parameter(torch.ones(3) / 9)),
    "other weights": lambda network: randomize(network.middle_blks, seed=1),
    "an added block": lambda network: network.encoders[0].append(network.encoders[0][0]),
}
CHANGES = {
    **LATE_CHANGES,
    "finish": halved("finish"),
    "pad": halved("pad"),
    "a block's method": lambda network: setattr(network.middle_blks[0], "_body", lambda x, time: -x),
    "a layer's setting": lambda network: setattr(network.intro, "padding_mode", "reflect"),
}


@pytest.fixture(params=SPECS)
def pipeline(request):
    torch.manual_seed(0)
    return randomize(Pipeline(SPECS[request.param]))


@pytest.fixture
def image():
    return torch.rand(1, 3, 21, 30, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def own_result(pipeline, image):
    return (pipeline.restore(call, 2 * image - 1, lambda: image)[0] + 1) / 2


def assert_followed(pipeline, image, change, restorer=None):
    before = own_result(pipeline, image)
    change(list(pipeline.children())[-1])
    expected = own_result(pipeline, image)
    assert decibels(expected, before) < 100
    assert decibels((restorer or Restorer(pipeline, "cpu", "fp32"))(image, noise=image), expected) > 130


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_takes_effect(pipeline, image, change):
    assert_followed(pipeline, image, change)


@pytest.mark.parametrize("change", LATE_CHANGES.values(), ids=LATE_CHANGES)
def test_a_change_after_loading_takes_effect(pipeline, image, change):
    assert_followed(pipeline, image, change, Restorer(pipeline, "cpu", "fp32"))


def test_an_edit_of_our_own_block_takes_effect(pipeline, image, monkeypatch):
    assert_followed(pipeline, image, lambda _: monkeypatch.setattr(block, "gate", lambda x: x.chunk(2, 1)[0].relu()))


def test_a_forward_that_is_added_inside_our_package_takes_effect(pipeline, image, monkeypatch):
    def forward(*arguments):
        return UNet.forward(*arguments) / 2

    forward.__module__ = "udbm_plugin.archs.mine"
    assert_followed(pipeline, image, lambda network: monkeypatch.setattr(type(network), "forward", forward))


def test_a_hook_that_only_looks_changes_nothing(pipeline, image):
    before = own_result(pipeline, image)
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert decibels(own_result(pipeline, image), before) > 130


def test_a_subclass_that_computes_the_same_keeps_the_engine(pipeline, image, monkeypatch):
    for network in pipeline.children():
        subclass(network, describe=lambda self: "mine")
    expected, restorer = own_result(pipeline, image), Restorer(pipeline, "cpu", "fp32")
    monkeypatch.setattr(UNet, "forward", None)
    assert decibels(restorer(image, noise=image), expected) > 120


def test_a_changed_u_net_keeps_tlc_and_is_never_tiled(image, monkeypatch):
    monkeypatch.setattr(runner, "WHOLE_PIXELS", 100)
    restorer = Restorer(randomize(Pipeline(SPECS["NAFNet"])), "cpu", "fp32")
    monkeypatch.delattr(runner, "run_tiled")
    expected = [restorer(image, tlc=tlc) for tlc in (True, False)]
    restorer.pipeline.network.register_forward_hook(lambda *_: None)
    for tlc, wanted in zip((True, False), expected, strict=True):
        assert decibels(restorer(image, tlc=tlc), wanted) > 120 > decibels(*expected)
