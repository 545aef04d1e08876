"""Running networks through torch.compile.

Our archs are compiled block by block, so that a level's equal blocks share one compilation. Other archs are compiled
whole. Only a trial compiles: afterwards, a shape or a layer that it has not checked runs eagerly.
"""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from udbm_plugin.archs.layers import Recomputable, wrapping_blocks
from udbm_plugin.networks.trials import Switch

WORTH_SECONDS = 600
"""Compiling takes a minute or two and saves a fifth or more, so less eager work than this cannot repay it."""
_SETTINGS = {
    "recompile_limit": 256,  # one for each width, shape and network
    "optimize_ddp": False,  # it would cut a block at DDP's buckets
    "skip_nnmodule_hook_guards": False,  # a hook that is added later must run
    "suppress_errors": False,
}


class Fusion(Switch):
    name, plain, preparation = "compiled", "eagerly", "compile"

    def __init__(self) -> None:
        self._compiled: dict[object, Callable[..., Tensor]] = {}

    def _version(self, function: Callable[..., Tensor], whole: bool = False) -> Callable[..., Tensor]:
        if not self.preparing:
            return self._compiled.get(function, function)
        self._compiled[function] = torch._dynamo.run(function)
        fresh = torch.compile(function, fullgraph=not whole, dynamic=False, options={"fallback_random": True})

        def with_settings(*inputs: Any) -> Tensor:
            """They hold for one thread, and a GPU recomputes blocks on another."""
            # Our backward pass is outside autocast, which torch would not assume.
            with torch._dynamo.config.patch(_SETTINGS), torch._functorch.config.patch(backward_pass_autocast="off"):
                return fresh(*inputs)

        return with_settings

    def _block(self, body: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return partial(self._version(body.__func__), body.__self__) if isinstance(body, MethodType) else body

    def stand_in(self, network: nn.Module) -> Callable[..., Tensor]:
        """What to call in place of `network`."""
        if not self.on:
            return network
        if not any(isinstance(layer, Recomputable) for layer in network.modules()):
            return partial(self._version(_whole, whole=True), network)

        def by_block(*inputs: Tensor) -> Tensor:
            with wrapping_blocks(self._block):
                return network(*inputs)

        return by_block

    def explain(self, cause: str) -> str:
        needs = " It needs a C or C++ compiler, and Python's headers." * ("compile" in cause.lower())
        return f"torch.compile failed: {cause}.{needs}"


def _whole(network: nn.Module, *inputs: Tensor) -> Tensor:
    return network(*inputs)
