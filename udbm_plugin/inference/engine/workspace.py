"""Memory for the engine's maps. On the CPU it is kept between images, since the system clears each fresh page."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

KEPT_BYTES = 256 << 20  # the system backs only the part that has been used
_spare: list[Tensor] = []

Shape = tuple[int, ...]
"""Channels, height and width."""


def new_map(like: Tensor, shape: Shape) -> Tensor:
    return torch.empty((1, *shape), dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


@contextmanager
def workspace(like: Tensor, top: Shape) -> Iterator[Callable[[Shape, bool], Tensor]]:
    """Yields a maker of one map for each level, the `top` one first, and of scratch maps, which overlap each other."""
    largest = top[0] * top[1] * top[2]
    if not like.is_cpu or 3 * largest * like.element_size() > KEPT_BYTES:
        yield lambda shape, scratch: new_map(like, shape)
        return
    try:
        memory = _spare.pop()  # so that no other thread has it meanwhile
    except IndexError:
        memory = torch.empty(KEPT_BYTES, dtype=torch.uint8, device="cpu")
    used = largest

    def take(shape: Shape, scratch: bool) -> Tensor:
        nonlocal used
        (channels, height, width), size, start = shape, shape[0] * shape[1] * shape[2], 0 if scratch else used
        used += 0 if scratch else size  # each level is half the size of the one above
        return memory.view(like.dtype)[start : start + size].view(1, height, width, channels).permute(0, 3, 1, 2)

    try:
        yield take
    finally:
        _spare[:] = [memory]
