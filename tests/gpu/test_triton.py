"""The engine's Triton kernels: on a card, and without one in Triton's interpreter, which runs this file as a script."""

import sys
from importlib.util import find_spec

import pytest
import torch
from support import execute

from udbm_plugin.archs.unet import UNet
from udbm_plugin.inference.engine import fit, strips
from udbm_plugin.inference.engine.block import Block
from udbm_plugin.inference.engine.unet import Engine

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")


@torch.no_grad()
def error(width, shape, device, dtype, window=None):
    """Against the network's own forward pass on the CPU."""
    from udbm_plugin.inference.engine.triton_block import TritonBlock

    torch.manual_seed(0)
    network, image = UNet(3, 3, width, [1], 1, [1], 1e-5).eval(), torch.randn(1, 3, *shape)
    for name, weight in network.named_parameters():
        weight.add_(torch.randn_like(weight), alpha=0.5 if name.endswith(("beta", "gamma", "bias")) else 0.02)
    network.pool_locally(window)
    expected = network(image)
    engine = Engine(network.to(device), dtype, TritonBlock)
    assert type(engine.levels[1][0]) is TritonBlock
    found = engine(image.to(device), engine.at(None), None, lambda _: None).cpu()
    return float((found - expected).norm() / expected.norm())


def test_the_kernels_are_right_in_the_interpreter():
    errors = execute([sys.executable, __file__], TRITON_INTERPRET="1", PYTHONPATH=":".join(sys.path))
    assert [float(found) < 1e-5 for found in errors.split("Errors:")[1].split()[:3]] == [True] * 3, errors


@pytest.mark.cuda
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)], ids=str)
def test_the_kernels_are_right_on_the_card(dtype, limit, monkeypatch):
    card = torch.device("cuda", 0)
    monkeypatch.setenv("UDBM_TRITON", "1")
    assert (fit._block_for.__wrapped__(card, dtype) is not Block) == fit.runs_triton(card)
    for room in (64 << 20, 1):
        monkeypatch.setitem(strips.STRIP_BYTES, "other", room)
        for width, shape in ((4, (1, 1)), (8, (33, 2)), (24, (101, 67)), (72, (40, 41)), (200, (35, 18))):
            assert error(width, shape, "cuda", dtype) < limit, (width, shape)
        assert error(16, (50, 60), "cuda", dtype, window=(16, 16)) < limit


@pytest.mark.parametrize("asked", ["", "1"])
def test_they_run_only_on_request(monkeypatch, asked):
    monkeypatch.setenv("UDBM_TRITON", asked)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert fit.runs_triton(torch.device("cuda", 0)) == bool(asked)


@pytest.mark.filterwarnings("error")
def test_a_machine_that_cannot_run_them_says_so_and_goes_on(monkeypatch):
    monkeypatch.setattr(fit, "runs_triton", lambda _: True)
    with pytest.warns(UserWarning, match="without the Triton kernels"):
        assert fit._block_for.__wrapped__(torch.device("cpu"), torch.float32) is Block


if __name__ == "__main__":
    strips.STRIP_BYTES["cpu"] = 1
    cases = [(8, (19, 5), None), (72, (17, 3), None), (16, (9, 9), (4, 4))]
    print("Errors:", *(error(width, shape, "cpu", torch.float32, window) for width, shape, window in cases))
