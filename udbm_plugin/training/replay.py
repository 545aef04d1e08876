"""Replaying a network's forward and backward passes as CUDA graphs. Losses and optimisers run as they are written.

Only a trial records. Afterwards, another shape runs plainly, and so does a network that has gained a hook or a layer.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from udbm_plugin.archs.layers import is_plain
from udbm_plugin.networks.graphs import Recorder
from udbm_plugin.networks.snapshot import Snapshot
from udbm_plugin.networks.trials import Switch

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_PURE = (nn.Conv2d, nn.Linear, nn.GELU, nn.Identity, nn.PixelShuffle, nn.PixelUnshuffle, *_CONTAINERS)


def is_replayable(network: nn.Module) -> bool:
    """A replay runs no Python and may be repeated, so every layer must be known to be a pure function."""
    return all(
        (type(layer) in _PURE or type(layer).__module__.startswith("udbm_plugin.archs."))
        and is_plain(layer, type(layer))
        for layer in network.modules()
    )


class Replay(Switch):
    name, plain, preparation = "with CUDA graphs", "without CUDA graphs", "record"

    def __init__(self) -> None:
        self._recordings: dict[object, _Recording] = {}
        self._memory: _Memory | None = None

    def explain(self, cause: str) -> str:
        return f"recording them failed: {cause}."

    def stand_in(self, network: nn.Module, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """What to call in place of `function`, which runs `network`."""

        def replayed(*inputs: Tensor) -> Tensor:
            modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cuda")
            key = network, modes, *((x.shape, x.dtype, x.requires_grad) for x in inputs)
            if self.preparing and key not in self._recordings and is_replayable(network):
                self._memory = self._memory or _Memory(inputs[0].device)
                self._recordings[key] = _Recording(network, function, inputs, self._memory)
            recording = self._recordings.get(key)
            if recording is None or not recording.snapshot.is_current():
                return function(*inputs)
            return _Replayed.apply(recording, *inputs, *recording.weights)

        return replayed if self.on else function


class _Memory(Recorder):
    holder: object = None
    """The call whose activations the graphs' shared memory holds."""


class _Recording:
    def __init__(
        self, network: nn.Module, function: Callable[..., Tensor], inputs: tuple[Tensor, ...], memory: _Memory
    ) -> None:
        self.memory, self.snapshot = memory, Snapshot(network, lambda w: (w.data_ptr(), w.requires_grad))
        self.weights = [weight for weight in network.parameters() if weight.requires_grad and torch.is_grad_enabled()]
        self.inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
        with _twinned(network) as twins:
            self.forward, output = memory.record(lambda: function(*self.inputs))
            self.output = output.detach()
            if output.requires_grad:
                self.gradient = torch.empty_like(self.output)
                leaves = [*(x for x in self.inputs if x.requires_grad), *(twins[weight] for weight in self.weights)]
                with torch.autocast("cuda", enabled=False):
                    self.backward, self.gradients = memory.record(
                        lambda: torch.autograd.grad(output, leaves, self.gradient)
                    )

    def run(self, inputs: tuple[Tensor, ...], holder: object) -> None:
        for place, x in zip(self.inputs, inputs, strict=True):
            place.detach().copy_(x)
        self.forward.replay()
        self.memory.holder = holder


@contextmanager
def _twinned(network: nn.Module) -> Iterator[dict[nn.Parameter, nn.Parameter]]:
    """Give the network new leaves over its weights' memory.

    Autograd ties a leaf to the stream that first used it, which a recording may not touch. Nor has autocast kept a
    copy of these in bf16, which a recording would go on reading after the weight has changed.
    """
    twins = {weight: nn.Parameter(weight.detach(), weight.requires_grad) for weight in network.parameters()}
    places = [(layer._parameters, *own) for layer in network.modules() for own in layer.named_parameters(recurse=False)]
    try:
        for table, name, weight in places:
            table[name] = twins[weight]
        yield twins
    finally:
        for table, name, weight in places:
            table[name] = weight


class _Replayed(torch.autograd.Function):
    """It hands out copies, since the next replay overwrites the graphs' own tensors."""

    @staticmethod
    def forward(ctx: Any, recording: _Recording, *tensors: Tensor) -> Tensor:
        inputs, ctx.recording, ctx.call = tensors[: len(recording.inputs)], recording, object()
        ctx.save_for_backward(*inputs)
        recording.run(inputs, ctx.call)
        return recording.output.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        recording = ctx.recording
        if recording.memory.holder is not ctx.call:  # the losses ran a network again, or went backward before
            recording.run(ctx.saved_tensors, ctx.call)
        recording.gradient.copy_(gradient)
        recording.backward.replay()
        recording.memory.holder = None
        copies = iter(torch._foreach_mul(recording.gradients, 1))
        return tuple(next(copies) if needed else None for needed in ctx.needs_input_grad)
