"""Whether the engine computes the same function as a network. If not, the network runs its own `forward`."""

import torch
from torch import Tensor, nn

from udbm_plugin.archs.block import GainNorm
from udbm_plugin.archs.unet import UNet
from udbm_plugin.inference.engine.unet import Engine


def engine_for(network: nn.Module, dtype: torch.dtype) -> Engine | None:
    if not isinstance(network, UNet) or network.pad_multiple > 1 or network.layout() != network.built_layout:
        return None
    methods = ("__call__", "forward", "pad", "finish")  # it does call `embed`, whatever that is
    if any(name in vars(network) or getattr(type(network), name) is not getattr(UNet, name) for name in methods):
        return None
    return (
        Engine(network, dtype)
        if _agrees_with_source(any(isinstance(layer, GainNorm) for layer in network.modules()))
        else None
    )


class _Tiny(UNet):
    def embed(self, time: Tensor | None) -> Tensor:
        return torch.tensor([[0.5, -1.0]])


@torch.no_grad()
def _agrees_with_source(timed: bool) -> bool:
    """Compare the two on a tiny network, in case our classes themselves were edited or patched."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(0)
        network = _Tiny(3, 3, 4, [1], 0, [0], 1e-5, time_channels=2 * timed).eval()
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
        image = torch.randn(1, 3, 9, 13)
        try:
            engine = Engine(network, torch.float32)
            fast = engine(image, engine.at(None), None, lambda _: None)
            return torch.allclose(fast, network(image), rtol=0, atol=1e-4)
        except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError):  # a layer is not what it expects
            return False
