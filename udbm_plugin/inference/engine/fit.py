"""Whether the engine computes the same function as a network. If not, the network runs its own `forward`."""

import os
import warnings
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from udbm_plugin.archs.block import GainNorm
from udbm_plugin.archs.unet import UNet
from udbm_plugin.inference.engine.block import Block
from udbm_plugin.inference.engine.unet import Engine


def engine_for(network: nn.Module, dtype: torch.dtype) -> Engine | None:
    if not isinstance(network, UNet) or network.pad_multiple > 1 or network.layout() != network.built_layout:
        return None
    methods = ("__call__", "forward", "pad", "finish")  # it does call `embed`, whatever that is
    if any(name in vars(network) or getattr(type(network), name) is not getattr(UNet, name) for name in methods):
        return None
    if not _agrees_with_source(any(isinstance(layer, GainNorm) for layer in network.modules())):
        return None
    return Engine(network, dtype, _block_for(network.intro.weight.device, dtype))


class _Tiny(UNet):
    def embed(self, time: Tensor | None) -> Tensor:
        return torch.tensor([[0.5, -1.0]])


@torch.no_grad()
def _error(width: int, timed: bool, kind: type[Block], device: torch.device, dtype: torch.dtype) -> float:
    """The engine's largest error on a tiny network, as a share of the largest value."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(0)
        network = _Tiny(3, 3, width, [1], int(width > 4), [0], 1e-5, time_channels=2 * timed).eval()
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
        image = torch.randn(1, 3, 9, 13)
        expected = network(image)
        engine = Engine(network.to(device), dtype, kind)
        with torch.autocast(device.type, enabled=False):
            fast = engine(image.to(device), engine.at(None), None, lambda _: None).cpu()
    return float((fast - expected).abs().max() / expected.abs().max())


def _agrees_with_source(timed: bool) -> bool:
    """In case our classes themselves were edited or patched."""
    try:
        return _error(4, timed, Block, torch.device("cpu"), torch.float32) < 1e-4
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError):  # a layer is not what it expects
        return False


def runs_triton(device: torch.device) -> bool:
    """Our kernels run on request, and need the matrix units of Ampere or later."""
    asked = os.environ.get("UDBM_TRITON") == "1" and device.type == "cuda" and torch.version.hip is None
    return asked and torch.cuda.get_device_capability(device) >= (8, 0) and find_spec("triton") is not None


@cache
def _block_for(device: torch.device, dtype: torch.dtype) -> type[Block]:
    """Triton's, once each of its kernels has been compiled and found right on this very card."""
    if not runs_triton(device):
        return Block
    try:
        from udbm_plugin.inference.engine.triton_block import FEW_CHANNELS, TritonBlock

        error = _error(FEW_CHANNELS, False, TritonBlock, device, dtype)
        if error < (1e-4 if dtype == torch.float32 else 0.05):
            return TritonBlock
        cause = f"they are off by {error:.1e} on this card"
    except Exception as failure:  # the compiler's errors share no base
        cause = str(failure).strip().partition("\n")[0].rstrip(".") + ". Triton needs a C compiler and Python's headers"
    warnings.warn(f"Restoring more slowly, without the Triton kernels: {cause}.", stacklevel=2)
    return Block
