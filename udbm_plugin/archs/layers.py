"""Operations that the networks and the inference engine share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules import module as every_module
from torch.utils.checkpoint import checkpoint

Window = tuple[int, int]
LOCAL_MEAN_BYTES = 160  # per pixel: `local_mean` holds five fp32 copies of eight channels
Body = Callable[..., Tensor]
_wrapper: ContextVar[Callable[[Body], Body] | None] = ContextVar("wrapper", default=None)


def cropped(x: Tensor, like: Tensor) -> Tensor:
    """Without its padding. Older exporters lose track of a slice's size, but not of this one's."""
    return x.narrow(2, 0, like.shape[2]).narrow(3, 0, like.shape[3])


def gate(x: Tensor) -> Tensor:
    """The first half of the channels times the second."""
    if x.ndim == 4 and x.requires_grad:  # the two gradients are joined far faster along the last dimension
        return torch.mul(*x.permute(0, 2, 3, 1).chunk(2, dim=3)).permute(0, 3, 1, 2)
    return torch.mul(*x.chunk(2, dim=1))


def global_mean(x: Tensor) -> Tensor:
    """As `mean`, whose gradient would be a whole NCHW map."""
    return x.sum((2, 3), keepdim=True, dtype=x.dtype) / (x.shape[2] * x.shape[3])


def normalize(x: Tensor, eps: float, gain: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """Layer norm over the channels of each pixel. The native op keeps its statistics in fp32."""
    # On CUDA, autocast would also give it fp32 copies of the input and the output.
    with torch.autocast("cuda", enabled=False) if x.is_cuda else nullcontext():
        return F.layer_norm(x.permute(0, 2, 3, 1), [int(x.shape[1])], gain, bias, eps).permute(0, 3, 1, 2)


def local_mean(x: Tensor, window: Window) -> Tensor:
    """TLC's pooling: the mean of the window around each pixel, moved inside the map at its edges."""
    mean = torch.empty_like(x)
    for first in range(0, x.shape[1], 8):  # bounds the fp32 copies
        part = x[:, first : first + 8].float()
        for dim, size in zip((2, 3), window, strict=True):
            length, size = x.shape[dim], min(size, x.shape[dim])
            sums = F.pad(part.cumsum(dim), (0, 0, 1, 0) if dim == 2 else (1, 0))
            starts = (torch.arange(length, device=x.device) - (size - 1) // 2).clamp(0, length - size)
            part = (sums.index_select(dim, starts + size) - sums.index_select(dim, starts)) / size
        mean[:, first : first + 8] = part
    return mean


def is_plain(layer: nn.Module, kind: type) -> bool:
    """Whether calling `layer` runs the forward of `kind` and nothing else. Only then may a shortcut replace it."""
    return type(layer) is kind and not (
        "forward" in vars(layer)
        or layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
    )


class Recomputable(nn.Module):
    """A block that can drop its activations and compute them again in the backward pass."""

    recompute = False

    def run(self, body: Body, *inputs: Tensor | None) -> Tensor:
        if not torch.compiler.is_compiling() and (wrap := _wrapper.get()):
            body = wrap(body)
        if self.recompute and torch.is_grad_enabled():
            return checkpoint(body, *inputs, use_reentrant=False)
        return body(*inputs)


@contextmanager
def wrapping_blocks(wrap: Callable[[Body], Body]) -> Iterator[None]:
    """On this thread, have each `Recomputable` run `wrap(body)`. The blocks themselves stay as they are."""
    token = _wrapper.set(wrap)
    try:
        yield
    finally:
        _wrapper.reset(token)
